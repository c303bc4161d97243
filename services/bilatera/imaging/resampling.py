"""Compiled resampling, for the cases in which OpenCV would make a large array that is hardly read."""

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.types import Image

# One type for whole images, parts and read-only ones, so that each loop is compiled once.
_VALUES = numba.types.Array(numba.uint16, 2, "A", readonly=True)
_LINE, _PLANE, _PLACES = numba.float32[::1], numba.float32[:, ::1], numba.uint32[::1]


def area_means(values: NDArray[np.uint16], table: Image, rows: int, columns: int) -> Image:
    """Shrink `table[values]` as OpenCV's `INTER_AREA` does, without making it."""
    means = np.empty((rows, columns), np.float32)
    _weighted_sums(values, table, *_weights(len(values), rows), *_weights(values.shape[1], columns), means)
    return means


def _weights(size: int, smaller: int) -> tuple[NDArray[np.uint32], Image]:
    """For each new pixel, the first old one that it may cover, and its share of that and of the next few."""
    edges = np.arange(smaller + 1) * (size / smaller)
    taps = min(-(-size // smaller) + bool(size % smaller), size)
    starts = np.minimum(edges[:-1].astype(int), size - taps)
    places = starts[:, None] + np.arange(taps)
    covered = np.minimum(places + 1, edges[1:, None]) - np.maximum(places, edges[:-1, None])
    # OpenCV leaves out such slivers too.
    return starts.astype(np.uint32), (np.where(covered > 1e-3, covered, 0) * smaller / size).astype(
        np.float32
    )


@numba.njit((_VALUES, _LINE, _PLACES, _PLANE, _PLACES, _PLANE, _PLANE), cache=True, nogil=True)
def _weighted_sums(
    values: NDArray[np.uint16],
    table: Image,
    tops: NDArray[np.uint32],
    down: Image,
    lefts: NDArray[np.uint32],
    across: Image,
    sums: Image,
) -> None:
    width, looked_up = values.shape[1], np.int64(-1)
    levels, line = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(len(sums)):
        line[:] = 0
        for tap in range(down.shape[1]):
            weight, at = down[row, tap], np.int64(tops[row]) + tap
            if weight == 0:
                continue
            if at != looked_up:
                looked_up, source = at, values[at]
                for column in range(width):
                    levels[column] = table[source[column]]
            for column in range(width):
                line[column] += weight * levels[column]
        for column in range(sums.shape[1]):
            total = np.float32(0)
            for tap in range(across.shape[1]):
                total += across[column, tap] * line[lefts[column] + np.uint64(tap)]
            sums[row, column] = total


def blurred_rows(values: Image, places: NDArray[np.float64], sigma: float) -> Image:
    """Blur down the columns, and read that between rows, at `places`. Only those rows are computed.

    The outermost rows reach one row further, and fade to zero over the next.
    """
    reach, last = round(8 * sigma + 1) // 2, len(values) - 1
    tops, parts = np.divmod(places.clip(0, last)[:, None], 1)
    kernel = np.pad(cv2.getGaussianKernel(2 * reach + 1, sigma).ravel(), 1)
    fade = np.clip(np.minimum(places + 2, last + 2 - places), 0, 1)[:, None]
    weights = (kernel[1:] * (1 - parts) + kernel[:-1] * parts) * fade
    mirrored = np.pad(np.arange(len(values), dtype=np.uint32), (reach, reach + 1), mode="reflect")
    sources = mirrored[tops.astype(int) + np.arange(2 * reach + 2)]
    rows = np.zeros((len(places), values.shape[1]), np.float32)
    _add_rows(np.require(values, requirements=["C", "W"]), sources, weights.astype(np.float32), rows)
    return rows


@numba.njit((_PLANE, numba.uint32[:, ::1], _PLANE, _PLANE), cache=True, nogil=True)
def _add_rows(values: Image, sources: NDArray[np.uint32], weights: Image, sums: Image) -> None:
    for row in range(len(sums)):
        for tap in range(weights.shape[1]):
            weight, source, into = weights[row, tap], values[sources[row, tap]], sums[row]
            for column in range(len(into) if weight else 0):
                into[column] += weight * source[column]


@numba.njit((_VALUES, numba.boolean[::1]), cache=True, nogil=True)
def mark_present(values: NDArray[np.uint16], present: NDArray[np.bool_]) -> None:
    for line in values:
        for value in line:
            present[value] = True
