"""Maps benign and suspicious lymph nodes in the axilla of each MLO view."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bilatera.imaging.axilla import axilla
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Side
from bilatera.stages.common.models import ModelSet
from bilatera.stages.common.reading import NotAssessable, Reading, StageOutput
from bilatera.stages.common.stage import Code, Signature, Stage, StageInput, Target, Views
from bilatera.study.screening import Layer
from bilatera.v1 import result_pb2 as pb

NODE_CLASSES = ("tissue", "benign node", "suspicious node")
TISSUE, BENIGN_NODE, SUSPICIOUS_NODE = range(3)

_MARK_FROM = 0.5
_MAX_MARKS_A_VIEW = 6
# Benign nodes lie in close chains. A suspicious one is larger, and its rim can pass for a benign one.
_CLEARANCE_MM = {BENIGN_NODE: 8.0, SUSPICIOUS_NODE: 12.0}
# A node fills several grid points, so smoothing drops lone ones and makes the score less noisy.
_SMOOTHING_MM = 1.6
# Half a window, and the reach of the smoothing.
_CONTEXT_MM = 24.0
# The see-through header, with its bright contacts, reaches past the metal case.
_DEVICE_MARGIN_MM = 10.0


class AxillaView(NamedTuple):
    frame: Frame
    device: tuple[float, ...]
    """As `Breast.device`."""
    image_id: str


def run(study: StageInput) -> StageOutput:
    """Score each breast as the most suspicious place in any of its axillae."""
    frames = study.frames("lymph_node")
    views = [AxillaView(frame, m.breast.device, study.choice.ids[m]) for m, frame in frames.items()]
    by_image = dict(zip(frames, read_views(study.models, views), strict=True))
    readings: dict[Side, Reading | NotAssessable] = {}
    for side, mammograms in study.images.items():
        if seen := [view for m in mammograms if (view := by_image[m])]:
            readings[side] = Reading(
                score=max(view.score for view in seen),
                layers=[layer for view in seen for layer in view.layers],
                marks=sorted((mark for view in seen for mark in view.marks), key=lambda mark: -mark.score),
                image_ids=[layer.image_id for view in seen for layer in view.layers],
            )
        else:
            readings[side] = NotAssessable(f"the {side.name.lower()} MLO view shows no axilla")
    return StageOutput(readings)


def read_views(models: ModelSet, views: Sequence[AxillaView]) -> list[Reading | None]:
    """Run the model on some views, and read each. None for a view that shows no axilla."""
    outputs = models.run_cropped("lymph_node", [{"image": around_axilla(view.frame)[None]} for view in views])
    return [
        read_axilla(_without_device(output["classes"], frame, device), frame, image_id)
        for output, (frame, device, image_id) in zip(outputs, views, strict=True)
    ]


def around_axilla(frame: Frame) -> Image:
    """Blank all of the view that cannot bear on the axilla, so that the model runs on a small crop."""
    left, top, width, height = cv2.boundingRect(axilla(frame).astype(np.uint8))
    context = round(_CONTEXT_MM / frame.canvas.spacing_mm)
    pixels, box = np.zeros_like(frame.pixels), np.s_[: top + height + context, : left + width + context]
    pixels[box] = frame.pixels[box]
    return pixels


def _without_device(classes: Image, frame: Frame, device: tuple[float, ...]) -> Image:
    """Clear the grid over a pacemaker, which is as round and bright as a node."""
    if not device:
        return classes
    step = frame.canvas.rows // classes.shape[1]
    row, column = frame.point_from_stored(*device[:2])
    rows, columns = np.indices(classes.shape[1:]) * step + step // 2
    distance_mm = np.hypot(rows - row, columns - column) * frame.canvas.spacing_mm
    return np.asarray(classes * (distance_mm > device[2] + _DEVICE_MARGIN_MM))


def read_axilla(classes: Image, frame: Frame, image_id: str) -> Reading | None:
    """The map, score and marks of one view, from its grid of class probabilities. All keep to the axilla."""
    step = frame.canvas.rows // classes.shape[1]
    inside = axilla(frame)[step // 2 :: step, step // 2 :: step]
    if not inside.any():
        return None
    cell_mm = step * frame.canvas.spacing_mm
    smooth = {
        kind: cv2.GaussianBlur(classes[kind], (0, 0), _SMOOTHING_MM / cell_mm) * inside
        for kind in (SUSPICIOUS_NODE, BENIGN_NODE)
    }
    marks: list[pb.Mark] = []
    free = inside.copy()
    rows, columns = np.indices(inside.shape)
    for kind, smoothed in smooth.items():
        # The flank of a large node is no second node.
        probability = smoothed * (smoothed >= cv2.dilate(smoothed, np.ones((3, 3), np.uint8)))
        while len(marks) < _MAX_MARKS_A_VIEW and (probability * free).max() >= _MARK_FROM:
            row, column = divmod(int(np.argmax(probability * free)), inside.shape[1])
            y, x = frame.point_to_stored(row * step + step // 2, column * step + step // 2)
            score = round(float(probability[row, column]), 6)
            marks.append(
                pb.Mark(
                    image_id=image_id,
                    row=round(y, 1),
                    column=round(x, 1),
                    label=NODE_CLASSES[kind],
                    score=score,
                    benign=kind == BENIGN_NODE,
                )
            )
            free &= np.hypot(rows - row, columns - column) * cell_mm > _CLEARANCE_MM[kind]
    layer = Layer(STAGE.name, image_id, classes[SUSPICIOUS_NODE] * inside, frame)
    return Reading(float(smooth[SUSPICIOUS_NODE].max()), [layer], marks)


STAGE = Stage(
    name="lymph_node",
    title="Lymph nodes",
    description="The most suspicious place in the axilla.",
    finding="suspicious node",
    code=Code("127189005", "SCT", "Axillary adenopathy"),
    models={"lymph_node": Signature(("image",), ("classes",))},
    views=Views.AXILLA,
    target=Target.NODES,
    run=run,
)
