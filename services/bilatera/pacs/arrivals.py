"""Decides what becomes of each object that comes, by C-STORE or by DICOMweb."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bilatera.atomic import sync
from bilatera.dicom.dataset import MAX_FILE_BYTES
from bilatera.dicom.header import ImageHeader, read_header
from bilatera.dicom.kind import BREAST_ONLY
from bilatera.errors import InputError
from bilatera.gateway.upload import header_size
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.spool import Spool
from bilatera.pacs.studies import Studies
from bilatera.study.source import Source
from bilatera.study.study import StudyFile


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
        """Keep a mammogram, on disk by the time this returns, or discard anything else.

        Where the sender does not say whether it was `pulled`, it was if its study is being moved.
        Returns the study's UID. Raises `InputError` for a mammogram that no study can be found for.
        """
        try:
            header = _header(path, sop_class)
            tally = self.expected.get(header.study_uid)
            pulled = bool(tally and tally.by_move) if pulled is None else pulled
            if header.mammography:
                self._keep(path, header, pulled=pulled)
            else:
                self._studies.prolong(header.study_uid)
        except Exception:
            self._metrics.objects.labels("refused").inc()
            raise
        self._metrics.objects.labels("kept" if header.mammography else "discarded").inc()
        if tally and pulled:
            tally.objects += 1
            tally.mammograms += header.mammography
        return header.study_uid

    def _keep(self, path: Path, header: ImageHeader, *, pulled: bool) -> None:
        if header.exclusion or header.raw:
            # The result lists it, but its pixels are never read.
            os.truncate(path, header_size(StudyFile(Source.of(path), header)))
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"a 2D image may have {MAX_FILE_BYTES >> 20} MiB at most")
        if self._spool.free_mb() < self._min_free_mb:
            raise OSError(errno.ENOSPC, "the spool's disk is nearly full")
        sync(path)
        with path.open("rb") as file:
            name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}.dcm"
        self._studies.add(path, name, header, pulled=pulled)


def _header(path: Path, sop_class: str) -> ImageHeader:
    try:
        with path.open("rb") as file:
            header = read_header(file)
    except InputError:
        header = ImageHeader(mammography=False)
    if not header.study_uid and (header.mammography or sop_class in BREAST_ONLY):
        raise InputError("a damaged header, or no StudyInstanceUID")
    return header
