"""From a stored image to the breast alone: the one preprocessing path of training and serving."""

from dataclasses import dataclass

import cv2
import numpy as np

from bilatera.errors import InputError
from bilatera.imaging.borders import inside_flat_frame
from bilatera.imaging.frame import Affine, Canvas, Frame, scaling, warp
from bilatera.imaging.implants import find_implanted
from bilatera.imaging.indexed import Stored, resized
from bilatera.imaging.mask import MASK_SPACING_MM, breast_mask, eroded
from bilatera.imaging.percentiles import percentile
from bilatera.imaging.types import Image, Mask

DETAIL_MM = 0.2
"""The finest spacing that is kept, unless a model asks for more."""

FAT, DENSE = 0.12, 0.8


@dataclass(frozen=True)
class Breast:
    """One image's breast, cut out, turned and normalised. `frame` puts it on a canvas."""

    pixels: Image
    mask: Mask
    spacing_mm: tuple[float, float]
    stored_from_pixels: Affine
    stored_shape: tuple[int, int]
    chest_wall_right: bool
    """Whether the chest wall is at the right of the stored image (the bottom of a transposed one)."""
    implant: bool = False
    """Whether the pixels show a breast implant."""
    device: tuple[float, ...] = ()
    """The stored row and column of a metal device, such as a pacemaker, and its radius in millimetres."""

    @property
    def area_mm2(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.spacing_mm[0] * self.spacing_mm[1]

    @property
    def extent_mm(self) -> tuple[float, float]:
        """Height along the chest wall, and width from it."""
        return self.mask.shape[0] * self.spacing_mm[0], self.mask.shape[1] * self.spacing_mm[1]

    @property
    def stored_spacing_mm(self) -> tuple[float, float]:
        """The size of the stored image's pixels, along the chest wall and away from it."""
        across, down = np.abs(self.stored_from_pixels[:2, :2]).sum(axis=0).tolist()
        return self.spacing_mm[0] / down, self.spacing_mm[1] / across

    @property
    def cuts(self) -> tuple[float, float, float]:
        """The shares of its top, bottom and front that are straight, as where the field cuts it off."""
        down, across = (round(1.5 / mm) for mm in self.spacing_mm)
        top, bottom, front = self.mask[down], self.mask[-1 - down], self.mask[:, -1 - across]
        return float(top.mean()), float(bottom.mean()), float(front.mean())

    @property
    def middle_mm(self) -> float:
        """How far down its centroid lies."""
        widths = cv2.reduce(self.mask.view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        return float(np.average(np.arange(len(widths)) + 0.5, weights=widths)) * self.spacing_mm[0]

    def frame(self, canvas: Canvas) -> Frame:
        """Put the breast against the canvas's left edge, its centroid as near mid-height as fits.

        Pass `canvas.holding(...)` of the study's breasts, or an outsize breast is cut off.
        """
        y, x = (spacing / canvas.spacing_mm for spacing in self.spacing_mm)
        centroid = self.middle_mm / canvas.spacing_mm
        top = max(0.0, min(canvas.rows / 2 - centroid, canvas.rows - len(self.mask) * y))
        placed = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2 + top], [0, 0, 1]])
        return Frame(
            canvas=canvas,
            pixels=warp(self.pixels, placed, canvas.shape),
            mask=warp(self.mask.astype(np.float32), placed, canvas.shape) > 0.5,
            stored_from_canvas=self.stored_from_pixels @ np.linalg.inv(placed),
            stored_shape=self.stored_shape,
        )


def find_breast(
    stored: Stored,
    spacing_mm: tuple[float, float],
    *,
    transposed: bool = False,
    upside_down: bool = False,
    detail_mm: float = DETAIL_MM,
) -> Breast:
    """Cut the breast out of a displayable image (tissue bright, on any scale).

    `spacing_mm` is between rows, then between columns. The chest wall's side is read from the
    pixels. The caller says whether the chest wall lies along a row (`transposed`), and whether the
    head's end then comes last (`upside_down`). Raises `InputError` where the image shows no breast.
    """
    stored_shape = stored.shape[0], stored.shape[1]
    down, across = inside_flat_frame(stored, spacing_mm)
    stored, framed = stored[down, across], np.array([[1, 0, across.start], [0, 1, down.start], [0, 0, 1]])
    if transposed:
        stored, spacing_mm = stored.T, spacing_mm[::-1]
    rows, columns = stored.shape
    field_mm = rows * spacing_mm[0], columns * spacing_mm[1]
    fine = resized(
        stored, (min(rows, round(field_mm[0] / detail_mm)), min(columns, round(field_mm[1] / detail_mm)))
    )
    coarse = resized(fine, (round(field_mm[0] / MASK_SPACING_MM), round(field_mm[1] / MASK_SPACING_MM)))
    if upside_down:
        fine, coarse = fine[::-1], coarse[::-1]
    outline, mirrored = breast_mask(coarse)
    if mirrored:
        fine, coarse, outline = np.asarray(cv2.flip(fine, 1)), coarse[:, ::-1], outline[:, ::-1]

    mask = _enlarged(outline, fine)
    box, cropped = _box(mask)
    # Cropping first keeps a margin behind the chest wall from having any effect.
    coarse_box, coarse_cropped = _box(outline)
    levels, inside = np.ascontiguousarray(coarse[coarse_box]), outline[coarse_box]
    implant, metal = find_implanted(levels, inside)
    low, middle, high = percentile(levels[inside], (0, 40, 98))
    if high - middle <= 0.002 * (high - low) and not implant:
        raise InputError("the breast is burnt out to one level; export the image with a wider window")
    turned = np.array(
        [
            [-1, 0, columns - 1] if mirrored else [1, 0, 0],
            [0, -1, rows - 1] if upside_down else [0, 1, 0],
            [0, 0, 1],
        ]
    )
    if transposed:
        turned = turned[[1, 0, 2]]
    return Breast(
        pixels=_normalised(fine[box], mask[box], _inner_tissue(levels, inside, metal)),
        mask=mask[box].copy(),
        spacing_mm=(field_mm[0] / fine.shape[0], field_mm[1] / fine.shape[1]),
        stored_from_pixels=framed @ turned @ scaling(fine.shape, stored.shape) @ cropped,
        stored_shape=stored_shape,
        chest_wall_right=mirrored,
        implant=implant,
        device=_circle(metal, framed @ turned @ scaling(coarse.shape, stored.shape) @ coarse_cropped),
    )


def _box(mask: Mask) -> tuple[tuple[slice, slice], Affine]:
    """A mask's bounding box, and the transform from that to the whole."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.s_[top : top + height, left : left + width], np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]])


def _circle(region: Mask, stored_from_region: Affine) -> tuple[float, ...]:
    if not region.any():
        return ()
    centre, radius = cv2.minEnclosingCircle(np.argwhere(region.T).astype(np.float32))
    column, row, _ = (stored_from_region @ (*centre, 1)).tolist()
    return row, column, radius * MASK_SPACING_MM


def _enlarged(outline: Mask, fine: Image) -> Mask:
    """Enlarge the mask to the fine image, and snap it to the edge of any padding.

    A coarse pixel can straddle that edge, which would shift the breast by its width.
    """
    lit = fine > fine.min()
    mask: Mask = resized(outline.astype(np.float32), fine.shape) > 0.5
    mask &= lit.any(axis=1)[:, None] & lit.any(axis=0)
    padding, wall = (int(part.any(axis=0).argmax()) for part in (lit, mask))
    if padding and wall - padding <= fine.shape[1] / outline.shape[1]:
        mask[:, padding:wall] = mask[:, wall, None]
    return mask


def _inner_tissue(levels: Image, outline: Mask, metal: Mask) -> Image:
    """Return the grey levels of the tissue away from the skin, from metal and from bright lines."""
    inner = eroded(outline, 4) & ~metal
    return levels[inner & ~_bright_lines(levels, inner)]


def _bright_lines(levels: Image, inner: Mask) -> Mask:
    """Find ridges 1.5 to 6 mm wide and over 70 mm long, such as a paddle's edge."""
    low, high = percentile(levels[inner], (2, 95))
    narrowest, widest = (np.ones((round(mm / MASK_SPACING_MM),) * 2, np.uint8) for mm in (1.5, 6.5))
    ridges = inner & (cv2.morphologyEx(levels, cv2.MORPH_TOPHAT, widest) > 0.45 * (high - low))
    if not (opened := cv2.morphologyEx(ridges.astype(np.uint8), cv2.MORPH_OPEN, narrowest)).any():
        return np.zeros_like(inner)
    _, parts, facts, _ = cv2.connectedComponentsWithStats(opened)
    long = facts[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) * MASK_SPACING_MM > 70
    long[0] = False
    return np.asarray(cv2.dilate(long.astype(np.uint8).take(parts), narrowest) > 0)


def _normalised(pixels: Image, mask: Mask, tissue: Image) -> Image:
    """Put the tissue's 2nd and 99th percentiles at 0.12 and 0.8, and all outside the mask at 0.

    Both ends roll off and do not clip: nodes and masses are often the brightest thing in the
    image, and the fat under the skin is the darkest.
    """
    low, high = percentile(tissue, (2, 99)).tolist()
    if high <= low:
        raise InputError("the image is blank; export it again")
    levels = np.where(mask, FAT + (DENSE - FAT) * (pixels - low) / (high - low), 0).astype(
        np.float32, copy=False
    )
    toe, shoulder = mask & (levels < FAT), levels > DENSE
    levels[toe] = FAT + (FAT / (1 + (FAT - levels[toe]) / FAT) - FAT)
    levels[shoulder] = DENSE + (1 - DENSE) * np.tanh((levels[shoulder] - DENSE) / (1 - DENSE))
    return levels
