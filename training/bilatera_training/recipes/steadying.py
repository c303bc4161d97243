"""Teaches a trained detector to give the same map with clutter on a breast as without it."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from bilatera.imaging.types import Image
from bilatera_training.data.augment import random_point
from bilatera_training.data.clutter import cluttered

_LEAST_WEIGHT = 0.02


def steadying_loss(
    teacher: Callable[[Tensor], Tensor],
    student: Callable[[Tensor], Tensor],
    windows: Tensor,
    spacing_mm: float,
    rng: Generator,
) -> Tensor:
    """How far the student's logits under clutter lie from the teacher's without, where either is high."""
    with torch.no_grad():
        wanted = teacher(windows).float()
    pairs = zip(windows[:, 0].cpu().numpy(), wanted[:, 0].sigmoid().cpu().numpy(), strict=True)
    spoilt = np.array([[_spoilt(window, chances, spacing_mm, rng)] for window, chances in pairs])
    given = student(windows.new_tensor(spoilt)).float()
    weights = torch.maximum(wanted, given.detach()).sigmoid().square() + _LEAST_WEIGHT
    return (weights * (given - wanted).square()).sum() / weights.sum()


def _spoilt(window: Image, chances: Image, spacing_mm: float, rng: Generator) -> Image:
    """Clutter falls near the map's peaks as often as anywhere else, since it does its harm there."""
    tissue = window > 0
    peaks = cv2.resize(chances, window.shape[::-1]) ** 3 * tissue
    places = [random_point(peaks if rng.random() < 0.5 else tissue, rng) for _ in range(rng.integers(4))]
    if not places or not tissue.any():
        return window
    # Bright clutter widens the range that a breast is normalised by, which dims the tissue.
    dimmed = window - rng.uniform(0, 0.12) * np.maximum(window - 0.12, 0)
    return cluttered(np.asarray(dimmed, np.float32), tissue, places, spacing_mm, rng)
