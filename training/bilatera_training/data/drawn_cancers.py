"""Drawn cancers, from a small mass to one that fills half of the breast. None is cut from a real one."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.types import Image
from bilatera_training.data.augment import blurred, pick, random_point
from bilatera_training.data.lesions import drawn_shadow
from bilatera_training.data.shapes import ovoid, spicules, texture

_BANK, _BANK_RADIUS, _BANK_SIDE, _BANK_MM = 300, 12, 73, 0.8
_KINDS = ("mass",) * 3 + ("spiculated",) * 4 + ("asymmetry",) * 2 + ("distortion",)
_RADII_MM = (4, 30)
_HUGE_SHARE, _HUGE_RADII_MM = 0.12, (20, 55)
_STRANDS = 0.037
"""The mean contrast of the strands in a typical digital mammogram."""


class DrawnCancers:
    """Builds each cancer from one or more shapes of a bank, and fits it to the tissue where it lies.

    A mottled cancer lets the tissue show through. A solid one is denser and even, and has a clear margin.
    """

    def __init__(self, spacing_mm: float) -> None:
        rng = np.random.default_rng(0)
        self._mottled = [
            np.asarray(drawn_shadow(pick(_KINDS, rng), _BANK_SIDE, _BANK_RADIUS, _BANK_MM, rng), np.float32)
            for _ in range(_BANK)
        ]
        self._grain = texture(256, 2, rng)
        self._solid = [_solid_shape(rng) for _ in range(_BANK)]
        self._spacing_mm = spacing_mm

    def insert(self, image: Image, count: int, solid_share: float, rng: Generator) -> Image:
        """Three channels: the image with its tissue pulled in, the density to add, and the shapes."""
        added, shapes, mm = np.zeros_like(image), np.zeros_like(image), 1 / self._spacing_mm
        tissue = (image > 0).astype(np.uint8)
        depth = cv2.distanceTransform(tissue, cv2.DIST_L2, 3)
        tissue[[0, -1]] = tissue[:, [0, -1]] = 0
        inside = np.minimum(cv2.distanceTransform(tissue, cv2.DIST_L2, 3) / (15 * mm), 1)
        strands = blurred(image, 0.8 * mm) - blurred(image, 4 * mm)
        # A scanner that shows tissue faintly, as film does, shows a cancer faintly too.
        contrast = (np.abs(strands) * inside**2).sum() / ((inside**2).sum() + 1)
        gain = np.clip(contrast / _STRANDS, 0.2, 1.3) ** 0.8
        for _ in range(count if image.any() else 0):
            solid = rng.random() < solid_share
            radius_mm = _RADII_MM[0] * (_RADII_MM[1] / _RADII_MM[0]) ** rng.beta(1.1, 1.1 if solid else 1.8)
            if rng.random() < _HUGE_SHARE:
                radius_mm = min(rng.uniform(*_HUGE_RADII_MM), 0.8 * depth.max() / mm)
            clear = depth >= min((0.7 * radius_mm + 4) * mm, 0.7 * depth.max())
            row, column = random_point(clear * (inside + 0.05) * np.clip(image, 0.2, 0.55), rng)
            at = complex(column, row)
            if rng.random() < 0.4:
                image = _pulled_in(image, at, min(radius_mm, 14) * mm, rng.uniform(0.15, 0.6))
            shape = self._shape(self._solid if solid else self._mottled, image.shape, at, radius_mm, rng)
            # A breast thins out towards the skin, and so must a cancer in it.
            shape *= np.minimum(depth / (6 * mm), 1)
            added += shape * self._density(strands, gain * (radius_mm / 10) ** 0.3, solid, rng)
            shapes = np.maximum(shapes, shape)
        return np.stack([image, added, shapes])

    def _shape(
        self, bank: Sequence[Image], size: tuple[int, ...], at: complex, radius_mm: float, rng: Generator
    ) -> Image:
        """One body, or several that run together. Large cancers more often have lobes and satellites."""
        lobed = rng.random() < radius_mm / (60 if bank is self._solid else 25)
        radius = radius_mm / self._spacing_mm
        shape = _turned(pick(bank, rng), size, at, radius * (0.8 if lobed else 1), rng)
        for _ in range(rng.integers(1, 5) if lobed else 0):
            beside = at + radius * rng.uniform(0.4, 1.1) * np.exp(2j * np.pi * rng.random())
            lobe = _turned(pick(bank, rng), size, beside, radius * rng.uniform(0.3, 0.7), rng)
            shape = np.hypot(shape, lobe * rng.uniform(0.5, 1))
        shape = blurred(shape, rng.uniform(0.4, 1.3) / self._spacing_mm)
        return shape / max(float(shape.max()), 0.5)

    def _density(self, strands: Image, gain: float, solid: bool, rng: Generator) -> Image:
        """A cancer either grows along the strands that are there, or fills in between them."""
        lowest, highest, mottle, along = (0.27, 1.0, 0.06, 0.0) if solid else (0.19, 0.75, 0.2, 1.0)
        contrast = gain * lowest * (highest / lowest) ** rng.random()
        rows, columns = (round(side * self._spacing_mm / rng.uniform(0.7, 2)) for side in strands.shape)
        grain = np.roll(self._grain, rng.integers(256, size=2), (0, 1))[:rows, :columns]
        density = contrast * (1 + rng.uniform(0, mottle) * cv2.resize(grain, strands.shape[::-1]))
        return np.asarray(np.maximum(density + rng.uniform(-0.8, along) * strands, 0), np.float32)


def _solid_shape(rng: Generator) -> Image:
    """A dome or a plateau, with a smooth, lobed or spiculated margin."""
    body = ovoid(
        _BANK_SIDE, _BANK_RADIUS, aspect=rng.uniform(1, 1.5), roughness=rng.uniform(0.02, 0.2), rng=rng
    )
    body = np.tanh(blurred(body, rng.uniform(0.2, 1.5)) * rng.uniform(0.8, 3))
    rays = spicules(_BANK_SIDE, _BANK_RADIUS, rng) * rng.uniform(0.2, 0.6) if rng.random() < 0.35 else 0
    return np.asarray(np.maximum(body / body.max(), rays), np.float32)


def _turned(shape: Image, size: tuple[int, ...], at: complex, radius: float, rng: Generator) -> Image:
    """A shape of the bank at any angle, and at this place and radius in an empty image."""
    scale, middle = radius / _BANK_RADIUS, _BANK_SIDE // 2
    transform = cv2.getRotationMatrix2D((middle, middle), rng.uniform(0, 360), scale)
    transform[:, 2] += np.array([at.real, at.imag]) - middle
    return np.asarray(cv2.warpAffine(blurred(shape, 0.3 / scale), transform, size[::-1]))


def _pulled_in(image: Image, at: complex, radius: float, strength: float) -> Image:
    """Pull the tissue towards a point, as a scirrhous cancer does. The outline stays."""
    y, x = np.indices(image.shape, np.float32)
    across, down = x - at.real, y - at.imag
    pull = strength * np.exp(-np.minimum((across**2 + down**2) / (1.5 * radius) ** 2, 20))
    pulled = cv2.remap(image, x + across * pull, y + down * pull, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    return np.where((image > 0.05) & (pulled > 0.05), np.minimum(pulled, 1), image)
