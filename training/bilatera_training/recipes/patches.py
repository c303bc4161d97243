"""Learning from patches of breasts with inserted lesions, which both detectors do."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera_training.data.augment import crop, random_point
from bilatera_training.data.lesions import Inserted, Lesion, insert_lesion
from bilatera_training.networks.detectors import CELL, strongest_cells

_PATCH_MM = 70
_IGNORED = -1


def with_lesions(frame: Frame, real_masses: Sequence[Image], rng: Generator) -> tuple[Frame, list[Inserted]]:
    """The frame with two lesions in it, and those lesions."""
    first = insert_lesion(frame, Lesion.draw(rng), real_masses, rng)
    second = insert_lesion(first.frame, Lesion.draw(rng), real_masses, rng)
    return second.frame, [first, second]


def cut_patches(
    channels: Image, frame: Frame, lesions: Sequence[Inserted], rng: Generator
) -> list[tuple[Image, Image]]:
    """A patch around each lesion and two more from anywhere, each with the labels of its cells."""
    cells = round(_PATCH_MM / frame.canvas.spacing_mm / CELL)
    size = cells * CELL
    # Bright tissue is what a detector mistakes for a mass, so it is drawn more often.
    centres = [lesion.at for lesion in lesions] + [
        random_point(frame.pixels**power, rng) for power in (0.1, 2)
    ]
    patches = []
    for centre in centres:
        top, left = (np.array(centre) - size // 2 + rng.integers(-size // 3, size // 3 + 1, 2)).tolist()
        left = max(left, 0)
        rows, columns = (np.mgrid[:cells, :cells] + 0.5) * CELL
        labels = np.zeros((1, cells, cells), np.float32)
        for lesion in lesions:
            distance = np.hypot(rows + top - lesion.at[0], columns + left - lesion.at[1])
            labels[0, (distance < lesion.radius + CELL) & (labels[0] == 0)] = _IGNORED
            labels[0, distance < max(0.8 * lesion.radius, 0.72 * CELL)] = 1
        patch = crop(channels, top, left, (size, size))
        patches.append((patch[:, ::-1], labels[:, ::-1]) if rng.random() < 0.5 else (patch, labels))
    return patches


def cell_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy on the cells, with extra weight on the clear cells that look worst.

    Soft targets keep the logits small, and so the scores steady under small changes of input.
    """
    logits = logits.float()
    lesion, clear = labels == 1, labels == 0
    losses = F.binary_cross_entropy_with_logits(logits, 0.01 + 0.94 * lesion.float(), reduction="none")
    worst = F.softplus(strongest_cells(logits.masked_fill(~clear, -10))).mean()
    return (losses * lesion).sum() / lesion.sum().clamp(min=1) + 2 * losses[clear].mean() + worst
