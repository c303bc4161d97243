"""Cancers to insert into normal breasts, which makes labels with exact positions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera_training.data.augment import blurred, crop, pick, random_point
from bilatera_training.data.shapes import ovoid, placed, specks, spicules, texture, with_shadow

_KINDS = {
    "mass": 0.2,
    "spiculated": 0.25,
    "distortion": 0.08,
    "asymmetry": 0.2,
    "calcifications": 0.1,
    "real": 0.17,
}


@dataclass(frozen=True)
class Lesion:
    """What the views of one lesion share. Its outline is drawn anew for each view."""

    kind: str
    radius_mm: float
    contrast: float
    depth: float
    """From the chest wall (0) to the nipple (1)."""

    @classmethod
    def draw(cls, rng: Generator) -> "Lesion":
        return cls(
            kind=str(rng.choice(list(_KINDS), p=list(_KINDS.values()))),
            radius_mm=float(np.exp(rng.uniform(np.log(4), np.log(15)))),
            contrast=rng.uniform(0.14, 0.45),
            depth=rng.uniform(0.05, 0.85),
        )


@dataclass(frozen=True)
class Inserted:
    frame: Frame
    at: tuple[int, int]
    """The lesion's centre, as (row, column)."""
    radius: float
    """In pixels."""


def insert_lesion(frame: Frame, lesion: Lesion, real_masses: Sequence[Image], rng: Generator) -> Inserted:
    radius = lesion.radius_mm / frame.canvas.spacing_mm
    at = _place(frame, lesion, radius, rng)
    size = 2 * round(3 * radius) + 1
    if lesion.kind == "real" and real_masses:
        turned = np.rot90(pick(real_masses, rng), int(rng.integers(4)))
        shadow = np.asarray(
            cv2.resize(turned, (2 * round(1.6 * radius) + 1,) * 2, interpolation=cv2.INTER_AREA)
        )
    else:
        shadow = drawn_shadow(lesion.kind, size, radius, frame.canvas.spacing_mm, rng)
    if lesion.kind in ("spiculated", "distortion"):
        frame = _retracted(frame, at, radius, size, rng.uniform(0.2, 0.6))
    # A cancer grows along the tissue that is there, so its shadow follows that tissue's strands.
    under = crop(frame.pixels, at[0] - len(shadow) // 2, at[1] - len(shadow) // 2, (len(shadow),) * 2)
    strands = blurred(under, 0.8 / frame.canvas.spacing_mm) - blurred(under, 4 / frame.canvas.spacing_mm)
    shadow = shadow * np.clip(1 + rng.uniform(0, 0.5) * strands / (strands.std() + 1e-3), 0.2, 1.8)
    # A scanner that sharpens the tissue's contrast sharpens a cancer's too.
    sharpening = 0.9 + 10 * float((frame.pixels - blurred(frame.pixels, 3))[frame.mask].std())
    return Inserted(with_shadow(frame, shadow * lesion.contrast * sharpening, at), at, radius)


def _place(frame: Frame, lesion: Lesion, radius: float, rng: Generator) -> tuple[int, int]:
    """Clear of the skin, near the lesion's depth, and more often in dense tissue than in fat."""
    depth = cv2.distanceTransform(frame.mask.astype(np.uint8), cv2.DIST_L2, 3)
    clear = depth > min(radius + 4 / frame.canvas.spacing_mm, 0.7 * depth.max())
    out = np.arange(frame.canvas.columns) / np.count_nonzero(frame.mask.any(axis=0))
    near = np.exp(-np.square((out - lesion.depth) / 0.08)) + 1e-4
    return random_point(clear * near * np.clip(frame.pixels, 0.2, 0.5), rng)


def drawn_shadow(kind: str, size: int, radius: float, spacing_mm: float, rng: Generator) -> Image:
    body = ovoid(size, radius, aspect=rng.uniform(1, 1.6), roughness=rng.uniform(0.08, 0.28), rng=rng)
    grain = texture(size, rng.uniform(0.6, 2) / spacing_mm, rng)
    haze = np.asarray(blurred(body, radius / 3) * np.clip(1 + 0.45 * grain, 0, 2))
    if kind == "asymmetry":
        return haze
    if kind == "calcifications":
        return np.asarray(rng.uniform(0, 0.6) * haze + 1.3 * specks(size, radius, spacing_mm, rng))
    shadow = blurred(
        body * np.clip(1 + rng.uniform(0.05, 0.3) * grain, 0, 2), rng.uniform(0.4, 1.8) / spacing_mm
    )
    if kind in ("spiculated", "distortion"):
        core = 0.45 if kind == "distortion" else 1
        shadow = core * shadow + rng.uniform(0.3, 0.7) * blurred(
            spicules(size, radius, rng) * (1 - 0.6 * body), rng.uniform(0.1, 0.6) / spacing_mm
        )
    return shadow


def _retracted(frame: Frame, at: tuple[int, int], radius: float, size: int, strength: float) -> Frame:
    """Pull the tissue in towards a point, as a scirrhous cancer does. The outline stays."""
    y, x = np.mgrid[:size, :size].astype(np.float32) - size // 2
    pull = strength * np.exp(-(y**2 + x**2) / (1.3 * radius) ** 2)
    from_x, from_y = (np.asarray(a + way * (1 + pull), np.float32) for a, way in ((at[1], x), (at[0], y)))
    near = cv2.remap(frame.pixels, from_x, from_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    pulled = placed(np.asarray(near), at, frame.canvas.shape)
    return replace(frame, pixels=np.where(frame.mask & (pulled > 0.05), np.minimum(pulled, 1), frame.pixels))
