"""Roca et al.'s U-Net: four poolings, eight times its first width at the bottom, and a logistic output."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _block(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers)


class Restorer(nn.Module):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        widths = [channels << level for level in range(4)]
        self.down = nn.ModuleList(_block(a, b, dropout) for a, b in pairwise([1, *widths]))
        self.bottom = _block(widths[-1], widths[-1], dropout)
        self.up = nn.ModuleList(_block(2 * b, a, dropout) for b, a in pairwise([*widths[::-1], channels]))
        self.out = nn.Conv2d(channels, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        """*Ours:* it corrects its input's logit, so that a short run gets somewhere."""
        skips, features = [], image
        for down in self.down:
            skips.append(down(features))
            features = F.max_pool2d(skips[-1], 2)
        features = self.bottom(features)
        for up in self.up:
            features = up(
                torch.cat([F.interpolate(features, scale_factor=2, mode="bilinear"), skips.pop()], 1)
            )
        return torch.sigmoid(torch.logit(image, eps=0.01) + self.out(features))
