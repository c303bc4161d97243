"""Where the nipple is, from a breast's outline, and where a point lies from it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Mask, View

# How far the line from the chest wall to the nipple falls, in rows for each column.
SLOPES = {View.CC: 0.0, View.MLO: 0.35}

_SEARCH_MM = 35.0
_SKIN_MM = 12.0
"""Half the length of skin that a nipple stands out from."""
_LEAST_HEIGHT_MM = 1.5


@dataclass(frozen=True)
class Nipple:
    row: float
    column: float
    in_profile: bool
    """Whether it stands out from the skin. Otherwise its place is the front of the breast."""


def front_of_breast(mask: Mask, view: View) -> tuple[int, int]:
    """The (row, column) that lies farthest from the chest wall or, in an MLO view, the pectoral muscle."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = mask.shape[1] - 1 - mask[rows, ::-1].argmax(axis=1)
    # A fold of abdomen can hang lower still, but it stays near the chest wall.
    farthest = np.argmax((columns + SLOPES[view] * rows) * (columns >= 0.6 * columns.max()))
    return int(rows[farthest]), int(columns[farthest])


def find_nipple(frame: Frame, view: View) -> Nipple:
    """The highest bump on the skin near the front of the breast, or else the middle of that front."""
    spacing_mm = frame.canvas.spacing_mm
    contours, _ = cv2.findContours(frame.mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    skin = max(contours, key=len)[:, 0, ::-1].astype(float)
    near = np.hypot(*(skin - front_of_breast(frame.mask, view)).T) * spacing_mm < _SEARCH_MM

    def height_over_chord(reach: int) -> np.ndarray:
        before, after = np.roll(skin, reach, axis=0), np.roll(skin, -reach, axis=0)
        chord, up = after - before, skin - before
        area = up[:, 0] * chord[:, 1] - up[:, 1] * chord[:, 0]
        return np.asarray(area / np.maximum(np.hypot(*chord.T), 1) * spacing_mm)

    reach = max(round(_SKIN_MM / spacing_mm), 1)
    # An even curve stands four times as high over a chord of twice the length, so this cancels it.
    bumps = (4 * height_over_chord(reach) - height_over_chord(2 * reach)) / 3 * near
    if bumps.max() >= _LEAST_HEIGHT_MM:
        row, column = skin[bumps.argmax()].tolist()
        return Nipple(row, column, in_profile=True)
    out = (skin[:, 1] + SLOPES[view] * skin[:, 0]) * near
    row, column = skin[out >= out.max() - 2 / spacing_mm].mean(axis=0).tolist()
    return Nipple(row, column, in_profile=False)


def from_nipple(frame: Frame, view: View, nipple: Nipple, row: float, column: float) -> tuple[float, float]:
    """A point's distance from the nipple, and its height over the posterior nipple line, in millimetres.

    Up is lateral in a CC view that hangs as usual, and towards the axilla in an MLO view.
    """
    down, out, slope = row - nipple.row, column - nipple.column, SLOPES[view]
    spacing_mm = frame.canvas.spacing_mm
    return math.hypot(down, out) * spacing_mm, (slope * out - down) / math.hypot(1, slope) * spacing_mm
