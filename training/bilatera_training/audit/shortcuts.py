"""Inserts artifacts that a model may take for cancer into a stored image, with five masks of each kind.

They share no code with training's synthetic artifacts, have other shapes, and go in before preprocessing.
"""

from enum import StrEnum

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.types import Image, Mask
from bilatera_training.data.augment import random_point

MASKS = 5

_LABELS = ("LMLO", "R CC", "RMLO 2", "L-CC", "L")
# Millimetres wide, and grey from air (0) to the brightest (1).
_FRAMES = ((2, 1.0), (8, 1.0), (5, 0.5), (10, 0.0), (15, 0.8))
_LABEL_CLEARANCE_MM = 4


class Shortcut(StrEnum):
    VIEW_LABEL = "view label"
    FRAME = "frame"
    SKIN_MARKER = "skin marker"
    CLIP = "clip"
    PADDLE_EDGE = "paddle edge"

    @property
    def inside(self) -> bool:
        """Whether it lies on the breast."""
        return self not in (Shortcut.VIEW_LABEL, Shortcut.FRAME)


def with_shortcut(
    stored: Image, breast: Mask, spacing_mm: tuple[float, float], kind: Shortcut, mask: int, rng: Generator
) -> Image:
    """Insert a shortcut. A frame goes around the image, and covers no tissue; the rest are blended in."""
    air, brightest = float(stored.min()), float(stored.max())
    if kind is Shortcut.FRAME:
        width_mm, grey = _FRAMES[mask]
        margins = [(round(width_mm / spacing),) * 2 for spacing in spacing_mm]
        return np.pad(stored, margins, constant_values=air + grey * (brightest - air))
    # It is drawn on square pixels, and stretched to the image's own.
    pixel_mm = min(spacing_mm)
    rows, columns = (round(size * one / pixel_mm) for size, one in zip(stored.shape, spacing_mm, strict=True))
    tissue, sheet = cv2.resize(breast.astype(np.uint8), (columns, rows)), np.zeros((rows, columns), np.uint8)
    if kind is Shortcut.VIEW_LABEL:
        _draw_label(sheet, tissue, mask, pixel_mm, rng)
    else:
        at = random_point(cv2.distanceTransform(tissue, cv2.DIST_L2, 3) * pixel_mm > 8, rng)
        {Shortcut.SKIN_MARKER: _draw_marker, Shortcut.CLIP: _draw_clip, Shortcut.PADDLE_EDGE: _draw_paddle}[
            kind
        ](sheet, at[::-1], mask, pixel_mm)
    opacity = cv2.resize(sheet, stored.shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)
    return np.asarray(stored + opacity * (brightest - stored), np.float32)


Sheet = cv2.typing.MatLike


def _draw_label(sheet: Sheet, tissue: Sheet, mask: int, pixel_mm: float, rng: Generator) -> None:
    clearance_mm = cv2.distanceTransform((tissue == 0).astype(np.uint8), cv2.DIST_L2, 3) * pixel_mm
    height = (6 + 2 * mask) / pixel_mm
    style = cv2.FONT_HERSHEY_SIMPLEX, height / 22, (255,), round(height / 7)
    (width, _), _ = cv2.getTextSize(_LABELS[mask], style[0], style[1], style[3])
    row, column = random_point(np.minimum(clearance_mm, 40) ** 4, rng)
    corner = np.clip((column - width / 2, row), (0, height), (max(sheet.shape[1] - width, 0), len(sheet)))
    cv2.putText(sheet, _LABELS[mask], corner.astype(int).tolist(), *style, cv2.LINE_AA)
    sheet[clearance_mm < _LABEL_CLEARANCE_MM] = 0


def _draw_marker(sheet: Sheet, at: tuple[int, int], mask: int, pixel_mm: float) -> None:
    """A pellet, two mole rings, a lump's triangle and a dotted scar line."""
    line = max(round(1 / pixel_mm), 1)
    if mask < 3:
        radius_mm, grey, thickness = ((1.2, 255, cv2.FILLED), (5, 130, line), (7.5, 90, 2 * line))[mask]
        cv2.circle(sheet, at, round(radius_mm / pixel_mm), (grey,), thickness, cv2.LINE_AA)
    elif mask == 3:
        _draw_line(sheet, at, [(0, -7), (6, 4), (-6, 4), (0, -7)], 1, 130, pixel_mm)
    else:
        for step in range(-20, 21, 5):
            _draw_line(sheet, at, [(step / 2, step), (step / 2 + 1, step + 2)], 1, 200, pixel_mm)


def _draw_clip(sheet: Sheet, at: tuple[int, int], mask: int, pixel_mm: float) -> None:
    """A rod, a ribbon, a coil, a wing and a group of surgical clips."""
    shapes: tuple[list[list[tuple[float, float]]], ...] = (
        [[(-1.5, -1), (1.5, 1)]],
        [[(-1.5, 2), (1, -1), (0, -2), (-1, -1), (1.5, 2)]],
        [[(-2, -1), (-1, 1), (0, -1), (1, 1), (2, -1)]],
        [[(-2, -1.5), (0, 1.5), (2, -1.5)]],
        [[(-8, -6), (-3, -4)], [(2, -7), (4, -2)], [(-4, 5), (1, 3)], [(6, 4), (8, 9)]],
    )
    for points in shapes[mask]:
        _draw_line(sheet, at, points, 0.8, 255, pixel_mm)


def _draw_paddle(sheet: Sheet, at: tuple[int, int], mask: int, pixel_mm: float) -> None:
    """Straight edges, a corner and the rim of a round spot paddle."""
    rim = [(40 * np.cos(turn) - 40, 40 * np.sin(turn)) for turn in np.linspace(0, 2 * np.pi, 60)]
    edges = (
        [(-300, 0), (300, 0)],
        [(0, -300), (0, 300)],
        [(-300, -15), (300, 15)],
        [(-300, 0), (0, 0), (0, 300)],
    )
    _draw_line(sheet, at, (*edges, rim)[mask], (1.5, 2, 4, 3, 2.5)[mask], 90, pixel_mm)


def _draw_line(
    sheet: Sheet, at: tuple[int, int], points_mm: object, width_mm: float, grey: int, pixel_mm: float
) -> None:
    points = np.rint(np.array(points_mm) / pixel_mm + at).astype(np.int32)
    cv2.polylines(sheet, [points], False, (grey,), max(round(width_mm / pixel_mm), 1), cv2.LINE_AA)
