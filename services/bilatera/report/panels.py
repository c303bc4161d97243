"""What the report's viewer draws over the images, in millimetres from the chest wall and from the top."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from string import ascii_lowercase
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bilatera.imaging.display import Display
from bilatera.imaging.frame import Canvas
from bilatera.imaging.nipple import find_nipple
from bilatera.imaging.types import View
from bilatera.study.combined import findings
from bilatera.study.stages import by_side, descriptions, is_benign
from bilatera.v1 import result_pb2 as pb

Colour = tuple[int, int, int]

_COLOURS = (
    *((255, 140, 0), (0, 200, 255), (255, 60, 200), (120, 255, 90)),
    *((255, 235, 60), (170, 140, 255), (255, 100, 100), (90, 255, 215)),
)
_CLEARANCE_MM = 3.0
"""Between a finding and the line round it, so that its margin can be read."""
_POINT_RADIUS_MM = 12.0
_CIRCLE = np.array([(np.cos(turn), np.sin(turn)) for turn in np.linspace(0, 2 * np.pi, 24, endpoint=False)])
_MOST_OWN_MARKS = 40
_NIPPLE_CANVAS = Canvas(1.0, 320, 240)


@dataclass(frozen=True)
class Candidate:
    """A mark of an unvalidated stage. It has a letter, since a number would make it read as a finding."""

    letter: str
    stage: str
    mark: pb.Mark


@dataclass(frozen=True)
class Ring:
    """A line in one image: round a mark, or the arc on which a finding of the other view may lie."""

    kind: str
    """One of "finding", "candidate", "arc", and "own" for a mark that shows with its stage's heat map."""
    name: str
    """The finding's number, the candidate's letter or the stage's name."""
    image_id: str
    corners: NDArray[np.float64]
    label: str = ""


def stage_colours(result: pb.StudyResult) -> dict[str, Colour]:
    """The colour of each stage's maps and marks, by its place in the bundle."""
    return dict(zip(descriptions(result), cycle(_COLOURS)))


def unvalidated_stages(result: pb.StudyResult) -> list[pb.StageResult]:
    """The stages that look for something suspicious, and may not flag it."""
    described = descriptions(result)
    return [
        stage
        for stage in result.stages
        if not stage.HasField("validation") and described[stage.name].kind != pb.STAGE_KIND_CATEGORY
    ]


def suspicious_marks(result: pb.StudyResult, stage: pb.StageResult) -> list[pb.Mark]:
    """Strongest first."""
    return sorted((mark for mark in _marks(result, stage) if not is_benign(mark)), key=lambda m: -m.score)


def candidates(result: pb.StudyResult) -> list[Candidate]:
    """By stage, strongest first. Where the alphabet is too short, each stage keeps its strongest."""
    ranked = [
        (rank, order, stage.name, mark)
        for order, stage in enumerate(unvalidated_stages(result))
        for rank, mark in enumerate(suspicious_marks(result, stage))
    ]
    kept = sorted(ranked, key=lambda one: one[:2])[: len(ascii_lowercase)]
    kept.sort(key=lambda one: (one[1], one[0]))
    return [Candidate(letter, *one[2:]) for letter, one in zip(ascii_lowercase, kept, strict=False)]


def rings(result: pb.StudyResult, displays: Mapping[str, Display]) -> Iterator[Ring]:
    """Those of the findings in their order, then of the candidates, then of the stages' other marks."""

    def ring(kind: str, name: str, place: pb.Mark | pb.Location, label: str = "") -> Ring:
        return Ring(kind, name, place.image_id, ring_round(place, displays[place.image_id]), label)

    for number, finding in enumerate(findings(result), 1):
        yield from (ring("finding", str(number), location) for location in finding.locations)
    yield from (ring("candidate", one.letter, one.mark) for one in candidates(result))
    for stage in result.stages:
        marks = [mark for mark in _marks(result, stage) if is_benign(mark) or stage.HasField("validation")]
        yield from (ring("own", stage.name, mark, mark.label) for mark in marks[:_MOST_OWN_MARKS])


def arcs(result: pb.StudyResult, displays: Mapping[str, Display]) -> Iterator[Ring]:
    """For each finding in one view alone, the places in the other view that are as far from the nipple."""

    @cache
    def nipple(image_id: str) -> NDArray[np.float64]:
        breast = displays[image_id].breast
        frame = breast.frame(_NIPPLE_CANVAS.holding([breast.extent_mm]))
        found = find_nipple(frame, View(image_id.split("-")[1]))
        return _in_mm([frame.point_to_stored(found.row, found.column)], displays[image_id]).ravel()

    for number, finding in enumerate(findings(result), 1):
        place = finding.locations[0]
        seen = {location.image_id.split("-")[1] for location in finding.locations}
        for other in (f"{place.image_id[0]}-{view}" for view in View if view not in seen):
            if other in displays and finding.HasField("nipple_distance_mm"):
                turns = np.linspace(0.5, 1.5, 61) * np.pi
                points = nipple(other) + finding.nipple_distance_mm * np.c_[np.cos(turns), np.sin(turns)]
                mask, spacing_mm = displays[other].breast.mask, displays[other].breast.spacing_mm
                cells = (points[:, ::-1] // spacing_mm).astype(int)
                boxed = ((cells >= 0) & (cells < mask.shape)).all(axis=1)
                if len(inside := points[boxed][mask[*cells[boxed].T]]) > 1:
                    yield Ring("arc", str(number), other, inside, f"{number}: as far from the nipple")


def scene(result: pb.StudyResult, displays: Mapping[str, Display], drawn: Sequence[Ring]) -> dict[str, Any]:
    """All that the viewer's script needs besides the pictures."""
    return {
        "uid": result.study_instance_uid,
        "images": {one.id: _panel(one, displays[one.id]) for one in result.images if one.id in displays},
        "rings": [vars(ring) | {"corners": ring.corners.round(1).tolist()} for ring in drawn],
        "colours": stage_colours(result),
    }


def _marks(result: pb.StudyResult, stage: pb.StageResult) -> list[pb.Mark]:
    return [mark for _, breast in by_side(descriptions(result)[stage.name], stage) for mark in breast.marks]


def _in_mm(stored: Sequence[tuple[float, float]], display: Display) -> NDArray[np.float64]:
    """From the row and column of stored pixels."""
    return np.asarray(np.c_[np.fliplr(stored), np.ones(len(stored))] @ display.mm_from_stored[:2].T)


def ring_round(place: pb.Mark | pb.Location, display: Display) -> NDArray[np.float64]:
    """The convex line that keeps its distance from every corner of an outline, or from a point."""
    corners = _in_mm([(one.row, one.column) for one in place.outline] or [(place.row, place.column)], display)
    widened = corners[:, None] + _CIRCLE * (_CLEARANCE_MM if place.outline else _POINT_RADIUS_MM)
    return np.asarray(cv2.convexHull(widened.reshape(-1, 2).astype(np.float32))[:, 0], np.float64)


def _panel(record: pb.ImageRecord, display: Display) -> dict[str, Any]:
    breast = display.breast
    return {
        "size": breast.extent_mm[::-1],
        "middle": breast.middle_mm,
        "pixel": breast.stored_spacing_mm[::-1],
        "guessed": record.spacing_assumed,
        "synthetic": record.synthetic,
    }
