"""Axillary lymph nodes to insert into MLO views."""

import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera_training.data.augment import blurred
from bilatera_training.data.lesions import Inserted
from bilatera_training.data.shapes import ovoid, placed, texture, with_shadow


def insert_node(frame: Frame, at: tuple[int, int], *, suspicious: bool, rng: Generator) -> Inserted:
    """A benign node is small and oval, with a fatty hilum; a suspicious one is enlarged, round and dense."""
    spacing_mm = frame.canvas.spacing_mm
    radius = (rng.uniform(5.5, 12) if suspicious else rng.uniform(2.5, 8)) / spacing_mm
    size = 2 * round(1.8 * radius) + 1
    aspect = rng.uniform(1, 1.5) if suspicious else rng.uniform(1.3, 2.2)
    body = ovoid(size, radius, aspect=aspect, roughness=rng.uniform(0.01, 0.08), rng=rng)
    body **= rng.uniform(0.4, 1)
    if not suspicious:
        hilum = ovoid(size, radius * rng.uniform(0.45, 0.75), aspect=aspect, roughness=0.1, rng=rng)
        row, column = np.rint(size // 2 + rng.uniform(-0.35, 0.35, 2) * radius).astype(int).tolist()
        body *= 1 - rng.uniform(0.5, 1) * placed(hilum, (row, column), (size, size))
    body *= 1 + 0.05 * texture(size, 1.5 / spacing_mm, rng)
    contrast = rng.uniform(0.25, 0.7) if suspicious else rng.uniform(0.2, 0.6)
    shadow = contrast * blurred(body, rng.uniform(0.3, 0.9) / spacing_mm)
    return Inserted(with_shadow(frame, shadow, at), at, radius)
