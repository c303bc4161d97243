"""Draws each kind of artifact into a real breast, which gives the detectors examples with known places."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.artifacts import ArtifactKind
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera_training.data.augment import blurred, random_point
from bilatera_training.data.shapes import texture

Place = tuple[int, int]


def with_artifact(frame: Frame, kind: ArtifactKind, rng: Generator) -> tuple[Image, Place]:
    pixels, at = _DRAWERS[kind](frame, rng)
    return np.clip(pixels, 0, 1).astype(np.float32), at


def _checkerboard(frame: Frame, rng: Generator) -> tuple[Image, Place]:
    """A period of 2 or 4 pixels, over 25 to 50 mm, at 1.5 to 3 times the contrast of the finest detail."""
    at, (rows, columns) = _deep_point(frame, rng), np.indices(frame.canvas.shape)
    period, reach = rng.choice((2, 4)), _from_mm(frame, at) / rng.uniform(12.5, 25)
    pattern = np.cos(2 * np.pi * rows / period) * np.cos(2 * np.pi * columns / period)
    detail = (frame.pixels - blurred(frame.pixels, 1.5))[(reach < 1) & frame.mask].std()
    contrast = max(rng.uniform(1.5, 3) * detail, 0.02)
    return frame.pixels + contrast * pattern * np.exp(-(reach**4)) * frame.mask, at


def _broken_outline(frame: Frame, rng: Generator) -> tuple[Image, Place]:
    """A gap 7 to 14 mm deep, or 50 mm of skin line that waves by 3 to 5 mm either way."""
    spacing_mm, depth = frame.canvas.spacing_mm, _depth_mm(frame)
    skin = (depth > 0) & (depth < 1.5 * spacing_mm)
    skin[:, : min(round(40 / spacing_mm), np.count_nonzero(frame.mask.any(axis=0)) - 2)] = False
    at = random_point(skin, rng)
    slope = np.gradient(blurred(frame.mask.astype(np.float32), 6 / spacing_mm))
    inward = np.array([slope[0][at], slope[1][at]]) / (np.hypot(slope[0][at], slope[1][at]) + 1e-9)
    rows, columns = np.indices(frame.canvas.shape, dtype=np.float32)
    along = ((columns - at[1]) * inward[0] - (rows - at[0]) * inward[1]) * spacing_mm
    near = _from_mm(frame, at)
    if rng.random() < 0.5:
        return frame.pixels * ((np.abs(along) > rng.uniform(2, 5)) | (near > rng.uniform(7, 14))), at
    wave = rng.uniform(3, 5) * np.sin(2 * np.pi * along / rng.uniform(9, 15)) * np.exp(-((near / 28) ** 6))
    moved = wave * np.exp(-depth / 15) / spacing_mm
    from_y, from_x = (
        np.float32(grid + moved * way) for grid, way in zip((rows, columns), inward, strict=True)
    )
    return np.asarray(cv2.remap(frame.pixels, np.asarray(from_x), np.asarray(from_y), cv2.INTER_LINEAR)), at


def _nipple_as_tissue(frame: Frame, rng: Generator) -> tuple[Image, Place]:
    """A bulge of gland, 14 to 20 mm wide, on the foremost point of the skin."""
    column = int(np.flatnonzero(frame.mask.any(axis=0))[-1])
    at = int(np.median(np.flatnonzero(frame.mask[:, column]))), min(column + 1, frame.canvas.columns - 1)
    grain = texture(max(frame.canvas.shape), rng.uniform(0.6, 1.1) / frame.canvas.spacing_mm, rng)
    gland = (
        rng.uniform(0.45, 0.7) + rng.uniform(0.09, 0.15) * grain[: frame.canvas.rows, : frame.canvas.columns]
    )
    cover = np.clip(rng.uniform(7, 10) - _from_mm(frame, at) + 0.5, 0, 1)
    return frame.pixels + cover * (gland - frame.pixels), at


def _black_spots(frame: Frame, rng: Generator) -> tuple[Image, Place]:
    """A spot 3 to 6 mm wide that takes 80 to 100% of the grey, around a bright speck."""
    at = _deep_point(frame, rng)
    near = _from_mm(frame, at)
    pixels = frame.pixels * (1 - rng.uniform(0.8, 1) * np.clip(rng.uniform(1.5, 3) - near + 0.8, 0, 1))
    return np.where(near < 0.6, rng.uniform(0.7, 1), pixels), at


def _deep_point(frame: Frame, rng: Generator) -> Place:
    """Clear of the skin and the chest wall, and more often in dense tissue."""
    depth = _depth_mm(frame)
    depth[:, : round(8 / frame.canvas.spacing_mm)] = 0
    return random_point((depth > min(12, 0.7 * depth.max())) * frame.pixels**2, rng)


def _depth_mm(frame: Frame) -> Image:
    depth = cv2.distanceTransform(frame.mask.astype(np.uint8), cv2.DIST_L2, 5)
    return np.asarray(depth * frame.canvas.spacing_mm)


def _from_mm(frame: Frame, at: Place) -> Image:
    rows, columns = np.indices(frame.canvas.shape)
    return np.asarray(np.hypot(rows - at[0], columns - at[1]) * frame.canvas.spacing_mm)


_DRAWERS: dict[ArtifactKind, Callable[[Frame, Generator], tuple[Image, Place]]] = {
    ArtifactKind.CHECKERBOARD: _checkerboard,
    ArtifactKind.BROKEN_OUTLINE: _broken_outline,
    ArtifactKind.NIPPLE_AS_TISSUE: _nipple_as_tissue,
    ArtifactKind.BLACK_SPOTS: _black_spots,
}
