"""Finds the four kinds of artifact that Lee, Mustafaev and Nishikawa saw in simulated mammograms.

Each detector takes one image on the scale of the breast frame, with the chest wall on the left.
"""

from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.types import Image, Mask

_SHAPES_AT_MM = 1.25
_AIR = 0.04
# In cycles a pixel, down and across. Upsampling by two, once or twice, repeats at these and no others.
_LATTICE = ((0.5, 0.5), (0.5, 0), (0, 0.5), (0.25, 0.25), (0.25, -0.25))


class ArtifactKind(StrEnum):
    CHECKERBOARD = "checkerboard"
    BROKEN_OUTLINE = "broken_outline"
    NIPPLE_AS_TISSUE = "nipple_as_tissue"
    BLACK_SPOTS = "black_spots"


class Artifact(NamedTuple):
    kind: ArtifactKind
    outline: NDArray[np.float64]
    """The (row, column) of its corners, in the image's pixels."""


def find_artifacts(image: Image, spacing_mm: float) -> list[Artifact]:
    """Return the image's artifacts, by kind and then largest first."""
    scale = spacing_mm / _SHAPES_AT_MM
    coarse, tissue = (
        np.asarray(cv2.resize(one, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.float32)
        for one in (image, (image > _AIR).astype(np.float32))
    )
    breast = _breast(tissue > 0.5)
    if not breast.any():
        whole = np.array([[0.0, 0], [0, 1], [1, 1], [1, 0]]) * np.subtract(image.shape, 1)
        return [Artifact(ArtifactKind.BROKEN_OUTLINE, whole)]
    regions = {
        ArtifactKind.CHECKERBOARD: _checkerboard(image),
        ArtifactKind.BROKEN_OUTLINE: _broken_outline(breast),
        ArtifactKind.NIPPLE_AS_TISSUE: _nipple_as_tissue(coarse, breast),
        ArtifactKind.BLACK_SPOTS: _black_spots(coarse, breast),
    }
    return [
        Artifact(kind, (contour[:, 0, ::-1] + 0.5) * len(image) / len(region) - 0.5)
        for kind, region in regions.items()
        if region.any()
        for contour in sorted(_contours(_dilated(region, 2)), key=cv2.contourArea, reverse=True)
    ]


def _checkerboard(image: Image) -> Mask:
    """Find where an upsampling frequency keeps its phase, and stands out from the fine detail around it."""
    inside = ~_dilated(image <= _AIR, 2)
    detail = (image - _blurred(image, 1.5)) * inside
    rows, columns = (np.arange(size, dtype=np.float32) for size in image.shape)
    found, power = np.zeros_like(inside), _blurred(detail**2, 5)
    for down, across in _LATTICE:
        turned = detail * np.outer(np.exp(2j * np.pi * down * rows), np.exp(2j * np.pi * across * columns))
        # At half a cycle a pixel, the wave has no imaginary part.
        parts = [turned.real] if 0.5 in (down, across) else [turned.real, turned.imag]
        coherent = sum(_blurred(part, 5) ** 2 for part in parts)
        found |= (coherent > (0.2 if 0.5 in (down, across) else 0.075) * power) & (coherent > 0.003**2)
    return _larger_than(found & inside, 30)


def _broken_outline(breast: Mask) -> Mask:
    """Find a deep cleft in the skin line, or a run of notches. Folds near the chest wall are natural."""
    closed = ~_dilated(~_dilated(breast, 7), 7)
    hollows = closed & ~breast
    hollows[:, :24] = False
    count, parts, _, centres = cv2.connectedComponentsWithStats(hollows.astype(np.uint8))
    depths = np.zeros(count)
    np.maximum.at(depths, parts[hollows].astype(int), _distance(closed)[hollows])
    notches = depths >= 1.9
    neighbours = (np.linalg.norm(centres[:, None] - centres, axis=2) < 20) @ notches.astype(int)
    return np.asarray(((depths >= 4.4) | (notches & (neighbours >= 3)))[parts])


def _nipple_as_tissue(image: Image, breast: Mask) -> Mask:
    """Find a bulge at the front as bright and mottled as gland. A real nipple is smooth or faint."""
    bulges = breast & ~_dilated(~_dilated(~breast, 11), 12)
    bulges[:, : round(0.7 * np.count_nonzero(breast.any(axis=0)))] = False
    count, parts = cv2.connectedComponents(bulges.astype(np.uint8))
    inner, found = ~_dilated(~breast, 1), np.zeros_like(breast)
    mottle = np.abs(image - cv2.medianBlur(image, 3))
    for part in (parts == number for number in range(1, count)):
        if (core := part & inner).sum() >= 12 and np.median(image[core]) > 0.35:
            found |= part & (np.mean(mottle[core]) > 0.02)
    return found


def _black_spots(image: Image, breast: Mask) -> Mask:
    """Find spots that are far darker than the tissue around them; fat is never so dark."""
    around = _median(image, 9)
    dark = (image < 0.27 * around) & (around - image > 0.12) & ~_dilated(~breast, 4)
    if dark.any():
        dark &= around - image > 4 * _median(np.abs(image - around), 13)
    return np.asarray(dark)


def _breast(tissue: Mask) -> Mask:
    breast = np.zeros(tissue.shape, np.uint8)
    if outlines := _contours(tissue):
        cv2.drawContours(breast, [max(outlines, key=cv2.contourArea)], -1, (1,), cv2.FILLED)
    return breast > 0


def _contours(region: Mask) -> list[cv2.typing.MatLike]:
    return list(cv2.findContours(region.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def _larger_than(region: Mask, pixels: int) -> Mask:
    if not region.any():
        return region
    _, parts, facts, _ = cv2.connectedComponentsWithStats(region.astype(np.uint8))
    return np.asarray(region & (facts[:, cv2.CC_STAT_AREA] > pixels)[parts.astype(int)])


def _distance(region: Mask) -> Image:
    """Each pixel's distance to the nearest one outside the region."""
    return np.asarray(cv2.distanceTransform(region.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))


def _dilated(region: Mask, pixels: float) -> Mask:
    return _distance(~region) <= pixels


def _median(image: Image, size: int) -> Image:
    return np.asarray(cv2.medianBlur(np.clip(image * 255, 0, 255).astype(np.uint8), size) / np.float32(255))


def _blurred(image: NDArray[np.floating], sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma))
