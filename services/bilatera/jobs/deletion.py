"""Deletes jobs and studies from Redis, its files, the file store, the workers and the bridge.

Whatever cannot be removed at once stays listed in Redis, and the sweep tries it again.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from redis.client import Pipeline

from bilatera.errors import BilateraError, Outage
from bilatera.jobs import redis_files
from bilatera.jobs.bridge_studies import BridgeStudies
from bilatera.jobs.deletion_feed import DeletionFeed
from bilatera.jobs.files import FileStore
from bilatera.jobs.layout import results_folder, uploads_folder
from bilatera.jobs.pulls import PullStore
from bilatera.jobs.redis_connection import PREFIX
from bilatera.jobs.store import JobStore, NoSuchJob, filings_of, of_study, result_or_fallback
from bilatera.runtime.logs import log
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord

WAIT_S = 45
"""How long a deletion waits for the other parts; less than a client waits for its reply."""

RETRY_S = 15
_FAILING = f"{PREFIX}undeletable"


class NotDeleted(BilateraError):
    """A job is gone, but some of its data is still stored."""


class Deletion:
    def __init__(self, jobs: JobStore, files: FileStore) -> None:
        self._jobs, self._files, self._feed = jobs, files, DeletionFeed(jobs)

    def delete_job(self, job_id: str, on_removed: Callable[[JobRecord], object]) -> None:
        """Raises `NotDeleted` until all of the job is gone, and `NoSuchJob` after that."""
        folders = {uploads_folder(job_id), results_folder(job_id)}
        try:
            self._clear_pulls([self._jobs.get(job_id)])
            record = self.remove(job_id)
        except NoSuchJob:
            if pending := self._finish(folders & self._jobs.pending_deletions().keys()):
                raise _not_deleted(pending) from None
            raise
        assert record is not None
        on_removed(record)
        BridgeStudies(self._jobs).remove(
            record.job.study_instance_uid, lambda one: one.study.job_id == job_id
        )
        if pending := self._finish(folders):
            raise _not_deleted(pending)

    def delete_studies(
        self, uids: Collection[str], on_removed: Callable[[JobRecord], object]
    ) -> api.DeleteStudiesResponse:
        deadline, reply = time.monotonic() + WAIT_S, api.DeleteStudiesResponse()
        deletions = {uid: pacs.Deletion(study_instance_uid=uid) for uid in uids}
        for record in self._records(uids):
            images = deletions[record.job.study_instance_uid].deleted_sop_instance_uids
            images.extend({image.sop_instance_uid for image in result_or_fallback(record).images} - {*images})
        cursor = self._feed.announce(list(deletions.values()))
        # Read again, since the bridge may have submitted until now.
        records = self._records(uids)
        self._clear_pulls(records)
        for record in records:
            with suppress(NoSuchJob):
                self.remove(record.job.id)
                reply.jobs[record.job.study_instance_uid] += 1
                on_removed(record)
        for uid in uids:
            if at_bridge := BridgeStudies(self._jobs).get(uid):
                PullStore(self._jobs).forget({filing.accession_number for filing in at_bridge.filings} - {""})
            if BridgeStudies(self._jobs).remove(uid):
                reply.jobs[uid] += 0
        folders = {folder: uid for folder, uid in self._jobs.pending_deletions().items() if uid in uids}
        reply.pending.extend(self._finish(folders, deadline))
        while (state := self._feed.unconfirmed(cursor)) == (True, False) and time.monotonic() < deadline:
            time.sleep(0.1)
        if state[0]:
            reply.pending.append("the bridge's spool (the bridge has not answered)")
        for uid in uids:
            if self._feed.take_unreported(uid) or uid in folders.values():
                reply.jobs[uid] += 0
        if reply.pending:
            self._feed.note_unreported(reply.jobs)
        return reply

    def remove(self, job_id: str, *, only_if: Callable[[JobRecord], bool] | None = None) -> JobRecord | None:
        """Take a job out of Redis. Without a condition it is a user's deletion, which the bridge obeys."""

        def also(transaction: Pipeline, record: JobRecord) -> bool:
            if only_if and not only_if(record):
                return False
            if not only_if:
                self._feed.add(transaction, pacs.Deletion(job_id=job_id))
            if record.job.state == api.JOB_STATE_RUNNING:
                transaction.set(_held(results_folder(job_id)), 1, exat=int(record.lease_ends_at) + 1)
            redis_files.note_deletion(transaction)
            return True

        return self._jobs.remove(job_id, also)

    def release(self, job_id: str) -> None:
        """For a worker: remove what it has written for a job that was deleted in its hands."""
        with self._jobs.connection() as client:
            client.delete(_held(results_folder(job_id)))
        self._jobs.schedule_deletion(results_folder(job_id), at=0)

    def remove_folders(self, folders: Iterable[str]) -> list[str]:
        """Remove folders of the file store now. Returns what stood in the way, if anything."""
        faults: dict[str, str] = {}
        for folder in folders:
            try:
                self._files.remove(folder)
            except Outage as fault:
                faults[folder] = f"the file store ({fault})"
                self._jobs.schedule_deletion(folder, at=self._jobs.now() + RETRY_S)
            else:
                self._jobs.unschedule_deletion(folder)
        causes = list(dict.fromkeys(faults.values()))
        if faults:
            self._failed("files not removed", folders=len(faults), cause=causes[0])
        return causes

    def is_failing(self) -> bool:
        """Whether a folder could not be removed, or Redis's files not rewritten, in the last minute."""
        with self._jobs.connection() as client:
            return bool(client.exists(_FAILING))

    def purge_redis(self, deadline: float) -> list[str]:
        if not (fault := redis_files.purge(self._jobs, deadline)):
            return []
        self._failed("deleted jobs not purged", cause=fault)
        return [fault]

    def _records(self, uids: Iterable[str]) -> list[JobRecord]:
        return self._jobs.get_many([job_id for uid in uids for job_id in self._jobs.members(of_study(uid))])

    def _clear_pulls(self, records: Iterable[JobRecord]) -> None:
        numbers = {filing.accession_number for record in records for filing in filings_of(record)}
        PullStore(self._jobs).forget(numbers - {""})

    def _failed(self, event: str, **facts: Any) -> None:
        log(event, logging.ERROR, **facts)
        with self._jobs.connection() as client:
            self._jobs.despite_limit(client.pipeline().set(_FAILING, 1, ex=4 * RETRY_S))

    def _finish(self, folders: Collection[str], deadline: float | None = None) -> list[str]:
        deadline = deadline or time.monotonic() + WAIT_S
        pending = self.purge_redis(deadline)
        while (held := set(filter(self._is_held, folders))) and time.monotonic() < deadline:
            time.sleep(0.1)
        pending += ["a worker (it has not yet let go of the study)"] if held else []
        return pending + self.remove_folders(folder for folder in folders if folder not in held)

    def _is_held(self, folder: str) -> bool:
        with self._jobs.connection() as client:
            return bool(client.exists(_held(folder)))


def _held(folder: str) -> str:
    return f"{PREFIX}held:{folder}"


def _not_deleted(pending: list[str]) -> NotDeleted:
    return NotDeleted(f"the job is gone, but its data is still in {'; '.join(pending)}. That is tried again")
