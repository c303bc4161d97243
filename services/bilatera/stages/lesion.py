"""Visible cancers, from each image alone."""

from dataclasses import replace

from bilatera.imaging.types import Side
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model, Stage
from bilatera.stages.cropping import run_on_breasts
from bilatera.stages.reading import NotAssessable, Reading, local_peaks, tissue_frames, tissue_readings
from bilatera.study.views import ViewChoice

_MARK_FROM = 0.5
_MOST_MARKS_A_VIEW = 3


def read_lesions(choice: ViewChoice, runner: Runner) -> dict[Side, Reading | NotAssessable]:
    frames = tissue_frames(runner.bundle.canvas(Model.LESION), choice)
    outputs = run_on_breasts(
        runner, Model.LESION, [{"image": frame.pixels[None]} for frame in frames.values()]
    )
    readings = tissue_readings(Stage.LESION, choice, frames, outputs)
    for side, reading in readings.items():
        if isinstance(reading, Reading) and reading.score >= _MARK_FROM:
            peaks = [mark for layer in reading.layers for mark in local_peaks(layer, _MOST_MARKS_A_VIEW)]
            marks = sorted((mark for mark in peaks if mark.score >= _MARK_FROM), key=lambda mark: -mark.score)
            readings[side] = replace(reading, marks=marks)
    return readings
