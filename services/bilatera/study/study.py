"""A study as its headers describe it. It is small, and no pixel has been read."""

import hashlib
import io
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import cast

from bilatera.dicom.header import Exclusion, ImageHeader
from bilatera.dicom.kind import OWN_RESULT
from bilatera.errors import InputError
from bilatera.study.source import Source
from bilatera.v1 import result_pb2 as pb

MAX_IMAGES = 200
MAX_STUDY_BYTES = 4 << 30

# Some public sets put a hash where the UID belongs. Either is safe as a folder's name.
_UID = re.compile(r"[0-9][0-9.]{0,127}|[0-9a-f]{32,64}")


@dataclass(frozen=True)
class StudyFile:
    source: Source
    header: ImageHeader
    picture: bool = False
    """Whether it is a PNG, JPEG, TIFF or PGM, whose header comes from a manifest."""


@dataclass(frozen=True)
class Study:
    uid: str
    """Empty only for input that could not be read far enough to tell."""
    name: str = ""
    """What the input called it, where that is no UID."""
    files: tuple[StudyFile, ...] = ()
    """Of several copies of an image, the latest comes first."""
    refusal: pb.Refusal = pb.REFUSAL_UNSPECIFIED
    refusal_reason: str = ""

    @classmethod
    def unreadable(cls, reason: str) -> "Study":
        return cls("", refusal=pb.REFUSAL_UNREADABLE_INPUT, refusal_reason=reason)

    @property
    def candidates(self) -> list[StudyFile]:
        """The files whose pixels are worth reading."""
        return [] if self.refusal else [file for file in self.files if not file.header.exclusion]

    @property
    def header(self) -> ImageHeader:
        """The header that speaks for the study."""
        ranked = sorted(
            self.files, key=lambda file: (bool(file.header.exclusion), not file.header.mammography)
        )
        return ranked[0].header if ranked else ImageHeader()

    def digest(self) -> str:
        """Changes with any image's content or name, or with how it is to be read."""
        digest = hashlib.sha256(f"{self.uid} {self.name} {self.refusal_reason}".encode())
        candidates = set(self.candidates)
        for file in self.files:
            if file.header.exclusion and file.header.exclusion.reason == OWN_RESULT:
                continue
            digest.update(repr((file.source.name, astuple(file.header))).encode())
            if file in candidates:
                digest.update(_content_digest(file.source))
        return digest.hexdigest()


def derived_uid(name: str) -> str:
    """A UID that depends on the name alone (PS3.5 B.2)."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}"


def assemble_study(name: str, files: Iterable[StudyFile]) -> Study:
    """Settle copies and raw images, and refuse what the headers already rule out."""
    settled = _with_raw_excluded(_with_copies_settled(files))
    is_uid = _UID.fullmatch(name) and ("." in name or not any(file.picture for file in settled))
    study = Study(name if is_uid else derived_uid(name), "" if is_uid else name, tuple(settled))

    patients = {
        file.header.patient_id
        for file in settled
        if file.header.exclusion != _REPLACED and (file.header.patient_id or not file.header.exclusion)
    }
    images = {file.header.sop_instance_uid or str(file.source): file for file in study.candidates}.values()
    size = sum(
        max(f.source.size, f.header.rows * f.header.columns * f.header.bytes_per_pixel) for f in images
    )
    if images and len(patients) > 1:
        reason = (
            f"{len(patients)} patients in one study, by PatientID (0010,0020) or the manifest; correct them"
        )
        return replace(study, refusal=pb.REFUSAL_MIXED_PATIENTS, refusal_reason=reason)
    if len(images) > MAX_IMAGES:
        reason = (
            f"{len(images)} 2D images is over the limit of {MAX_IMAGES} a study; send the screening views"
        )
        return replace(study, refusal=pb.REFUSAL_OVER_LIMIT, refusal_reason=reason)
    if size > MAX_STUDY_BYTES:
        reason = (
            f"{size / 2**30:.1f} GiB of 2D images is over the limit of {MAX_STUDY_BYTES >> 30} GiB a study"
        )
        return replace(study, refusal=pb.REFUSAL_OVER_LIMIT, refusal_reason=reason)
    return study


_REPLACED = Exclusion("replaced by a later copy with the same SOPInstanceUID (0008,0018)", refused=False)


def _with_copies_settled(files: Iterable[StudyFile]) -> list[StudyFile]:
    """A later copy whose header differs replaces an earlier one.

    Copies with equal headers all stay, latest first, so that a sound one can stand in for one that
    was cut short.
    """
    copies = defaultdict(list)
    for file in files:
        copies[file.header.sop_instance_uid].append(file)
    settled = sorted(copies.pop("", []), key=lambda file: (file.source.name, repr(file.header)))
    for _, same_uid in sorted(copies.items()):
        same_uid.sort(key=_recency, reverse=True)
        settled += [f if f.header == same_uid[0].header else _excluded(f, _REPLACED) for f in same_uid]
    return settled


def _recency(file: StudyFile) -> tuple[bool, str, float, str]:
    """A header that ends before the image's size was cut short, and corrects nothing."""
    return file.header.rows > 0, file.header.revised, file.source.modified, str(file.source)


def _with_raw_excluded(files: Sequence[StudyFile]) -> list[StudyFile]:
    shown = {(f.header.side, f.header.view) for f in files if not f.header.exclusion and not f.header.raw}
    beside = Exclusion("raw (FOR PROCESSING); the FOR PRESENTATION image of this view serves", refused=False)
    alone = Exclusion("raw (FOR PROCESSING); send the FOR PRESENTATION image", refused=True)
    return [
        _excluded(f, beside if (f.header.side, f.header.view) in shown else alone)
        if f.header.raw and not f.header.exclusion
        else f
        for f in files
    ]


def _excluded(file: StudyFile, exclusion: Exclusion) -> StudyFile:
    return replace(file, header=replace(file.header, exclusion=exclusion))


def _content_digest(source: Source) -> bytes:
    try:
        with source.open() as file:
            return hashlib.file_digest(cast(io.BufferedIOBase, file), "sha256").digest()
    except InputError:
        return b"damaged"
