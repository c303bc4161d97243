"""Whose images they are, as far as their headers tell."""

import hashlib
import re
import unicodedata
from typing import NamedTuple

from bilatera.dicom.header import ImageHeader


class Patient(NamedTuple):
    """What tells one patient from another. An empty field is unknown."""

    id: str = ""
    issuer: str = ""
    name: str = ""
    birth_date: str = ""

    @classmethod
    def of(cls, header: ImageHeader) -> "Patient":
        """Take the family and given name alone, without case, accents or punctuation, which systems vary."""
        alphabetic = next(filter(None, header.patient_name.split("=")), "")
        letters = unicodedata.normalize("NFKD", "".join(alphabetic.split("^")[:2])).casefold()
        birth_date = re.sub(r"\D", "", header.patient_birth_date)
        name = "".join(filter(str.isalnum, letters))
        return cls(header.patient_id, header.patient_id_issuer, name, birth_date)

    def conflicts_with(self, other: "Patient") -> bool:
        """Whether they differ in a field that both have."""
        return any(own and theirs and own != theirs for own, theirs in zip(self, other, strict=True))

    def matches(self, other: "Patient") -> bool:
        """Whether they are known to be one patient: by their ID, with nothing against it."""
        return bool(self.id) and self.id == other.id and not self.conflicts_with(other)

    def hashed(self, study_uid: str) -> "Patient":
        """A form to store, which compares as this one does within the study."""
        hashes = (hashlib.sha256(f"{study_uid} {field}".encode()).hexdigest()[:16] for field in self)
        return Patient(*(digest if field else "" for field, digest in zip(self, hashes, strict=True)))
