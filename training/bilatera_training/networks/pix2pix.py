"""pix2pix: a U-Net that draws one breast from the other, and the PatchGAN that judges it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Upsampling = Literal["resize", "transposed", "deformable"]

_MOST_GAIN = 0.7


def _down(inputs: int, outputs: int, *, stride: int = 2, norm: bool = True) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not norm),
        nn.BatchNorm2d(outputs) if norm else nn.Identity(),
        nn.LeakyReLU(0.2),
    )


class _Deformable(nn.Module):
    """A 3 x 3 convolution whose taps move by learnt offsets (Dai et al.), in operators that ONNX has."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.taps = nn.Conv2d(inputs, 9 * outputs, 1, bias=False)
        self.offsets = nn.Conv2d(inputs, 18, 3, padding=1)
        nn.init.zeros_(self.offsets.weight)
        self.offsets.bias = nn.Parameter(torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2).flatten())

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = features.shape[-2:]
        down, across = ((torch.arange(size, device=features.device) + 0.5) for size in (rows, columns))
        y, x = self.offsets(features).float().reshape(-1, 2, rows, columns).unbind(dim=1)
        grid = torch.stack([(x + across) * 2 / columns - 1, (y + down[:, None]) * 2 / rows - 1], dim=-1)
        taps = self.taps(features).float().reshape(-1, self.taps.out_channels // 9, rows, columns)
        return F.grid_sample(taps, grid, align_corners=False).reshape(-1, 9, *taps.shape[1:]).sum(dim=1)


def _up(inputs: int, outputs: int, upsampling: Upsampling) -> nn.Sequential:
    layers: list[nn.Module]
    if upsampling == "transposed":
        layers = [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)]
    elif upsampling == "deformable":
        layers = [nn.Upsample(scale_factor=2), _Deformable(inputs, outputs)]
    else:
        layers = [nn.Upsample(scale_factor=2), nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)]
    return nn.Sequential(*layers, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int], upsampling: Upsampling, *, residual: bool) -> None:
        """A `residual` network learns a gain on the mirrored breast, so that air stays air."""
        super().__init__()
        self.residual = residual
        steps = list(pairwise([1, *widths]))
        self.down = nn.ModuleList(_down(a, b, norm=a > 1) for a, b in steps)
        self.up = nn.ModuleList(
            _up(b if level == len(steps) - 1 else 2 * b, a if level else b // 2, upsampling)
            for level, (a, b) in reversed(list(enumerate(steps)))
        )
        self.out = nn.Conv2d(widths[0] // 2 + 1, 1, 3, padding=1)
        if residual:
            for weights in self.out.parameters():
                nn.init.zeros_(weights)

    def forward(self, image: Tensor) -> Tensor:
        """The simulated breast. It is not clamped to 0..1, which would stop gradients."""
        skips, features = [], image
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up in self.up:
            features = torch.cat([up(features), skips.pop()], dim=1)
        simulated: Tensor = self.out(features)
        return image * torch.exp(_MOST_GAIN * torch.tanh(simulated.float())) if self.residual else simulated


class PatchGAN(nn.Sequential):
    """A logit for each 70 x 70 patch of a (condition, image) pair."""

    def __init__(self, width: int) -> None:
        super().__init__(
            _down(2, width, norm=False),
            _down(width, 2 * width),
            _down(2 * width, 4 * width),
            _down(4 * width, 8 * width, stride=1),
            nn.Conv2d(8 * width, 1, 4, 1, 1),
        )
