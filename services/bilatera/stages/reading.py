"""What the stages have in common: the frames that they read, and the form of what they find."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import cv2
import numpy as np

from bilatera.imaging.frame import Canvas, Frame, scaling
from bilatera.imaging.types import Image, Side
from bilatera.inference.runner import Tensors
from bilatera.inference.signatures import Stage
from bilatera.stages.screening import Layer
from bilatera.study.views import Mammogram, ViewChoice
from bilatera.v1 import result_pb2 as pb

_PEAKS_APART_MM, _PEAK_SMOOTHING_MM = 15.0, 3.0


@dataclass(frozen=True)
class Reading:
    """What one stage made of one breast."""

    score: float
    layers: list[Layer]
    marks: list[pb.Mark] = field(default_factory=list)


@dataclass(frozen=True)
class NotAssessable:
    reason: str


def fitted(canvas: Canvas, choice: ViewChoice) -> Canvas:
    """The canvas at the one scale at which the whole study is read."""
    return canvas.holding(mammogram.breast.extent_mm for mammogram in choice.ids)


def frames_of(
    mammograms: Iterable[Mammogram], canvas: Canvas, choice: ViewChoice
) -> Mapping[Mammogram, Frame]:
    return {mammogram: mammogram.frame(fitted(canvas, choice)) for mammogram in mammograms}


def tissue_frames(canvas: Canvas, choice: ViewChoice) -> Mapping[Mammogram, Frame]:
    return frames_of([m for views in choice.tissue_views.values() for m in views], canvas, choice)


def tissue_readings(
    stage: Stage, choice: ViewChoice, frames: Mapping[Mammogram, Frame], outputs: Sequence[Tensors]
) -> dict[Side, Reading | NotAssessable]:
    """From a score and a map for each frame. A view counts as its worst exposure, a breast as their mean."""
    found = dict(zip(frames, outputs, strict=True))
    readings: dict[Side, Reading | NotAssessable] = {
        side: NotAssessable(reason) for side, reason in choice.no_tissue_view.items()
    }
    for side, mammograms in choice.tissue_views.items():
        views = {m.view for m in mammograms}
        score = fmean(max(found[m]["score"].item() for m in mammograms if m.view is view) for view in views)
        layers = [
            Layer(stage, choice.ids[m], on_breast(found[m]["map"][0], frames[m]), frames[m])
            for m in mammograms
        ]
        readings[side] = Reading(score, layers)
    return readings


def on_breast(cells: Image, frame: Frame) -> Image:
    """A coarse map at the size of the canvas, and zero off the breast."""
    enlarged = cv2.resize(cells, frame.canvas.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(np.clip(enlarged, 0, 1) * frame.mask, dtype=np.float32)


def peak_marks(layers: Iterable[Layer]) -> list[pb.Mark]:
    """The highest place of each map that reaches half the height of the highest, strongest first."""
    marks = sorted(map(_peak, layers), key=lambda mark: -mark.score)
    return [mark for mark in marks if mark.score >= marks[0].score / 2]


def local_peaks(layer: Layer, most: int) -> list[pb.Mark]:
    """The separate maxima of a map that has its canvas's size, highest first."""
    # Smoothing gives a flat, clipped top one maximum, in its middle.
    smooth = cv2.GaussianBlur(layer.values, (0, 0), _PEAK_SMOOTHING_MM / layer.frame.canvas.spacing_mm)
    tops = layer.values * (smooth == cv2.dilate(smooth, np.ones((5, 5), np.uint8)))
    marks: list[pb.Mark] = []
    while len(marks) < most and tops.max() > 0:
        row, column = divmod(int(tops.argmax()), tops.shape[1])
        marks.append(_mark(layer, row, column))
        cv2.circle(tops, (column, row), round(_PEAKS_APART_MM / layer.frame.canvas.spacing_mm), (0,), -1)
    return marks


def _peak(layer: Layer) -> pb.Mark:
    height = float(layer.values.max())
    # The middle of the top, which is flat where the map is clipped.
    depth = cv2.distanceTransform((layer.values >= height).astype(np.uint8), cv2.DIST_L2, 3)
    return _mark(layer, *divmod(int(np.argmax(depth)), depth.shape[1]))


def _mark(layer: Layer, row: int, column: int) -> pb.Mark:
    height = float(layer.values[row, column])
    x, y, _ = scaling(layer.values.shape, layer.frame.canvas.shape) @ (column, row, 1)
    y, x = layer.frame.point_to_stored(y, x)
    return pb.Mark(
        image_id=layer.image_id, row=round(y, 1), column=round(x, 1), label="peak", score=round(height, 6)
    )
