"""Bright things that are no cancer. They go into breasts with and without one, so that they tell nothing."""

from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Mask
from bilatera_training.data.augment import blurred, pick, random_point
from bilatera_training.data.shapes import placed

_KINDS = ("ring", "bead", "clips", "wire", "edge", "edge", "rim")
_DRAWN_AT_MM = 0.25


def with_artifacts(frame: Frame, rng: Generator) -> Frame:
    """Up to three things; most often none."""
    places = [random_point(frame.mask, rng) for _ in range(rng.choice(4, p=(0.6, 0.2, 0.1, 0.1)))]
    return replace(
        frame, pixels=insert_artifacts(frame.pixels, frame.mask, places, frame.canvas.spacing_mm, rng)
    )


def insert_artifacts(
    pixels: Image, tissue: Mask, places: Iterable[tuple[int, int]], spacing_mm: float, rng: Generator
) -> Image:
    """A skin marker, clips, a scar wire or a paddle's edge at each place."""
    for place in places:
        opacity = drawn_artifact(spacing_mm, rng)
        # The breast's mask keeps a stub of whatever crosses the skin.
        reach = cv2.distanceTransform((~tissue).astype(np.uint8), cv2.DIST_L2, 3) * spacing_mm
        reached = reach <= max(rng.uniform(-6, 8), 0)
        opacity = placed(opacity, place, (len(pixels), pixels.shape[1])) * reached
        pixels = pixels + (1 - pixels) * np.minimum(opacity * rng.uniform(0.4, 1.6), 1)
    return pixels


def drawn_artifact(spacing_mm: float, rng: Generator) -> Image:
    """The opacity of one artifact of any kind, in the middle of a square."""
    sheet = _drawn(pick(_KINDS, rng), rng)
    size = round(len(sheet) * _DRAWN_AT_MM / spacing_mm)
    shape = cv2.resize(sheet, (size, size), interpolation=cv2.INTER_AREA)
    return blurred(np.asarray(shape / 255, np.float32), rng.uniform(0, 0.4) / spacing_mm)


def _drawn(kind: str, rng: Generator) -> cv2.typing.MatLike:
    def pixels(low_mm: float, high_mm: float) -> int:
        return round(rng.uniform(low_mm, high_mm) / _DRAWN_AT_MM)

    middle = round((150 if kind in ("edge", "rim") else 45) / _DRAWN_AT_MM)
    sheet, centre, turn = np.zeros((2 * middle,) * 2, np.uint8), (middle, middle), rng.uniform(0, 360)
    if kind == "ring":
        radius = pixels(4, 9)
        axes = radius, round(radius * rng.uniform(0.6, 1))
        return cv2.ellipse(sheet, centre, axes, turn, 0, 360, (150,), pixels(0.7, 2.2))
    if kind == "bead":
        return cv2.circle(sheet, centre, pixels(0.7, 2), (255,), -1)
    if kind == "clips":
        for _ in range(pick((1, 1, 1, 2, 4), rng)):
            axes = pixels(1, 4), pixels(0, 2)
            cv2.ellipse(sheet, centre, axes, turn, 0, rng.uniform(180, 360), (255,), pixels(0.6, 1.5))
            centre, turn = (middle + pixels(-10, 10), middle + pixels(-10, 10)), rng.uniform(0, 360)
        return sheet
    if kind == "wire":
        axes = pixels(12, 40), pixels(0, 15)
        return cv2.ellipse(sheet, centre, axes, turn, 0, rng.uniform(90, 180), (200,), pixels(0.5, 1.5))
    if kind == "rim":
        radius = pixels(25, 70)
        hub = np.rint(middle + radius * np.array([np.cos(turn), np.sin(turn)])).astype(int).tolist()
        return cv2.circle(sheet, hub, radius, (100,), pixels(1, 4.5))
    # Two arms from the centre: one straight edge, or a corner.
    turn, width = np.pi / 2 * rng.integers(4) + rng.normal(0, 0.06), pixels(1, 4.5)
    for arm in (turn, turn + pick((np.pi, np.pi, np.pi / 2), rng)):
        end = np.rint(middle + middle * np.array([np.cos(arm), np.sin(arm)])).astype(int).tolist()
        cv2.line(sheet, centre, end, (100,), width)
    return sheet
