"""The pictures of a report: every view at one scale, hung back to back, with its layers."""

import base64
import math
from dataclasses import dataclass

import cv2
import numpy as np
from cv2.typing import MatLike

from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera.stages.screening import Layer, Screening
from bilatera.v1 import result_pb2 as pb

OVERLAY_COLOURS = {
    "occult": (255, 140, 0),
    "anomaly": (0, 200, 255),
    "lymph_node": (255, 60, 200),
    "lesion": (120, 255, 90),
}

_IMAGE_MM, _LAYER_MM = 0.25, 0.625
_WHOLE_PIXELS_MM = 5


@dataclass(frozen=True)
class Ring:
    """A mark, placed in percent of its panel."""

    left: float
    top: float
    stage: str
    mark: pb.Mark


@dataclass(frozen=True)
class Panel:
    record: pb.ImageRecord
    image: str
    """Like the values of `pictures` and `overlays`, a data URI."""
    pictures: dict[str, str]
    overlays: dict[str, str]
    rings: list[Ring]


def field_mm(screening: Screening) -> tuple[int, int]:
    """The height and width that every panel covers."""
    extents = np.max([breast.extent_mm for breast in screening.breasts.values()], axis=0)
    height, width = (_WHOLE_PIXELS_MM * (math.ceil(extent / _WHOLE_PIXELS_MM) + 1) for extent in extents)
    return height, width


def panels(screening: Screening) -> dict[str, Panel]:
    """By image id."""
    return {record.id: _panel(screening, record) for record in screening.result.images if record.id}


def _panel(screening: Screening, record: pb.ImageRecord) -> Panel:
    height, width = field_mm(screening)
    fine, coarse = (
        screening.breasts[record.id].frame(Canvas(spacing, round(height / spacing), round(width / spacing)))
        for spacing in (_IMAGE_MM, _LAYER_MM)
    )
    right = record.side == pb.SIDE_RIGHT
    pictures, overlays = {}, {}
    for layer in screening.layers:
        if layer.image_id == record.id:
            values = _hung(layer.frame.to_frame(layer.values, coarse), right)
            if layer.name in OVERLAY_COLOURS:
                overlays[layer.name] = _overlay(values, layer)
            else:
                pictures[layer.name] = _simulated(values) if layer.name == "simulated" else _signed(values)
    rings = [
        _ring(stage.name, mark, fine, right)
        for stage in screening.result.stages
        for mark in (*stage.left.marks, *stage.right.marks)
        if mark.image_id == record.id
    ]
    return Panel(record, _data_uri(_bytes(_hung(fine.pixels, right)), "jpeg"), pictures, overlays, rings)


def _ring(stage: str, mark: pb.Mark, frame: Frame, right: bool) -> Ring:
    row, column = frame.point_from_stored(mark.row, mark.column)
    out = 100 * (column + 0.5) / frame.canvas.columns
    return Ring(100 - out if right else out, 100 * (row + 0.5) / frame.canvas.rows, stage, mark)


def _hung(values: Image, right: bool) -> Image:
    return values[:, ::-1] if right else values


def _overlay(values: Image, layer: Layer) -> str:
    picture = np.empty((*values.shape, 4), np.uint8)
    picture[..., :3] = OVERLAY_COLOURS[layer.name][::-1]
    picture[..., 3] = _bytes(0.6 * values)
    return _data_uri(picture, "png")


def _simulated(values: Image) -> str:
    """The word is in the pixels, so that it stays when the picture is copied out of the page."""
    picture = cv2.cvtColor(_bytes(values), cv2.COLOR_GRAY2BGR)
    for row in range(50, len(picture), 130):
        cv2.putText(
            picture, "SIMULATED", (8, row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 220, 255), 1, cv2.LINE_AA
        )
    return _data_uri(picture, "jpeg")


def _signed(values: Image) -> str:
    return _data_uri(_bytes((0.5 + 1.3 * values) * (values != 0)), "jpeg")


def _bytes(values: Image) -> MatLike:
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def _data_uri(picture: MatLike, kind: str) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if kind == "jpeg" else []
    encoded = cv2.imencode(f".{kind}", picture, options)[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"
