"""What a stage returns."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import cv2
import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Side
from bilatera.stages.common.models import Tensors
from bilatera.study.combined import expit, logit
from bilatera.study.screening import Layer
from bilatera.study.views import Mammogram, ViewChoice
from bilatera.v1 import result_pb2 as pb


@dataclass(frozen=True)
class Reading:
    """What one stage made of one breast, or of the study."""

    score: float
    """The score before calibration, in 0..1."""
    layers: list[Layer] = field(default_factory=list)
    """Its maps, named after the stage."""
    marks: list[pb.Mark] = field(default_factory=list)
    """Places of interest, strongest first."""
    category: str = ""
    """One of the stage's `categories`, if it has any."""
    values: Mapping[str, float] = field(default_factory=dict)
    """Further numbers in 0..1, by the names that the stage declares."""
    image_ids: Sequence[str] | None = None
    """The images that it read, where those are fewer than it was given."""


@dataclass(frozen=True)
class NotAssessable:
    """In place of a reading: why the stage could not read the breast."""

    reason: str


Readings = Mapping[Side, Reading | NotAssessable]


@dataclass(frozen=True)
class StageOutput:
    """What a stage's `run` returns."""

    readings: Readings
    """A reading for each side that had images."""
    pictures: Sequence[Layer] = ()
    """Layers that a report can show in place of the mammogram."""
    simulations: Mapping[str, pb.Simulation] = field(default_factory=dict)
    """The artifacts in each image's simulation, by image id."""
    notes: Sequence[str] = ()

    @classmethod
    def of_study(cls, reading: Reading | NotAssessable) -> "StageOutput":
        """The output of a stage whose scope is the study."""
        return cls(dict.fromkeys(Side, reading))


def pooled(scores: Mapping[Mammogram, float], pool: Callable[[Iterable[float]], float] = fmean) -> float:
    """One breast's score from its images': each view counts as its highest exposure."""
    views = sorted({mammogram.view for mammogram in scores})
    return pool([max(score for m, score in scores.items() if m.view is view) for view in views])


def pooled_odds(scores: Mapping[Mammogram, float]) -> float:
    """One breast's score from the square roots of its images' odds: their mean by view, then over views.

    What is plain in one view keeps a quarter of its odds however clear the other is, and what shows in both
    counts for more. The highest score would flag more normal breasts with each view, and the mean fewer.
    """
    roots = {mammogram: math.exp(logit(score) / 2) for mammogram, score in scores.items()}
    views = sorted({mammogram.view for mammogram in scores})
    return expit(2 * math.log(fmean(fmean(r for m, r in roots.items() if m.view is view) for view in views)))


def map_readings(
    stage: str,
    choice: ViewChoice,
    frames: Mapping[Mammogram, Frame],
    outputs: Sequence[Tensors],
    pool: Callable[[Mapping[Mammogram, float]], float] = pooled,
) -> dict[Side, Reading]:
    """Each side's reading, from a model's `score` and `map` for each frame."""
    found = dict(zip(frames, outputs, strict=True))
    readings = {}
    for side in Side:
        if own := [m for m in frames if m.side is side]:
            readings[side] = Reading(
                pool({m: found[m]["score"].item() for m in own}),
                [
                    Layer(stage, choice.ids[m], on_breast(found[m]["map"][0], frames[m]), frames[m])
                    for m in own
                ],
            )
    return readings


def on_breast(cells: Image, frame: Frame) -> Image:
    """Enlarge a coarse map to the canvas, and zero it off the breast."""
    enlarged = cv2.resize(cells, frame.canvas.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(np.clip(enlarged, 0, 1) * frame.mask, dtype=np.float32)
