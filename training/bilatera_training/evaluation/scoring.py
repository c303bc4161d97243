"""Takes labelled exams through `screen_study`, on every core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from bilatera.batch.workers import Models, on_every_core
from bilatera.imaging.types import Side
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.pipeline.flags import apply_validations
from bilatera.pipeline.screen import screen_study
from bilatera.report import words
from bilatera.runtime.pool import Crash
from bilatera.stages.common.marks import local_peaks
from bilatera.stages.common.reading import StageOutput
from bilatera.stages.common.stage import Scope, Stage, Target
from bilatera.study.combined import COMBINED, combined
from bilatera.study.result import SIDES
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.manifest import Example, Label, Nodes, by_exam
from bilatera_training.data.studies import alias, study_of
from bilatera_training.evaluation.statistics import Case

_MOST_PEAKS = 10

Peak = tuple[float, float, float]
"""A map's value at a peak, and the peak's row and column in stored pixels."""

TOGETHER = Stage(
    name=COMBINED,
    title="Combined score",
    description="The validated stages together.",
    models={},
    run=lambda _: StageOutput({}),
)
"""Lets the combined score be measured like any stage's. Nothing runs it."""


@dataclass(frozen=True)
class ScoredExam:
    images: Sequence[Example]
    result: pb.StudyResult
    peaks: dict[tuple[str, Example], list[Peak]] = field(default_factory=dict)
    """The peaks of each map, by stage and image."""
    used: dict[str, Example] = field(default_factory=dict)
    """The images that were read, by their ids in the result."""

    def breasts(self, stage: Stage) -> Iterator["ScoredBreast"]:
        for side, image in sorted({image.side: image for image in self.images}.items()):
            found = pb.BreastResult(reason=f"the study's status is {words.status(self.result)}")
            for one in self.result.stages:
                if one.name == stage.name:
                    found = one.left if side is Side.LEFT else one.right
            if stage is TOGETHER and self.result.stages:
                found = pb.BreastResult(reason="no validated stage read the breast")
                if (both := combined(self.result)[SIDES[side]]).HasField("score"):
                    found = pb.BreastResult(score=both.score, flagged=both.flagged)
            yield ScoredBreast(image, stage, found)

    def judged(self, bundle: Bundle) -> "ScoredExam":
        """An exam with raw scores, as a calibrated bundle of the same models would flag it."""
        return replace(self, result=judged(self.result, bundle))

    def units(self, stage: Stage) -> list["ScoredBreast"]:
        """What each of the stage's scores is measured on: the breasts, or one that stands for the study.

        A study is positive if either breast is, and negative only if neither has an unknown label.
        """
        breasts = list(self.breasts(stage))
        if stage.scope is Scope.BREAST:
            return breasts
        return [max(breasts, key=lambda breast: (False, None, True).index(breast.positive))]


@dataclass(frozen=True)
class ScoredBreast:
    image: Example
    """Any of its images, for its labels."""
    stage: Stage
    result: pb.BreastResult

    @property
    def positive(self) -> bool | None:
        """None where the manifest does not say what this stage looks for."""
        if self.stage.target is Target.NODES:
            return self.image.nodes is Nodes.SUSPICIOUS if self.image.nodes else None
        if self.stage.target is Target.CALCIFICATIONS:
            known = self.image.calcified or self.image.label is Label.NORMAL
            return self.image.calcified if known else None
        if self.stage.target is not Target.CANCER or self.image.label is Label.UNKNOWN:
            return None
        return self.image.label is Label.CANCER

    @property
    def case(self) -> Case | None:
        if self.positive is None or not self.result.HasField("score"):
            return None
        return Case(
            self.result.score, self.positive, self.image.woman_key, self.image.stratum, self.image.density
        )


def judged(raw: pb.StudyResult, bundle: Bundle) -> pb.StudyResult:
    """A copy of a result with raw scores, with a bundle's calibrations and flags. It gets no findings."""
    result = pb.StudyResult()
    result.CopyFrom(raw)
    if result.stages:
        apply_validations(result, bundle)
    return result


def breast_cases(exams: Sequence[ScoredExam], stage: Stage) -> list[Case]:
    return [case for exam in exams for breast in exam.units(stage) if (case := breast.case)]


def score_exams(
    examples: Sequence[Example], bundle: Bundle, device: Device, on_scored: Callable[[int, int], object]
) -> list[ScoredExam]:
    """Screen labelled exams. They come back in an order that does not depend on the manifest's, so
    that the intervals do not either.
    """
    exams, scored = by_exam(examples), []
    for exam, answer in on_every_core(_scored, exams, bundle, device):
        scored.append(_failed(exam, answer.reason) if isinstance(answer, Crash) else answer)
        on_scored(len(scored), len(exams))
    return sorted(
        scored, key=lambda exam: (exam.images[0].woman_key, exam.images[0].study, exam.images[0].woman)
    )


def _scored(exam: list[Example], models: Models) -> ScoredExam:
    try:
        bundle, screening = models().bundle, screen_study(study_of(exam), models(), identifiers=True)
    except Exception as error:
        return _failed(exam, f"{type(error).__name__}: {error}")
    by_alias = {alias(image): image for image in exam}
    used = {record.id: by_alias[record.file_name] for record in screening.result.images}
    peaks = {
        (layer.name, used[layer.image_id]): [
            (m.score, m.row, m.column) for m in local_peaks(layer, _MOST_PEAKS)
        ]
        for layer in screening.layers
        if not layer.picture and bundle.stages[layer.name].declared.target is Target.CANCER
    }
    return ScoredExam(exam, screening.result, peaks, {name: image for name, image in used.items() if name})


def _failed(exam: Sequence[Example], cause: str) -> ScoredExam:
    return ScoredExam(exam, pb.StudyResult(status=pb.STUDY_STATUS_FAILED, reason=cause))
