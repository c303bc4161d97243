"""The parts of a study's result that its headers alone decide."""

from collections.abc import Iterable
from dataclasses import replace

from bilatera import RESEARCH_NOTICE, __version__
from bilatera.dicom.header import Exclusion
from bilatera.imaging.types import Side, View
from bilatera.study.identity import Fingerprint, Fingerprints, fingerprint, study_identity
from bilatera.study.study import Study, StudyFile
from bilatera.study.supersession import ANOTHER_PATIENT
from bilatera.v1 import result_pb2 as pb

SIDES = {Side.LEFT: pb.SIDE_LEFT, Side.RIGHT: pb.SIDE_RIGHT, None: pb.SIDE_UNSPECIFIED}
VIEWS = {View.CC: pb.VIEW_CC, View.MLO: pb.VIEW_MLO, None: pb.VIEW_UNSPECIFIED}
FORMAT_VERSION = 1


def new_result(
    study: Study, bundle: pb.BundleReference, hashes: Fingerprints, *, identifiers: bool
) -> pb.StudyResult:
    """Start a result with all that is known before an image is decoded."""
    header = study.header
    result = pb.StudyResult(
        format_version=FORMAT_VERSION,
        notice=RESEARCH_NOTICE,
        study_instance_uid=study.uid,
        study_name=study.name,
        study_date=header.study_date,
        scanner=header.scanner,
        bundle=bundle,
        software_version=__version__,
        input_digest=study_identity(study, hashes) if study.uid else "",
        notes=[stage.lapse for stage in bundle.stages if stage.lapse],
    )
    if identifiers:
        result.identifiers.CopyFrom(
            pb.Identifiers(patient_id=header.patient_id, accession_number=header.accession_number)
        )
    return result


def unscreened_result(
    study: Study,
    bundle: pb.BundleReference,
    *,
    failure: str = "",
    identifiers: bool,
    hashes: Fingerprints | None = None,
) -> pb.StudyResult:
    """The result of a study that its headers refuse, or whose screening broke down with a `failure`."""
    hashes = hashes or {}
    result = new_result(study, bundle, hashes, identifiers=identifiers)
    if failure:
        result.status, result.reason = pb.STUDY_STATUS_FAILED, failure
    else:
        result.status, result.refusal = pb.STUDY_STATUS_REFUSED, study.refusal
        origin = f"{study.origin}: " if identifiers and study.origin else ""
        result.reason = origin + study.refusal_reason
    unread = Exclusion(f"not screened: the study {'failed' if failure else 'was refused'}", refused=True)
    records = [
        image_record(file, hashes.get(file), file.header.exclusion or unread, named=identifiers)
        for file in study.files
    ]
    result.images.extend(in_order(records))
    return result


def refused_by_gateway(study: Study, reason: str) -> Study:
    """The study as refused for the reason that the gateway gave for not taking it."""
    refusal = pb.REFUSAL_MIXED_PATIENTS if reason == ANOTHER_PATIENT else pb.REFUSAL_OVER_LIMIT
    return study if study.refusal else replace(study, refusal=refusal, refusal_reason=reason)


def image_record(
    file: StudyFile, hashes: Fingerprint | None, exclusion: Exclusion | None = None, *, named: bool = False
) -> pb.ImageRecord:
    """Describe a file. Its name, which may be the patient's, is left out unless `named`."""
    header = file.header
    record = pb.ImageRecord(
        file_name=file.source.name if named else "",
        sop_instance_uid=header.sop_instance_uid,
        side=SIDES[header.side],
        view=VIEWS[header.view],
        rows=max(header.rows, 0),
        columns=max(header.columns, 0),
        synthetic=header.synthetic,
    )
    if hashes:
        record.pixel_data_sha256, record.transfer_syntax_uid = hashes.pixels, header.transfer_syntax
    if exclusion:
        record.use = pb.IMAGE_USE_REFUSED if exclusion.refused else pb.IMAGE_USE_SKIPPED
        record.reason = exclusion.reason
    return record


def in_order(records: Iterable[pb.ImageRecord]) -> list[pb.ImageRecord]:
    """Sort the used images first, and by nothing that depends on the files' names or order."""
    return sorted(records, key=lambda r: (r.use, r.id, r.sop_instance_uid, r.pixel_data_sha256, r.reason))


def image_label(image: pb.ImageRecord) -> str:
    """What a message calls an image: its file's name if the result has that, else its view or UID."""
    side, view = (
        pb.Side.Name(image.side).removeprefix("SIDE_"),
        pb.View.Name(image.view).removeprefix("VIEW_"),
    )
    shown = f"{side[0]}-{view}" if image.side and image.view else ""
    return image.file_name or shown or image.sop_instance_uid or "a file"


def files_of(study: Study, image: pb.ImageRecord) -> list[StudyFile]:
    """The files that a record may stand for, the latest copy first."""
    if image.sop_instance_uid:
        return [file for file in study.files if file.header.sop_instance_uid == image.sop_instance_uid]
    if image.pixel_data_sha256:
        return [file for file in study.candidates if fingerprint(file).pixels == image.pixel_data_sha256]
    return [f for f in study.files if f.header.exclusion and f.header.exclusion.reason == image.reason]


def without_identifiers(result: pb.StudyResult) -> pb.StudyResult:
    """A copy without PatientID, accession number and file names."""
    copy = pb.StudyResult()
    copy.CopyFrom(result)
    copy.ClearField("identifiers")
    for image in sorted(copy.images, key=lambda image: -len(image.file_name)):
        name, image.file_name = image.file_name, ""
        if name:
            copy.reason = copy.reason.replace(f"{name}: ", f"{image_label(image)}: ")
    return copy
