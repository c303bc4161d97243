"""A study's identity, and the rule for when a stored result may be reused.

docs/api.md defines the identity for clients in other languages.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from bilatera import __version__
from bilatera.dicom.dataset import read_file_meta
from bilatera.errors import InputError
from bilatera.study.study import Study, StudyFile
from bilatera.v1 import result_pb2 as pb

IDENTITY_VERSION = 1


@dataclass(frozen=True)
class Fingerprint:
    """The SHA-256 of a file's attributes and of its pixels. All of a picture counts as pixels."""

    header: str = ""
    pixels: str = ""


Fingerprints = Mapping[StudyFile, Fingerprint]


def fingerprints(study: Study) -> Fingerprints:
    """Hash each file that is to be screened."""
    return {file: fingerprint(file) for file in study.candidates}


def fingerprint(file: StudyFile) -> Fingerprint:
    """Hash a file without its file meta, which every sender writes anew. Empty for a damaged zip member."""
    syntax = file.header.transfer_syntax
    try:
        with file.source.open() as stream:
            if file.picture:
                return Fingerprint(pixels=_sha256_of_rest(stream))
            read_file_meta(stream)
            if syntax == DeflatedExplicitVRLittleEndian:
                return Fingerprint(pixels=_sha256_of_rest(stream))
            tag_and_length = 8 if syntax == ImplicitVRLittleEndian else 12
            # A damaged element can claim gigabytes, and a read reserves all that it is asked for.
            end = min(file.header.length, file.source.size)
            header = stream.read(max(end - stream.tell(), 0) + tag_and_length)
            return Fingerprint(hashlib.sha256(header).hexdigest(), _sha256_of_rest(stream))
    except InputError:
        return Fingerprint()


def study_identity(study: Study, hashes: Fingerprints | None = None) -> str:
    """Hash all that bears on a study's result.

    File names, the order of files, exact copies and skipped objects do not count.
    """
    hashes = fingerprints(study) if hashes is None else hashes
    lines = [(file.header.sop_instance_uid, _line(file, hashes)) for file in study.files]
    # The sort is stable, so copies under one UID keep their order, which says which of them serves.
    lines.sort(key=lambda entry: entry[0] or entry[1])
    document = [
        f"bilatera-study-identity {IDENTITY_VERSION}",
        f"study_instance_uid={study.uid}",
        f"patient_id={study.patient.id}",
        *dict.fromkeys(line for _, line in lines if line),
    ]
    return hashlib.sha256("".join(f"{line}\n" for line in document).encode()).hexdigest()


def is_reusable(result: pb.StudyResult, identity: str, bundle_sha256: str) -> bool:
    """Whether screening the study with this identity and bundle would give the result again.

    A refusal, of the study or of one image, is always tried again: a decoder may have been installed since.
    """
    return (
        result.status in (pb.STUDY_STATUS_SCREENED, pb.STUDY_STATUS_PARTIAL)
        and all(image.use != pb.IMAGE_USE_REFUSED for image in result.images)
        and (result.input_digest, result.bundle.sha256) == (identity, bundle_sha256)
        and result.software_version == __version__
    )


def _line(file: StudyFile, hashes: Fingerprints) -> str:
    header, uid = file.header, f"sop_instance_uid={file.header.sop_instance_uid}"
    if header.exclusion and header.exclusion.withdrawn:
        return f"withdrawn {uid}"
    if file not in hashes:
        return f"refused {uid}" if not header.exclusion or header.exclusion.refused else ""
    pixels = f"pixel_data_sha256={hashes[file].pixels}"
    if not file.picture:
        return f"image {uid} header_sha256={hashes[file].header} {pixels}"
    down, across = (round(millimetres * 1e6) for millimetres in header.spacing_mm or (0, 0))
    spacing = f"row_spacing_nm={down} column_spacing_nm={across}"
    return f"picture side={header.side} view={header.view} {spacing} {pixels}"


def _sha256_of_rest(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := stream.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()
