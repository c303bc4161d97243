"""The Radon transform and its inverse, as compiled row shears.

At one angle, t = x cos - y sin, with x to the right and y down from the pixel (rows // 2,
columns // 2). Sliding each row along by its own offset and adding the rows up projects the image
with contiguous adds, which vectorise. Steep angles do the same to the transposed image.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.types import Image

Sinogram = NDArray[np.float64]
"""One row for each angle, evenly over 0..180 degrees. Columns are a pixel apart, with t = 0 in the middle."""


def radon(image: Image, angles: int) -> Sinogram:
    """Line integrals of the image. Every row sums to the image's sum."""
    image = np.ascontiguousarray(image, dtype=np.float32)
    sinogram = np.empty((angles, math.ceil(math.sqrt(2) * max(image.shape))))
    for lines, (chosen, along, across) in zip((image, image.T.copy()), _shears(angles), strict=True):
        _project(lines, chosen, along, across, sinogram)
    return sinogram


def inverse_radon(sinogram: Sinogram, shape: tuple[int, ...]) -> Image:
    """Filtered back-projection onto an image of this shape."""
    angles, positions = sinogram.shape
    size = 1 << (2 * positions - 1).bit_length()
    # The ramp is sampled in space, since sampling it in frequency offsets the image.
    offsets = np.abs(np.fft.fftfreq(size, 1 / size))
    ramp = np.where(offsets % 2 == 1, -1 / (np.pi * np.maximum(offsets, 1)) ** 2, 0.0)
    ramp[0] = 0.25
    spectrum = np.fft.rfft(sinogram, size) * (np.fft.rfft(ramp).real * np.pi / angles)
    filtered = np.ascontiguousarray(np.fft.irfft(spectrum, size)[:, :positions])
    upright, transposed = np.zeros(shape, np.float32), np.zeros(shape[::-1], np.float32)
    for lines, (chosen, along, across) in zip((upright, transposed), _shears(angles), strict=True):
        _back_project(lines, chosen, along, across, filtered)
    return upright + transposed.T


def _shears(angles: int) -> list[tuple[NDArray[np.intp], Sinogram, Sinogram]]:
    """For the image and for its transpose: its angles, and t's step along and across a line."""
    theta = np.arange(angles) * np.pi / angles
    x_step, y_step = np.cos(theta), -np.sin(theta)
    shallow = np.abs(x_step) >= np.abs(y_step)
    return [(np.flatnonzero(shallow), x_step, y_step), (np.flatnonzero(~shallow), y_step, x_step)]


@numba.njit(cache=True, fastmath=True, nogil=True)
def _project(
    lines: Image, chosen: NDArray[np.intp], along: Sinogram, across: Sinogram, sinogram: Sinogram
) -> None:
    count, length = lines.shape
    positions = sinogram.shape[1]
    margin = count // 2 + 2
    # Zeros at both ends let one loop blend each pixel with its neighbour; air is left out.
    rimmed = np.zeros((count, length + 2), np.float32)
    rimmed[:, 1:-1] = lines
    spans = np.zeros((count, 2), np.int64)
    for line in range(count):
        filled = np.nonzero(lines[line])[0]
        if len(filled):
            spans[line, 0], spans[line, 1] = filled[0], filled[-1] + 2
    sheared = np.empty(length + 2 * margin, np.float32)
    running = np.zeros(len(sheared) + 1)
    for angle in chosen:
        sheared[:] = 0
        for line in range(count):
            offset = margin + (line - count // 2) * across[angle] / along[angle]
            whole = int(offset)
            part = np.float32(offset - whole)
            start, stop = spans[line, 0], spans[line, 1]
            into = sheared[whole + start : whole + stop]
            before, here = rimmed[line, start:stop], rimmed[line, start + 1 : stop + 1]
            for i in range(stop - start):
                into[i] += here[i] + part * (before[i] - here[i])
        for i in range(len(sheared)):
            running[i + 1] = running[i] + sheared[i]
        # Reading the running sum at the edges of t's bins keeps all the mass.
        previous = 0.0
        for edge in range(positions + 1):
            at = (edge - positions // 2 - 0.5) / along[angle] + length // 2 + margin + 0.5
            if edge in (0, positions):
                at = float(len(sheared)) if (edge > 0) == (along[angle] > 0) else 0.0
            at = min(max(at, 0.0), float(len(sheared)))
            whole = min(int(at), len(sheared) - 1)
            total = running[whole] + (at - whole) * sheared[whole]
            if edge:
                sinogram[angle, edge - 1] = (total - previous) * np.sign(along[angle])
            previous = total


@numba.njit(cache=True, fastmath=True, nogil=True)
def _back_project(
    lines: Image, chosen: NDArray[np.intp], along: Sinogram, across: Sinogram, sinogram: Sinogram
) -> None:
    count, length = lines.shape
    positions = sinogram.shape[1]
    margin = count // 2 + 2
    sheared = np.empty(length + 2 * margin, np.float32)
    for angle in chosen:
        for i in range(len(sheared)):
            at = (i - margin - length // 2) * along[angle] + positions // 2
            at = min(max(at, 0.0), positions - 1.001)
            whole = int(at)
            low, high = sinogram[angle, whole], sinogram[angle, whole + 1]
            sheared[i] = low + (at - whole) * (high - low)
        for line in range(count):
            offset = margin + (line - count // 2) * across[angle] / along[angle]
            whole = int(offset)
            part = np.float32(offset - whole)
            into = lines[line]
            here, after = sheared[whole : whole + length], sheared[whole + 1 : whole + 1 + length]
            for i in range(length):
                into[i] += here[i] + part * (after[i] - here[i])
