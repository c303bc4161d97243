"""The AUCs of several ways to score the same breasts, each paired with the first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from bilatera.errors import InputError
from bilatera.inference.runner import Runner, model_set
from bilatera.intake.load import load_study
from bilatera.pipeline.running import StageRun
from bilatera.stages import declared_stage
from bilatera.stages.common.reading import Reading, Readings
from bilatera.study.views import ViewChoice
from bilatera_training.data.manifest import Example, Label, by_exam
from bilatera_training.data.studies import study_of
from bilatera_training.evaluation.statistics import Case, Estimate, Sample

Variants = Callable[[ViewChoice], Iterable[tuple[str, Readings]]]


class Compared(NamedTuple):
    positives: int
    negatives: int
    auc: Estimate
    less_first: Estimate


def readings_of(stage: str, choice: ViewChoice, runner: Runner) -> Readings:
    """Run one stage of the runner's bundle as serving does, with no calibration."""
    return StageRun(declared_stage(stage), model_set(runner)).read(choice).readings


def score_variants(
    examples: Sequence[Example], variants: Variants, on_exam: Callable[[], object]
) -> dict[str, list[Case]]:
    scored: dict[str, list[Case]] = defaultdict(list)
    for images in sorted(by_exam(examples), key=lambda exam: (exam[0].woman_key, exam[0].study)):
        labelled = {image.side: image for image in images if image.label is not Label.UNKNOWN}
        for name, readings in variants(load_study(study_of(images)).choice):
            for side, image in sorted(labelled.items()):
                if isinstance(reading := readings[side], Reading):
                    cancer = image.label is Label.CANCER
                    scored[name].append(Case(reading.score, cancer, image.woman_key, image.stratum))
        on_exam()
    if not scored:
        raise InputError("no labelled breast has a score; the classifiers need women with both sides")
    return scored


def compared(scored: Mapping[str, Sequence[Case]]) -> dict[str, Compared]:
    samples = [Sample(cases) for cases in scored.values()]
    return {
        name: Compared(one.positive.sum(), (~one.positive).sum(), one.auc(), one.auc_over(samples[0]))
        for name, one in zip(scored, samples, strict=True)
    }
