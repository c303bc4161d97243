"""The lesion detector, which is kept as one safetensors file."""

from pathlib import Path

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bilatera.errors import InputError
from bilatera_training.networks.detectors import on_tissue, smoothed, strongest_cells
from bilatera_training.networks.sharpness import with_typical_sharpness

# The published weights that each starts from, and the level at which it has a stride of 16.
TRUNKS = {
    "convnext_pico": ("d1_in1k", 2),
    "convnext_tiny": ("fb_in22k", 2),
    "resnet18": ("a1_in1k", 3),
}
_STRIDED = ("stages_1", "stages_2", "layer2", "layer3")


class LesionDetector(nn.Module):
    """Turns a breast frame alone into a score and a map, with the first stages of an ImageNet trunk."""

    def __init__(self, trunk: str, *, pretrained: bool = False) -> None:
        super().__init__()
        self.name, (weights, level) = trunk, TRUNKS[trunk]
        self.trunk = timm.create_model(
            f"{trunk}.{weights}",
            pretrained=pretrained,
            features_only=True,
            out_indices=(level,),
            in_chans=1,
            drop_path_rate=0.2,
        )
        width: int = self.trunk.feature_info.channels()[0]  # type: ignore[union-attr, operator]
        self.norm = nn.LayerNorm(width) if trunk.startswith("convnext") else nn.Identity()
        self.cells = nn.Linear(width, 1)
        nn.init.normal_(self.cells.weight, std=0.01)
        nn.init.constant_(self.cells.bias, -3)

    @classmethod
    def load(cls, path: Path) -> "LesionDetector":
        """Read a checkpoint of any of the `TRUNKS`, which is told by its tensors' shapes."""
        try:
            weights = load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is no safetensors file ({error}); give a lesion checkpoint") from error
        for detector in map(cls, TRUNKS):
            if _shapes(detector.state_dict()) == _shapes(weights):
                detector.load_state_dict(weights)
                return detector.eval()
        raise InputError(f"{path} holds no lesion detector; give one on {', '.join(TRUNKS)}")

    def logits(self, image: Tensor) -> Tensor:
        """A logit for each cell."""
        with torch.autocast(image.device.type, enabled=False):
            features = smoothed(with_typical_sharpness(image)) * 4 - 1.8
        for name, layer in self.trunk.named_children():
            features = layer(smoothed(features) if name in _STRIDED else features)
        with torch.autocast(image.device.type, enabled=False):
            logits = self.cells(self.norm(features.permute(0, 2, 3, 1).float()))
        return on_tissue(logits.permute(0, 3, 1, 2), image)

    @staticmethod
    def pooled(cells: Tensor) -> Tensor:
        return strongest_cells(cells, 3)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.logits(image)
        return self.pooled(cells).sigmoid(), cells.sigmoid()


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
