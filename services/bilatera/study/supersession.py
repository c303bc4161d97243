"""The rule for which of a study's results are current.

A result is current until a later one supersedes it, so a study can have several: one for its left and
one for its right views, say, or one for each of two women whom manifests gave the same study name.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pydicom.uid import DeflatedExplicitVRLittleEndian

from bilatera.study.combined import flagged_sides
from bilatera.study.patient import Patient
from bilatera.v1 import result_pb2 as pb

ANOTHER_PATIENT = (
    "another patient's study already has this name or UID; give this one its own, "
    "or correct the patient by sending all of that study's images again"
)
WAS_FLAGGED = "not screened: the result was withdrawn, and had FLAGGED this breast"
"""The reason of a withdrawn result's remaining images, where their breast had a flag."""


@dataclass(frozen=True)
class Outcome:
    """What the rule needs to know of one screening of a study."""

    images: Sequence[pb.ImageRecord]
    flagged_sides: Collection[int] = ()
    patient: Patient = field(default_factory=Patient)
    unscreened: Sequence[pb.ImageRecord] = ()
    """The images that a failure or a withdrawal has left without a score."""
    never_scored: bool = False

    @classmethod
    def of(cls, result: pb.StudyResult, patient: Patient | None = None) -> "Outcome":
        flagged = {*flagged_sides(result), *(i.side for i in result.images if i.reason == WAS_FLAGGED)}
        unscreened = [image for image in held_images(result) if image.use != pb.IMAGE_USE_USED]
        never_scored = not result.stages and result.refusal != pb.REFUSAL_WITHDRAWN
        return cls(result.images, flagged, patient or Patient(), unscreened, never_scored)

    @property
    def meant_for_screening(self) -> list[pb.ImageRecord]:
        return [image for image in self.images if image.use != pb.IMAGE_USE_SKIPPED]

    def with_use(self, use: int) -> list[pb.ImageRecord]:
        return [image for image in self.images if image.use == use]


def held_images(result: pb.StudyResult) -> list[pb.ImageRecord]:
    """The images that a result rests on or, if it failed or was withdrawn, that are still to be screened."""
    owed = result.status == pb.STUDY_STATUS_FAILED or result.refusal == pb.REFUSAL_WITHDRAWN
    return [i for i in result.images if i.use == (pb.IMAGE_USE_REFUSED if owed else pb.IMAGE_USE_USED)]


def supersedes(later: Outcome, earlier: Outcome, *, replace: bool = False) -> bool:
    """Whether the later result takes the earlier one's place.

    With `replace` its sender says so, but a failure or a refusal never replaces scores. Otherwise the two
    must be one woman's, and the later must account for each image that the earlier one read or was to read.
    Another image of the same view will do, but only where no flag is lost by it.
    """
    if is_another_patient(later, earlier, replace=replace):
        return False
    used = earlier.with_use(pb.IMAGE_USE_USED)
    if replace and not (used and later.never_scored):
        return True
    # Pictures in a result of 0.3.0 have no keys, and count as changed images of the same study.
    keys, one_patient = _keys(earlier.meant_for_screening), later.patient.matches(earlier.patient)
    if keys and not one_patient and keys.isdisjoint(_keys(later.images)):
        return False
    read = later.with_use(pb.IMAGE_USE_USED)
    # An image that a correction has given another side, or made no screening view, is accounted for.
    refused = _keys(later.with_use(pb.IMAGE_USE_REFUSED))
    judged = [*read, *(i for i in later.with_use(pb.IMAGE_USE_SKIPPED) if refused.isdisjoint(image_keys(i)))]
    lost_flags = set(earlier.flagged_sides) - set(later.flagged_sides)
    if not used and not lost_flags:
        judged = list(later.images)
    # Of one patient, an image under the same UID is a correction even if its pixels differ.
    corrected = _keys(judged) if one_patient else set()

    def is_judged(image: pb.ImageRecord) -> bool:
        return image.sop_instance_uid in corrected or any(is_same_image(image, other) for other in judged)

    owed = used or [image for image in earlier.unscreened if image.side and image.view and image_keys(image)]
    lacking = {(image.side, image.view) for image in owed if not is_judged(image)}
    return not lacking or (lacking <= {(image.side, image.view) for image in read} and not lost_flags)


def is_another_patient(later: Outcome, earlier: Outcome, *, replace: bool = False) -> bool:
    """Whether the patients differ, and the later study is no correction of the same images."""
    if not later.patient.conflicts_with(earlier.patient) or not earlier.meant_for_screening:
        return False
    if replace:
        return not shares_an_image(later, earlier)
    identifiable = list(filter(image_keys, earlier.meant_for_screening))
    return not identifiable or not all(
        any(is_same_image(image, other) for other in later.images) for image in identifiable
    )


def shares_an_image(later: Outcome, earlier: Outcome) -> bool:
    return any(is_same_image(image, other) for image in earlier.meant_for_screening for other in later.images)


def superseded_by(
    outcomes: Mapping[str, Outcome], replacing: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """For each superseded result, the one that took its place. All others are current.

    `outcomes` are in the order in which their images were sent, whatever the order in which they ended.
    `replacing` gives, for a result, the earlier ones that its sender asked to replace.
    """
    successors: dict[str, str] = {}
    current: list[str] = []
    for name, outcome in outcomes.items():
        for earlier in current:
            if supersedes(outcome, outcomes[earlier], replace=earlier in replacing.get(name, ())):
                successors[earlier] = name
        current = [*(earlier for earlier in current if earlier not in successors), name]
    return successors


def is_same_image(one: pb.ImageRecord, other: pb.ImageRecord) -> bool:
    """Whether they have the same pixels or, where those cannot be compared, the same SOPInstanceUID.

    Some anonymisers give different images one UID.
    """
    if one.pixel_data_sha256 and other.pixel_data_sha256:
        if one.pixel_data_sha256 == other.pixel_data_sha256:
            return True
        if one.transfer_syntax_uid == other.transfer_syntax_uid != DeflatedExplicitVRLittleEndian:
            return False
    return bool(one.sop_instance_uid) and one.sop_instance_uid == other.sop_instance_uid


def image_keys(image: pb.ImageRecord) -> list[str]:
    """What an image can be recognised by."""
    return [key for key in (image.sop_instance_uid, image.pixel_data_sha256) if key]


def _keys(images: Sequence[pb.ImageRecord]) -> set[str]:
    return {key for image in images for key in image_keys(image)}
