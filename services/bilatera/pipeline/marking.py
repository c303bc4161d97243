"""Decides which of the stages' marks a result keeps, outlines them, and gathers its findings."""

from collections.abc import Iterable, Iterator

from bilatera.inference.bundle import Bundle
from bilatera.pipeline.findings import findings_of
from bilatera.stages.common.marks import PEAK, draw_outline, peak_marks
from bilatera.study.combined import BOTH_SIDES, flagged_sides, leading_stages, on_side
from bilatera.study.screening import Layer
from bilatera.study.views import ViewChoice
from bilatera.v1 import result_pb2 as pb

_CANDIDATE_FROM = 0.5
"""The score, of the breast and of the peak, from which an unvalidated stage's peak is kept."""


def place_findings(
    result: pb.StudyResult, layers: Iterable[Layer], bundle: Bundle, choice: ViewChoice
) -> None:
    """Add the findings to a result that has its flags."""
    maps = {layer.file: layer for layer in layers if not layer.picture}
    flagged, leading = flagged_sides(result), [stage.name for stage in leading_stages(result)]
    breasts = [(stage, side, on_side(stage, side)) for stage in result.stages for side in BOTH_SIDES]
    for stage, side, breast in breasts:
        own = {record.image_id: maps[record.file] for record in breast.maps}
        # A flag points somewhere if the stage has a map.
        if breast.flagged and all(mark.benign for mark in breast.marks):
            _keep(breast, [*peak_marks(own.values()), *breast.marks])
        # A leading stage just under its threshold still knows best where to look.
        if not (breast.flagged or (side in flagged and stage.name in leading)):
            _keep(breast, _without_weak_peaks(breast))
        for mark in breast.marks:
            if mark.label == PEAK and not mark.outline and mark.image_id in own:
                draw_outline(mark, own[mark.image_id])
    result.findings.extend(findings_of(result, bundle, choice))
    for _, _, breast in breasts:
        _keep(breast, _without_weak_peaks(breast))
    for side in sorted(flagged - {finding.side for finding in result.findings}):
        result.notes.append(
            f"The {'left' if side == pb.SIDE_LEFT else 'right'} breast is flagged with no finding: its "
            "strongest signal has no place, or lies on the nipple, a fold or a normal node. Read all of it."
        )


def _without_weak_peaks(breast: pb.BreastResult) -> Iterator[pb.Mark]:
    """Under its threshold, a map's peaks would put outlines on about half of all normal breasts."""
    for mark in breast.marks:
        if mark.label != PEAK:
            yield mark
        elif breast.HasField("flagged"):
            if breast.flagged and mark.score >= breast.marks[0].score / 2:
                yield mark
        elif min(mark.score, breast.score) >= _CANDIDATE_FROM:
            yield mark


def _keep(breast: pb.BreastResult, marks: Iterable[pb.Mark]) -> None:
    kept = pb.BreastResult(marks=marks).marks
    del breast.marks[:]
    breast.marks.extend(kept)
