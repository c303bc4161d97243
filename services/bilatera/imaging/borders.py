"""Removes what frames a mammogram: padding around it, and film borders and collimator edges on it.

`levels` have 0 for the darkest and 1 for the brightest part of the image.
"""

import math

import cv2
import numpy as np

from bilatera.imaging.indexed import Stored
from bilatera.imaging.percentiles import percentile
from bilatera.imaging.types import Image, Mask

# Films are scanned up to about two degrees askew. Level comes first, so that it wins a tie.
_SLOPES = sorted(np.linspace(-0.036, 0.036, 13).tolist(), key=abs)
_WHITE, _GREY = 0.6, 0.15
_GAP = 4
_CROSSING = 0.93


def inside_flat_frame(stored: Stored, spacing_mm: tuple[float, float]) -> tuple[slice, slice]:
    """The rows and columns within a frame of one exact level, such as software draws around an image.

    The frame is cut off before any resampling, so an image gives the same pixels with it as without.
    Opposite sides are cut equally, so the air in front of a breast stays. A black frame cannot be told from
    the image's own black margins, so it is taken to be as wide as the narrowest of them.
    """
    air, down, across = stored.min(), 0, 0
    if stored[0, 0] != air:
        down, across = _flat_depth(stored), _flat_depth(stored.T)
        if not (0 < down < len(stored) // 4 and 0 < across < len(stored.T) // 4):
            down = across = 0
    inside = stored[down : len(stored) - down, across : len(stored.T) - across]
    if inside[0, 0] == air:
        # The chest wall mostly leaves no margin, and the air above the breast then need not be searched.
        columns, aspect = _flat_depth(inside.T), spacing_mm[0] / spacing_mm[1]
        rows = _flat_depth(inside) if columns else 0
        down += min(rows, math.ceil(columns / aspect))
        across += min(columns, math.ceil(rows * aspect))
    return np.s_[down : len(stored) - down, across : len(stored.T) - across]


def _flat_depth(lines: Stored) -> int:
    """How many lines at both ends have the first corner's level, up to a quarter of them."""
    most = len(lines) // 4
    return next((n for n in range(most) if np.any(lines[[n, -1 - n]] != lines[0, 0])), most)


def without_padding(levels: Image) -> Image:
    """Bring air down to the level of the black margin around it, where that is darker."""
    lit = levels > 1e-3
    rows, columns = (np.flatnonzero(lit.mean(axis=axis) > 0.05) for axis in (1, 0))
    if min(len(rows), len(columns)) <= 4 * _GAP:
        return levels
    floor = float(percentile(levels[rows[_GAP:-_GAP]].take(columns[_GAP:-_GAP], 1), 1))
    return np.maximum(levels - floor, 0) / np.float32(1 - floor) if floor < 0.7 else levels


def without_bars(levels: Image) -> Image:
    """Blank the even bars that cross the whole image and end in a step."""
    for threshold in (_WHITE, _GREY):
        levels = levels * (_clear_of_bars(levels, threshold) * _clear_of_bars(levels.T.copy(), threshold).T)
    return levels


def _clear_of_bars(levels: Image, threshold: float) -> Image:
    """Return a mask that is 0 on the bars that run along the rows, and 1 elsewhere."""
    clear = np.ones_like(levels)
    lit, drift = levels > threshold, math.ceil(max(_SLOPES) * levels.shape[1] / 2) + 1
    # Most images hold nothing that could cross them at any slope, so the search is skipped.
    near_lit = cv2.dilate(lit.astype(np.uint8), np.ones((2 * drift + 1, 1), np.uint8))
    if _most_in_a_row(lit) < 0.5 or _most_in_a_row(near_lit > 0) <= _CROSSING:
        return clear
    # A bar's edges are sharpest in the rows' means when it is level.
    slope = max(_SLOPES, key=lambda slope: np.square(np.diff(_sheared(levels, slope).mean(axis=1))).sum())
    lines = _sheared(levels, slope)
    crossing = (lines > threshold).mean(axis=1) > _CROSSING
    for start, stop in np.flatnonzero(np.diff(crossing, prepend=False, append=False)).reshape(-1, 2):
        bar = lines[start:stop].max(axis=0)
        beside = [lines[index] for index in (start - _GAP, stop + _GAP - 1) if 0 <= index < len(lines)]
        even = np.ptp(np.percentile(bar, (10, 90))) < 0.1 * np.median(bar)
        steps = bool(beside) and all(np.median(np.abs(bar - line)) > 0.07 for line in beside)
        # Blanking a bar that runs through the breast would lose all that lies on one side of it.
        splits_breast = sum(np.mean(line > _GREY) > 0.15 for line in beside) == 2
        if even and steps and not splits_breast:
            clear[start:stop] = 0
            for rim, beyond in ((start - 1, start - 2), (stop, stop + 1)):
                if 0 <= beyond < len(lines) and np.median(lines[rim] - lines[beyond]) > 0.02:
                    clear[rim] = 0
    return (_sheared(clear, -slope) > 0.99).astype(np.float32)


def _most_in_a_row(lit: Mask) -> float:
    """The largest share of any row that is lit."""
    return float(cv2.reduce(lit.view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).max() / lit.shape[1])


def _sheared(levels: Image, slope: float) -> Image:
    shear = np.array([[1, 0, 0], [slope, 1, -slope * (levels.shape[1] - 1) / 2]])
    return np.asarray(cv2.warpAffine(levels, shear, levels.shape[::-1], borderMode=cv2.BORDER_REPLICATE))
