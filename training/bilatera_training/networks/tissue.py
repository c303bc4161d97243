"""The anomaly head and the lesion detector, which take a breast of any size."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera_training.networks.detectors import CELL, Detector, smoothed, strongest_cells

_TRUNK = "convnext_tiny.fb_in22k"
_AIR_LOGIT = -8.0


class TissueDetector(nn.Module):
    """A logit for each cell. Channel 0 is the breast; a second is its difference from its projection.

    The first stage and the depthwise filters keep their ImageNet weights. That halves the cost of a step.
    """

    def __init__(self, *, compares: bool, pretrained: bool) -> None:
        super().__init__()
        self.trunk = timm.create_model(
            _TRUNK,
            pretrained=pretrained,
            features_only=True,
            out_indices=(2,),
            in_chans=1,
            drop_path_rate=0.15,
        )
        for name, weights in self.trunk.named_parameters():
            weights.requires_grad_(not name.startswith(("stem", "stages_0")) and "conv_dw" not in name)
        self.difference = nn.Conv2d(1, 96, 4, 4, bias=False) if compares else None
        if self.difference:
            nn.init.zeros_(self.difference.weight)
        self.norm, self.cells = nn.LayerNorm(384), nn.Linear(384, 1)
        nn.init.normal_(self.cells.weight, std=0.01)
        nn.init.constant_(self.cells.bias, -2)

    def forward(self, channels: Tensor) -> Tensor:
        image = channels[:, :1]
        stem, stem_norm, first, second, third = self.trunk.children()
        features = first(stem_norm(stem(smoothed(image) * 4 - 1.8)))
        if self.difference:
            features = features + self.difference(smoothed(channels[:, 1:]) * 16)
        features = third(smoothed(second(smoothed(features)))).permute(0, 2, 3, 1)
        with torch.autocast(image.device.type, enabled=False):
            return _on_tissue(self.cells(self.norm(features.float())).permute(0, 3, 1, 2), image)


class SmallDetector(nn.Module):
    """A ResNet-18 whose every filter learns."""

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        self.detector = Detector("resnet18.a1_in1k", 1, pretrained=pretrained)

    def forward(self, image: Tensor) -> Tensor:
        return _on_tissue(self.detector(image)[0].float(), image)


def _on_tissue(logits: Tensor, image: Tensor) -> Tensor:
    """Air is no lesion. A cell counts in full once a quarter of it is tissue, with no step on the way."""
    tissue = (4 * F.avg_pool2d((image * 50).clamp(max=1), CELL)).clamp(max=1).float()
    return torch.lerp(torch.full_like(logits, _AIR_LOGIT), logits, tissue)


class AnomalyHead(nn.Module):
    """Turns an image and its mean projection, which is `coarser` times smaller, into a score and a map."""

    def __init__(self, coarser: int, *, pretrained: bool) -> None:
        super().__init__()
        self.coarser = coarser
        self.detector = TissueDetector(compares=True, pretrained=pretrained)

    def channels(self, image: Tensor, projection: Tensor) -> Tensor:
        enlarged = F.interpolate(projection, scale_factor=self.coarser, mode="bilinear")
        return torch.cat([image, (image - enlarged) * (image * 50).clamp(max=1)], dim=1)

    def forward(self, image: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.detector(self.channels(image, projection))
        return strongest_cells(logits).sigmoid(), logits.sigmoid()


class LesionDetector(nn.Module):
    """Turns an image alone into a score and a map: the mean of two detectors that err differently."""

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        self.large = TissueDetector(compares=False, pretrained=False)
        self.small = SmallDetector(pretrained=pretrained)

    def start_from(self, head: AnomalyHead) -> None:
        weights = head.detector.state_dict()
        del weights["difference.weight"]
        self.large.load_state_dict(weights)

    @staticmethod
    def pooled(cells: Tensor) -> Tensor:
        return strongest_cells(cells, 3)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        cells = (self.large(image) + self.small(image)) / 2
        return self.pooled(cells).sigmoid(), cells.sigmoid()
