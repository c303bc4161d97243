"""Breasts to be compared with each other: augmented alike, and with masses or asymmetries put into one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.random import Generator

from bilatera.imaging.breast import DENSE, FAT
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera_training.data.augment import Augmentation, blurred, random_point
from bilatera_training.data.batch_augment import with_densities
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.drawn_cancers import DrawnCancers
from bilatera_training.data.lesions import Inserted, Lesion, insert_lesion
from bilatera_training.data.manifest import Example
from bilatera_training.data.shapes import ovoid, with_shadow

_KEPT_BYTES = 1 << 30
_LARGE_SHARE, _REAL_SHARE = 0.15, 0.35


class Comparisons:
    """Keeps the latest frames in memory, since making one costs as much as learning from it."""

    def __init__(
        self, dataset: CachedDataset, canvas: Canvas, masks: Callable[[Example, Frame], Image]
    ) -> None:
        self._dataset, self._canvas, self._masks = dataset, canvas, masks
        self._frame = lru_cache(_KEPT_BYTES // (5 * canvas.rows * canvas.columns))(self._make_frame)

    def frames(
        self, examples: Sequence[Example], shape: tuple[int, int], rng: Generator
    ) -> tuple[list[Frame], Image]:
        """The breasts in windows of this shape, zoomed and sheared alike, and the first one's masks."""
        frames, canvas = (
            [self._frame(example) for example in examples],
            Canvas(self._canvas.spacing_mm, *shape),
        )
        down = rng.uniform(0.82, 1.12)
        across, slope = down * np.exp(rng.uniform(-0.12, 0.12)), rng.uniform(-0.12, 0.12)
        forward, lift = np.clip(rng.uniform(-0.4, 1.4), 0, 1), rng.uniform(-8, 8)

        def moved(values: Image, frame: Frame, method: int) -> Image:
            # By each breast's own width, or the window could miss the smaller one.
            width = across * np.count_nonzero(frame.mask.any(axis=0))
            left = forward * max(width - canvas.columns, 0)
            top = (canvas.rows - down * self._canvas.rows - slope * width) / 2 + lift
            transform = np.array([[across, 0, -left], [slope, down, top]])
            return np.asarray(
                cv2.warpAffine(values, transform, shape[::-1], flags=method, borderMode=cv2.BORDER_REPLICATE)
            )

        drawn = []
        for frame in frames:
            # Bicubic keeps the sharpness, and its ringing is cut off at the skin.
            mask = moved(frame.mask.astype(np.float32), frame, cv2.INTER_LINEAR)
            pixels = np.clip(moved(frame.pixels, frame, cv2.INTER_CUBIC), 0, 1) * (mask > 0.1)
            drawn.append(replace(frame, canvas=canvas, pixels=pixels, mask=mask > 0.5))
        masks = self._masks(examples[0], frames[0])
        return drawn, np.stack([moved(one, frames[0], cv2.INTER_NEAREST) for one in masks])

    def _make_frame(self, example: Example) -> Frame:
        return self._dataset.breast(example).frame(self._canvas)


def draw_processing(rng: Generator) -> Augmentation:
    """An augmentation of grey levels that reaches the strong edge enhancement of some vendors."""
    drawn = Augmentation.draw(rng)
    if rng.random() < 0.25:
        return replace(drawn, detail_gain=rng.uniform(0.6, 1.8), detail_mm=rng.uniform(1, 3))
    return drawn


def insert_density(
    frame: Frame, real_masses: Sequence[Image], rng: Generator, plain_share: float = 0.25
) -> Inserted:
    """Insert a drawn or real mass, of up to 60 mm, or a plain asymmetry."""
    if rng.random() < plain_share:
        radius = np.exp(rng.uniform(np.log(6), np.log(35))) / frame.canvas.spacing_mm
        body = ovoid(2 * round(2 * radius) + 1, radius, aspect=rng.uniform(1, 1.5), roughness=0.05, rng=rng)
        shadow = blurred(body ** rng.uniform(0.1, 1.5), radius * rng.uniform(0.05, 0.45))
        depth = cv2.distanceTransform(frame.mask.astype(np.uint8), cv2.DIST_L2, 3)
        at = random_point(depth > min(0.8 * radius, 0.7 * depth.max()), rng)
        return Inserted(with_shadow(frame, shadow / shadow.max() * rng.uniform(0.15, 0.55), at), at, radius)
    lesion = Lesion.draw(rng)
    if lesion.kind == "calcifications" or rng.random() < _REAL_SHARE:
        lesion = replace(lesion, kind="real")
    if rng.random() < _LARGE_SHARE:
        lesion = replace(lesion, radius_mm=rng.uniform(15, 30))
    return insert_lesion(frame, lesion, real_masses, rng)


def insert_fitted(frame: Frame, cancers: DrawnCancers, rng: Generator) -> tuple[Frame, Image]:
    """Insert a drawn cancer that is fitted to the tissue's contrast. Also returns its thickness, 0..1."""
    image, added, shape = cancers.insert(frame.pixels, 1, 0.5, rng)
    pixels, _ = with_densities(*(torch.from_numpy(one).float()[None, None] for one in (image, added)))
    return replace(frame, pixels=pixels[0, 0].numpy()), shape


def normalised_like(frame: Frame, pixels: Image) -> Image:
    """Scale `pixels` as the breast frame would scale `frame`, whose range a mass or a marker has widened."""
    low, high = np.percentile(frame.pixels[::2, ::2][frame.mask[::2, ::2]], (10, 99))
    pivot = min(float(low), FAT)
    gain = (DENSE - pivot) / max(float(high) - pivot, 0.4)
    return np.asarray(
        np.minimum(np.where(pixels > pivot, pivot + gain * (pixels - pivot), pixels), 1), np.float32
    )
