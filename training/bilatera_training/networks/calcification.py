"""The detector of clustered calcifications: it finds specks first, and then judges their pattern."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera_training.networks.detectors import CELL

SPECK_CELL = 4
"""Pixels along the side of a cell in the map of specks. A cell in the map of clusters has `CELL`."""

_CONTRAST_LIMIT = 10.0


def _layer(inputs: int, outputs: int, size: int = 3, *, stride: int = 1, dilation: int = 1) -> nn.Module:
    padding = dilation * ((size - stride + 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ClusterDetector(nn.Module):
    """Turns `speck_contrast` into a map of clusters. Each cell sees about 35 mm.

    Nearly all the time goes on the first two layers, so those are narrow and strided.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_layer(1, 16, 6, stride=2), nn.MaxPool2d(2), _layer(16, 32))
        self.specks = nn.Conv2d(32, 1, 1)
        self.near = nn.Sequential(nn.MaxPool2d(2), _layer(32, 32), _layer(32, 48, 4, stride=2))
        self.counts = nn.Conv2d(1, 48, 3, padding=1)
        self.context = nn.ModuleList(_layer(48, 48, dilation=dilation) for dilation in (1, 2, 3, 1))
        self.cells = nn.Conv2d(48, 1, 1)
        nn.init.constant_(self.get_parameter("specks.bias"), -4)
        nn.init.constant_(self.get_parameter("cells.bias"), -4)

    def logits(self, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the clusters' cells, and of the specks'."""
        fine = self.fine(F.softsign(contrast / _CONTRAST_LIMIT) * _CONTRAST_LIMIT)
        specks = self.specks(fine).float()
        # Pooling by maximum cannot count, and the number of specks matters most.
        counts = F.avg_pool2d(specks.sigmoid(), CELL // SPECK_CELL) * (CELL // SPECK_CELL) ** 2
        features = self.near(fine) + self.counts(counts.clamp(max=4))
        for layer in self.context:
            features = features + layer(features)
        with torch.autocast(contrast.device.type, enabled=False):
            cells = self.cells(features.float())
        return cells, specks

    def forward(self, contrast: Tensor) -> Tensor:
        return self.logits(contrast)[0].sigmoid()
