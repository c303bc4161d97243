"""Fine detail in units of the local noise, in which calcifications look alike on every scanner."""

from dataclasses import replace

import cv2
import numpy as np

from bilatera.imaging.breast import DENSE, FAT, Breast
from bilatera.imaging.display import upright
from bilatera.imaging.frame import scaling
from bilatera.imaging.indexed import Stored, resized
from bilatera.imaging.percentiles import percentile
from bilatera.imaging.types import Image

FINE_MM = 0.125
BLOCK = 8
"""Pixels along the side of a block in which the noise is measured: 1 mm at `FINE_MM`."""
COARSEST_MM = 0.25
"""Coarser pixels blur most microcalcifications away."""

# The dark rim of a film has almost no noise, and its dust would stand out more than any calcification.
_LEVELS, _LEAST_NOISE = (0.55, 0.8), (0.02, 0.005)
_SIDES_MULTIPLE = 16
_FAT_LEVEL = 0.5


def fine_breast(stored: Stored, breast: Breast) -> Breast:
    """Cut a breast out of its stored image again, at `FINE_MM` and padded to multiples of 16 pixels.

    Its levels stay linear, since the breast frame's shoulder would flatten specks in dense tissue. It reuses
    the breast's outline and resizes only its box, which takes a fraction of the time of `find_breast`.
    """
    rows, columns = breast.mask.shape
    corners = breast.stored_from_pixels[:2] @ [[-0.5, columns - 0.5], [-0.5, rows - 0.5], [1, 1]] + 0.5
    (left, right), (top, bottom) = np.sort(np.rint(corners).astype(int)).clip(min=0).tolist()
    box, signs = stored[top:bottom, left:right], np.sign(breast.stored_from_pixels[:2, :2].round(9))
    shape = tuple(max(round(mm / FINE_MM), 1) for mm in breast.extent_mm)
    transposed = bool(signs[0, 1])
    size = shape if transposed else shape[::-1]
    fine = np.asarray(resized(box, size[::-1]), np.float32)
    across, down = signs.sum(axis=1).astype(int)
    turned = np.asarray(upright(fine, signs.T))
    resized_from_turned = np.eye(3)
    resized_from_turned[:2] = np.column_stack([signs, np.where([across < 0, down < 0], size, 1) - 1])

    padded = [side + -side % _SIDES_MULTIPLE for side in shape]
    pixels, mask = np.zeros(padded, np.float32), np.zeros(padded, bool)
    inside = np.s_[: shape[0], : shape[1]]
    mask[inside] = cv2.resize(breast.mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    low, high = percentile(turned[::BLOCK, ::BLOCK][mask[inside][::BLOCK, ::BLOCK]], (2, 99)).tolist()
    gain = (DENSE - FAT) / max(high - low, 1e-9)
    cv2.addWeighted(turned, gain, turned, 0, _FAT_LEVEL - low * gain, dst=turned)
    np.copyto(pixels[inside], turned.clip(1e-3, np.inf, out=turned), where=mask[inside])
    cropped = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
    return replace(
        breast,
        pixels=pixels,
        mask=mask,
        spacing_mm=(breast.extent_mm[0] / shape[0], breast.extent_mm[1] / shape[1]),
        stored_from_pixels=cropped @ scaling(fine.shape, box.shape) @ resized_from_turned,
    )


def speck_contrast(pixels: Image) -> Image:
    """Take a fine breast's blur from it, and divide by the local noise. Its sides are multiples of `BLOCK`.

    The result fades to zero over the last four blocks before the skin and the image's edge. Those are
    themselves fine detail, and calcifications in the skin are benign.
    """
    detail = _detail(pixels)
    tissue = (pixels[BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK] > 0).astype(np.uint8)
    depth = cv2.distanceTransform(np.pad(tissue, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    inside = np.clip((depth - 2) / 2, 0, 1)
    return np.asarray(detail * _enlarged(inside / _block_noise(detail, pixels), pixels))


def local_noise(pixels: Image) -> Image:
    """The unit of `speck_contrast` at each pixel."""
    return _enlarged(_block_noise(_detail(pixels), pixels), pixels)


def _detail(pixels: Image) -> Image:
    """The image less a blur of about five pixels, which is made at a quarter of the size to save time."""
    return pixels - _enlarged(cv2.GaussianBlur(_shrunk(pixels, 4), (5, 5), 1.1), pixels)


def _block_noise(detail: Image, pixels: Image) -> Image:
    """The standard deviation, from a median over five blocks so that a cluster does not hide itself."""
    typical = cv2.medianBlur(_shrunk(np.abs(detail), BLOCK), 5)
    levels = cv2.medianBlur(np.ascontiguousarray(pixels[BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK]), 3)
    least = np.interp(np.asarray(levels, np.float32), _LEVELS, _LEAST_NOISE)
    return np.asarray(np.maximum(1.25 * cv2.GaussianBlur(typical, (5, 5), 1), least), np.float32)


def _shrunk(image: Image, factor: int) -> Image:
    """Average over squares, by halving: OpenCV is many times slower at any other ratio."""
    half = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.float32)
    return half if factor == 2 else _shrunk(half, factor // 2)


def _enlarged(image: cv2.typing.MatLike, like: Image) -> Image:
    return np.asarray(cv2.resize(image, like.shape[::-1], interpolation=cv2.INTER_LINEAR), np.float32)
