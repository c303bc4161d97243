"""Consistency training: a detector learns to give the same map with synthetic artifacts as without.

Its EMA is the teacher, so the phase needs no labels and no further state.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from bilatera.imaging.types import Image
from bilatera_training.data.augment import random_point
from bilatera_training.data.synthetic_artifacts import insert_artifacts
from bilatera_training.recipes.recipe import warm_cosine

CONSISTENCY_FROM = 0.75
"""The share of the budget after which consistency training starts."""
TEACHER_DECAY = 0.998

_LEAST_WEIGHT = 0.02


def consistency_factor(progress: float) -> float:
    """The learning rate's factor during consistency training."""
    return warm_cosine((progress - CONSISTENCY_FROM) / (1 - CONSISTENCY_FROM))


def map_distance(wanted: Tensor, given: Tensor) -> Tensor:
    """Between two sets of logits, where either is high."""
    weights = torch.maximum(wanted, given).detach().sigmoid().square() + _LEAST_WEIGHT
    return (weights * (given - wanted).square()).sum() / weights.sum()


def consistency_loss(
    teacher: Callable[[Tensor], Tensor],
    student: Callable[[Tensor], Tensor],
    windows: Tensor,
    spacing_mm: float,
    rng: Generator,
) -> Tensor:
    """The distance between the teacher's maps of clean windows and the student's of them with artifacts.

    Channel 0 is the breast. Any further channel is a difference from it, so it takes the same change.
    """
    with torch.no_grad():
        wanted = teacher(windows).float()
    pairs = zip(windows[:, 0].cpu().numpy(), wanted[:, 0].sigmoid().cpu().numpy(), strict=True)
    changes = np.array(
        [[with_artifacts_near_peaks(window, chances, spacing_mm, rng) - window] for window, chances in pairs]
    )
    return map_distance(wanted, student(windows + windows.new_tensor(changes)).float())


def with_artifacts_near_peaks(pixels: Image, chances: Image, spacing_mm: float, rng: Generator) -> Image:
    """Insert up to three artifacts, half of them near the peaks of `chances`, where they do most harm."""
    tissue = pixels > 0
    peaks = cv2.resize(chances, pixels.shape[::-1]) ** 3 * tissue
    places = [random_point(peaks if rng.random() < 0.5 else tissue, rng) for _ in range(rng.integers(4))]
    if not places:
        return pixels
    # A bright artifact widens the range that a breast is normalised by, which dims the tissue.
    dimmed = pixels - rng.uniform(0, 0.12) * np.maximum(pixels - 0.12, 0)
    return insert_artifacts(np.asarray(dimmed, np.float32), tissue, places, spacing_mm, rng)
