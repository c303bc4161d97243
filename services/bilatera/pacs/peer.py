"""A PACS that the bridge calls, whichever protocol it speaks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydicom.dataset import Dataset

from bilatera.errors import Outage

RETURN_KEYS = ("StudyInstanceUID", "AccessionNumber", "StudyDate", "StudyTime", "ModalitiesInStudy")
MAX_MATCHES = 20_000


@dataclass(frozen=True)
class Matches:
    studies: list[Dataset]
    cut_short: bool
    """Whether the PACS said that it has more."""


@dataclass(frozen=True)
class Refusal:
    """Why an object does not count as stored."""

    cause: str
    may_be_stored: bool = False


class NoAnswer(Outage):
    """A request went out, so the PACS may have acted on it."""


class Peer(Protocol):
    """Every method raises `Outage` while the PACS is down, and `SetupError` if it will not serve us."""

    moves: bool
    """Whether retrieved objects come to the DICOM port."""

    def find(self, keys: Mapping[str, str], *, enough: int = MAX_MATCHES) -> Matches:
        """The studies that match, with their `RETURN_KEYS`. The list is cut short at `enough`."""

    def retrieve(self, uid: str) -> int:
        """Bring a study to `Arrivals`, and count its objects. Raises `InputError` if some did not come."""

    def store(self, files: Iterable[Path]) -> Iterator[Refusal | None]:
        """Send the files, taking each just before it goes. Yields None for one that is stored."""
