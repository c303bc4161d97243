"""What the stages have in common: the frames that they read, and the form of what they find."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from bilatera.dicom.views import Mammogram, ViewChoice
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera.stages.screening import Layer
from bilatera.v1 import result_pb2 as pb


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
    return {mammogram: mammogram.breast.frame(fitted(canvas, choice)) for mammogram in mammograms}


def on_breast(cells: Image, frame: Frame) -> Image:
    """A coarse map at the size of the canvas, and zero off the breast."""
    enlarged = cv2.resize(cells, frame.canvas.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(np.clip(enlarged, 0, 1) * frame.mask, dtype=np.float32)
