"""Rejection notes, by which a PACS withdraws images (IHE IOCM; PS3.16 TID 2010)."""

from pydicom.dataset import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage

from bilatera.dicom.dataset import text, values

MAX_UID_LENGTH = 128
"""Twice the standard's, which some anonymisers exceed."""

# Rejected for quality, for patient safety, and for a wrong worklist entry. A note titled 113039 says
# only that the archive's retention time has passed, and finds no fault with the images.
_TITLES = ("113001", "113037", "113038")


def is_rejection_note(dataset: Dataset) -> bool:
    return text(dataset, "SOPClassUID") == KeyObjectSelectionDocumentStorage and any(
        text(title, "CodeValue") in _TITLES for title in values(dataset, "ConceptNameCodeSequence")
    )


def rejected_instances(note: Dataset) -> tuple[tuple[str, str], ...]:
    """The StudyInstanceUID and SOPInstanceUID of each instance that a note lists."""
    own_study = text(note, "StudyInstanceUID")
    studies = {uid: own_study for item in values(note, "ContentSequence") for uid in _referenced(item)}
    for study in values(note, "CurrentRequestedProcedureEvidenceSequence"):
        for series in values(study, "ReferencedSeriesSequence"):
            studies |= dict.fromkeys(_referenced(series), text(study, "StudyInstanceUID") or own_study)
    return tuple((study, uid) for uid, study in studies.items() if 0 < len(uid) <= MAX_UID_LENGTH and study)


def _referenced(item: Dataset) -> list[str]:
    return [text(one, "ReferencedSOPInstanceUID") for one in values(item, "ReferencedSOPSequence")]
