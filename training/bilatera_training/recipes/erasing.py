"""What the eraser learns from: normal breasts with drawn cancers, and the same breasts without them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from bilatera.imaging.frame import Canvas
from bilatera_training.data.batch_augment import reprocessed, warped, with_densities
from bilatera_training.data.batch_insert import Inserter
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.drawn_cancers import DrawnCancers
from bilatera_training.data.manifest import Example
from bilatera_training.data.windows import Windows
from bilatera_training.networks.detectors import CELL, strongest_cells
from bilatera_training.networks.eraser import Eraser
from bilatera_training.networks.stylegan2 import SEED_SPREAD

_WINDOW_MM = (176, 112)
_CANCERS_AN_IMAGE = (0.1, 0.25, 0.35, 0.3)


class Batch(NamedTuple):
    images: Tensor
    excess: Tensor
    """How much brighter the cancers make the images."""
    shapes: Tensor
    """The cancers' thickness, from 0 to 1."""


class Batches:
    def __init__(
        self, dataset: CachedDataset, normal: Sequence[Example], canvas: Canvas, device: torch.device
    ) -> None:
        self._windows, self._normal = Windows(dataset, canvas), normal
        # A small data set comes up more often than its size says.
        sizes = Counter(example.dataset for example in normal)
        weights = np.array([sizes[example.dataset] ** -0.5 for example in normal])
        self._chances = weights / weights.sum()
        self._cancers, self._inserter = (
            DrawnCancers(canvas.spacing_mm),
            Inserter((), canvas.spacing_mm, device),
        )
        self._spacing_mm, self._device = canvas.spacing_mm, device

    def draw(self, count: int, solid_share: float, rng: Generator) -> Batch:
        rows, columns = (round(mm / self._spacing_mm / CELL) * CELL for mm in _WINDOW_MM)
        chosen = rng.choice(len(self._normal), count, p=self._chances)
        windows = [self._windows.cut(self._normal[index], (rows, columns), rng)[:1] for index in chosen]
        breasts = warped(torch.from_numpy(np.array(windows, np.float32)))[:, 0].numpy()
        drawn = [
            self._cancers.insert(one, rng.choice(4, p=_CANCERS_AN_IMAGE), solid_share, rng) for one in breasts
        ]
        normal, added, shapes = torch.from_numpy(np.array(drawn, np.float32)).to(self._device).chunk(3, dim=1)
        images, without = with_densities(normal, added)
        processed, seed = slice(count // 2, None), int(rng.integers(2**62))
        for version in (images, without):
            torch.manual_seed(seed)
            version[processed] = reprocessed(version[processed], self._spacing_mm)
        return Batch(images, (images - without).clamp(min=0) * (10 * shapes).clamp(max=1), shapes)

    def disguised(self, batch: Batch, count: int, rng: Generator) -> Tensor:
        """The first images with markers, clips and paddle edges, and at times with other processing."""
        images = batch.images[:count]
        if rng.random() < 0.4:
            images = reprocessed(images, self._spacing_mm)
        return self._inserter.artifacts(images, 0.7, batch.shapes[:count] + 0.1)


def erasing_losses(eraser: Eraser, batch: Batch, copies: Tensor) -> dict[str, Tensor]:
    """`copies` are the batch's first images in disguise, which must lose the same as those."""
    count = len(batch.images)
    images = torch.cat([batch.images, copies]).contiguous(memory_format=torch.channels_last)
    logits, features, latent = eraser.read(images)
    depths = eraser.depths(features, latent + SEED_SPREAD * torch.randn_like(latent))
    excess, shapes = (torch.cat([one, one[: len(copies)]]) for one in batch[1:])
    within = F.max_pool2d(F.avg_pool2d(shapes, 2), 3, 1, 1).gt(0.1).float()
    own, theirs = logits[: len(copies)], logits[count:]
    weights = torch.maximum(own, theirs).detach().sigmoid().square() + 0.01
    return {
        "place": _place_loss(logits, F.avg_pool2d(shapes, 4)),
        "depth": 5 * _mean_over((depths - F.avg_pool2d(excess, 2)).abs(), within),
        "consistency": (weights * (own - theirs).square()).sum() / weights.sum(),
    }


def _place_loss(logits: Tensor, shapes: Tensor) -> Tensor:
    """Cross-entropy under the cancers and away from them, and again on the clear places that look worst."""
    cancer, clear = (shapes > 0.25).float(), (F.max_pool2d(shapes, 3, 1, 1) < 0.1).float()
    losses = F.binary_cross_entropy_with_logits(logits, 0.003 + 0.98 * cancer, reduction="none")
    worst = F.softplus(strongest_cells(logits.masked_fill(clear == 0, -10), 8)).mean()
    return _mean_over(losses, cancer) + 3 * _mean_over(losses, clear) + 0.5 * worst


def _mean_over(values: Tensor, weights: Tensor) -> Tensor:
    """Each image counts alike, or the largest cancers would outweigh all others."""
    sizes = weights.sum(dim=(1, 2, 3))
    return ((values * weights).sum(dim=(1, 2, 3)) / sizes.clamp(min=1)).sum() / (sizes > 0).sum().clamp(min=1)
