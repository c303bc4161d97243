"""The studies at the bridge, as it last reported them. The gateway never calls the bridge.

A study is one record, and sorted sets that `_indexes` derives from it. The record names a patient only
while no job holds the study's images, so that identifiers otherwise come and go with the jobs.
"""

from collections.abc import Callable, Sequence
from functools import partial

from redis.client import Pipeline

from bilatera.jobs import redis_files
from bilatera.jobs.deletion_feed import DeletionFeed, deleted_key
from bilatera.jobs.redis_connection import PREFIX
from bilatera.jobs.store import JobStore, UnknownFormat, of_study
from bilatera.study.filing import folded
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import tracking_pb2 as tracking
from bilatera.v1.record_pb2 import BridgeRecord

FORMAT_VERSION = 1
SILENT_S = 30

_LAST_HEARD = f"{PREFIX}bridge:heard"
_UNFINISHED = (tracking.STUDY_STATE_WAITING, tracking.STUDY_STATE_UNDELIVERED)


def in_state(state: int) -> str:
    """StudyInstanceUIDs, by when their record last changed, as in each index here."""
    return f"{PREFIX}bridge:state:{state}"


def of_patient(patient_id: str) -> str:
    return f"{PREFIX}bridge:patient:{folded(patient_id)}"


def of_accession(number: str) -> str:
    return f"{PREFIX}bridge:accession:{folded(number)}"


class BridgeStudies:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    def get(self, uid: str) -> tracking.BridgeStudy | None:
        record = self._read(uid)
        return record.study if record else None

    def bridge(self) -> pacs.GetBridgeResponse | None:
        """None for a service that has no bridge."""
        with self._jobs.connection() as client:
            if not (stored := client.get(_LAST_HEARD)):
                return None
        reply = pacs.GetBridgeResponse.FromString(stored)
        reply.silent = self._jobs.now() - reply.heard_time.ToSeconds() > SILENT_S
        states = (*_UNFINISHED, tracking.STUDY_STATE_REFUSED)
        reply.waiting, reply.undelivered, reply.refused = self._jobs.counts([*map(in_state, states)])
        return reply

    def update(self, request: pacs.UpdateBridgeRequest) -> None:
        """Store a report, unless the bridge has yet to learn of one of its studies' deletion."""
        studies = {study.study_instance_uid: study for study in request.studies}

        def attempt(transaction: Pipeline) -> None:
            now, changes = self._jobs.now(), []
            job_counts = self._jobs.counts([*map(of_study, studies)])
            for (uid, study), job_count in zip(studies.items(), job_counts, strict=True):
                DeletionFeed(self._jobs).check_not_deleted(uid, request.deletions_cursor)
                # Retention may have taken its jobs while the spool kept it.
                kept = study.state and (study.state in _UNFINISHED or study.refusal or job_count)
                after = BridgeRecord(format_version=FORMAT_VERSION, study=study, changed_at=now)
                changes.append((uid, self._read(uid), after if kept else None))
            heard = pacs.GetBridgeResponse(faults=request.faults)
            heard.heard_time.FromSeconds(round(now))
            transaction.multi()
            transaction.set(_LAST_HEARD, heard.SerializeToString())
            for change in changes:
                _write(transaction, *change)

        self._jobs.transaction(
            attempt, *(key(uid) for uid in studies for key in (_key, deleted_key, of_study))
        )

    def remove(self, uid: str, only_if: Callable[[BridgeRecord], bool] = lambda _: True) -> bool:
        """Returns whether there was a record to remove."""

        def attempt(transaction: Pipeline) -> bool:
            if not (record := self._read(uid)) or not only_if(record):
                return False
            transaction.multi()
            _write(transaction, uid, record, None)
            return True

        return self._jobs.freeing(attempt, _key(uid))

    def expire(self, uid: str, cutoff: float) -> None:
        """Remove a finished study's record with its last job or, if it is a refusal, when that is old."""

        def is_over(record: BridgeRecord, *, has_jobs: bool) -> bool:
            if record.study.refusal:
                return record.changed_at < cutoff
            return not has_jobs and record.study.state not in _UNFINISHED

        self.remove(uid, partial(is_over, has_jobs=any(self._jobs.counts([of_study(uid)]))))

    def forget_bridge(self) -> None:
        """The bridge is retired, so nothing waits there any more."""
        for state in _UNFINISHED:
            for uid in self._jobs.members(in_state(state)):
                self.remove(uid)
        with self._jobs.connection() as client:
            client.delete(_LAST_HEARD)

    def _read(self, uid: str) -> BridgeRecord | None:
        with self._jobs.connection() as client:
            if not (stored := client.get(_key(uid))):
                return None
        record = BridgeRecord.FromString(stored)
        if record.format_version != FORMAT_VERSION:
            raise UnknownFormat(f"study {uid} is stored in format {record.format_version}; upgrade Bilatera")
        return record


def _key(uid: str) -> str:
    return f"{PREFIX}bridge:study:{uid}"


def _write(transaction: Pipeline, uid: str, before: BridgeRecord | None, after: BridgeRecord | None) -> None:
    if before and after and before.study == after.study:
        return
    for index in _indexes(before.study) if before else ():
        transaction.zrem(index, uid)
    if after:
        transaction.set(_key(uid), after.SerializeToString())
        for index in _indexes(after.study):
            transaction.zadd(index, {uid: after.changed_at})
    elif before:
        transaction.delete(_key(uid))
        redis_files.note_deletion(transaction)


def _indexes(study: tracking.BridgeStudy) -> Sequence[str]:
    refused = [in_state(tracking.STUDY_STATE_REFUSED)] if study.refusal else []
    patients = [of_patient(filing.patient_id) for filing in study.filings if filing.patient_id]
    numbers = [of_accession(filing.accession_number) for filing in study.filings if filing.accession_number]
    return [in_state(study.state), *refused, *patients, *numbers]
