"""Marks at the peaks of a stage's maps, and their outlines."""

from collections.abc import Iterable

import cv2
import numpy as np

from bilatera.imaging.frame import scaling
from bilatera.imaging.outline import outline_at
from bilatera.study.screening import Layer
from bilatera.v1 import result_pb2 as pb

PEAK = "peak"
"""The label of a mark that is only a high place in a map."""

_PEAKS_APART_MM, _PEAK_SMOOTHING_MM = 15.0, 3.0


def peak_marks(layers: Iterable[Layer]) -> list[pb.Mark]:
    """Mark each map's maximum if it is above zero and at least half of the highest, strongest first."""
    marks = sorted(map(_peak, layers), key=lambda mark: -mark.score)
    return [mark for mark in marks if mark.score > 0 and mark.score >= marks[0].score / 2]


def local_peaks(layer: Layer, most: int) -> list[pb.Mark]:
    """Mark a map's separate local maxima, highest first. The map must have its canvas's size."""
    # Smoothing gives a flat, clipped top one maximum, in its middle, and ranks such tops by their width.
    smooth = cv2.GaussianBlur(layer.values, (0, 0), _PEAK_SMOOTHING_MM / layer.frame.canvas.spacing_mm)
    tops = smooth * (smooth == cv2.dilate(smooth, np.ones((5, 5), np.uint8)))
    marks: list[pb.Mark] = []
    while len(marks) < most and tops.max() > 0:
        row, column = divmod(int(tops.argmax()), tops.shape[1])
        marks.append(_mark(layer, row, column, float(smooth[row, column])))
        cv2.circle(tops, (column, row), round(_PEAKS_APART_MM / layer.frame.canvas.spacing_mm), (0,), -1)
    return marks


def draw_outline(mark: pb.Mark, layer: Layer) -> None:
    """Give a peak of this map the outline of what lies under it."""
    frame = layer.frame
    for corner in outline_at(layer.values, frame, *frame.point_from_stored(mark.row, mark.column)):
        row, column = np.clip(frame.point_to_stored(*corner), 0, np.subtract(frame.stored_shape, 1))
        mark.outline.add(row=round(row, 1), column=round(column, 1))


def _peak(layer: Layer) -> pb.Mark:
    height = float(layer.values.max())
    # The middle of the top, which is flat where the map is clipped.
    depth = cv2.distanceTransform((layer.values >= height).astype(np.uint8), cv2.DIST_L2, 3)
    row, column = divmod(int(np.argmax(depth)), depth.shape[1])
    return _mark(layer, row, column, height)


def _mark(layer: Layer, row: int, column: int, height: float) -> pb.Mark:
    x, y, _ = scaling(layer.values.shape, layer.frame.canvas.shape) @ (column, row, 1)
    y, x = layer.frame.point_to_stored(y, x)
    return pb.Mark(
        image_id=layer.image_id, row=round(y, 1), column=round(x, 1), label=PEAK, score=round(height, 6)
    )
