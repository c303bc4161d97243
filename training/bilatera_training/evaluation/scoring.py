"""Takes labelled exams through `screen_study`, on every core."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from bilatera.atomic import write_atomically
from bilatera.batch.workers import Models, on_every_core
from bilatera.imaging.types import Side
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.pipeline.flags import apply_validations
from bilatera.pipeline.screen import screen_study
from bilatera.report import words
from bilatera.report.pages import report_page
from bilatera.runtime.pool import Crash
from bilatera.stages.common.marks import local_peaks
from bilatera.stages.common.reading import StageOutput
from bilatera.stages.common.stage import Scope, Stage, Target
from bilatera.study.combined import COMBINED, combined
from bilatera.study.result import SIDES, without_identifiers
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.manifest import Example, Label, Nodes, by_exam
from bilatera_training.data.studies import alias, study_of
from bilatera_training.evaluation.statistics import Case

_MOST_PEAKS = 10

ExamKey = tuple[str, str, str]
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
    """The peaks of each map, by stage and image, in the sources where some cancers have known places."""
    used: dict[str, Example] = field(default_factory=dict)
    """The images that were read, by their ids in the result."""
    report: Path | None = None
    cancer_of_unknown_side: bool = False
    """The study is positive, though neither breast is known to be."""

    def breasts(self, stage: Stage) -> Iterator["ScoredBreast"]:
        for side, image in sorted({image.side: image for image in self.images}.items()):
            yield ScoredBreast(image, stage, self._breast(stage, side))

    def _breast(self, stage: Stage, side: Side) -> pb.BreastResult:
        if stage is TOGETHER and self.result.stages:
            if (both := combined(self.result)[SIDES[side]]).HasField("score"):
                return pb.BreastResult(score=both.score, flagged=both.flagged)
            return pb.BreastResult(reason="no validated stage read the breast")
        for one in self.result.stages:
            if one.name == stage.name:
                return one.left if side is Side.LEFT else one.right
        return pb.BreastResult(reason=f"the study's status is {words.status(self.result)}")

    def judged(self, bundle: Bundle) -> "ScoredExam":
        """An exam with raw scores, as a calibrated bundle of the same models would flag it."""
        return replace(self, result=judged(self.result, bundle))

    def units(self, stage: Stage) -> list["ScoredBreast"]:
        """What each of the stage's scores is measured on: the breasts, or one that stands for the study.

        A study is positive if either breast is, and negative only if neither has an unknown label.
        """
        breasts = list(self.breasts(stage))
        return breasts if stage.scope is Scope.BREAST else [self.worst(breasts)]

    def worst(self, breasts: Sequence["ScoredBreast"]) -> "ScoredBreast":
        """The breast whose label is the study's."""
        if self.cancer_of_unknown_side and breasts[0].stage.target is Target.CANCER:
            return replace(breasts[0], image=replace(breasts[0].image, label=Label.CANCER))
        return max(breasts, key=lambda breast: (False, None, True).index(breast.positive))

    def mistakes(self) -> list["ScoredBreast"]:
        """The breasts with cancer and no flag, scored or not, and those with a flag and no cancer."""
        breasts = list(self.breasts(TOGETHER))
        wrong = [one for one in breasts if one.positive not in (None, one.result.flagged)]
        if self.cancer_of_unknown_side and not any(one.result.flagged for one in breasts):
            wrong.append(self.worst(sorted(breasts, key=lambda one: -one.result.score)))
        return wrong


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

    @cached_property
    def case(self) -> Case | None:
        if self.positive is None or not self.result.HasField("score"):
            return None
        return Case(
            self.result.score, self.positive, self.image.woman_key, self.image.stratum, self.image.density
        )


@dataclass(frozen=True)
class Scoring:
    """One stage's scores of some exams, gathered once for all its figures."""

    exams: Sequence[ScoredExam]
    stage: Stage

    @cached_property
    def breasts(self) -> list[list[ScoredBreast]]:
        return [list(exam.breasts(self.stage)) for exam in self.exams]

    @cached_property
    def units(self) -> list[ScoredBreast]:
        """Those of all exams, as `ScoredExam.units` gives them."""
        if self.stage.scope is Scope.BREAST:
            return [breast for own in self.breasts for breast in own]
        return list(map(ScoredExam.worst, self.exams, self.breasts))

    @cached_property
    def studies(self) -> list[Case | None]:
        """For each exam, its case by study: the higher breast's score, if both have scores.

        Some data sets keep only the side with cancer, so a study of one breast would leak its label.
        """
        if self.stage.scope is Scope.STUDY:
            return [unit.case for unit in self.units]
        cases: list[Case | None] = []
        for exam, breasts in zip(self.exams, self.breasts, strict=True):
            scores = [breast.result.score for breast in breasts if breast.result.HasField("score")]
            case = exam.worst(breasts).case if len(scores) == 2 else None
            cases.append(case and Case(max(scores), case.positive, case.woman, case.stratum, case.density))
        return cases


def exam_key(image: Example) -> ExamKey:
    return image.dataset, image.woman, image.study


def in_order(exams: Iterable[ScoredExam]) -> list[ScoredExam]:
    """Sort exams by nothing that depends on the order of a table's rows, so that no interval does."""
    return sorted(
        exams, key=lambda exam: (exam.images[0].woman_key, exam.images[0].study, exam.images[0].woman)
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
    examples: Sequence[Example],
    bundle: Bundle,
    device: Device,
    on_scored: Callable[[int, int], object],
    reports: Path | None = None,
) -> list[ScoredExam]:
    """Screen labelled exams. The report of each with a miss or a false flag goes into `reports`."""
    exams, scored = by_exam(examples), []
    located = {image.stratum for image in examples if image.masses or image.outlines}
    work = partial(_scored, reports=reports, located=located)
    for exam, answer in on_every_core(work, exams, bundle, device):
        scored.append(_failed(exam, answer.reason) if isinstance(answer, Crash) else answer)
        on_scored(len(scored), len(exams))
    return in_order(scored)


def _scored(
    exam: list[Example], models: Models, *, reports: Path | None, located: Collection[tuple[str, str]]
) -> ScoredExam:
    """The FROC needs peaks only from the sources in which some cancers are `located`."""
    try:
        bundle, screening = models().bundle, screen_study(study_of(exam), models(), identifiers=True)
    except OSError as error:
        return _failed(exam, f"a file could not be read ({error.strerror})")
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
        if used[layer.image_id].stratum in located
    }
    scored = ScoredExam(exam, screening.result, peaks, {name: image for name, image in used.items() if name})
    flags = any(stage.passed_validation for stage in bundle.stages.values())
    if not (reports and flags and scored.mistakes()):
        return scored
    result = without_identifiers(screening.result)
    report = reports / f"{result.input_digest[:16]}.html"
    write_atomically(report, report_page(replace(screening, result=result)))
    return replace(scored, report=report)


def _failed(exam: Sequence[Example], cause: str) -> ScoredExam:
    return ScoredExam(exam, pb.StudyResult(status=pb.STUDY_STATUS_FAILED, reason=cause))
