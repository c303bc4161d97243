"""What the stages' marks show in one image: one sighting for each thing, however many stages mark it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.nipple import find_nipple, from_nipple
from bilatera.imaging.outline import Polygon, holds, linearity, longest_diameter
from bilatera.imaging.types import View
from bilatera.stages.common.marks import PEAK
from bilatera.v1 import result_pb2 as pb

_SAME_PLACE_MM = 5.0
_POINT_RADIUS_MM = 5.0
_NIPPLE_MM, _LARGEST_NIPPLE_MM = 8.0, 25.0
_LARGEST_NORMAL_NODE_MM = 25.0
_FOLD_LINEARITY = 0.75


@dataclass(eq=False)
class Sighting:
    """One thing in one image. Its place and outline are those of its first mark."""

    mark: pb.Mark
    view: View
    frame: Frame
    scores: dict[str, float] = field(default_factory=dict)
    """By stage, its highest mark on the thing."""
    distance_mm: float = 0.0
    """From the nipple."""
    height_mm: float = 0.0
    """Over the posterior nipple line."""
    on_nipple: bool = False

    @property
    def centre(self) -> tuple[float, float]:
        """On the frame's canvas, as is `outline`."""
        return self.frame.point_from_stored(self.mark.row, self.mark.column)

    @property
    def outline(self) -> Polygon:
        """A mark without one counts as a small square."""
        if self.mark.outline:
            return np.array([self.frame.point_from_stored(one.row, one.column) for one in self.mark.outline])
        corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
        return np.asarray(self.centre + corners * _POINT_RADIUS_MM / self.frame.canvas.spacing_mm)

    @property
    def size_mm(self) -> float:
        return longest_diameter(self.outline) * self.frame.canvas.spacing_mm

    def covers(self, mark: pb.Mark, margin_mm: float = 0) -> bool:
        point = self.frame.point_from_stored(mark.row, mark.column)
        return holds(self.outline, point, margin_mm / self.frame.canvas.spacing_mm)

    @property
    def is_skin(self) -> bool:
        """Whether it is only a map's peak on the nipple, or on a fold or another straight edge."""
        if self.mark.label != PEAK:
            return False
        if self.on_nipple and self.size_mm < _LARGEST_NIPPLE_MM:
            return True
        return linearity(self.frame, self.outline) > _FOLD_LINEARITY

    def is_normal_node(self, benign: Iterable[pb.Mark]) -> bool:
        """Whether it is only a map's peak, on something small that a stage knows as harmless."""
        small = self.mark.label == PEAK and self.size_mm < _LARGEST_NORMAL_NODE_MM
        return small and any(one.image_id == self.mark.image_id and self.covers(one) for one in benign)


def sightings(
    marks: Mapping[str, Iterable[pb.Mark]], followers: Iterable[str], view: View, frame: Frame
) -> list[Sighting]:
    """Merge one image's marks, given by stage in order of precedence and each stage's strongest first.

    The marks of `followers` can join a sighting, and make none.
    """
    found: list[Sighting] = []
    for stage in sorted(marks, key=set(followers).__contains__):
        for mark in marks[stage]:
            new = Sighting(mark, view, frame)
            same = [old for old in found if old.covers(mark, _SAME_PLACE_MM) or new.covers(old.mark)]
            if not same and stage not in followers:
                found += (same := [new])
            for sighting in same[:1]:
                sighting.scores.setdefault(stage, mark.score)
    if found:
        nipple = find_nipple(frame, view)
        for one in found:
            one.distance_mm, one.height_mm = from_nipple(frame, view, nipple, *one.centre)
            one.on_nipple = nipple.in_profile and one.distance_mm < _NIPPLE_MM
    return found
