"""What each input adds to a bundle's scores on held-out women.

Run it as `python -m bilatera_training.evaluation.ablation`. An input is blanked at scoring time;
the recipes blank it in some training examples too, so the networks know the case.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import typer
from rich.progress import track

from bilatera.dicom.views import ViewChoice
from bilatera.imaging.types import Side
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model
from bilatera.intake.load import load_study
from bilatera.intake.manifest import picture_file
from bilatera.intake.source import Source
from bilatera.intake.study import assemble_study
from bilatera.stages import rcdt
from bilatera.stages.anomaly import read_anomaly
from bilatera.stages.occult import read_occult
from bilatera.stages.reading import NotAssessable, Reading, frames_of
from bilatera.stages.simulate import simulate
from bilatera_training.data.manifest import Example, Label, Split, by_woman, read_manifest
from bilatera_training.evaluation.auc import auc_interval, stratified_auc


class _Scored(NamedTuple):
    score: float
    cancer: bool
    stratum: str
    woman: str


@dataclass(frozen=True)
class _WithoutProjections:
    """Gives the head the image as its own projection, which blanks their difference."""

    runner: Runner

    @property
    def bundle(self) -> Bundle:
        return self.runner.bundle

    def run(self, model: Model, examples: Sequence[Tensors]) -> list[Tensors]:
        if model is Model.PROJECTOR:
            return [{"projection": example["image"]} for example in examples]
        return self.runner.run(model, examples)


def main(
    manifest: Path = Path("runs/manifest.csv"), bundle: Path = SHIPPED_BUNDLE, split: Split = Split.TEST
) -> None:
    """Print the per-breast AUC of each variant as a Markdown table. It reads picture files, not DICOM."""
    runner = LocalRunner(Bundle.load(bundle), threads=cv2.getNumThreads())
    examples = [e for e in read_manifest(manifest) if e.split is split and not e.implant]
    scored = defaultdict(list)
    for key, images in track(by_woman(examples).items(), "Scoring"):
        for variant, readings in _variants(_choice(images), runner):
            for side, reading in readings.items():
                if isinstance(reading, Reading):
                    image = next(image for image in images if image.side is side)
                    scored[variant].append(
                        _Scored(reading.score, image.label is Label.CANCER, str(image.stratum), str(key))
                    )
    typer.echo(
        "| Score | Women | Breasts with cancer | without | AUC (95% interval) |\n|---|---|---|---|---|"
    )
    for variant, breasts in sorted(scored.items()):
        scores, cancer, strata, women = map(np.array, zip(*breasts, strict=True))
        auc = stratified_auc(scores, cancer, strata)
        low, high = auc_interval(scores, cancer, strata, women)
        counts = f"{len(set(women))} | {cancer.sum()} | {(~cancer).sum()}"
        typer.echo(f"| {variant} | {counts} | {auc:.2f} ({low:.2f} to {high:.2f}) |")


def _choice(images: Sequence[Example]) -> ViewChoice:
    files = [picture_file(Source.of(e.path), e.side, e.view, e.spacing_mm) for e in images]
    return load_study(assemble_study(images[0].woman, files)).choice


def _variants(
    choice: ViewChoice, runner: Runner
) -> Iterator[tuple[str, dict[Side, Reading | NotAssessable]]]:
    simulations = simulate(choice, runner)
    frames = frames_of(simulations, runner.bundle.canvas(Model.OCCULT), choice)
    channels = rcdt.compare(choice, frames, simulations)
    yield "occult", read_occult(choice, runner, frames=frames, channels=channels)
    for blanked in channels.values():
        blanked[rcdt.IMAGE] = 0
    yield "occult, RCDT images only", read_occult(choice, runner, frames=frames, channels=channels)
    yield "anomaly", read_anomaly(choice, runner)
    yield "anomaly, without the generator", read_anomaly(choice, _WithoutProjections(runner))


if __name__ == "__main__":
    typer.run(main)
