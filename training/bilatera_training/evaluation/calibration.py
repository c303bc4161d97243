"""A bundle for one site: calibrated on some of its women, and validated on others."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from bilatera.atomic import write_atomically
from bilatera.inference.bundle import (
    MANIFEST_FILE,
    Bundle,
    Calibration,
    StageEntry,
    Validation,
    logit,
    model_path,
)
from bilatera.inference.signatures import Model, Stage
from bilatera_training.data.manifest import Example, Label, Nodes, by_woman
from bilatera_training.evaluation.statistics import Case, Sample

FEWEST_WOMEN = 20
"""Of each class, both to fit and to validate."""


class Cancers(StrEnum):
    VISIBLE = "visible"
    OCCULT = "occult"


class NotFitted(Exception):
    """The stage stays unvalidated, for the reason given."""


def halves(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Deals the women out in turn, so that each half gets its share of each outcome and scanner."""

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
    """Platt scaling of uncalibrated scores, and the threshold on its scale."""
    sample = _enough(cases, "fit")
    if (negatives := int((~sample.positive).sum())) * (1 - specificity) < 1 - 1e-9:
        raise NotFitted(f"{negatives} negative breasts cannot show a specificity of {specificity:g}")
    line = LogisticRegression(C=10).fit([[logit(score)] for score in sample.scores], sample.positive)
    if line.coef_.item() <= 0:
        raise NotFitted("its scores do not rise with the label")
    calibration = Calibration(slope=line.coef_.item(), intercept=line.intercept_.item())
    scaled = [replace(case, score=round(calibration.apply(case.score), 6)) for case in cases]
    return calibration, Sample(scaled).threshold(specificity)


def validate(cases: Sequence[Case], threshold: float, *, finding: str, population: str) -> Validation:
    sample = _enough(cases, "validate")
    auc, women = sample.auc(), len(set(sample.women))
    assert auc.value is not None and auc.low is not None and auc.high is not None  # noqa: PT018
    return Validation(
        finding=finding,
        threshold=threshold,
        auc=auc.value,
        auc_low=auc.low,
        auc_high=auc.high,
        population=f"{population} ({women} women; {sample.positive.sum()} of {len(cases)} breasts positive)",
        score_shares=tuple(round(float(np.mean(sample.scores <= step / 20)), 4) for step in range(1, 21)),
    )


def finding_of(stage: Stage, cancers: Cancers) -> str:
    """A flag names what it was validated on."""
    if stage is Stage.OCCULT:
        return "occult cancer" if cancers is Cancers.OCCULT else "asymmetry"
    return {Stage.ANOMALY: "anomaly", Stage.LYMPH_NODE: "suspicious node", Stage.LESION: "lesion"}[stage]


def with_stages(bundle: Bundle, stages: dict[Stage, StageEntry], **changes: object) -> Bundle:
    """The same models under another manifest, in memory. A stage that is not named is unvalidated."""
    entries = dict.fromkeys(Stage, StageEntry()) | stages
    manifest = bundle.manifest.model_copy(update={"stages": entries, **changes})
    return Bundle(bundle.folder, manifest, hashlib.sha256(manifest.content()).hexdigest())


def women_by_dataset(examples: Sequence[Example]) -> dict[str, int]:
    return dict(Counter(dataset for dataset, _ in by_woman(examples)))


def write_bundle(bundle: Bundle, out: Path) -> None:
    for model in Model:
        write_atomically(model_path(out, model), bundle.onnx(model))
    write_atomically(out / MANIFEST_FILE, bundle.manifest.content())


def _enough(cases: Sequence[Case], purpose: str) -> Sample:
    sample = Sample(cases)
    if sample.fewest_women < FEWEST_WOMEN:
        raise NotFitted(
            f"to {purpose} it takes {FEWEST_WOMEN} positive and {FEWEST_WOMEN} negative women on scanners "
            f"that have both, and one class has {sample.fewest_women}"
        )
    return sample
