"""Decides what becomes of each object that comes, by C-STORE or by DICOMweb."""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydicom.uid import KeyObjectSelectionDocumentStorage

from bilatera.dicom.dataset import MAX_FILE_BYTES
from bilatera.dicom.header import ImageHeader, read_header
from bilatera.dicom.kind import BREAST_ONLY
from bilatera.errors import InputError
from bilatera.pacs.incoming import Incoming, Transfer, needs_pixels
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.studies import Studies
from bilatera.runtime.logs import log


@dataclass
class Tally:
    """What has come of a study that is being pulled."""

    by_move: bool
    objects: int = 0
    mammograms: int = 0
    named: int = 0
    """The objects that said that they answer the pull."""
    last_object: float = field(default_factory=time.monotonic)
    """When it came, or when the pull began."""

    def shows_forwarding(self, sent: int) -> bool:
        """Whether images that named no originator came unasked. `sent` is the PACS's count, or 0 without one.

        A PACS names the originator in all objects of its moves, or in none.
        """
        return self.by_move and bool(self.named or 0 < sent < self.objects)


class Arrivals:
    def __init__(self, incoming: Incoming, studies: Studies, metrics: BridgeMetrics) -> None:
        self.incoming, self._studies, self._metrics = incoming, studies, metrics
        self.expected: dict[str, Tally] = {}
        self._pull_ended = threading.Condition()

    @contextmanager
    def expecting(self, uid: str, *, by_move: bool) -> Iterator[Tally]:
        """A second pull of a study waits for the first, since their objects could not be told apart."""
        with self._pull_ended:
            self._pull_ended.wait_for(lambda: uid not in self.expected)
            self.expected[uid] = Tally(by_move)
        try:
            yield self.expected[uid]
        finally:
            with self._pull_ended:
                del self.expected[uid]
                self._pull_ended.notify_all()

    def take(self, transfer: Transfer, sop_class: str, *, pulled: bool | None) -> str:
        """Keep a mammogram or obey a rejection note, on disk by the time this returns. Discard all else.

        Where the sender does not say whether it was `pulled`, it was if its study is being moved.
        Returns the study's UID. Raises `InputError` for a mammogram or a note that cannot be used.
        """
        outcome = "refused"
        try:
            header = _header(transfer, sop_class)
            tally = self.expected.get(header.study_uid)
            if presumed := pulled is None:
                pulled = bool(tally and tally.by_move)
            if header.mammography:
                kept = self._keep(transfer, header, pulled=bool(pulled), presumed=presumed)
                outcome = "kept" if kept else "discarded"
            else:
                for uid in {uid for uid, _ in header.rejects}:
                    listed = [instance for study, instance in header.rejects if study == uid]
                    self._studies.reject(uid, listed, told=False)
                self._studies.prolong(header.study_uid)
                outcome = "rejection" if header.rejects else "discarded"
        finally:
            transfer.close()
            self._metrics.objects.labels(outcome).inc()
        if tally and pulled:
            tally.objects, tally.last_object = tally.objects + 1, time.monotonic()
            tally.mammograms += outcome == "kept"
            tally.named += not presumed
        return header.study_uid

    def note_broken(self, *, sender: str) -> None:
        """An object has not come whole."""
        self._metrics.objects.labels("broken").inc()
        log("transfer broken", logging.WARNING, sender=sender)

    def _keep(self, transfer: Transfer, header: ImageHeader, *, pulled: bool, presumed: bool) -> bool:
        # The result lists an image whose pixels are never read, so its header is kept.
        length = transfer.size if needs_pixels(header) else min(header.length, transfer.size)
        if length > MAX_FILE_BYTES:
            raise InputError(f"a 2D image may have {MAX_FILE_BYTES >> 20} MiB at most")
        transfer.save(length)
        with transfer.path.open("rb") as file:
            name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}.dcm"
        return self._studies.add(transfer.path, name, header, pulled=pulled, presumed=presumed)


def _header(transfer: Transfer, sop_class: str) -> ImageHeader:
    try:
        with transfer.open() as file:
            header = read_header(file)
    except InputError:
        header = ImageHeader(mammography=False)
    if not header.study_uid and (header.mammography or sop_class in BREAST_ONLY):
        raise InputError("a damaged header, or no StudyInstanceUID")
    if sop_class == KeyObjectSelectionDocumentStorage and (not header.exclusion or header.exclusion.refused):
        raise InputError("a damaged key object, which may be a rejection note")
    return header
