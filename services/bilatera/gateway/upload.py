"""A study on disk as the parts of an upload."""

import warnings
from collections.abc import Iterator

from bilatera.dicom.dataset import read_header_dataset
from bilatera.errors import InputError
from bilatera.study.result import SIDES, VIEWS
from bilatera.study.study import Study, StudyFile
from bilatera.v1 import service_pb2 as api

CHUNK_BYTES = 1 << 20


def upload_parts(study: Study, priority: api.Priority, batch: str) -> Iterator[api.SubmitStudyRequest]:
    """Of a DICOM file whose pixels will not be read, such as a tomosynthesis volume, only the header goes."""
    name = (study.name or study.uid) if study.files[0].picture else ""
    yield api.SubmitStudyRequest(
        start=api.StudyStart(file_count=len(study.files), priority=priority, batch=batch, study_name=name)
    )
    candidates = set(study.candidates)
    for file in reversed(study.files):  # The latest copy of an image must go last.
        header, start = file.header, api.FileStart(name=file.source.name or "unnamed")
        if file.picture and header.exclusion:
            start.unusable.CopyFrom(
                api.Unusable(reason=header.exclusion.reason, refused=header.exclusion.refused)
            )
        elif file.picture:
            down, across = header.spacing_mm or (0, 0)
            start.picture.CopyFrom(
                api.Picture(
                    side=SIDES[header.side],
                    view=VIEWS[header.view],
                    row_spacing_mm=down,
                    column_spacing_mm=across,
                    patient_id=header.patient_id,
                )
            )
            start.size = file.source.size
        else:
            start.size = file.source.size if file in candidates else header_size(file)
        yield api.SubmitStudyRequest(file=start)
        if start.size:
            yield from _chunks(file, start.size, whole=file in candidates)


def header_size(file: StudyFile) -> int:
    with file.source.open() as stream, warnings.catch_warnings(action="ignore"):
        read_header_dataset(stream)
        return min(stream.tell(), file.source.size)


def _chunks(file: StudyFile, size: int, *, whole: bool) -> Iterator[api.SubmitStudyRequest]:
    with file.source.open() as stream:
        while size and (chunk := stream.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield api.SubmitStudyRequest(chunk=chunk)
        if size or (whole and stream.read(1)):
            raise InputError(f"{file.source.name} changed while it was sent; submit it again")
