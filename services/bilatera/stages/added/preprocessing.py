"""Turns a stored image into the input that a card describes."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import PIL.Image

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Affine, Canvas, Frame, scaling, warp
from bilatera.imaging.types import Image
from bilatera.stages.added.card import Card
from bilatera.stages.common.stage import BREAST_FRAME
from bilatera.study.views import StoredImage

VERSION = f"{BREAST_FRAME}+card-1"
"""Raise it with any change here, or in how outputs are read, that moves an added stage's scores.

The crop and the chest wall come from the breast frame's mask, so its version counts too.
"""

_MAP_MM = 0.625
_WHOLE_MARGIN_MM = 2


@dataclass(frozen=True)
class Fitted:
    """One image at the card's size."""

    pixels: Image
    """Grey levels in 0..1, before normalisation."""
    stored_from_pixels: Affine
    whole: bool
    """Whether all of the breast is in it."""


def fit_image(card: Card, image: StoredImage) -> Fitted:
    """Scale the grey levels, crop, turn and resize, in that order."""
    source = image.pixels if card.intensity == "voi" else image.without_voi()
    low, high = float(source.min()), float(source.max())
    breast, grid = image.mammogram.breast, _Grid(source, np.eye(3))
    if card.crop == "breast":
        grid = grid.part(*grid.box_of(breast))
    wall_right = None if image.mammogram.header.orientation.transposed else breast.chest_wall_right
    if card.chest_wall != "stored":
        orientation, wall_right = image.mammogram.header.orientation, card.chest_wall == "right"
        grid = grid.turned(
            orientation.transposed, orientation.upside_down, breast.chest_wall_right != wall_right
        )
    grid = _Grid((grid.pixels - low) / (high - low), grid.stored_from_pixels)

    rows, columns = card.size
    if card.fit == "stretch":
        grid = grid.resized(card.size, card.interpolation)
    elif card.fit == "pad":
        shrink = min(rows / grid.shape[0], columns / grid.shape[1])
        height, width = (max(round(length * shrink), 1) for length in grid.shape)
        grid = grid.resized((height, width), card.interpolation)
        grid = grid.part(-((rows - height) // 2), -((columns - width) // 2), rows, columns)
    else:
        grid = _window(grid, breast, card.size, wall_right)
    top, left, height, width = grid.box_of(breast)
    cut_off = max(-top, -left, top + height - rows, left + width - columns)
    whole = card.fit != "window" or cut_off * max(image.spacing_mm) <= _WHOLE_MARGIN_MM
    return Fitted(grid.pixels, grid.stored_from_pixels, whole)


def model_inputs(card: Card, names: Sequence[str], images: Sequence[Image]) -> dict[str, Image]:
    """Normalise the fitted views of one example, and arrange them as the model's inputs."""
    views = [_normalised(card, image) for image in images]
    match card.layout:
        case "VCHW":
            tensors = [np.stack(views)]
        case "CVHW":
            tensors = [np.stack(views, axis=1)]
        case "VHW":
            tensors = [np.concatenate(views)]
        case "HWC":
            tensors = [np.moveaxis(view, 0, -1) for view in views]
        case _:
            tensors = views
    return dict(zip(names, tensors, strict=True))


def map_frame(fitted: Fitted, breast: Breast) -> Frame:
    """A coarse frame over the field that the model saw, which takes its map back to the stored image."""
    size = fitted.pixels.shape
    from_breast = np.linalg.inv(fitted.stored_from_pixels) @ breast.stored_from_pixels
    across_mm, down_mm = np.abs(np.linalg.inv(from_breast)[:2, :2]).T @ breast.spacing_mm[::-1]
    canvas = Canvas(_MAP_MM, round(size[0] * down_mm / _MAP_MM), round(size[1] * across_mm / _MAP_MM))
    to_canvas = scaling(size, canvas.shape)
    return Frame(
        canvas=canvas,
        pixels=np.asarray(cv2.resize(fitted.pixels, canvas.shape[::-1])),
        mask=warp(breast.mask.astype(np.float32), to_canvas @ from_breast, canvas.shape) > 0.5,
        stored_from_canvas=fitted.stored_from_pixels @ np.linalg.inv(to_canvas),
        stored_shape=breast.stored_shape,
    )


def _normalised(card: Card, image: Image) -> Image:
    """Normalise a fitted image, and repeat it as (channels, rows, columns)."""
    if card.standardize:
        mean, std = np.array([[image.mean(dtype=float)], [max(image.std(dtype=float), 1e-5)]])
    else:
        mean, std = np.divide(card.mean, card.scale), np.divide(card.std, card.scale)
    channels = image - mean.astype(np.float32)[:, None, None]
    return np.broadcast_to(channels / std.astype(np.float32)[:, None, None], (card.channels, *image.shape))


def _window(grid: "_Grid", breast: Breast, size: tuple[int, int], wall_right: bool | None) -> "_Grid":
    """An unscaled part against the chest wall, centred on the breast as far as the image reaches."""
    top, left, height, width = grid.box_of(breast)
    spare = grid.shape[0] - size[0]
    top = min(max(top + (height - size[0]) // 2, 0), spare) if spare > 0 else -(-spare // 2)
    if wall_right is None:
        left += (width - size[1]) // 2
    else:
        left = left + width - size[1] if wall_right else left
    return grid.part(top, left, *size)


@dataclass(frozen=True)
class _Grid:
    """Pixels, with the way back to the stored image."""

    pixels: Image
    stored_from_pixels: Affine

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def box_of(self, breast: Breast) -> tuple[int, int, int, int]:
        """The top, left, height and width of the breast on this grid."""
        rows, columns = breast.mask.shape
        edges = np.array([[-0.5, columns - 0.5], [-0.5, rows - 0.5], [1, 1]])
        corners = np.linalg.solve(self.stored_from_pixels, breast.stored_from_pixels @ edges)[:2]
        (left, right), (top, bottom) = np.rint(np.sort(corners) + 0.5).astype(int).tolist()
        return top, left, bottom - top, right - left

    def part(self, top: int, left: int, rows: int, columns: int) -> "_Grid":
        """A rectangle, which is zero wherever it reaches past the edge."""
        inside = self.pixels[max(top, 0) : top + rows, max(left, 0) : left + columns]
        before = max(-top, 0), max(-left, 0)
        after = rows - before[0] - inside.shape[0], columns - before[1] - inside.shape[1]
        pixels = np.pad(inside, list(zip(before, after, strict=True)))
        return _Grid(pixels, self.stored_from_pixels @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]))

    def turned(self, transpose: bool, flip_rows: bool, flip_columns: bool) -> "_Grid":
        pixels, back = self.pixels, self.stored_from_pixels
        if transpose:
            pixels, back = pixels.T, back[:, [1, 0, 2]]
        if flip_rows:
            pixels, back = pixels[::-1], back @ np.array([[1, 0, 0], [0, -1, len(pixels) - 1], [0, 0, 1]])
        if flip_columns:
            last = pixels.shape[1] - 1
            pixels, back = pixels[:, ::-1], back @ np.array([[-1, 0, last], [0, 1, 0], [0, 0, 1]])
        return _Grid(pixels, back)

    def resized(self, shape: tuple[int, int], interpolation: str) -> "_Grid":
        source = np.ascontiguousarray(self.pixels)
        if interpolation == "antialiased":
            pixels = np.asarray(
                PIL.Image.fromarray(source).resize(shape[::-1], PIL.Image.Resampling.BILINEAR)
            )
        else:
            method = cv2.INTER_AREA if interpolation == "area" else cv2.INTER_LINEAR
            pixels = np.asarray(cv2.resize(source, shape[::-1], interpolation=method))
        return _Grid(pixels, self.stored_from_pixels @ scaling(shape, self.shape))
