"""A PACS that the bridge calls, whichever protocol it speaks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydicom.dataset import Dataset

RETURN_KEYS = ("StudyInstanceUID", "AccessionNumber", "StudyDate", "StudyTime", "ModalitiesInStudy")
MAX_MATCHES = 20_000


@dataclass(frozen=True)
class Matches:
    studies: list[Dataset]
    cut_short: bool
    """Whether the PACS said that it has more."""


class Peer(Protocol):
    """Every method raises `Outage` while the PACS is away, and `SetupError` if it will not serve us."""

    moves: bool
    """Whether retrieved objects come to the DICOM port."""

    def find(self, keys: Mapping[str, str], *, enough: int = MAX_MATCHES) -> Matches:
        """The studies that match, with their `RETURN_KEYS`. The list is cut short at `enough`."""

    def retrieve(self, uid: str) -> int:
        """Bring a study to `Arrivals`, and count its objects. Raises `InputError` if some did not come."""

    def store(self, files: Sequence[Path]) -> Iterator[str]:
        """For each file in turn: nothing if it is stored, else why it was refused."""
