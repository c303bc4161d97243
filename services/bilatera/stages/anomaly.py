"""Measures how far each image lies from its projection into a generator of normal breasts."""

from bilatera.stages.common.reading import StageOutput, map_readings
from bilatera.stages.common.stage import Signature, Stage, StageInput


def run(study: StageInput) -> StageOutput:
    """Project each image, then score it against its projection."""
    frames = study.frames("anomaly")
    images, models = [frame.pixels for frame in frames.values()], study.models
    canvas, small = models.canvas("anomaly"), models.canvas("projector")
    projections = models.run("projector", [{"image": canvas.carry(image, small)[None]} for image in images])
    examples = [
        {"image": image[None], **projection} for image, projection in zip(images, projections, strict=True)
    ]
    outputs = models.run_cropped("anomaly", examples)
    return StageOutput(map_readings(STAGE.name, study.choice, frames, outputs))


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
