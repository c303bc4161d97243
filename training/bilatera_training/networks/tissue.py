"""The anomaly head, which takes a breast of any size."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera_training.networks.detectors import on_tissue, smoothed, strongest_cells

_TRUNK = "convnext_tiny.fb_in22k"


class TissueDetector(nn.Module):
    """A logit for each cell. Channel 0 is the breast; a second is its difference from its projection.

    The first stage and the depthwise filters keep their ImageNet weights. That halves the cost of a step.
    """

    def __init__(self, *, pretrained: bool) -> None:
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
        self.difference = nn.Conv2d(1, 96, 4, 4, bias=False)
        nn.init.zeros_(self.difference.weight)
        self.norm, self.cells = nn.LayerNorm(384), nn.Linear(384, 1)
        nn.init.normal_(self.cells.weight, std=0.01)
        nn.init.constant_(self.cells.bias, -2)

    def forward(self, channels: Tensor) -> Tensor:
        image = channels[:, :1]
        stem, stem_norm, first, second, third = self.trunk.children()
        features = first(stem_norm(stem(smoothed(image) * 4 - 1.8)))
        features = features + self.difference(smoothed(channels[:, 1:]) * 16)
        features = third(smoothed(second(smoothed(features)))).permute(0, 2, 3, 1)
        with torch.autocast(image.device.type, enabled=False):
            return on_tissue(self.cells(self.norm(features.float())).permute(0, 3, 1, 2), image)


class AnomalyHead(nn.Module):
    """Turns an image and its mean projection, which is `coarser` times smaller, into a score and a map."""

    def __init__(self, coarser: int, *, pretrained: bool) -> None:
        super().__init__()
        self.coarser = coarser
        self.detector = TissueDetector(pretrained=pretrained)

    def channels(self, image: Tensor, projection: Tensor) -> Tensor:
        enlarged = F.interpolate(projection, scale_factor=self.coarser, mode="bilinear")
        return torch.cat([image, (image - enlarged) * (image * 50).clamp(max=1)], dim=1)

    def forward(self, image: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.detector(self.channels(image, projection))
        return strongest_cells(logits).sigmoid(), logits.sigmoid()
