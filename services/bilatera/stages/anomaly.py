"""Measures how far each image lies from its projection into a generator of normal breasts."""

from collections.abc import Sequence

from bilatera.imaging.types import Image
from bilatera.stages.common.models import ModelSet, Tensors
from bilatera.stages.common.reading import StageOutput, map_readings
from bilatera.stages.common.stage import Signature, Stage, StageInput


def run(study: StageInput) -> StageOutput:
    frames = study.frames("anomaly")
    outputs = anomaly_outputs([frame.pixels for frame in frames.values()], study.models)
    return StageOutput(map_readings(STAGE.name, study.choice, frames, outputs))


def anomaly_outputs(images: Sequence[Image], models: ModelSet) -> list[Tensors]:
    """Project each image, then score it against its projection."""
    canvas, small = models.canvas("anomaly"), models.canvas("projector")
    projections = models.run("projector", [{"image": canvas.carry(image, small)[None]} for image in images])
    examples = [
        {"image": image[None], **projection} for image, projection in zip(images, projections, strict=True)
    ]
    return models.run_cropped("anomaly", examples)


STAGE = Stage(
    name="anomaly",
    title="Anomaly",
    description="How far the breast lies from a generator of normal breasts.",
    models={
        "projector": Signature(("image",), ("projection",)),
        "anomaly": Signature(("image", "projection"), ("score", "map")),
    },
    run=run,
)
