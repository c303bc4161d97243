"""Finds visible cancers in each image alone."""

from dataclasses import replace

from bilatera.stages.common.marks import local_peaks
from bilatera.stages.common.reading import StageOutput, map_readings, pooled, pooled_odds
from bilatera.stages.common.stage import Signature, Stage, StageInput

_MARK_FROM = 0.35
"""Low enough for the fainter view of a cancer. The pipeline keeps only the marks that a flag bears out."""
_MOST_MARKS_A_VIEW = 4


def run(study: StageInput) -> StageOutput:
    frames = study.frames("lesion")
    outputs = study.models.run_cropped("lesion", [{"image": frame.pixels[None]} for frame in frames.values()])
    pool = pooled_odds if study.models.layouts["lesion"].pool == "odds" else pooled
    readings = map_readings(STAGE.name, study.choice, frames, outputs, pool)
    for side, reading in readings.items():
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
