"""How far each image lies from its projection into a generator of normal breasts."""

from bilatera.dicom.views import ViewChoice
from bilatera.imaging.types import Side
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model, Stage
from bilatera.stages.cropping import run_on_breasts
from bilatera.stages.reading import NotAssessable, Reading, tissue_frames, tissue_readings


def read_anomaly(choice: ViewChoice, runner: Runner) -> dict[Side, Reading | NotAssessable]:
    canvas, small = runner.bundle.canvas(Model.ANOMALY), runner.bundle.canvas(Model.PROJECTOR)
    frames = tissue_frames(canvas, choice)
    images = [frame.pixels for frame in frames.values()]
    projections = runner.run(
        Model.PROJECTOR, [{"image": canvas.carry(image, small)[None]} for image in images]
    )
    examples = [
        {"image": image[None], **projection} for image, projection in zip(images, projections, strict=True)
    ]
    return tissue_readings(Stage.ANOMALY, choice, frames, run_on_breasts(runner, Model.ANOMALY, examples))
