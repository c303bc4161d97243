"""Finds visible cancers in each image alone."""

from dataclasses import replace

from bilatera.stages.common.marks import local_peaks
from bilatera.stages.common.reading import StageOutput, map_readings
from bilatera.stages.common.stage import Signature, Stage, StageInput

_MARK_FROM = 0.5
_MOST_MARKS_A_VIEW = 3


def run(study: StageInput) -> StageOutput:
    frames = study.frames("lesion")
    outputs = study.models.run_cropped("lesion", [{"image": frame.pixels[None]} for frame in frames.values()])
    readings = map_readings(STAGE.name, study.choice, frames, outputs)
    for side, reading in readings.items():
        if reading.score >= _MARK_FROM:
            peaks = [mark for layer in reading.layers for mark in local_peaks(layer, _MOST_MARKS_A_VIEW)]
            marks = sorted((mark for mark in peaks if mark.score >= _MARK_FROM), key=lambda mark: -mark.score)
            readings[side] = replace(reading, marks=marks)
    return StageOutput(readings)


STAGE = Stage(
    name="lesion",
    title="Lesion",
    description="A visible cancer, from each image alone.",
    models={"lesion": Signature(("image",), ("score", "map"))},
    run=run,
)
