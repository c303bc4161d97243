"""Small studies of different women, and the corrections that a hospital makes to them."""

import copy
import itertools

from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, KeyObjectSelectionDocumentStorage, generate_uid

from bilatera.dicom.phantom import write_study
from tests.support import changed, code, item, phantom, with_pixels

ALL_VIEWS = "L-CC L-MLO R-CC R-MLO"
FILED_UNDER = ("StudyInstanceUID", "AccessionNumber", "PatientID", "PatientName", "PatientBirthDate")

_serials = itertools.count(1)


def filing(name, **attributes):
    """The attributes of a new study of the patient with this name."""
    return {
        "StudyInstanceUID": generate_uid(),
        "AccessionNumber": f"ACC-{name}",
        "PatientID": f"ID-{name}",
        "PatientName": f"{name}^Test",
        "PatientBirthDate": "19600101",
    } | attributes


def exposure(view, *, mass=False, **attributes):
    """A new image with pixels of its own. `flagging_bundle` flags only a study with a left `mass`."""
    serial, image = next(_serials), phantom(spacing_mm=1.6, findings=mass)[view]
    pixels = image.pixel_array.astype(int)
    pixels[-1, :24] ^= [serial >> bit & 1 for bit in range(24)]
    uids = {"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    return changed(with_pixels(image, pixels), InstanceNumber=serial, **uids | attributes)


def exam(name, views=ALL_VIEWS, *, mass=False, **attributes):
    attributes = filing(name, **attributes)
    return {view: exposure(view, mass=mass, **attributes) for view in views.split()}


def filed(images):
    """The attributes that say whose study these images are."""
    image = next(iter(images.values()))
    return {keyword: image.get(keyword) for keyword in FILED_UNDER}


def edited(images, views=ALL_VIEWS, **attributes):
    """Copies of some views, with other attributes."""
    return {view: changed(copy.deepcopy(one), **attributes) for view, one in images.items() if view in views}


def rejection_note(*images, title="113001"):
    """A Key Object Selection that withdraws images of one study (IHE IOCM)."""

    def reference(image):
        return [item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)]

    series = [item(SeriesInstanceUID=i.SeriesInstanceUID, ReferencedSOPSequence=reference(i)) for i in images]
    note = item(
        **filed({"": images[0]}),
        SOPClassUID=KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        Modality="KO",
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[code(title, "DCM", "Rejected")],
        CurrentRequestedProcedureEvidenceSequence=[
            item(StudyInstanceUID=images[0].StudyInstanceUID, ReferencedSeriesSequence=series)
        ],
        ContentSequence=[
            item(RelationshipType="CONTAINS", ValueType="IMAGE", ReferencedSOPSequence=reference(image))
            for image in images
        ],
    )
    note.file_meta = FileMetaDataset()
    note.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return note


def saved(folder, *studies):
    """A new subfolder with these images."""
    folder = folder / f"in-{next(_serials)}"
    for number, study in enumerate(studies):
        write_study(study, folder / str(number))
    return folder


def is_flagged(row):
    """Whether a row of summary.csv has a flag."""
    return float(row["priority"] or 0) >= 0.5


def holding(folder, *texts):
    """The files under a folder whose names or bytes hold any of the texts."""
    found = []
    for path in folder.rglob("*"):
        try:
            content = str(path.relative_to(folder)).encode() + path.read_bytes()
        except (IsADirectoryError, FileNotFoundError):
            continue
        if any(text.encode() in content for text in texts):
            found.append(str(path.relative_to(folder)))
    return found
