"""Makes all of a result's DICOM objects."""

import hashlib
import io
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydicom.dataset import Dataset

from bilatera.dicom.dataset import read_header_dataset, text, values
from bilatera.dicom.pixels import read_pixels
from bilatera.errors import InputError
from bilatera.imaging.types import Image
from bilatera.report.dicom.cad_sr import cad_sr
from bilatera.report.dicom.captures import captures
from bilatera.report.dicom.instance import IDENTIFYING, Subject
from bilatera.report.dicom.measurement_report import measurement_report
from bilatera.report.dicom.revision import Kind, Revision
from bilatera.study.study import Study, StudyFile
from bilatera.v1 import result_pb2 as pb

_REFERRED_BY = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID")


@dataclass(frozen=True)
class ResultObject:
    name: str
    kind: Kind
    sop_instance_uid: str
    content: bytes
    """A Part 10 file in Explicit VR Little Endian."""


def result_objects(
    result: pb.StudyResult,
    study: Study,
    revision: Revision,
    read_map: Callable[[str], bytes],
    kinds: Collection[Kind] = tuple(Kind),
) -> list[ResultObject]:
    """There are none for a study of pictures, which no PACS holds."""
    objects = []
    # pydicom would warn of each flaw in the attributes that are copied, and quote it.
    with warnings.catch_warnings(action="ignore"):
        for patient, (source_header, images) in enumerate(_women(result, study)):
            subject = Subject(result, revision, source_header, images, patient)
            suffix = f"-{patient + 1}" if patient else ""
            for kind, name, dataset in _datasets(subject, study, read_map, kinds):
                dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
                objects.append(ResultObject(name + suffix, kind, dataset.SOPInstanceUID, file.getvalue()))
    return objects


def content_hash(result: pb.StudyResult, study: Study) -> str:
    """A digest of what the objects would say, and of whom. It seeds their UIDs.

    It is equal for each sending of a study, whatever the transfer syntax or the stamps of a PACS.
    """
    images = {(one.id, one.sop_instance_uid) for one in result.images if one.use != pb.IMAGE_USE_SKIPPED}
    findings = [stage.SerializeToString(deterministic=True) for stage in result.stages]
    with warnings.catch_warnings(action="ignore"):
        women = [
            [text(source_header, key) for key in IDENTIFYING] for source_header, _ in _women(result, study)
        ]
    making = (result.status, result.refusal, result.bundle.sha256, result.software_version)
    return hashlib.sha256(repr((making, sorted(images), findings, women)).encode()).hexdigest()


def _datasets(
    subject: Subject, study: Study, read_map: Callable[[str], bytes], kinds: Collection[Kind]
) -> Iterator[tuple[Kind, str, Dataset]]:
    if Kind.CAD_SR in kinds and subject.images:
        yield Kind.CAD_SR, Kind.CAD_SR, cad_sr(subject)
    if Kind.TID1500 in kinds:
        yield Kind.TID1500, Kind.TID1500, measurement_report(subject)
    if Kind.CAPTURES in kinds:
        for name, capture in captures(subject, read_map, lambda record: _pixels(study, record)):
            yield Kind.CAPTURES, name, capture


def _women(result: pb.StudyResult, study: Study) -> Iterator[tuple[Dataset, dict[str, Dataset]]]:
    """Each one's `source_header` and `images`. A study that holds several is refused, and each is told so."""
    latest: dict[object, StudyFile] = {}
    for file in study.files:
        if file.header.mammography and file.header.study_uid and not file.picture:
            latest.setdefault(file.header.sop_instance_uid or file.source, file)
    used = {record.sop_instance_uid for record in result.images if record.id}
    women: dict[str, list[StudyFile]] = {}
    for file in latest.values():
        if not used or file.header.sop_instance_uid in used:
            mixed = study.refusal == pb.REFUSAL_MIXED_PATIENTS
            women.setdefault(file.header.patient_id if mixed else "", []).append(file)
    for _, files in sorted(women.items()):
        headers = {file: _header(file) for file in files}
        source_header = max(
            files, key=lambda f: (not f.header.exclusion, f.header.revised, f.source.modified)
        )
        images = {
            header.SOPInstanceUID: header
            for header in headers.values()
            if all(len(values(header, key)) == 1 for key in _REFERRED_BY)
        }
        yield headers[source_header], images


def _header(file: StudyFile) -> Dataset:
    with file.source.open() as stream:
        return read_header_dataset(stream)


def _pixels(study: Study, record: pb.ImageRecord) -> Image:
    """From the copy that was screened, which is the latest sound one."""
    for file in study.candidates:
        if (file.header.sop_instance_uid or file.source.name) == (
            record.sop_instance_uid or record.file_name
        ):
            with suppress(InputError), file.source.open() as stream:
                return read_pixels(stream)
    raise InputError(f"{record.file_name} can no longer be read; screen the study again")
