"""Decides what becomes of each object that comes, by C-STORE or by DICOMweb."""

import errno
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom.uid import KeyObjectSelectionDocumentStorage

from bilatera.atomic import sync
from bilatera.dicom.dataset import MAX_FILE_BYTES
from bilatera.dicom.header import ImageHeader, read_header
from bilatera.dicom.kind import BREAST_ONLY
from bilatera.errors import InputError
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.spool import Spool, cut_short
from bilatera.pacs.studies import Studies


@dataclass
class Tally:
    """What has come of a study that is being pulled."""

    by_move: bool
    objects: int = 0
    mammograms: int = 0


class Arrivals:
    def __init__(self, spool: Spool, studies: Studies, metrics: BridgeMetrics, *, min_free_mb: float) -> None:
        self._spool, self._studies, self._metrics, self._min_free_mb = spool, studies, metrics, min_free_mb
        self.expected: dict[str, Tally] = {}

    @contextmanager
    def expecting(self, uid: str, *, by_move: bool) -> Iterator[Tally]:
        self.expected[uid] = Tally(by_move)
        try:
            yield self.expected[uid]
        finally:
            del self.expected[uid]

    def take(self, path: Path, sop_class: str, *, pulled: bool | None) -> str:
        """Keep a mammogram or obey a rejection note, on disk by the time this returns. Discard all else.

        Where the sender does not say whether it was `pulled`, it was if its study is being moved.
        Returns the study's UID. Raises `InputError` for a mammogram or a note that cannot be used.
        """
        outcome = "refused"
        try:
            header = _header(path, sop_class)
            tally = self.expected.get(header.study_uid)
            pulled = bool(tally and tally.by_move) if pulled is None else pulled
            if header.mammography:
                outcome = "kept" if self._keep(path, header, pulled=pulled) else "discarded"
            else:
                for uid in {uid for uid, _ in header.rejects}:
                    listed = [instance for study, instance in header.rejects if study == uid]
                    self._studies.reject(uid, listed, told=False)
                self._studies.prolong(header.study_uid)
                outcome = "rejection" if header.rejects else "discarded"
        finally:
            self._metrics.objects.labels(outcome).inc()
        if tally and pulled:
            tally.objects += 1
            tally.mammograms += outcome == "kept"
        return header.study_uid

    def _keep(self, path: Path, header: ImageHeader, *, pulled: bool) -> bool:
        if header.exclusion or header.raw:
            # The result lists it, but its pixels are never read.
            cut_short(path, header.length)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"a 2D image may have {MAX_FILE_BYTES >> 20} MiB at most")
        if self._spool.free_mb() < self._min_free_mb:
            raise OSError(errno.ENOSPC, "the spool's disk is nearly full")
        sync(path)
        with path.open("rb") as file:
            name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}.dcm"
        return self._studies.add(path, name, header, pulled=pulled)


def _header(path: Path, sop_class: str) -> ImageHeader:
    try:
        with path.open("rb") as file:
            header = read_header(file)
    except InputError:
        header = ImageHeader(mammography=False)
    if not header.study_uid and (header.mammography or sop_class in BREAST_ONLY):
        raise InputError("a damaged header, or no StudyInstanceUID")
    if sop_class == KeyObjectSelectionDocumentStorage and (not header.exclusion or header.exclusion.refused):
        raise InputError("a damaged key object, which may be a rejection note")
    return header
