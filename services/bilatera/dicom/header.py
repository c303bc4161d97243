"""Reads a file's header into a record that says whether the image can be screened."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO

from pydicom.dataset import Dataset

from bilatera.dicom import kind
from bilatera.dicom.dataset import code_string, holder, read_header_dataset, text, transfer_syntax, values
from bilatera.dicom.projection import NotScreened, Orientation, read_orientation, read_projection, read_side
from bilatera.dicom.rejection import is_rejection_note, rejected_instances
from bilatera.errors import InputError
from bilatera.imaging.types import Side, View

MAX_PIXELS = 100_000_000
MAX_SPACING_MM = 2.0
# A stereotactic field is about 100 mm long, the smallest full detector 230 mm and the largest 310 mm.
MIN_FIELD_MM, MAX_FIELD_MM = 105, 500


@dataclass(frozen=True)
class Exclusion:
    """Why an image is not used."""

    reason: str
    refused: bool
    """Whether it was meant for screening, so that the study is at best partial. Otherwise it is skipped."""
    withdrawn: bool = False
    """Whether a correction has taken it out of the study."""

    @classmethod
    def of(cls, error: InputError) -> "Exclusion":
        return cls(str(error), refused=not isinstance(error, NotScreened))


@dataclass(frozen=True)
class ImageHeader:
    """What screening needs of a header. Without an `exclusion`, it is a 2D view with a side and a view."""

    study_uid: str = ""
    sop_instance_uid: str = ""
    patient_id: str = field(default="", repr=False)
    patient_id_issuer: str = field(default="", repr=False)
    patient_name: str = field(default="", repr=False)
    patient_birth_date: str = field(default="", repr=False)
    accession_number: str = field(default="", repr=False)
    study_date: str = ""
    scanner: str = ""
    acquired: str = ""
    """When the exposure was made, as text that sorts by time."""
    revised: str = ""
    """When this copy was last made or corrected, likewise."""
    mammography: bool = True
    exclusion: Exclusion | None = None
    side: Side | None = None
    view: View | None = None
    rows: int = 0
    columns: int = 0
    bytes_per_pixel: int = 2
    spacing_mm: tuple[float, float] | None = None
    orientation: Orientation = field(default_factory=Orientation)
    raw: bool = False
    synthetic: bool = False
    partial: bool = False
    implant: bool = False
    implant_displaced: bool = False
    rejects: tuple[tuple[str, str], ...] = ()
    """For a rejection note, the StudyInstanceUID and SOPInstanceUID of each instance that it lists."""
    transfer_syntax: str = field(default="", compare=False)
    length: int = field(default=0, compare=False)
    """How many of the file's bytes must be kept for this header to be read again."""


def read_header(file: IO[bytes], defaults: Mapping[str, str] | None = None) -> ImageHeader:
    """Read a DICOM file's header.

    Raises `InputError` only if not even its identifiers can be read; other faults become an `exclusion`.
    `defaults` gives values, by keyword, for attributes that the file lacks.
    """
    header = None
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_header_dataset(file)
            length = file.tell()
            for keyword, value in (defaults or {}).items():
                setattr(dataset, keyword, text(dataset, keyword) or value)
            header = replace(_identity(dataset), transfer_syntax=transfer_syntax(dataset), length=length)
            with suppress(InputError):
                header = replace(header, side=read_side(dataset) if header.mammography else None)
            return _classified(header, dataset)
    except Exception as error:  # pydicom raises every kind of error on a damaged file
        damaged = InputError(f"the DICOM header is damaged ({type(error).__name__}); send the file again")
        if header is None:
            raise damaged from error
        return replace(header, exclusion=Exclusion.of(error if isinstance(error, InputError) else damaged))


def check_size(rows: int, columns: int, spacing_mm: tuple[float, float] | None) -> None:
    """Refuse, before any pixel is read, what is too large to decode or the wrong size for a breast."""
    if rows * columns > MAX_PIXELS:
        raise InputError(f"{rows} x {columns} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if spacing_mm:
        height, width = rows * spacing_mm[0], columns * spacing_mm[1]
        if max(spacing_mm) > MAX_SPACING_MM:
            raise InputError(
                f"pixels of {max(spacing_mm):.1f} mm are too coarse; send the image at full size"
            )
        if not MIN_FIELD_MM <= max(height, width) <= MAX_FIELD_MM:
            fault = "small for a breast" if max(height, width) < MIN_FIELD_MM else "large for a mammogram"
            raise InputError(
                f"a field of {height:.0f} x {width:.0f} mm is too {fault}; check the pixel spacing"
            )


def _identity(dataset: Dataset) -> ImageHeader:
    date = re.sub(r"\D", "", text(dataset, "StudyDate"))
    return ImageHeader(
        study_uid=text(dataset, "StudyInstanceUID"),
        sop_instance_uid=text(dataset, "SOPInstanceUID"),
        patient_id=text(dataset, "PatientID"),
        patient_id_issuer=text(dataset, "IssuerOfPatientID"),
        patient_name=text(dataset, "PatientName"),
        patient_birth_date=text(dataset, "PatientBirthDate"),
        accession_number=text(dataset, "AccessionNumber"),
        study_date=f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else "",
        scanner=f"{text(dataset, 'Manufacturer')} {text(dataset, 'ManufacturerModelName')}".strip(),
        acquired=_moment(dataset, "Acquisition") or _moment(dataset, "Content"),
        revised=max(_moment(dataset, event) for event in ("InstanceCoercion", "InstanceCreation", "Content")),
        mammography=kind.is_mammography(dataset),
    )


def _classified(header: ImageHeader, dataset: Dataset) -> ImageHeader:
    if is_rejection_note(dataset):
        if not (rejects := rejected_instances(dataset)):
            raise InputError("a rejection note that lists no image, or was cut short; send it again")
        return replace(header, rejects=rejects, exclusion=Exclusion("a rejection note", refused=False))
    header = replace(
        header,
        rows=int(dataset.get("Rows") or 0),
        columns=int(dataset.get("Columns") or 0),
        bytes_per_pixel=(int(dataset.get("BitsAllocated") or 16) + 7) // 8,
        spacing_mm=_spacing(dataset),
        raw=kind.is_raw(dataset),
        synthetic=kind.is_synthetic(dataset),
        implant=code_string(dataset, "BreastImplantPresent") == "YES",
    )
    try:
        if header.mammography and min(header.rows, header.columns) <= 0:
            raise InputError(
                "no Rows (0028,0010) and Columns (0028,0011): the file is truncated; send it again"
            )
        kind.check_kind(dataset)
        has_view = values(dataset, "ViewCodeSequence") or values(dataset, "ViewPosition")
        if kind.is_capture(dataset) and not (header.side and has_view):
            raise NotScreened("a secondary capture without both side and view")
        projection, side = read_projection(dataset), read_side(dataset)
        header = replace(
            header,
            view=projection.view,
            partial=projection.partial,
            implant_displaced=projection.implant_displaced,
            orientation=read_orientation(dataset, side, projection.view),
        )
        check_size(header.rows, header.columns, header.spacing_mm)
        if (
            len(field_mm := values(dataset, "FieldOfViewDimensions")) == 2
            and 0 < max(field_mm) < MIN_FIELD_MM
        ):
            raise InputError(
                "FieldOfViewDimensions (0018,1149) is too small for a breast; send the full view"
            )
    except InputError as error:
        return replace(header, exclusion=Exclusion.of(error))
    return header


def _spacing(dataset: Dataset) -> tuple[float, float] | None:
    for keyword, macro in (
        ("ImagerPixelSpacing", "FramePixelDataPropertiesSequence"),
        ("PixelSpacing", "PixelMeasuresSequence"),
    ):
        spacing = [float(value or 0) for value in values(holder(dataset, keyword, macro), keyword)]
        if spacing and all(value > 0 for value in spacing):
            return spacing[0], spacing[-1]
    return None


def _moment(dataset: Dataset, event: str) -> str:
    """An event's DateTime, else its Date and Time, as YYYYMMDDHHMMSS and any fraction."""
    if whole := text(dataset, f"{event}DateTime"):
        return re.sub(r"[+-]\d{4}$|\.", "", whole).ljust(20, "0")
    date, time = (re.sub(r"\D", "", text(dataset, f"{event}{part}")) for part in ("Date", "Time"))
    if not date and not time:
        return ""
    return ((date or text(dataset, "StudyDate")).ljust(8, "0") + time).ljust(20, "0")
