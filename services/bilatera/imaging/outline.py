"""Outlines what a coarse map points at, and describes the tissue within an outline."""

import cv2
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.frame import Frame, scaling
from bilatera.imaging.types import Image, Mask

Polygon = NDArray[np.float64]
"""The (row, column) of each corner."""

_GRID_MM = 1.0
_CORE = 0.75
"""The share of the peak's height from which the map is surely on the lesion."""
_SURROUNDINGS_MM = (6, 16)
_BRIGHTNESS_GAIN = 5.0
_SMOOTHING_MM = 1.5


def outline_at(values: Image, frame: Frame, row: float, column: float) -> Polygon:
    """Outline the thing under a map's peak. The peak and the corners are on the frame's canvas.

    A map's cells are as large as a small cancer, so the image places the edge: a pixel belongs where it
    is brighter than the surroundings by enough to make up for the map's fall from its peak.
    """
    size = [max(round(side * frame.canvas.spacing_mm / _GRID_MM), 1) for side in frame.canvas.shape]
    heights, pixels, tissue = (
        cv2.resize(one.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA)
        for one in (values, frame.pixels, frame.mask)
    )
    to_grid = scaling(frame.canvas.shape, heights.shape)
    x, y, _ = to_grid @ (column, row, 1)
    peak = min(max(round(y), 0), size[0] - 1), min(max(round(x), 0), size[1] - 1)
    share = np.clip(heights / max(float(heights[peak]), 1e-6), 1e-6, 1)
    region = core = _part_at(share > _CORE, peak)

    away_mm = cv2.distanceTransform((~core).astype(np.uint8), cv2.DIST_L2, 3) * _GRID_MM
    around = (tissue > 0.5) & (away_mm > _SURROUNDINGS_MM[0]) & (away_mm < _SURROUNDINGS_MM[1])
    if around.any():
        smooth, weight = (cv2.GaussianBlur(one, (0, 0), _SMOOTHING_MM / _GRID_MM) for one in (pixels, tissue))
        smooth = smooth / np.maximum(weight, 1e-3)
        excess = np.minimum(smooth, np.median(smooth[core])) - np.median(smooth[around])
        refined = _part_at((np.log(share) + _BRIGHTNESS_GAIN * excess > 0) & (tissue > 0.5), peak)
        # A distortion, or a cancer in dense tissue, is no brighter than what lies around it.
        if 4 * refined.sum() > core.sum():
            region = refined
    grown = cv2.dilate(region.astype(np.uint8), np.ones((3, 3), np.uint8)) if region.sum() < 20 else region
    contours, _ = cv2.findContours(grown.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=len)
    corners = cv2.approxPolyDP(contour, 0.6, closed=True)
    on_canvas = cv2.transform((corners if len(corners) > 2 else contour) * 1.0, np.linalg.inv(to_grid)[:2])
    return np.asarray(on_canvas[:, 0, ::-1], np.float64)


def _part_at(mask: Mask, point: tuple[int, int]) -> Mask:
    """The connected part that holds a point, which always counts as inside."""
    parts = mask.astype(np.uint8)
    parts[point] = 1
    cv2.floodFill(parts, None, point[::-1], (2,), flags=8)
    return np.asarray(parts == 2)


def filled(polygon: Polygon, shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, np.uint8)
    cv2.fillPoly(mask, [np.rint(polygon[:, ::-1]).astype(np.int32)], (1,))
    return mask > 0


def holds(polygon: Polygon, point: tuple[float, float], margin: float = 0) -> bool:
    """Whether a (row, column) lies inside, or less than `margin` outside."""
    return cv2.pointPolygonTest(polygon.astype(np.float32), point, measureDist=True) >= -margin


def longest_diameter(polygon: Polygon) -> float:
    return float(np.linalg.norm(polygon[:, None] - polygon, axis=2).max())


def linearity(frame: Frame, polygon: Polygon) -> float:
    """How far the edges within an outline all run one way: 0 for a round mass, and 1 for a straight line."""
    inside = filled(polygon, frame.canvas.shape)
    left, top, width, height = cv2.boundingRect(inside.astype(np.uint8))
    box = np.s_[max(top - 8, 0) : top + height + 8, max(left - 8, 0) : left + width + 8]
    smooth = cv2.GaussianBlur(frame.pixels[box], (0, 0), 1 / frame.canvas.spacing_mm)
    # The skin line is an edge too.
    deep = cv2.erode(frame.mask[box].astype(np.uint8), np.ones((11, 11), np.uint8)) > 0
    near = cv2.dilate(inside[box].astype(np.uint8), np.ones((9, 9), np.uint8)) > 0
    down, across = (gradient[deep & near] for gradient in np.gradient(smooth))
    doubled_angles = (across + 1j * down) ** 2
    return float(abs(doubled_angles.sum()) / max(np.abs(doubled_angles).sum(), 1e-12))
