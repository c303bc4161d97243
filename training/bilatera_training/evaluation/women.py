"""Which women fit a stage's threshold and which validate it, from a manifest's labels alone."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bilatera.stages.common.stage import Stage, Views
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.manifest import Example, Label, Nodes, by_exam, by_woman
from bilatera_training.evaluation.calibration import FEWEST_WOMEN
from bilatera_training.evaluation.scoring import ScoredExam
from bilatera_training.evaluation.statistics import Case, Sample

_OUTCOMES: tuple[Callable[[Example], bool], ...] = (
    lambda image: image.label is Label.CANCER,
    lambda image: image.nodes is Nodes.SUSPICIOUS,
    lambda image: image.calcified,
)


@dataclass(frozen=True)
class Halves:
    to_fit: list[Example]
    to_validate: list[Example]


def halves(examples: Sequence[Example]) -> Halves:
    """Split the women in two, in turn, so that each half gets its share of each outcome and scanner.

    A threshold needs no positive woman, so those with an outcome too rare to halve all go to validation.
    """

    def outcomes(images: list[Example]) -> list[bool]:
        return [any(map(outcome, images)) for outcome in _OUTCOMES]

    def order(images: list[Example]) -> tuple[list[bool], tuple[str, str], bytes]:
        digest = hashlib.sha256(repr(images[0].woman_key).encode()).digest()
        return outcomes(images), min(image.stratum for image in images), digest

    women = sorted(by_woman(examples).values(), key=order)
    rare = [sum(column) < 2 * FEWEST_WOMEN for column in zip(*map(outcomes, women), strict=True)]
    kept_back = [any(has and few for has, few in zip(outcomes(hers), rare, strict=True)) for hers in women]
    dealt = [hers for hers, back in zip(women, kept_back, strict=True) if not back]
    first = {hers[0].woman_key for hers in dealt[::2]}
    return Halves(
        [image for image in examples if image.woman_key in first],
        [image for image in examples if image.woman_key not in first],
    )


def expected_cases(examples: Sequence[Example], stage: Stage) -> list[Case]:
    """The cases that a stage will give if every image can be read, each with a score of zero."""
    cases = []
    for exam in by_exam(examples):
        fine = [
            image for image in exam if max(image.spacing_mm) <= (stage.coarsest_mm or float("inf")) + 1e-6
        ]
        if fine and (stage.views is not Views.PAIRS or len({image.side for image in fine}) == 2):
            scored = pb.BreastResult(score=0)
            result = pb.StudyResult(stages=[pb.StageResult(name=stage.name, left=scored, right=scored)])
            cases += [unit.case for unit in ScoredExam(fine, result).units(stage) if unit.case]
    return cases


def further_women(women: Halves, unseen: Sequence[Example], stage: Stage) -> Halves:
    """The women with whom to top up a stage that is short of them: some that its models never saw.

    Positive women go to validation, and negative ones to the fit.
    """
    further = Halves([], [])
    cases = expected_cases(unseen, stage)
    positive = {case.woman for case in cases if case.positive}
    if Sample(expected_cases(women.to_validate, stage)).fewest_women < FEWEST_WOMEN:
        further = replace(further, to_validate=[image for image in unseen if image.woman_key in positive])
    if len({case.woman for case in expected_cases(women.to_fit, stage) if not case.positive}) < FEWEST_WOMEN:
        negative = {case.woman for case in cases} - positive
        further = replace(further, to_fit=[image for image in unseen if image.woman_key in negative])
    return further
