"""A breast as a reader sees it: the stored image's own pixels and grey scale, cut out and turned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from cv2.typing import MatLike

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Affine, scaling
from bilatera.imaging.indexed import Stored, as_bytes
from bilatera.imaging.percentiles import percentile

OVERVIEW_MM = 0.15
"""The spacing at which a whole breast is shown."""

_HEADROOM = 0.3
"""How far over the brightest tissue white may lie, as a share of the tissue's range, for calcifications."""
_SAMPLE_STEP = 6
_MEDIAN_GREY, _MOST_GAMMA = 0.42, 2.0


@dataclass(frozen=True)
class Display:
    """Eight-bit pixels that cover a breast's box, chest wall on the left and head end at the top."""

    pixels: MatLike
    breast: Breast
    levels: tuple[float, float, float]
    """The decoded values of black, of the tissue's median and of white."""
    full: bool = True
    """Whether each pixel is one of the stored image's."""
    tone: MatLike | None = None
    """The table of greys that `cut_out` applies."""

    @cached_property
    def mm_from_stored(self) -> Affine:
        """To millimetres from the chest wall, and down from the top of the box."""
        down, across = self.breast.spacing_mm
        mm_from_breast = np.array([[across, 0, across / 2], [0, down, down / 2], [0, 0, 1]])
        return np.asarray(mm_from_breast @ np.linalg.inv(self.breast.stored_from_pixels))

    def reduced(self, spacing_mm: float = OVERVIEW_MM) -> "Display":
        """With pixels no finer than about this."""
        shape = [max(round(mm / spacing_mm), 1) for mm in self.breast.extent_mm]
        if self.pixels.size < 1.2 * shape[0] * shape[1]:
            return self
        return replace(self, pixels=shrunk(self.pixels, shape[0], shape[1]), full=False)

    def cut_out(self, top: int = 0, left: int = 0, side: int | None = None) -> MatLike:
        """A square of the pixels, or all. What is not breast is black: a label there may name the patient."""
        if side:
            part = self.pixels[top : top + side, left : left + side]
            placed = scaling(self._mask.shape, self.pixels.shape)[:2] - [[0, 0, left], [0, 0, top]]
            mask = cv2.warpAffine(self._mask, placed, part.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        else:
            part, mask = self.pixels, cv2.resize(self._mask, self.pixels.shape[::-1])
        return cv2.min(part if self.tone is None else cv2.LUT(part, self.tone), mask)

    @cached_property
    def _mask(self) -> MatLike:
        return self.breast.mask.view(np.uint8) * np.uint8(255)


def display_of(stored: Stored, breast: Breast) -> Display:
    """Keep a breast at its stored resolution. Its levels stay linear, unlike those that the models get."""
    rows, columns = breast.mask.shape
    ends = breast.stored_from_pixels[:2] @ [[-0.5, columns - 0.5], [-0.5, rows - 0.5], [1, 1]]
    (left, right), (top, bottom) = np.rint(ends + 0.5).astype(int).clip(min=0).tolist()
    box = stored[min(top, bottom) : max(top, bottom), min(left, right) : max(left, right)]

    places = np.argwhere(breast.mask[::_SAMPLE_STEP, ::_SAMPLE_STEP])[:, ::-1] * float(_SAMPLE_STEP)
    x, y = np.rint(cv2.transform(places[None], breast.stored_from_pixels[:2])[0]).astype(int).T
    tissue = stored[y.clip(0, stored.shape[0] - 1), x.clip(0, stored.shape[1] - 1)]
    black, median, bright = percentile(tissue, (0.5, 50, 99.9)).tolist()
    white = min(float(box[::3].max()), bright + _HEADROOM * (bright - black))
    gain = 255 / max(white - black, 1e-9)
    pixels = as_bytes(box, gain, -black * gain)
    breast_from_stored = np.asarray(np.linalg.inv(breast.stored_from_pixels), np.float64)
    return Display(upright(pixels, breast_from_stored), breast, (black, median, white))


def upright(pixels: MatLike, breast_from_pixels: Affine) -> MatLike:
    """Flip and transpose pixels until their axes run as the breast's do. This may overwrite them."""
    turn = breast_from_pixels[:2, :2]
    for axis, step in zip((1, 0), turn.sum(axis=0), strict=True):
        if step < 0:
            cv2.flip(pixels, axis, pixels)
    return cv2.transpose(pixels) if abs(turn[0, 1]) > abs(turn[0, 0]) else pixels


def matched(displays: Sequence[Display]) -> list[Display]:
    """Give the images of one view one grey scale, or a bright mass would darken the rest of its breast.

    Images whose values lie on scales of their own keep them. A gamma spreads the bright greys of a film.
    """
    blacks, medians, whites = np.array([display.levels for display in displays]).T
    black, span = blacks.min(), max(whites.max() - blacks.min(), 1e-9)
    if len(displays) > 1 and (whites - blacks).min() < span / 2:
        return [matched([display])[0] for display in displays]
    median = np.clip((medians.mean() - black) / span, 0.01, 0.99)
    gamma = np.clip(np.log(_MEDIAN_GREY) / np.log(median), 1, _MOST_GAMMA)
    tones = np.rint(255 * ((np.linspace(blacks, whites, 256) - black) / span) ** gamma).astype(np.uint8)
    return [replace(display, tone=tone.copy()) for display, tone in zip(displays, tones.T, strict=True)]


def shrunk(pixels: MatLike, rows: int, columns: int) -> MatLike:
    """Resize by halving first, which OpenCV does many times faster than averaging at any other ratio."""
    while pixels.shape[0] >= 2 * rows and pixels.shape[1] >= 2 * columns:
        down, across = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = cv2.resize(pixels[: 2 * down, : 2 * across], (across, down))
    return cv2.resize(pixels, (columns, rows))
