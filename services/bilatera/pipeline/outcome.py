"""Turns the stages' readings into a result: each breast's score and flag, the status and the priority."""

from collections.abc import Iterator

from bilatera.imaging.types import Side, View
from bilatera.inference.bundled_stage import BundledStage
from bilatera.inference.manifest import Calibration, logit
from bilatera.intake.load import LoadedStudy
from bilatera.stages.common.marks import PEAK, peak_marks
from bilatera.stages.common.models import check_unit_range
from bilatera.stages.common.reading import NotAssessable, Reading, Readings
from bilatera.study.result import image_label
from bilatera.study.stages import descriptions, reads_both_breasts
from bilatera.study.views import ViewChoice
from bilatera.v1 import result_pb2 as pb


def stage_result(stage: BundledStage, readings: Readings) -> pb.StageResult:
    """Calibrate a stage's scores and, if it is validated, flag them."""
    result = pb.StageResult(
        name=stage.name,
        left=_breast_result(readings[Side.LEFT], stage),
        right=_breast_result(readings[Side.RIGHT], stage),
    )
    if validation := stage.passed_validation:
        facts = validation.model_dump(exclude={"score_shares", "measured_on"})
        result.validation.CopyFrom(pb.Validation(**facts))
    return result


def conclude(result: pb.StudyResult, loaded: LoadedStudy) -> None:
    """Set the status, its reason and the priority from the stages and images in the result."""
    breasts = [breast for stage in result.stages for breast in (stage.left, stage.right)]
    unused = [image for image in result.images if image.use != pb.IMAGE_USE_USED]
    refused = [image for image in unused if image.use == pb.IMAGE_USE_REFUSED]
    if any(breast.HasField("score") for breast in breasts):
        gaps = _gaps(result, loaded.choice)
        result.status = pb.STUDY_STATUS_PARTIAL if gaps or refused else pb.STUDY_STATUS_SCREENED
        result.reason = "; ".join([*dict.fromkeys(gaps), *_named(refused)])
        if any(stage.views == pb.STAGE_VIEWS_PAIRS for stage in result.bundle.stages):
            unpaired = [why for why in loaded.choice.no_pair.values() if why not in gaps]
            result.notes.extend(f"Left and right were not compared: {why}." for why in unpaired)
        # A low priority would clear a breast that nothing has read.
        if any(breast.flagged for breast in breasts) or reads_both_breasts(result):
            result.priority = max(_priorities(result))
    else:
        del result.stages[:]
        result.status, result.refusal = pb.STUDY_STATUS_REFUSED, pb.REFUSAL_NO_USABLE_IMAGE
        causes = _named(refused or unused) or dict.fromkeys(breast.reason for breast in breasts)
        result.reason = f"no image can be screened: {'; '.join(causes)}"


def _gaps(result: pb.StudyResult, choice: ViewChoice) -> list[str]:
    """Why the study is partial: the views that it lacks, or else what a validated stage could not read."""
    validated = [stage for stage in result.stages if stage.HasField("validation")]
    compares = any(descriptions(result)[stage.name].views == pb.STAGE_VIEWS_PAIRS for stage in validated)
    lacking = [why for view, why in choice.no_pair.items() if compares or not _on_both_sides(view, choice)]
    return lacking or [one.reason for stage in validated for one in (stage.left, stage.right) if one.reason]


def _on_both_sides(view: View, choice: ViewChoice) -> bool:
    """Whether each breast has a whole image of its own in this view."""
    left, right = (
        {m.pixel_digest for m in choice.tissue_views.get(side, ()) if m.view is view and not m.header.partial}
        for side in Side
    )
    return bool(left and right and left.isdisjoint(right))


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


def _breast_result(reading: Reading | NotAssessable, stage: BundledStage) -> pb.BreastResult:
    if isinstance(reading, NotAssessable):
        return pb.BreastResult(standing=pb.STANDING_NOT_ASSESSABLE, reason=reading.reason)
    check_unit_range([reading.score, *reading.values.values()], f"a number from the {stage.name} stage")
    # A calibration was fitted on rounded scores.
    score = round(min(max(reading.score, 0.0), 1.0), 6)
    if calibration := stage.calibration:
        score = round(calibration.apply(score), 6)
    validation = stage.passed_validation
    flagged = score >= validation.threshold if validation else None
    # A flag points somewhere if the stage has a map.
    unplaced = flagged and all(mark.benign for mark in reading.marks)
    # Under its threshold, a map's peaks would put rings on about half of all normal breasts.
    marks = [mark for mark in reading.marks if flagged is not False or mark.label != PEAK]
    return pb.BreastResult(
        standing=pb.STANDING_VALIDATED if validation else pb.STANDING_UNVALIDATED,
        score=score,
        flagged=flagged,
        maps=[pb.MapRecord(image_id=layer.image_id, file=layer.file) for layer in reading.layers],
        marks=[*(peak_marks(reading.layers) if unplaced else ()), *marks],
        image_ids=reading.image_ids,
        category=reading.category,
        values=[pb.NamedValue(name=name, value=round(value, 6)) for name, value in reading.values.items()],
    )
