"""The shadows that masses and lymph nodes cast, and how a shadow is added to tissue."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera_training.data.augment import blurred, crop


def texture(size: int, grain: float, rng: Generator) -> Image:
    """Smooth noise with unit variance."""
    noise = blurred(rng.standard_normal((size, size), dtype=np.float32), grain)
    return np.asarray((noise - noise.mean()) / noise.std())


def ovoid(size: int, radius: float, *, aspect: float, roughness: float, rng: Generator) -> Image:
    """The thickness, 0..1, of an ellipsoid with a lobed outline, in the middle of a square."""
    y, x = np.mgrid[:size, :size].astype(np.float32) - size // 2
    angle = np.arctan2(y, x) + rng.uniform(0, 2 * np.pi)
    lobes = sum(
        rng.normal(0, roughness / k**0.7) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 10)
    )
    reach = np.hypot(y, x) * np.hypot(np.cos(angle), aspect * np.sin(angle)) / (radius * np.exp(lobes))
    return np.asarray(np.sqrt(np.maximum(1 - reach**2, 0)), dtype=np.float32)


def spicules(size: int, radius: float, rng: Generator) -> Image:
    """Thin, slightly bent strands that fade away from the middle of a square."""
    fine = np.zeros((2 * size, 2 * size), np.uint8)
    for _ in range(rng.integers(8, 30)):
        steps = np.linspace(0.2, rng.uniform(1.4, 2.8), 6) * radius
        angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.06, 6))
        points = 2 * (size // 2 + steps[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1))
        cv2.polylines(
            fine, [points.astype(np.int32)], False, int(rng.integers(100, 256)), int(rng.integers(1, 3))
        )
    y, x = np.mgrid[:size, :size] - size // 2
    fade = np.clip(1.15 - np.hypot(y, x) / (2.8 * radius), 0, 1)
    return np.asarray(cv2.resize(fine, (size, size), interpolation=cv2.INTER_AREA) / 255 * fade, np.float32)


def specks(size: int, radius: float, spacing_mm: float, rng: Generator) -> Image:
    """A drawn-out cluster of calcifications, of which a coarse image shows only the larger."""
    cluster = np.zeros((size, size), np.float32)
    count, turn = rng.integers(8, 45), np.exp(1j * rng.uniform(0, np.pi))
    places = (rng.normal(0, 0.55, count) + 1j * rng.normal(0, rng.uniform(0.2, 0.5), count)) * turn * radius
    rows, columns = np.clip(np.rint([places.real, places.imag]).astype(int) + size // 2, 0, size - 1)
    cluster[rows, columns] = rng.uniform(0.3, 1.2, count)
    sigma = max(rng.uniform(0.3, 0.55) / spacing_mm, 0.4)
    return np.asarray(blurred(cluster, sigma) * 2 * np.pi * sigma**2, np.float32)


def placed(patch: Image, at: tuple[int, int], shape: tuple[int, int]) -> Image:
    """An image that is zero but for a square patch centred on `at`."""
    return crop(patch, len(patch) // 2 - at[0], len(patch) // 2 - at[1], shape)


def with_shadow(frame: Frame, shadow: Image, at: tuple[int, int]) -> Frame:
    """Brighten the tissue, by less the brighter it already is, as the frame's own shoulder does."""
    added, pixels = placed(shadow, at, frame.canvas.shape), frame.pixels.copy()
    here = (added != 0) & frame.mask
    headroom = 1 - pixels[here]
    pixels[here] = np.clip(1 - headroom * np.exp(-added[here] / np.maximum(headroom, 0.45)), 0, 1)
    return replace(frame, pixels=pixels)
