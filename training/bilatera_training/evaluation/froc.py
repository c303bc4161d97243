"""FROC analysis: the share of masses that a map finds, against its false marks."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from pydantic import BaseModel

from bilatera.imaging.outline import holds
from bilatera_training.data.manifest import Circle, Example, Outline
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
    """Compute the FROC curve. A mass counts once in each view, and so do all of an image's outlines together.

    False marks are counted on the images without cancer from the sources whose cancers have known places.
    Where there are none, they are the marks that lie beside the cancers.
    """
    strata = {image.stratum for image in peaks if image.masses or image.outlines}
    images = [i for i in peaks if i.masses or i.outlines or (i.label.clear and i.stratum in strata)]
    if not images:
        return None
    without_cancer = np.array([image.label.clear for image in images])
    clear = without_cancer if without_cancer.any() else ~without_cancer
    masses = [(n, height) for n, image in enumerate(images) for height in _heights(image, peaks[image])]
    false = sorted(
        (-height, n)
        for n, image in enumerate(images)
        for height, row, column in peaks[image]
        if clear[n] and not lies_on_cancer(image, row, column)
    )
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
    return Froc(masses=len(masses), images_without_cancer=without_cancer.sum(), found=shares)


def lies_on_cancer(image: Example, row: float, column: float) -> bool:
    in_mass = any(_in_mass(mass, image, row, column) for mass in image.masses)
    return in_mass or bool(outline_under(image, row, column))


def outline_under(image: Example, row: float, column: float) -> Outline | None:
    """The first of an image's outlines that holds a stored pixel."""
    return next((one for one in image.outlines if holds(np.array(one), (row, column))), None)


def _heights(image: Example, peaks: list[Peak]) -> list[float]:
    """The highest mark on each of an image's cancers, or zero."""
    on_each = [[peak for peak in peaks if _in_mass(mass, image, *peak[1:])] for mass in image.masses]
    if image.outlines:
        on_each.append([peak for peak in peaks if outline_under(image, *peak[1:])])
    return [max((height for height, _, _ in on_it), default=0) for on_it in on_each]


def _in_mass(mass: Circle, image: Example, row: float, column: float) -> bool:
    (down, across), (y, x, radius) = image.spacing_mm, mass
    reach_mm = max(radius * max(down, across), _LEAST_RADIUS_MM)
    return math.hypot((y - row) * down, (x - column) * across) <= reach_mm
