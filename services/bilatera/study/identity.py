"""Tells whether two sendings of a study hold the same images."""

import hashlib
from dataclasses import astuple

from bilatera.dicom.dataset import read_file_meta
from bilatera.study.study import Study, StudyFile


def images_digest(study: Study) -> str:
    """A digest of what bears on the scores.

    File names, the order of files, exact copies, skipped objects and the DICOM file meta, which every
    sender writes anew, do not count.
    """
    candidates = set(study.candidates)
    counted = [file for file in study.files if not file.header.exclusion or file.header.exclusion.refused]
    digests = {file: _file_digest(file, with_content=file in candidates) for file in counted}
    # The sort is stable, so copies under one UID keep their order, which says which of them serves.
    counted.sort(key=lambda file: file.header.sop_instance_uid or digests[file])
    parts = [study.uid, str(study.refusal), *dict.fromkeys(digests[file] for file in counted)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _file_digest(file: StudyFile, *, with_content: bool) -> str:
    digest = hashlib.sha256(repr(astuple(file.header)).encode())
    if with_content:
        with file.source.open() as stream:
            if not file.picture:
                read_file_meta(stream)
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
