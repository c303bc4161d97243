"""How far each image lies from its projection into a generator of normal breasts."""

from statistics import fmean

from bilatera.dicom.views import ViewChoice
from bilatera.imaging.types import Side
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model, Stage
from bilatera.stages.reading import NotAssessable, Reading, frames_of, on_breast
from bilatera.stages.screening import Layer


def read_anomaly(choice: ViewChoice, runner: Runner) -> dict[Side, Reading | NotAssessable]:
    """A view scores as its worst exposure, and a breast as the mean of its views."""
    canvas, small = runner.bundle.canvas(Model.ANOMALY), runner.bundle.canvas(Model.PROJECTOR)
    frames = frames_of([m for views in choice.tissue_views.values() for m in views], canvas, choice)
    images = [frame.pixels for frame in frames.values()]
    projections = runner.run(
        Model.PROJECTOR, [{"image": canvas.carry(image, small)[None]} for image in images]
    )
    examples = [
        {"image": image[None], **projection} for image, projection in zip(images, projections, strict=True)
    ]
    outputs = dict(zip(frames, runner.run(Model.ANOMALY, examples), strict=True))

    readings: dict[Side, Reading | NotAssessable] = {
        side: NotAssessable(reason) for side, reason in choice.no_tissue_view.items()
    }
    for side, mammograms in choice.tissue_views.items():
        views = {m.view for m in mammograms}
        score = fmean(max(outputs[m]["score"].item() for m in mammograms if m.view is view) for view in views)
        layers = [
            Layer(Stage.ANOMALY, choice.ids[m], on_breast(outputs[m]["map"][0], frames[m]), frames[m])
            for m in mammograms
        ]
        readings[side] = Reading(score, layers)
    return readings
