"""Builds a study's result: its frame, each stage's standing, and its status."""

from collections.abc import Iterator, Mapping

from bilatera.imaging.types import Side
from bilatera.inference.bundle import Calibration, StageEntry, logit
from bilatera.inference.signatures import BENIGN_NODE, NODE_CLASSES, Stage
from bilatera.intake.load import LoadedStudy
from bilatera.stages.reading import NotAssessable, Reading, peak_marks
from bilatera.study.result import image_label
from bilatera.v1 import result_pb2 as pb


def stage_result(
    stage: Stage, readings: Mapping[Side, Reading | NotAssessable], entry: StageEntry
) -> pb.StageResult:
    return pb.StageResult(
        name=stage,
        left=_breast_result(readings[Side.LEFT], entry),
        right=_breast_result(readings[Side.RIGHT], entry),
        validation=pb.Validation(**entry.passed_validation.model_dump(exclude={"score_shares"}))
        if entry.passed_validation
        else None,
    )


def conclude(result: pb.StudyResult, loaded: LoadedStudy) -> None:
    """Set the status, its reason and the priority from the stages and images in the result."""
    breasts = [breast for stage in result.stages for breast in (stage.left, stage.right)]
    unused = [image for image in result.images if image.use != pb.IMAGE_USE_USED]
    refused = [image for image in unused if image.use == pb.IMAGE_USE_REFUSED]
    if any(breast.HasField("score") for breast in breasts):
        gaps = [*loaded.choice.no_pair.values()]
        gaps += [] if gaps else [breast.reason for breast in breasts if breast.reason]
        result.status = pb.STUDY_STATUS_PARTIAL if gaps or refused else pb.STUDY_STATUS_SCREENED
        result.reason = "; ".join([*dict.fromkeys(gaps), *_named(refused)])
        if priorities := list(_priorities(result)):
            result.priority = max(priorities)
    else:
        del result.stages[:]
        result.status, result.refusal = pb.STUDY_STATUS_REFUSED, pb.REFUSAL_NO_USABLE_IMAGE
        causes = _named(refused or unused) or dict.fromkeys(breast.reason for breast in breasts)
        result.reason = f"no image can be screened: {'; '.join(causes)}"


def _priorities(result: pb.StudyResult) -> Iterator[float]:
    """Each validated score, with its odds scaled so that its stage's threshold lies at a half."""
    for stage in result.stages:
        centred = Calibration(slope=1, intercept=-logit(stage.validation.threshold))
        for breast in (stage.left, stage.right):
            if breast.HasField("flagged"):
                yield round(centred.apply(breast.score), 6)


def _named(images: list[pb.ImageRecord], most: int = 4) -> list[str]:
    more = [f"and {len(images) - most} more"] if len(images) > most else []
    return [f"{image_label(image)}: {image.reason}" for image in images[:most]] + more


def _breast_result(reading: Reading | NotAssessable, entry: StageEntry) -> pb.BreastResult:
    if isinstance(reading, NotAssessable):
        return pb.BreastResult(standing=pb.STANDING_NOT_ASSESSABLE, reason=reading.reason)
    # A calibration was fitted on rounded scores.
    score = round(min(max(reading.score, 0.0), 1.0), 6)
    if entry.calibration:
        score = round(entry.calibration.apply(score), 6)
    flagged = score >= entry.passed_validation.threshold if entry.passed_validation else None
    # A flag always points somewhere.
    unplaced = flagged and all(mark.label == NODE_CLASSES[BENIGN_NODE] for mark in reading.marks)
    # Under its threshold, a map's peaks would put rings on about half of all normal breasts.
    marks = [mark for mark in reading.marks if flagged is not False or mark.label in NODE_CLASSES]
    return pb.BreastResult(
        standing=pb.STANDING_VALIDATED if entry.passed_validation else pb.STANDING_UNVALIDATED,
        score=score,
        flagged=flagged,
        maps=[pb.MapRecord(image_id=layer.image_id, file=layer.file) for layer in reading.layers],
        marks=[*(peak_marks(reading.layers) if unplaced else ()), *marks],
    )
