"""Finds what was implanted, where no tag names it: a breast implant, or a metal device such as a pacemaker.

Both are convex, flat inside, and end in a step as sharp as the detector allows. Dense tissue and cancers can
be as bright and as large, but fade out over several millimetres. docs/measurements.md has the error rates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from bilatera.imaging.mask import MASK_SPACING_MM
from bilatera.imaging.types import Image, Mask

_LEVELS = (0.4, 0.55, 0.7, 0.85)
_NEAR_MM, _FAR_MM = 2, 6


class Implanted(NamedTuple):
    implant: bool
    """Whether a breast implant is in view. The sliver that an implant-displaced view shows does not count."""
    device: Mask
    """Where a metal device is; all False without one."""


@dataclass(frozen=True)
class _Opacity:
    """A bright, convex region, in millimetres from the top of the breast and from its chest wall."""

    region: Mask
    left: int
    top: int
    width: int
    height: int
    step: float
    """What three quarters of its edge fall by within `_NEAR_MM`, as a share of its height above fat."""
    sharpness: float
    """The fall within `_NEAR_MM` of its edge, over that within `_FAR_MM`."""
    roughness: float
    """The median gradient inside it."""

    @property
    def way_down(self) -> float:
        """Where its centre is, from the breast's top (0) to its bottom (1)."""
        return (self.top + self.height / 2) / len(self.region)

    @property
    def is_implant(self) -> bool:
        # The pectoral muscle can be as sharp, but leaves the image at the top.
        placed = self.left <= 8 and self.top > 3 and self.way_down >= 0.3
        # Dense tissue that lies against an implant blunts its edge, but a high step remains.
        edged = (self.step >= 0.18 and self.sharpness >= 0.7) or (self.step >= 0.4 and self.sharpness >= 0.58)
        return placed and edged and self.height >= 78 and self.width >= 30 and self.roughness < 0.035

    @property
    def is_device(self) -> bool:
        # Unlike the muscle's triangle, a device that the top of the image cuts off is still round.
        rounded = self.top > 3 or self.region.sum() >= 0.72 * self.width * self.height
        # Further down, anything as long is an implant.
        longest = 90 if self.way_down < 0.3 else 70
        sized = min(self.width, self.height) >= 15 and max(self.width, self.height) <= longest
        # Tissue shows through the densest cancer or muscle, and not through metal.
        metal = self.step >= 0.25 and self.sharpness >= 0.9 and self.roughness < 0.012
        return self.way_down < 0.47 and rounded and sized and metal


def find_implanted(levels: Image, breast: Mask) -> Implanted:
    """Search an image at `MASK_SPACING_MM` that is cropped to its breast, with the chest wall at the left."""
    small, share = (
        np.asarray(
            cv2.resize(one, None, fx=MASK_SPACING_MM, fy=MASK_SPACING_MM, interpolation=cv2.INTER_AREA)
        )
        for one in (levels, breast.astype(np.float32))
    )
    opacities = list(_opacities(small.astype(np.float32), share > 0.5))
    device = np.zeros(breast.shape, bool)
    for region in (one.region.astype(np.uint8) for one in opacities if one.is_device):
        device |= cv2.resize(cv2.dilate(region, _disc(5)), breast.shape[::-1]) > 0
    return Implanted(any(one.is_implant for one in opacities), device)


def _opacities(levels: Image, breast: Mask) -> Iterator[_Opacity]:
    """Yield the convex regions at several levels between fat and the brightest square centimetre."""
    inner = cv2.erode(breast.astype(np.uint8), _disc(7)) > 0
    if not inner.any():
        return
    fat = float(np.percentile(levels[inner], 5))
    above = (levels - np.float32(fat)) * breast
    if (brightest := cv2.erode(above, np.ones((11, 11), np.uint8)).max()) <= 0:
        return
    levels = (levels - np.float32(fat)) / brightest
    for level in _LEVELS:
        bright = cv2.morphologyEx((above > level * brightest).astype(np.uint8), cv2.MORPH_OPEN, _disc(9))
        for contour in cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
            area = cv2.contourArea(contour)
            convex = area >= 500 and area >= 0.95 * cv2.contourArea(cv2.convexHull(contour))
            if convex and (opacity := _measured(np.asarray(contour), levels, inner)):
                yield opacity


def _measured(contour: np.ndarray, levels: Image, inner: Mask) -> _Opacity | None:
    """Measure a region's edge, away from the image's own. None where that edge is mostly the skin."""
    points = contour[:, 0]
    free = (points[:, 0] >= _FAR_MM) & (points[:, 1] > 1)
    if free.sum() < 20 or inner[points[free, 1], points[free, 0]].mean() < 0.6:
        return None
    along = np.roll(points, 5, axis=0) - np.roll(points, -5, axis=0)
    outwards = along[:, ::-1] * (1, -1) / np.maximum(np.hypot(*along.T), 1)[:, None]
    offsets = np.array([-_NEAR_MM, _NEAR_MM, -_FAR_MM, _FAR_MM])[:, None, None]
    places = (points + offsets * outwards)[:, free].astype(np.float32)
    seen = cv2.remap(
        levels, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    near, far = seen[0] - seen[1], seen[2] - seen[3]

    region = cv2.drawContours(np.zeros(levels.shape, np.uint8), [contour], -1, (1,), cv2.FILLED)
    gradient = np.hypot(*(cv2.Sobel(levels, cv2.CV_32F, dx, 1 - dx) for dx in (0, 1))) / 8
    left, top, width, height = cv2.boundingRect(contour)
    return _Opacity(
        region > 0,
        left,
        top,
        width,
        height,
        step=float(np.percentile(near, 25)),
        sharpness=float(np.median(near / np.maximum(far, 0.05))),
        roughness=float(np.median(gradient[cv2.erode(region, _disc(7)) > 0])),
    )


def _disc(width: int) -> cv2.typing.MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
