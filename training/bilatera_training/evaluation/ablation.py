"""What each input adds to a bundle's scores on held-out women.

Run it as `python -m bilatera_training.evaluation.ablation`. An input is blanked at scoring time;
the recipes blank it in some training examples too, so the networks know the case.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import typer
from rich.progress import track

from bilatera.dicom.views import ViewChoice
from bilatera.imaging.types import Side
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model
from bilatera.intake.load import load_study
from bilatera.stages import rcdt
from bilatera.stages.anomaly import read_anomaly
from bilatera.stages.occult import read_occult
from bilatera.stages.reading import NotAssessable, Reading, frames_of
from bilatera.stages.simulate import simulate
from bilatera_training.data.manifest import Label, Split, by_exam, read_manifest
from bilatera_training.data.record import refuse_used
from bilatera_training.data.studies import study_of
from bilatera_training.evaluation.statistics import Case, Sample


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
    manifest: Path = Path("runs/manifest.csv"), bundle: Path = SHIPPED_BUNDLE, run: Path = Path("runs")
) -> None:
    """Print the per-breast AUC of each variant on the test women, as a Markdown table."""
    runner = LocalRunner(Bundle.load(bundle), threads=cv2.getNumThreads())
    examples = [example for example in read_manifest(manifest) if example.split is Split.TEST]
    refuse_used(examples, runner.bundle, run, for_reporting=True, remedy="take them out")
    scored = defaultdict(list)
    for images in track(
        sorted(by_exam(examples), key=lambda exam: (exam[0].woman_key, exam[0].study)), "Scoring"
    ):
        for variant, readings in _variants(load_study(study_of(images)).choice, runner):
            for side, image in sorted({image.side: image for image in images}.items()):
                if isinstance(reading := readings[side], Reading) and image.label is not Label.UNKNOWN:
                    cancer = image.label is Label.CANCER
                    scored[variant].append(Case(reading.score, cancer, image.woman_key, image.stratum))
    typer.echo(
        "| Score | Women | Breasts with cancer | without | AUC (95% interval) |\n|---|---|---|---|---|"
    )
    for variant, cases in sorted(scored.items()):
        sample = Sample(cases)
        counts = f"{len(set(sample.women))} | {sample.positive.sum()} | {(~sample.positive).sum()}"
        typer.echo(f"| {variant} | {counts} | {sample.auc()} |")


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
