"""The anomaly map: the plain difference between a breast and its projection. It has no weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SMOOTHING_MM = 1.0
"""More would let a broad, slight dimming of gland score as high as a small mass."""
_HALF_AT = 0.4
"""The difference, in a breast frame's grey levels, that scores 0.5."""


class PlainDifference(nn.Module):
    """Maps how much brighter a breast is than its projection, at half the size. Its peak is the score."""

    taps: Tensor

    def __init__(self, spacing_mm: float) -> None:
        super().__init__()
        sigma = _SMOOTHING_MM / (2 * spacing_mm)
        places = torch.arange(-round(3 * sigma), round(3 * sigma) + 1)
        self.register_buffer("taps", (-(places / sigma).square() / 2).softmax(0))

    def forward(self, image: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
        taps, reach = self.taps, len(self.taps) // 2
        excess = F.avg_pool2d((image - projection).clamp(min=0), 2)
        excess = F.conv2d(excess, taps.view(1, 1, -1, 1), padding=(reach, 0))
        excess = F.conv2d(excess, taps.view(1, 1, 1, -1), padding=(0, reach))
        # A score's odds are in proportion to the difference.
        values = excess / (excess + _HALF_AT)
        return values.amax(dim=(2, 3)), values
