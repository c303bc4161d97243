"""The fused classifier, which compares a breast with the other one and with its own simulation."""

from collections.abc import Sequence
from typing import Literal

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera_training.networks.detectors import smoothed, strongest_cells, tissue_share
from bilatera_training.networks.equalisation import equalised

TrunkName = Literal["resnet18.a1_in1k", "vgg16.tv_in1k"]

STRIDE = 16
"""The trunk's. The map's cells are half as wide."""

_FEATURES, _SUMMARY_FEATURES = 64, 16
_EXCESS_IN_MAP, _EXCESS_IN_SCORE = 7, 10
_NORMAL_EXCESS = 0.08
_STRIDED = ("layer2", "layer3")


class Branch(nn.Module):
    """Takes the breast in channel 0, and its two RCDT images in the others."""

    def __init__(self, trunk: TrunkName, *, pretrained: bool) -> None:
        super().__init__()
        levels = (2, 3) if trunk.startswith("resnet") else (3, 4)
        self.trunk = timm.create_model(trunk, pretrained=pretrained, features_only=True, out_indices=levels)
        stem = next(module for module in self.trunk.modules() if isinstance(module, nn.Conv2d))
        # The image starts with the pretrained filters at full strength, and the comparisons faintly.
        gains = torch.tensor([1.0, 0.2, 0.2])[:, None, None]
        stem.weight = nn.Parameter(stem.weight.detach().sum(dim=1, keepdim=True) * gains)
        fine, coarse = self.trunk.feature_info.channels()  # type: ignore[union-attr, operator]
        self.fine, self.coarse = nn.Conv2d(fine, _FEATURES, 1), nn.Conv2d(coarse, _FEATURES, 1)
        self.cells = nn.Conv2d(_FEATURES, 1, 3, padding=1)
        nn.init.normal_(self.cells.weight, std=0.01)
        nn.init.constant_(self.get_parameter("cells.bias"), -3)

    def forward(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """The cells' logits, and the features behind them."""
        features, levels = smoothed(channels), []
        for name, layer in self.trunk.named_children():
            features = layer(smoothed(features) if name in _STRIDED else features)
            if name in self.trunk.return_layers:  # type: ignore[operator]
                levels.append(features)
        fine, coarse = self.fine(levels[0]), self.coarse(levels[1])
        features = F.relu(fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear"))
        with torch.autocast(channels.device.type, enabled=False):
            return self.cells(features.float()), features


class FusedClassifier(nn.Module):
    """A CC branch and an MLO branch. Either view may be missing."""

    seen: Tensor

    def __init__(self, trunk: TrunkName, *, published: bool, seen: Sequence[int], pretrained: bool) -> None:
        """It is blind to all but the `seen` of its three channels.

        As `published`, each view has a branch of its own, and their features are concatenated and classified.
        Otherwise one branch reads both, and a breast's logit is the mean of its views'.
        """
        super().__init__()
        self.register_buffer("seen", torch.tensor([float(n in seen) for n in range(3)])[:, None, None])
        self.branches = nn.ModuleList(
            Branch(trunk, pretrained=pretrained) for _ in range(2 if published else 1)
        )
        self.summarise = nn.Linear(_FEATURES, _SUMMARY_FEATURES) if published else None
        self.classify = nn.Linear(2 * _SUMMARY_FEATURES, 1) if published else None

    def branch(self, index: int, channels: Tensor) -> tuple[Tensor, Tensor]:
        """The cells' logits of a CC (0) or MLO (1) view, and its summary, which starts with its logit."""
        if self.summarise is not None:
            logits, features = self.branches[index](4 * channels * self.seen)
            attended = (features.flatten(2) * logits.flatten(2).softmax(dim=2)).sum(dim=2)
            return logits, torch.cat([strongest_cells(logits, 3), self.summarise(attended).tanh()], dim=1)
        levels = torch.cat([equalised(channels[:, :1]), 4 * channels[:, 1:]], dim=1)
        logits, _ = self.branches[0](levels * self.seen)
        excess = self._excess(channels)
        logits = logits + _EXCESS_IN_MAP * excess
        # On its own too, or a node or an island of gland on the other side outscores a broad density.
        broad = _EXCESS_IN_SCORE * (strongest_cells(excess, 3) - _NORMAL_EXCESS)
        return logits, strongest_cells(logits, 3) + broad

    def _excess(self, channels: Tensor) -> Tensor:
        """For each cell, the mean of the seen RCDT images over about 30 mm, faded out towards the skin.

        It raises the denser side and lowers the other, which the trunk is slow to learn for a broad density.
        """
        with torch.autocast(channels.device.type, enabled=False):
            excess = (channels * self.seen)[:, 1:].sum(dim=1, keepdim=True) / self.seen[1:].sum()
            both = F.avg_pool2d(torch.cat([excess, tissue_share(channels[:, :1])], dim=1), STRIDE // 2)
            for _ in range(6):
                both = smoothed(both)
            return both[:, :1] * both[:, 1:] ** 4

    def fuse(self, cc: Tensor, mlo: Tensor, present: Tensor) -> Tensor:
        """A breast's logit from two summaries; `present` has a 1 for each view that there is."""
        share = present / present.sum(dim=1, keepdim=True).clamp(min=1)
        cc, mlo = cc * share[:, :1], mlo * share[:, 1:]
        logit = cc[:, :1] + mlo[:, :1]
        if self.classify is not None:
            logit = logit + self.classify(torch.cat([cc[:, 1:], mlo[:, 1:]], dim=1))
        return logit

    def forward(self, cc: Tensor, mlo: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The score, the CC map and the MLO map."""
        (cc_logits, cc_summary), (mlo_logits, mlo_summary) = self.branch(0, cc), self.branch(1, mlo)
        return (
            self.fuse(cc_summary, mlo_summary, present).sigmoid(),
            cc_logits.sigmoid(),
            mlo_logits.sigmoid(),
        )
