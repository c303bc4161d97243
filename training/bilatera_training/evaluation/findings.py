"""Measures findings against the cancers whose places are known: FROC, outlines and links between views."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from bilatera.imaging.outline import filled
from bilatera.imaging.types import View
from bilatera.study.combined import findings
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.manifest import Example, Outline
from bilatera_training.evaluation.froc import Froc, froc, lies_on_cancer, outline_under
from bilatera_training.evaluation.scoring import ScoredExam
from bilatera_training.evaluation.statistics import Estimate, mean, numbered, share

SMALL_MM = 45.0
_GRID_MM = 0.25


class Counted(BaseModel):
    cases: int
    estimate: Estimate


class FindingFigures(BaseModel):
    found: Counted
    """Of the images with a placed cancer, the share with a finding on it."""
    off_cancer: Counted
    """Findings elsewhere in those images, per image."""
    without_cancer: Counted
    """Findings per image of a breast without cancer."""
    froc: Froc | None
    dice: Counted
    """Of each image's strongest finding on an outlined cancer, against that outline."""
    dice_of_small: Counted
    linked: Counted
    """Of the breasts whose cancer has a finding in both views, the share in which that is one finding."""
    right_links: Counted
    """Of the findings in two views that both have a placed cancer, the share that lie on it in both."""

    def rows(self) -> Iterator[tuple[str, str, Estimate]]:
        """The title, the cases and the value of each figure that has any."""
        for title, units, one in (
            ("Cancers with a finding", "images", self.found),
            ("Findings off the cancer, an image", "images", self.off_cancer),
            ("Findings an image without cancer", "images", self.without_cancer),
            ("Dice of the outline", "outlines", self.dice),
            (f"Dice where the cancer's outline is under {SMALL_MM:g} mm", "outlines", self.dice_of_small),
            ("Cancers found in both views that are one finding", "breasts", self.linked),
            ("Linked findings that lie on the cancer in both views", "findings", self.right_links),
        ):
            if one.cases:
                yield title, f"{one.cases} {units}", one.estimate
        for rate, found in self.froc.found.items() if self.froc else ():
            if rate <= 0.5 and self.froc:
                yield (
                    f"Cancers found at {rate:g} false findings an image",
                    f"{self.froc.masses} cancers",
                    found,
                )


class _Placed(NamedTuple):
    """A finding in one image."""

    number: int
    score: float
    location: pb.Location
    image: Example
    on_cancer: bool


def finding_figures(exams: Sequence[ScoredExam]) -> FindingFigures | None:
    """A cancer in a breast that is not flagged has no finding, and counts as missed."""
    placed = [one for exam in exams for one in _placed(exam)]
    by_image: dict[Example, list[_Placed]] = {image: [] for exam in exams for image in exam.used.values()}
    for one in placed:
        by_image[one.image].append(one)
    known = {image: own for image, own in by_image.items() if image.masses or image.outlines}
    if not known:
        return None
    overlaps = [(image, *found) for image, own in known.items() if (found := _overlap(image, own))]
    linked, right = [], []
    for exam in exams:
        for side in {image.side for image in exam.images}:
            own = [one for image in exam.used.values() if image.side is side for one in known.get(image, ())]
            numbers = {one.number for one in own}
            in_both = [n for n in numbers if _views(one for one in own if one.number == n) == set(View)]
            hits = [
                _views(one for one in own if one.number == n and one.on_cancer) == set(View) for n in in_both
            ]
            right += [(exam.images[0], hit) for hit in hits]
            if _views(one for one in own if one.on_cancer) == set(View):
                linked.append((exam.images[0], any(hits)))
    return FindingFigures(
        found=_share([(image, any(one.on_cancer for one in own)) for image, own in known.items()]),
        off_cancer=_mean([(image, sum(not one.on_cancer for one in own)) for image, own in known.items()]),
        without_cancer=_mean([(image, len(own)) for image, own in by_image.items() if image.label.clear]),
        froc=froc(
            {i: [(p.score, p.location.row, p.location.column) for p in own] for i, own in by_image.items()}
        ),
        dice=_mean([(image, dice) for image, dice, _ in overlaps]),
        dice_of_small=_mean([(image, dice) for image, dice, size_mm in overlaps if size_mm < SMALL_MM]),
        linked=_share(linked),
        right_links=_share(right),
    )


def _placed(exam: ScoredExam) -> Iterator[_Placed]:
    for number, finding in enumerate(findings(exam.result)):
        for location in finding.locations:
            if image := exam.used.get(location.image_id):
                hit = lies_on_cancer(image, location.row, location.column)
                yield _Placed(number, finding.score, location, image, hit)


def _views(placed: Iterator[_Placed]) -> set[View]:
    return {one.image.view for one in placed}


def _overlap(image: Example, placed: Sequence[_Placed]) -> tuple[float, float] | None:
    """The Dice of the strongest finding on an outline, and the diameter of a disc of that outline's area."""
    for one in placed:
        if (truth := outline_under(image, one.location.row, one.location.column)) and one.location.outline:
            ours = tuple((point.row, point.column) for point in one.location.outline)
            first, second = _masks(image, ours, truth)
            dice = 2 * (first & second).sum() / (first.sum() + second.sum())
            return float(dice), float(2 * np.sqrt(second.sum() / np.pi) * _GRID_MM)
    return None


def _masks(image: Example, *outlines: Outline) -> list[np.ndarray]:
    polygons = [np.multiply(outline, image.spacing_mm) / _GRID_MM for outline in outlines]
    shape = tuple(np.concatenate(polygons).max(axis=0).astype(int) + 2)
    return [filled(polygon, shape) for polygon in polygons]


def _share(cases: Sequence[tuple[Example, bool]]) -> Counted:
    women = numbered(image.woman_key for image, _ in cases)
    return Counted(cases=len(cases), estimate=share(np.array([hit for _, hit in cases], bool), women))


def _mean(cases: Sequence[tuple[Example, float]]) -> Counted:
    women = numbered(image.woman_key for image, _ in cases)
    return Counted(cases=len(cases), estimate=mean(np.array([value for _, value in cases], float), women))
