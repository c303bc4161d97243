"""Calibrates a bundle on some of a site's women, and validates it on others."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

import numpy as np
from sklearn.linear_model import LogisticRegression

from bilatera.inference.bundle import Bundle
from bilatera.inference.bundled_stage import BundledStage
from bilatera.inference.manifest import Calibration, Validation
from bilatera.stages.common.stage import Scope
from bilatera.study.combined import logit
from bilatera_training.data.manifest import Example, Label, Nodes, by_woman
from bilatera_training.evaluation.statistics import Case, Sample

FEWEST_WOMEN = 20
"""The fewest women of each class that fitting needs, and that validation needs too."""


class Cancers(StrEnum):
    VISIBLE = "visible"
    OCCULT = "occult"


class NotFitted(Exception):
    """The stage stays unvalidated, for the reason given."""


def halves(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Split the women in two, in turn, so that each half gets its share of each outcome and scanner."""

    def order(images: list[Example]) -> tuple[bool, bool, tuple[str, str], bytes]:
        return (
            any(image.label is Label.CANCER for image in images),
            any(image.nodes is Nodes.SUSPICIOUS for image in images),
            min(image.stratum for image in images),
            hashlib.sha256(repr(images[0].woman_key).encode()).digest(),
        )

    women = sorted(by_woman(examples).values(), key=order)
    first, second = ([image for images in women[start::2] for image in images] for start in (0, 1))
    return first, second


def fit(cases: Sequence[Case], specificity: float) -> tuple[Calibration, float]:
    """Fit Platt scaling to raw scores. Return it, and the calibrated threshold at this specificity."""
    sample = _enough(cases, "fit")
    if (negatives := int((~sample.positive).sum())) * (1 - specificity) < 1 - 1e-9:
        raise NotFitted(f"{negatives} negative breasts cannot show a specificity of {specificity:g}")
    line = LogisticRegression(C=10).fit([[logit(score)] for score in sample.scores], sample.positive)
    if line.coef_.item() <= 0:
        raise NotFitted("its scores do not rise with the label")
    calibration = Calibration(slope=line.coef_.item(), intercept=line.intercept_.item())
    scaled = [replace(case, score=round(calibration.apply(case.score), 6)) for case in cases]
    return calibration, Sample(scaled).threshold(specificity)


def validate(
    cases: Sequence[Case], threshold: float, *, finding: str, population: str, scope: Scope = Scope.BREAST
) -> Validation:
    """Measure calibrated scores on held-out women, or raise `NotFitted` if they are too few."""
    sample = _enough(cases, "validate")
    auc, women = sample.auc(), len(set(sample.women))
    assert auc.value is not None and auc.low is not None and auc.high is not None  # noqa: PT018
    units = "studies" if scope is Scope.STUDY else "breasts"
    return Validation(
        finding=finding,
        threshold=threshold,
        auc=auc.value,
        auc_low=auc.low,
        auc_high=auc.high,
        population=f"{population} ({women} women; {sample.positive.sum()} of {len(cases)} {units} positive)",
        score_shares=tuple(round(float(np.mean(sample.scores <= step / 20)), 4) for step in range(1, 21)),
    )


def finding_of(stage: BundledStage, cancers: Cancers) -> str:
    """What the stage's flag is called: it names what the stage was validated on."""
    declared = stage.declared
    if cancers is Cancers.OCCULT and declared.occult_finding:
        return declared.occult_finding
    return declared.finding or declared.title.lower()


def refitted(
    bundle: Bundle,
    calibrations: Mapping[str, Calibration],
    validations: Mapping[str, Validation],
    **fields: object,
) -> Bundle:
    """The same stages in memory, with only these calibrations and validations, bound to its models."""
    entries = {}
    for name, stage in bundle.stages.items():
        if validation := validations.get(name):
            validation = validation.model_copy(update={"measured_on": stage.binding})
        entries[name] = stage.entry.model_copy(
            update={"calibration": calibrations.get(name), "validation": validation}
        )
    return bundle.changed(entries, {}, **fields)


def women_by_dataset(examples: Sequence[Example]) -> dict[str, int]:
    return dict(Counter(dataset for dataset, _ in by_woman(examples)))


def _enough(cases: Sequence[Case], purpose: str) -> Sample:
    sample = Sample(cases)
    if sample.fewest_women < FEWEST_WOMEN:
        raise NotFitted(
            f"to {purpose} it takes {FEWEST_WOMEN} positive and {FEWEST_WOMEN} negative women on scanners "
            f"that have both, and one class has {sample.fewest_women}"
        )
    return sample
