"""A result's enums and flags as text, so that every output words them alike."""

from bilatera.study.combined import flagged_sides
from bilatera.v1 import result_pb2 as pb

SIDE_NAMES = {pb.SIDE_LEFT: "left", pb.SIDE_RIGHT: "right"}


def status(result: pb.StudyResult) -> str:
    return _word(pb.StudyStatus.Name(result.status), "STUDY_STATUS_")


def folder(result: pb.StudyResult) -> str:
    """The name of the result's folder in an output folder."""
    return result.folder or result.study_instance_uid


def bundle(reference: pb.BundleReference) -> str:
    return f"{reference.name}@{reference.sha256[:12]}"


def other_result(other: pb.StudyResult | None, place: str, *, later: bool) -> str:
    """The warning that a study has another current result, or a later job that has none yet."""
    if other is None:
        fate = "still open"
    elif other.stages:
        fate = "FLAGGED" if flagged_sides(other) else "no flag"
    else:
        fate = f"{status(other)}: {other.reason}"
    if later:
        return f"this result is not from the images sent last ({place}, {fate})"
    return f"the study also has a result from other images, which this one does not replace ({place}, {fate})"


def refusal(result: pb.StudyResult) -> str:
    """Empty unless the study was refused."""
    return _word(pb.Refusal.Name(result.refusal), "REFUSAL_") if result.refusal else ""


def standing(breast: pb.BreastResult) -> str:
    return _word(pb.Standing.Name(breast.standing), "STANDING_")


def use(image: pb.ImageRecord) -> str:
    return _word(pb.ImageUse.Name(image.use), "IMAGE_USE_")


def flag(stage: pb.StageResult, breast: pb.BreastResult) -> str:
    """What was flagged, or "not flagged". Empty where the stage may not flag."""
    if not breast.HasField("flagged"):
        return ""
    return stage.validation.finding if breast.flagged else "not flagged"


def combined_flag(breast: pb.CombinedResult) -> str:
    """Empty where no validated stage has read the breast."""
    if not breast.HasField("flagged"):
        return ""
    return "flagged" if breast.flagged else "not flagged"


def quadrant(finding: pb.Finding) -> str:
    return _word(pb.Quadrant.Name(finding.quadrant), "QUADRANT_") if finding.quadrant else ""


def finding(one: pb.Finding) -> str:
    """Its kind, side and all that is known of its size and place."""
    facts = [one.kind, f"{SIDE_NAMES[one.side]} breast", quadrant(one)]
    if one.HasField("size_mm"):
        facts.append(f"{one.size_mm:.0f} mm across")
    if one.HasField("nipple_distance_mm"):
        facts.append(f"{one.nipple_distance_mm:.0f} mm from the nipple")
    return ", ".join(filter(None, facts))


def _word(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).lower().replace("_", " ")
