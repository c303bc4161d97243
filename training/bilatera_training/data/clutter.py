"""Bright things that are no cancer. They go into breasts with and without one, so that they tell nothing."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera_training.data.augment import blurred, pick, random_point
from bilatera_training.data.shapes import placed

_KINDS = ("ring", "bead", "clip", "wire", "edge")
_FIELD_MM, _DRAWN_AT_MM = 90, 0.25


def with_clutter(frame: Frame, rng: Generator) -> Frame:
    """Up to three skin markers, clips, scar wires or paddle edges; most often none."""
    pixels, size = frame.pixels, round(_FIELD_MM / frame.canvas.spacing_mm)
    for _ in range(rng.choice(4, p=(0.6, 0.2, 0.1, 0.1))):
        shape = cv2.resize(_drawn(pick(_KINDS, rng), rng), (size, size), interpolation=cv2.INTER_AREA)
        opacity = blurred(np.asarray(shape / 255, np.float32), rng.uniform(0, 0.4) / frame.canvas.spacing_mm)
        opacity = placed(opacity, random_point(frame.mask, rng), frame.canvas.shape) * frame.mask
        pixels = pixels + (1 - pixels) * np.minimum(opacity * rng.uniform(0.4, 1.6), 1)
    return replace(frame, pixels=pixels)


def _drawn(kind: str, rng: Generator) -> cv2.typing.MatLike:
    def pixels(low_mm: float, high_mm: float) -> int:
        return round(rng.uniform(low_mm, high_mm) / _DRAWN_AT_MM)

    middle = round(_FIELD_MM / _DRAWN_AT_MM / 2)
    sheet, centre, turn = np.zeros((2 * middle,) * 2, np.uint8), (middle, middle), rng.uniform(0, 360)
    if kind == "ring":
        radius = pixels(4, 9)
        axes = radius, round(radius * rng.uniform(0.6, 1))
        return cv2.ellipse(sheet, centre, axes, turn, 0, 360, (170,), pixels(0.7, 2))
    if kind == "bead":
        return cv2.circle(sheet, centre, pixels(0.7, 2), (255,), -1)
    if kind == "clip":
        axes = pixels(1.5, 5), pixels(0, 2)
        return cv2.ellipse(sheet, centre, axes, turn, 0, rng.uniform(180, 360), (255,), pixels(0.6, 1.3))
    if kind == "wire":
        axes = pixels(12, 40), pixels(0, 15)
        return cv2.ellipse(sheet, centre, axes, turn, 0, rng.uniform(90, 180), (200,), pixels(0.5, 1.5))
    return cv2.ellipse(sheet, centre, (middle, 0), 90 * rng.integers(2).item(), 0, 180, (110,), pixels(1, 4))
