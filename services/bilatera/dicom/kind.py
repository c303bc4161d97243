"""What kind of object a DICOM file holds, and whether that kind is screened."""

import re

from pydicom import uid
from pydicom.dataset import Dataset

from bilatera.dicom.dataset import code_string, text, values
from bilatera.dicom.projection import NotScreened, names_standard_view

OWN_MANUFACTURER = "Bilatera"
"""The Manufacturer of every result object that this product writes."""
OWN_RESULT = "one of Bilatera's own results"

_RAW = (
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
_TOMOSYNTHESIS = (
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
BREAST_ONLY = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    *_TOMOSYNTHESIS,
)
_CAPTURES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)
# Some anonymisers remove the SOP class.
_ANY_BODY_PART = (
    "",
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    *_CAPTURES,
)
_SPECIAL_TYPE = re.compile(
    r"STEREO\w*|TOMO_PROJ|TOMO_SCOUT|SUBTRACTION|ADDITION|HIGH_ENERGY|RECOMBINED|(PRE|POST)(FIRE|BIOPSY|MARKER)\w*"
)
_SYNTHETIC = re.compile(r"GENERATED_2D|\bC-VIEW|INTELLIGENT 2D|V-PREVIEW|INSIGHT[ _]?2D")
_SCANNED_FILM = ("DF", "SD", "SI", "")


def is_mammography(dataset: Dataset) -> bool:
    """Whether it is an X-ray image of a breast, screened or not."""
    if _is_own(dataset) or _sop_class(dataset) not in (*BREAST_ONLY, *_ANY_BODY_PART):
        return False
    hints = " ".join(
        code_string(dataset, k) for k in ("ViewPosition", "AcquisitionDeviceProcessingDescription")
    )
    return (
        _sop_class(dataset) in BREAST_ONLY
        or code_string(dataset, "Modality") == "MG"
        or (
            code_string(dataset, "BodyPartExamined") == "BREAST"
            and code_string(dataset, "Modality") not in ("US", "MR")
        )
        or bool(re.search(r"\b[LR]?(CC|MLO)\b|MAMMO", hints))
        or names_standard_view(dataset)
    )


def is_raw(dataset: Dataset) -> bool:
    return _sop_class(dataset) in _RAW or code_string(dataset, "PresentationIntentType") == "FOR PROCESSING"


def is_capture(dataset: Dataset) -> bool:
    return _sop_class(dataset) in _CAPTURES


def is_synthetic(dataset: Dataset) -> bool:
    return bool(
        _SYNTHETIC.search(f"{code_string(dataset, 'ImageType')} {code_string(dataset, 'SeriesDescription')}")
    )


def check_kind(dataset: Dataset) -> None:
    """Raise `NotScreened` for all but a single grey 2D mammogram of a woman."""
    types = code_string(dataset, "ImageType").split("\\")
    if _is_own(dataset):
        raise NotScreened(OWN_RESULT)
    if not is_mammography(dataset):
        raise NotScreened(f"not a mammogram: {uid.UID(_sop_class(dataset)).name or 'no SOP class'}")
    if code_string(dataset, "QualityControlImage") in ("YES", "BOTH"):
        raise NotScreened("a quality control image, by QualityControlImage (0028,0300)")
    tomosynthesis = _sop_class(dataset) in _TOMOSYNTHESIS or bool(
        {"TOMOSYNTHESIS", "TOMO", "VOLUME"} & set(types)
    )
    if int(dataset.get("NumberOfFrames") or 1) > 1 or (tomosynthesis and not is_synthetic(dataset)):
        raise NotScreened("a tomosynthesis volume or other series of frames; only 2D views are screened")
    special = [value for value in types if _SPECIAL_TYPE.fullmatch(value)]
    if special:
        raise NotScreened(f"not a screening view: ImageType (0008,0008) has {special[0]}")
    if any(float(factor) > 1.3 for factor in values(dataset, "EstimatedRadiographicMagnificationFactor")):
        raise NotScreened("a magnification view, by EstimatedRadiographicMagnificationFactor (0018,1114)")
    if code_string(dataset, "PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2", ""):
        raise NotScreened("a colour picture, not a mammogram")
    if is_capture(dataset) and code_string(dataset, "ConversionType") not in _SCANNED_FILM:
        raise NotScreened("a secondary capture that is no digitised film, by ConversionType (0008,0064)")


def _sop_class(dataset: Dataset) -> str:
    return text(dataset, "SOPClassUID")


def _is_own(dataset: Dataset) -> bool:
    return text(dataset, "Manufacturer").casefold() == OWN_MANUFACTURER.casefold()
