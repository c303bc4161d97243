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
from bilatera.study.result import files_of
from bilatera.study.study import Study, StudyFile, by_patient, source_file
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
    """Make a result's objects. There are none for a study of pictures, which no PACS holds."""
    objects = []
    # pydicom would warn of each flaw in the attributes that are copied, and quote it.
    with warnings.catch_warnings(action="ignore"):
        for patient, (source_header, images) in enumerate(_patients(result, study)):
            subject = Subject(result, revision, source_header, images, patient)
            suffix = f"-{patient + 1}" if patient else ""
            for kind, name, dataset in _datasets(subject, study, read_map, kinds):
                dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
                objects.append(ResultObject(name + suffix, kind, dataset.SOPInstanceUID, file.getvalue()))
    return objects


def content_hash(result: pb.StudyResult, study: Study) -> str:
    """Hash what the objects would say, and of whom. The hash seeds their UIDs.

    It is equal for each sending of a study, whatever the transfer syntax or the stamps of a PACS.
    """
    images = {(one.id, one.sop_instance_uid) for one in result.images if one.use != pb.IMAGE_USE_SKIPPED}
    findings = [stage.SerializeToString(deterministic=True) for stage in result.stages]
    making = (result.status, result.refusal, result.bundle.sha256, result.software_version)
    return _hash((making, sorted(images), findings, _addressees(result, study)))


def addressee_hash(result: pb.StudyResult, study: Study) -> str:
    """Hash the patient and study attributes that the objects would carry."""
    return _hash(_addressees(result, study))


def _addressees(result: pb.StudyResult, study: Study) -> list[list[str]]:
    with warnings.catch_warnings(action="ignore"):
        return [[text(header, key) for key in IDENTIFYING] for header, _ in _patients(result, study)]


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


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


def _patients(result: pb.StudyResult, study: Study) -> Iterator[tuple[Dataset, dict[str, Dataset]]]:
    """Each patient's source header and images. A study that holds several is refused, and each is told so."""
    latest: dict[object, StudyFile] = {}
    for file in study.files:
        if file.header.mammography and file.header.study_uid and not file.picture:
            latest.setdefault(file.header.sop_instance_uid or file.source, file)
    used = {record.sop_instance_uid for record in result.images if record.id}
    listed = [file for file in latest.values() if not used or file.header.sop_instance_uid in used]
    withdrawn = study.withdrawn
    for files in by_patient(listed) if study.refusal == pb.REFUSAL_MIXED_PATIENTS else filter(None, [listed]):
        headers = {file: _header(file) for file in files}
        images = {
            header.SOPInstanceUID: header
            for header in headers.values()
            if all(len(values(header, key)) == 1 for key in _REFERRED_BY)
            and header.SOPInstanceUID not in withdrawn
        }
        yield headers[source_file(files)], images


def _header(file: StudyFile) -> Dataset:
    with file.source.open() as stream:
        return read_header_dataset(stream)


def _pixels(study: Study, record: pb.ImageRecord) -> Image:
    """Decode the copy that was screened, which is the latest sound one."""
    for file in files_of(study, record):
        if not file.header.exclusion:
            with suppress(InputError), file.source.open() as stream:
                return read_pixels(stream)
    raise InputError(f"{record.id} can no longer be read; screen the study again")
