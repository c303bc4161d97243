"""A breast on a model's canvas, and the way back to the stored image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.types import Image, Mask

Affine = NDArray[np.float64]
"""A 3 x 3 matrix on (column, row, 1), with pixel centres at whole numbers."""


@dataclass(frozen=True)
class Canvas:
    """The size and scale at which a model sees a breast."""

    spacing_mm: float
    rows: int
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def holding(self, extents_mm: Iterable[tuple[float, float]]) -> "Canvas":
        """This canvas, made coarser if one of the (height, width) extents would not fit on it."""
        needed = [max(height / self.rows, width / self.columns) for height, width in extents_mm]
        return replace(self, spacing_mm=max([self.spacing_mm, *needed]))

    def carry(self, values: Image, other: "Canvas") -> Image:
        """Resample an image from this canvas to another, aligning their chest walls and middle rows."""
        scale = self.spacing_mm / other.spacing_mm
        down = (other.rows - 1 - scale * (self.rows - 1)) / 2
        return warp(values, np.array([[scale, 0, (scale - 1) / 2], [0, scale, down], [0, 0, 1]]), other.shape)


def scaling(source: tuple[int, ...], target: tuple[int, ...]) -> Affine:
    """The transform from one (rows, columns) grid to another that covers the same field."""
    y, x = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def warp(values: Image, transform: Affine, shape: tuple[int, int]) -> Image:
    """Resample `values` through an axis-aligned transform, with antialiasing. All outside them is zero."""
    step_x, step_y = 1 / np.abs(transform[:2, :2]).sum(axis=0)
    if max(step_x, step_y) > 1.05:
        sigma_x, sigma_y = (0.4 * np.sqrt(max(step**2 - 1, 0.01)) for step in (step_x, step_y))
        if values.dtype == np.float32 and not transform[0, 1]:
            return _blurred_at(values, transform, shape, (sigma_y, sigma_x))
        values = np.asarray(cv2.GaussianBlur(values, (0, 0), sigma_x, sigmaY=sigma_y))
    # The rim keeps the outermost pixels, which lie on the chest wall, from fading to zero.
    rimmed = cv2.copyMakeBorder(values, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    from_rimmed = transform @ np.array([[1, 0, -1], [0, 1, -1], [0, 0, 1]])
    return np.asarray(cv2.warpAffine(rimmed, from_rimmed[:2], shape[::-1], flags=cv2.INTER_LINEAR))


def _blurred_at(
    values: Image, transform: Affine, shape: tuple[int, int], sigmas: tuple[float, float]
) -> Image:
    """As the rest of `warp`, but blur only the pixels that are read: the rows, and then the columns."""
    # numba is slow to import, and a gateway never frames a breast.
    from bilatera.imaging.resampling import blurred_rows

    for axis, count, sigma in zip((1, 0), shape, sigmas, strict=True):
        places = (np.arange(count) - transform[axis, 2]) / transform[axis, axis]
        values = np.asarray(cv2.transpose(blurred_rows(values, places, sigma)))
    return values


@dataclass(frozen=True)
class Frame:
    """The masked, normalised breast on a canvas: chest wall on the left, head end at the top.

    The methods that take `values` accept a map of any size that covers the whole canvas.
    """

    canvas: Canvas
    pixels: Image
    mask: Mask
    stored_from_canvas: Affine
    stored_shape: tuple[int, int]

    def to_stored(self, values: Image) -> Image:
        """Resample a map to the size and orientation of the stored image."""
        return warp(values, self.stored_from(values), self.stored_shape)

    def to_frame(self, values: Image, other: "Frame") -> Image:
        """Resample a map to the canvas of another frame of the same image."""
        transform = np.linalg.inv(other.stored_from_canvas) @ self.stored_from(values)
        return warp(values, transform, other.canvas.shape)

    def point_to_stored(self, row: float, column: float) -> tuple[float, float]:
        """The stored image's (row, column) under a point of the canvas."""
        x, y, _ = self.stored_from_canvas @ (column, row, 1)
        return float(y), float(x)

    def point_from_stored(self, row: float, column: float) -> tuple[float, float]:
        """The canvas's (row, column) under a point of the stored image."""
        x, y, _ = self._canvas_from_stored @ (column, row, 1)
        return float(y), float(x)

    @cached_property
    def _canvas_from_stored(self) -> Affine:
        return np.asarray(np.linalg.inv(self.stored_from_canvas))

    def stored_from(self, values: Image) -> Affine:
        """The transform from a map's pixels to the stored image's."""
        return self.stored_from_canvas @ scaling(values.shape, self.canvas.shape)
