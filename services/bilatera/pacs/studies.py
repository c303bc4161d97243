"""The studies in the spool: their images, when each is submitted, and when it is forgotten.

A study has one job at a time, the latest. That job has all the images of the earlier ones.
"""

import json
import sqlite3
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from bilatera.dicom.header import ImageHeader, read_header
from bilatera.pacs.settings import BridgeSettings
from bilatera.pacs.spool import Spool
from bilatera.study.source import Source
from bilatera.study.study import Study, StudyFile, assemble_study

_STANDARD_VIEWS = 4
_FINISHED = "submit_at IS NULL AND owed_since IS NULL AND uid NOT IN (SELECT study FROM outbox)"


class Studies:
    def __init__(self, spool: Spool, settings: BridgeSettings) -> None:
        self._spool, self._settings = spool, settings
        # No image could come while the bridge was away, so that was no quiet time.
        spool.rows("UPDATE studies SET submit_at = ? + wait_s WHERE submit_at IS NOT NULL", [time.time()])

    def get(self, uid: str) -> sqlite3.Row | None:
        return next(iter(self._spool.rows("SELECT * FROM studies WHERE uid = ?", [uid])), None)

    def add(self, synced: Path, name: str, header: ImageHeader, *, pulled: bool) -> None:
        """Take a file over. A pulled study waits for `release`, and any other for its quiet time."""
        spool, uid = self._spool, header.study_uid
        view = None if header.exclusion or header.raw else f"{header.side}-{header.view}"
        with spool.transaction():
            now = time.time()
            spool.adopt(synced, "images", name)
            spool.rows(
                "REPLACE INTO images VALUES (?, ?, ?, ?, ?)", [name, uid, header.sop_instance_uid, view, now]
            )
            spool.rows(
                "INSERT INTO studies (uid, touched) VALUES (?1, ?2) "
                "ON CONFLICT DO UPDATE SET revision = revision + 1, touched = ?2",
                [uid, now],
            )
            if not pulled:
                views = spool.value("SELECT COUNT(DISTINCT view) FROM images WHERE study = ?", [uid])
                wait_s = self._settings.complete_s if views == _STANDARD_VIEWS else self._settings.quiet_s
                spool.rows("UPDATE studies SET live = 1, forwarded = 1 WHERE uid = ?", [uid])
                self._schedule(uid, wait_s, self._settings.destination)

    def prolong(self, uid: str) -> None:
        """Something of the study has come, so more may."""
        self._spool.rows(
            "UPDATE studies SET submit_at = ? + wait_s WHERE uid = ? AND submit_at IS NOT NULL",
            [time.time(), uid],
        )

    def release(self, uid: str, *, since: float, batch: str, deliver: bool) -> None:
        """A pulled study is whole. What has not come `since` the pull began, the PACS has withdrawn."""
        with self._spool.transaction():
            if not self._spool.value("SELECT live FROM studies WHERE uid = ?", [uid]):
                self._spool.remove("images", "study = ? AND received < ?", [uid, since])
            self._spool.rows(
                "UPDATE studies SET revision = revision + 1, batch = ?, again = again OR ? WHERE uid = ?",
                [batch, deliver, uid],
            )
            self._schedule(uid, 0, self._settings.destination if deliver else "")

    def resubmit(self, uid: str, job_id: str) -> None:
        """The gateway no longer knows the job."""
        self._spool.rows(
            "UPDATE studies SET submit_at = ?1, waiting_since = ?1, wait_s = 0, live = forwarded "
            "WHERE uid = ?2 AND job = ?3 AND submit_at IS NULL",
            [time.time(), uid, job_id],
        )

    def next_to_submit(self, before: float, *, but: Collection[str]) -> sqlite3.Row | None:
        due = self._spool.rows(
            "SELECT * FROM studies WHERE submit_at <= ? ORDER BY live DESC, submit_at LIMIT ?",
            [before, len(but) + 1],
        )
        return next((row for row in due if row["uid"] not in but), None)

    def postpone(self, uid: str, pause_s: float) -> None:
        self._spool.rows(
            "UPDATE studies SET submit_at = MAX(submit_at, ?) WHERE uid = ?", [time.time() + pause_s, uid]
        )

    def images(self, uid: str) -> str:
        """The study's images as they are now, in the form that `assemble` takes."""
        rows = self._spool.rows("SELECT file, sop_instance_uid, received FROM images WHERE study = ?", [uid])
        return json.dumps([tuple(row) for row in rows])

    def assemble(self, uid: str, images: str) -> Study:
        files = []
        for name, sop_instance_uid, received in json.loads(images):
            path = self._path(name)
            source = Source(
                path, size=path.stat().st_size, modified=received, alias=f"{sop_instance_uid[:64]}.dcm"
            )
            with source.open() as stream:
                files.append(StudyFile(source, read_header(stream)))
        return assemble_study(uid, files)

    def submitted(self, row: sqlite3.Row, images: str, *, job_id: str = "", refusal: str = "") -> None:
        """The study goes on waiting if anything has come since `row` was read."""
        with self._spool.transaction():
            self._spool.rows(
                "UPDATE studies SET job = ?1, job_images = ?2, refusal = ?3, touched = ?4, "
                "check_at = IIF(destination = '', NULL, ?4) WHERE uid = ?5",
                [job_id, images, refusal, time.time(), row["uid"]],
            )
            self._spool.rows(
                "UPDATE studies SET submit_at = NULL, waiting_since = NULL, live = 0, batch = '' "
                "WHERE uid = ? AND revision = ?",
                [row["uid"], row["revision"]],
            )

    def forget_deleted(self, job_ids: Sequence[str], cursor: str) -> int:
        """Remove the images and the undelivered results of deleted jobs. What has come since stays."""
        spool = self._spool
        with spool.transaction():
            rows = [
                row for job in job_ids for row in spool.rows("SELECT * FROM studies WHERE job = ?", [job])
            ]
            for row in rows:
                uid = row["uid"]
                for name, _, received in json.loads(row["job_images"]):
                    spool.remove("images", "file = ? AND received = ?", [name, received])
                spool.remove("outbox", "study = ?", [uid])
                spool.rows("UPDATE editions SET destination = '' WHERE study = ?", [uid])
                spool.rows(
                    "UPDATE studies SET job = '', job_images = '[]', check_at = NULL WHERE uid = ?", [uid]
                )
                if not row["submit_at"]:
                    spool.rows("UPDATE studies SET destination = '', owed_since = NULL WHERE uid = ?", [uid])
                spool.rows(
                    "DELETE FROM studies WHERE uid = ? AND uid NOT IN (SELECT study FROM images)", [uid]
                )
            spool.rows("UPDATE bridge SET deletions_cursor = ?", [cursor])
        return len(rows)

    def expire_one(self, *, but: Collection[str]) -> bool:
        """Forget a finished study that is past its time or, to make room, one that can be pulled again."""
        spool = self._spool
        cutoff = time.time() - self._settings.keep_days * 86_400
        with spool.transaction():
            old = spool.rows(f"SELECT uid FROM studies WHERE touched < ? AND {_FINISHED} LIMIT 2", [cutoff])
            if not old and self.is_tight():
                old = spool.rows(
                    f"SELECT uid FROM studies WHERE NOT forwarded AND {_FINISHED} ORDER BY touched LIMIT 2"
                )
            uid = next((row["uid"] for row in old if row["uid"] not in but), None)
            if uid:
                spool.remove("images", "study = ?", [uid])
                spool.rows("DELETE FROM studies WHERE uid = ?", [uid])
        return bool(uid)

    def is_tight(self) -> bool:
        """Whether the room that is left is for forwarded studies alone."""
        return self._spool.free_mb() < 2 * self._settings.min_free_mb

    def _schedule(self, uid: str, wait_s: float, destination: str) -> None:
        now = time.time()
        self._spool.rows(
            "UPDATE studies SET submit_at = ?1 + ?2, wait_s = ?2, "
            "waiting_since = COALESCE(waiting_since, ?1) WHERE uid = ?3",
            [now, wait_s, uid],
        )
        if destination:
            self._spool.rows(
                "UPDATE studies SET destination = ?, owed_since = COALESCE(owed_since, ?) WHERE uid = ?",
                [destination, now, uid],
            )
        else:
            # A failed job is still watched for a retry, but this submission is no retry of it.
            self._spool.rows(
                "UPDATE studies SET destination = '' WHERE uid = ? AND owed_since IS NULL", [uid]
            )

    def _path(self, name: str) -> Path:
        return self._spool.folder / "images" / name
