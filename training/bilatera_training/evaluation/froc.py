"""FROC analysis: the share of masses that a map finds, against false marks on images without cancer."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from pydantic import BaseModel

from bilatera_training.data.manifest import Example
from bilatera_training.evaluation.scoring import Peak
from bilatera_training.evaluation.statistics import (
    Array,
    Estimate,
    estimate,
    no_narrower_than_wilson,
    numbered,
)

RATES = (0.125, 0.25, 0.5, 1, 2, 4)
_LEAST_RADIUS_MM = 5


class Froc(BaseModel):
    masses: int
    images_without_cancer: int
    found: dict[float, Estimate]
    """The sensitivity at each rate of false marks per image."""


def froc(peaks: Mapping[Example, list[Peak]]) -> Froc | None:
    """Compute the FROC curve, in which a mass counts once in each view.

    False marks are counted only in the data sets and scanners whose masses have known positions.
    """
    strata = {image.stratum for image in peaks if image.masses}
    images = [i for i in peaks if i.masses or (i.label.clear and i.stratum in strata)]
    clear = np.array([not image.masses for image in images])
    if not clear.any():
        return None
    masses = [(n, _height_on(mass, i, peaks[i])) for n, i in enumerate(images) for mass in i.masses]
    false = sorted((-peak[0], n) for n, image in enumerate(images) if clear[n] for peak in peaks[image])
    holders, heights = map(np.array, zip(*masses, strict=True))
    false_ahead = np.searchsorted([depth for depth, _ in false], -heights, "right")
    marked = np.array([n for _, n in false], int)

    def found(rate: float, weights: Array) -> Array:
        marks = np.pad(weights[:, marked].cumsum(axis=1), ((0, 0), (1, 0)))[:, false_ahead]
        hit = (heights > 0) & (marks <= rate * (weights @ clear)[:, None])
        return np.asarray((weights[:, holders] * hit).sum(axis=1) / weights[:, holders].sum(axis=1))

    women = numbered(image.woman_key for image in images)
    shares = {
        rate: no_narrower_than_wilson(estimate(partial(found, rate), women), len(masses)) for rate in RATES
    }
    return Froc(masses=len(masses), images_without_cancer=clear.sum(), found=shares)


def _height_on(mass: tuple[float, float, float], image: Example, peaks: list[Peak]) -> float:
    (down, across), (row, column, radius) = image.spacing_mm, mass
    reach_mm = max(radius * max(down, across), _LEAST_RADIUS_MM)
    on_it = [
        height for height, y, x in peaks if math.hypot((y - row) * down, (x - column) * across) <= reach_mm
    ]
    return max(on_it, default=0)
