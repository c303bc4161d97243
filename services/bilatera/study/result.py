"""The parts of a study's result that its headers alone decide."""

from bilatera import RESEARCH_NOTICE, __version__
from bilatera.dicom.header import Exclusion
from bilatera.imaging.types import Side, View
from bilatera.study.study import Study, StudyFile
from bilatera.v1 import result_pb2 as pb

SIDES = {Side.LEFT: pb.SIDE_LEFT, Side.RIGHT: pb.SIDE_RIGHT, None: pb.SIDE_UNSPECIFIED}
VIEWS = {View.CC: pb.VIEW_CC, View.MLO: pb.VIEW_MLO, None: pb.VIEW_UNSPECIFIED}
FORMAT_VERSION = 1


def new_result(study: Study, bundle: pb.BundleReference, *, identifiers: bool) -> pb.StudyResult:
    """All that is known before an image is read."""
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
    )
    if identifiers:
        result.identifiers.CopyFrom(
            pb.Identifiers(patient_id=header.patient_id, accession_number=header.accession_number)
        )
    return result


def unscreened_result(
    study: Study, bundle: pb.BundleReference, *, failure: str = "", identifiers: bool
) -> pb.StudyResult:
    """The result of a study that its headers refuse, or whose screening broke down with a `failure`."""
    result = new_result(study, bundle, identifiers=identifiers)
    if failure:
        result.status, result.reason = pb.STUDY_STATUS_FAILED, failure
    else:
        result.status, result.reason, result.refusal = (
            pb.STUDY_STATUS_REFUSED,
            study.refusal_reason,
            study.refusal,
        )
    unread = Exclusion(f"not screened: the study {'failed' if failure else 'was refused'}", refused=True)
    result.images.extend(unused_record(file, file.header.exclusion or unread) for file in study.files)
    return result


def unused_record(file: StudyFile, exclusion: Exclusion) -> pb.ImageRecord:
    record = image_record(file)
    record.use = pb.IMAGE_USE_REFUSED if exclusion.refused else pb.IMAGE_USE_SKIPPED
    record.reason = exclusion.reason
    return record


def image_record(file: StudyFile) -> pb.ImageRecord:
    header = file.header
    return pb.ImageRecord(
        file_name=file.source.name,
        sop_instance_uid=header.sop_instance_uid,
        side=SIDES[header.side],
        view=VIEWS[header.view],
        rows=max(header.rows, 0),
        columns=max(header.columns, 0),
        synthetic=header.synthetic,
    )
