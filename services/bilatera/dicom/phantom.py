"""The phantom as Digital Mammography X-Ray Images, for the demo and for tests."""

from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from bilatera.imaging.phantom import FIELD_MM, phantom_view
from bilatera.imaging.types import Side, View

_VIEW_CODES = {View.CC: ("399162004", "cranio-caudal"), View.MLO: ("399368009", "medio-lateral oblique")}


def phantom_study(*, seed: int = 0, spacing_mm: float = 0.4, findings: bool = True) -> dict[str, Dataset]:
    """The four views by name, from "L-CC" to "R-MLO". Each seed is another woman."""
    return {
        f"{side}-{view}": _image(side, view, seed, spacing_mm, findings) for side in Side for view in View
    }


def write_study(study: dict[str, Dataset], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, dataset in study.items():
        dataset.save_as(folder / f"{name}.dcm", enforce_file_format=True)


def _image(side: Side, view: View, seed: int, spacing_mm: float, findings: bool) -> Dataset:
    def stable_uid(*parts: object) -> uid.UID:
        return uid.generate_uid(
            entropy_srcs=[repr(("phantom", seed, spacing_mm, findings, *map(str, parts)))]
        )

    rows, columns = (round(length / spacing_mm) for length in FIELD_MM)
    pixels = phantom_view(side, view, (rows, columns), seed=seed, findings=findings)
    view_code = _code(*_VIEW_CODES[view])
    view_code.ViewModifierCodeSequence = []
    unknown = (
        "PatientBirthDate",
        "ReferringPhysicianName",
        "StudyID",
        "DetectorType",
        "AcquisitionContextSequence",
    )
    attributes = dict.fromkeys(unknown) | {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "SOPInstanceUID": stable_uid(side, view),
        "StudyInstanceUID": stable_uid(),
        "SeriesInstanceUID": stable_uid("series", side, view),
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientName": "Phantom^Generated",
        "PatientID": f"PHANTOM-{seed}",
        "PatientSex": "F",
        "AccessionNumber": f"P{seed:06}",
        "StudyDate": "20260101",
        "StudyTime": "090000",
        "Modality": "MG",
        "Manufacturer": "Generated",
        "ManufacturerModelName": "phantom",
        "SeriesNumber": 1 + (side is Side.LEFT) + 2 * (view is View.MLO),
        "InstanceNumber": 1,
        "ImageType": ["DERIVED", "PRIMARY", ""],
        "PresentationIntentType": "FOR PRESENTATION",
        "BodyPartExamined": "BREAST",
        "AnatomicRegionSequence": [_code("76752008", "Breast")],
        "OrganExposed": "BREAST",
        "PositionerType": "MAMMOGRAPHIC",
        "ImageLaterality": side.value,
        "ViewPosition": view.value,
        "ViewCodeSequence": [view_code],
        "PatientOrientation": ["A" if side is Side.LEFT else "P", "F" * (view is View.MLO) + side.other],
        "BreastImplantPresent": "NO",
        "ImagerPixelSpacing": [f"{FIELD_MM[0] / rows:.6g}", f"{FIELD_MM[1] / columns:.6g}"],
        "BurnedInAnnotation": "NO",
        "LossyImageCompression": "00",
        "PixelIntensityRelationship": "LOG",
        "PixelIntensityRelationshipSign": -1,
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
        "RescaleType": "US",
        "WindowCenter": 2048,
        "WindowWidth": 4096,
        "PresentationLUTShape": "IDENTITY",
    }
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(
        np.rint(pixels * 4095).astype(np.uint16), "MONOCHROME2", 12, generate_instance_uid=False
    )
    return dataset


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "SCT", meaning
    return item
