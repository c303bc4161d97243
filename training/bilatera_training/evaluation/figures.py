"""Computes an evaluation's figures, which identify no woman."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from bilatera import RESEARCH_NOTICE, __version__
from bilatera.inference.bundle import Bundle
from bilatera.report import words
from bilatera.stages.common.stage import Scope, Stage, Target
from bilatera.study.combined import COMBINED, FLAG_FROM
from bilatera_training.evaluation.categories import CategoryFigures, category_figures
from bilatera_training.evaluation.findings import FindingFigures
from bilatera_training.evaluation.froc import Froc, froc
from bilatera_training.evaluation.nodes import NodeFigures, node_figures
from bilatera_training.evaluation.scoring import TOGETHER, ScoredExam, breast_cases
from bilatera_training.evaluation.statistics import Case, Estimate, Sample, mean, share

DEFAULT_SPECIFICITY = 0.9


class Figures(BaseModel):
    women: int
    positives: int
    negatives: int
    auc: Estimate
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    roc: list[tuple[float, float]]
    """False and true positive rates."""


class Bin(BaseModel):
    breasts: int
    mean_score: float
    positive_share: Estimate


class Unscored(BaseModel):
    reason: str
    positives: int
    negatives: int


class StageFigures(BaseModel):
    threshold: float
    threshold_from_bundle: bool
    """False if the threshold was set on the evaluated breasts, at 90% specificity."""
    by_breast: Figures
    by_study: Figures
    by_scanner: dict[str, Figures]
    by_density: dict[str, Figures]
    brier: Estimate
    calibration: list[Bin]
    froc: Froc | None


class Comparison(BaseModel):
    """One stage's AUC against that of another bundle, on the breasts that both scored."""

    bundle_name: str
    bundle_sha256: str
    stage: str
    other_auc: Estimate
    gain: Estimate


class Evaluation(BaseModel):
    format_version: Literal[1] = 1
    notice: str = RESEARCH_NOTICE
    software_version: str = __version__
    bundle_name: str
    bundle_sha256: str
    for_selection: bool
    women: int
    studies: dict[str, int]
    """The number of studies with each status."""
    stages: dict[str, StageFigures | None]
    """By stage. None where no scored breast is labelled negative."""
    unscored: dict[str, list[Unscored]]
    nodes: NodeFigures | None
    categories: dict[str, CategoryFigures | None] = {}
    """By category stage. None where no woman has both a label and a predicted class."""
    comparisons: list[Comparison] = []
    combined: StageFigures | None = None
    """Of the combined score, at the bundle's flag. None where no stage is validated."""
    combined_gains: dict[str, Estimate] = {}
    """The combined score's gain in AUC over each validated stage, on the breasts that the stage read."""
    findings: FindingFigures | None = None
    """None where the manifest places no cancer."""


def evaluation_of(exams: Sequence[ScoredExam], bundle: Bundle, *, for_selection: bool = False) -> Evaluation:
    scoring = {name: stage for name, stage in bundle.stages.items() if stage.can_flag}
    classing = {name: stage for name, stage in bundle.stages.items() if not stage.can_flag}
    of_nodes = [stage.declared for stage in scoring.values() if stage.declared.target is Target.NODES]
    thresholds = {name: one.validation.threshold for name, one in scoring.items() if one.validation}
    validated = [stage.declared for stage in scoring.values() if stage.passed_validation]
    measured = [stage.declared for stage in scoring.values()] + ([TOGETHER] if validated else [])
    return Evaluation(
        bundle_name=bundle.manifest.name,
        bundle_sha256=bundle.sha256,
        for_selection=for_selection,
        women=len({exam.images[0].woman_key for exam in exams}),
        studies=Counter(words.status(exam.result) for exam in exams),
        stages={
            name: _stage_figures(exams, one.declared, thresholds.get(name)) for name, one in scoring.items()
        },
        unscored={stage.name: _unscored(exams, stage) for stage in measured},
        nodes=node_figures([b for stage in of_nodes[:1] for exam in exams for b in exam.breasts(stage)]),
        categories={name: category_figures(exams, stage.declared) for name, stage in classing.items()},
        combined=_stage_figures(exams, TOGETHER, FLAG_FROM),
        combined_gains={
            stage.name: samples[0].auc_over(samples[1])
            for stage in validated
            if stage.target is Target.CANCER and stage.scope is Scope.BREAST
            if (samples := _paired((exams, TOGETHER), (exams, stage)))
        },
    )


def compared(
    exams: Sequence[ScoredExam], others: Sequence[ScoredExam], other: Bundle
) -> Iterator[Comparison]:
    """Compare the combined scores, and each stage that both bundles hold."""
    for name, stage in ({COMBINED: TOGETHER} | {n: one.declared for n, one in other.stages.items()}).items():
        if samples := _paired((exams, stage), (others, stage)):
            first, second = samples
            yield Comparison(
                bundle_name=other.manifest.name,
                bundle_sha256=other.sha256,
                stage=name,
                other_auc=second.auc(),
                gain=first.auc_over(second),
            )


def _paired(*scorings: tuple[Sequence[ScoredExam], Stage]) -> list[Sample]:
    """A sample of each scoring of the same exams, on the breasts that all scored. Empty without any."""
    cases = ([unit.case for exam in exams for unit in exam.units(stage)] for exams, stage in scorings)
    rows = [row for row in zip(*cases, strict=True) if all(row)]
    return [Sample(column) for column in zip(*rows, strict=True)]


def _stage_figures(exams: Sequence[ScoredExam], stage: Stage, given: float | None) -> StageFigures | None:
    """`given` is the bundle's threshold, if it has one."""
    sample = Sample(cases := breast_cases(exams, stage))
    studies = [case for exam in exams if (case := _study_case(exam, stage))]
    if not cases or (sample.positive.all() and given is None):
        return None
    threshold = sample.threshold(DEFAULT_SPECIFICITY) if given is None else given

    def within(name: Callable[[Case], str]) -> dict[str, Figures]:
        groups = defaultdict(list)
        for case in cases:
            groups[name(case)].append(case)
        return {group: _figures(groups[group], threshold) for group in sorted(groups)}

    return StageFigures(
        threshold=threshold,
        threshold_from_bundle=given is not None,
        by_breast=_figures(cases, threshold),
        by_study=_figures(cases if stage.scope is Scope.STUDY else studies, threshold),
        by_scanner=within(lambda case: " ".join(case.stratum).strip()),
        by_density=within(lambda case: case.density or "not stated"),
        brier=mean((sample.scores - sample.positive) ** 2, sample.women),
        calibration=_bins(sample),
        froc=froc(
            {image: one for exam in exams for (name, image), one in exam.peaks.items() if name == stage.name}
        ),
    )


def _figures(cases: Sequence[Case], threshold: float) -> Figures:
    sample = Sample(cases)
    positive, women, flagged = sample.positive, sample.women, sample.scores >= threshold
    return Figures(
        women=len(set(women)),
        positives=positive.sum(),
        negatives=(~positive).sum(),
        auc=sample.auc(),
        sensitivity=share(flagged[positive], women[positive]),
        specificity=share(~flagged[~positive], women[~positive]),
        ppv=share(positive[flagged], women[flagged]),
        npv=share(~positive[~flagged], women[~flagged]),
        roc=sample.roc(),
    )


def _study_case(exam: ScoredExam, stage: Stage) -> Case | None:
    """Score a study as its higher breast, if both have scores.

    Some data sets keep only the side with cancer, so a study of one breast would leak its label.
    """
    breasts = list(exam.breasts(stage))
    scores = [breast.result.score for breast in breasts if breast.result.HasField("score")]
    cases = sorted((case for breast in breasts if (case := breast.case)), key=lambda case: case.positive)
    if len(scores) < 2 or not cases or not (cases[-1].positive or len(cases) == 2):
        return None
    return replace(cases[-1], score=max(scores))


def _bins(sample: Sample) -> list[Bin]:
    """Split the scores into up to ten calibration bins of equal size, with twenty breasts or more each."""
    edges = np.quantile(sample.scores, np.linspace(0, 1, np.clip(len(sample.scores) // 20, 1, 10) + 1)[1:-1])
    numbers = np.searchsorted(edges, sample.scores)
    return [
        Bin(
            breasts=here.sum(),
            mean_score=sample.scores[here].mean(),
            positive_share=share(sample.positive[here], sample.women[here]),
        )
        for here in numbers == np.unique(numbers)[:, None]
    ]


def _unscored(exams: Sequence[ScoredExam], stage: Stage) -> list[Unscored]:
    counts = Counter(
        (breast.result.reason.partition(":")[0], breast.positive)
        for exam in exams
        for breast in exam.units(stage)
        if breast.positive is not None and not breast.case
    )
    return [
        Unscored(reason=reason, positives=counts[reason, True], negatives=counts[reason, False])
        for reason in sorted({reason for reason, _ in counts})
    ]
