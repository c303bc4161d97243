"""Draws a report's pictures: every view at one scale, chest walls back to back, with its layers."""

import base64
import math
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import cv2
import numpy as np
from cv2.typing import MatLike

from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera.study.combined import findings
from bilatera.study.screening import Picture, Screening
from bilatera.study.stages import descriptions, is_benign
from bilatera.v1 import result_pb2 as pb

Colour = tuple[int, int, int]

_COLOURS = (
    *((255, 140, 0), (0, 200, 255), (255, 60, 200), (120, 255, 90)),
    *((255, 235, 60), (170, 140, 255), (255, 100, 100), (90, 255, 215)),
)
_IMAGE_MM, _LAYER_MM = 0.25, 0.625
_WHOLE_PIXELS_MM = 5


@dataclass(frozen=True)
class Ring:
    """A mark, placed in percent of its panel."""

    left: float
    top: float
    stage: str
    mark: pb.Mark
    benign: bool
    outline: list[tuple[float, float]]
    """The left and top of each corner."""


@dataclass(frozen=True)
class Shape:
    """Where a finding lies, in percent of its panel."""

    number: int
    left: float
    top: float
    outline: list[tuple[float, float]]


@dataclass(frozen=True)
class Panel:
    record: pb.ImageRecord
    image: str
    """A data URI, as are the values of `pictures` and `overlays`."""
    pictures: dict[str, str]
    overlays: dict[str, str]
    rings: list[Ring]
    shapes: list[Shape]


def stage_colours(result: pb.StudyResult) -> dict[str, Colour]:
    """The colour of each stage's maps and marks, by its place in the bundle."""
    return dict(zip(descriptions(result), cycle(_COLOURS)))


def field_mm(screening: Screening) -> tuple[int, int]:
    """The height and width that every panel covers."""
    extents = np.max([breast.extent_mm for breast in screening.breasts.values()], axis=0)
    height, width = (_WHOLE_PIXELS_MM * (math.ceil(extent / _WHOLE_PIXELS_MM) + 1) for extent in extents)
    return height, width


def panels(screening: Screening) -> dict[str, Panel]:
    """Draw a panel for each used image, by its id."""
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
            values = _as_displayed(layer.frame.to_frame(layer.values, coarse), right)
            if layer.picture:
                pictures[layer.name] = _picture(values, layer.picture)
            else:
                overlays[layer.name] = _overlay(values, stage_colours(screening.result)[layer.name])
    place = partial(_place, fine, right)
    rings = [
        Ring(*place(mark), stage.name, mark, is_benign(mark), list(map(place, mark.outline)))
        for stage in screening.result.stages
        for mark in (stage.right if right else stage.left).marks
        if mark.image_id == record.id
    ]
    shapes = [
        Shape(number, *place(location), list(map(place, location.outline)))
        for number, finding in enumerate(findings(screening.result), 1)
        for location in finding.locations
        if location.image_id == record.id
    ]
    image = _data_uri(_bytes(_as_displayed(fine.pixels, right)), "jpeg")
    return Panel(record, image, pictures, overlays, rings, shapes)


def _place(frame: Frame, right: bool, point: pb.Mark | pb.Location | pb.Point) -> tuple[float, float]:
    """A stored pixel's left and top, in percent of the panel."""
    row, column = frame.point_from_stored(point.row, point.column)
    out = 100 * (column + 0.5) / frame.canvas.columns
    return round(100 - out if right else out, 2), round(100 * (row + 0.5) / frame.canvas.rows, 2)


def _as_displayed(values: Image, right: bool) -> Image:
    return values[:, ::-1] if right else values


def _overlay(values: Image, colour: Colour) -> str:
    picture = np.empty((*values.shape, 4), np.uint8)
    picture[..., :3] = colour[::-1]
    picture[..., 3] = _bytes(0.6 * values)
    return _data_uri(picture, "png")


def _picture(values: Image, kind: Picture) -> str:
    if kind.signed:
        return _data_uri(_bytes((0.5 + 1.3 * values) * (values != 0)), "jpeg")
    picture = cv2.cvtColor(_bytes(values), cv2.COLOR_GRAY2BGR)
    # The word is in the pixels, so that it stays when the picture is copied out of the page.
    for row in range(50, len(picture), 130) if kind.simulated else ():
        cv2.putText(
            picture, "SIMULATED", (8, row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 220, 255), 1, cv2.LINE_AA
        )
    return _data_uri(picture, "jpeg")


def _bytes(values: Image) -> MatLike:
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def _data_uri(picture: MatLike, kind: str) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if kind == "jpeg" else []
    encoded = cv2.imencode(f".{kind}", picture, options)[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"
