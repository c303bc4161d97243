"""How far each image lies from its projection into a generator of normal breasts."""

from collections.abc import Sequence

from bilatera.imaging.types import Image, Side
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model, Stage
from bilatera.stages.cropping import run_on_breasts
from bilatera.stages.reading import NotAssessable, Reading, tissue_frames, tissue_readings
from bilatera.study.views import ViewChoice


def read_anomaly(choice: ViewChoice, runner: Runner) -> dict[Side, Reading | NotAssessable]:
    frames = tissue_frames(runner.bundle.canvas(Model.ANOMALY), choice)
    outputs = anomaly_outputs([frame.pixels for frame in frames.values()], runner)
    return tissue_readings(Stage.ANOMALY, choice, frames, outputs)


def anomaly_outputs(images: Sequence[Image], runner: Runner) -> list[Tensors]:
    canvas, small = runner.bundle.canvas(Model.ANOMALY), runner.bundle.canvas(Model.PROJECTOR)
    projections = runner.run(
        Model.PROJECTOR, [{"image": canvas.carry(image, small)[None]} for image in images]
    )
    examples = [
        {"image": image[None], **projection} for image, projection in zip(images, projections, strict=True)
    ]
    return run_on_breasts(runner, Model.ANOMALY, examples)
