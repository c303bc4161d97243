"""The job store in Redis: the one truth about every job. A Celery message only wakes a worker.

A job is one record, and all that finds it is sorted sets that `_memberships` derives from that record.
The two change in one transaction.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from redis.client import Pipeline

from bilatera.errors import BilateraError
from bilatera.jobs.layout import results_folder, uploads_folder
from bilatera.jobs.redis_connection import PREFIX, RedisConnection
from bilatera.study.filing import folded, spelling
from bilatera.study.supersession import held_images, image_keys
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord
from bilatera.v1.tracking_pb2 import Filing

FORMAT_VERSION = 1
OPEN = (api.JOB_STATE_QUEUED, api.JOB_STATE_RUNNING)
LEASES, ENDED = f"{PREFIX}leases", f"{PREFIX}ended"
PENDING_DELETIONS = f"{PREFIX}litter"
"""Folders of the file store, by when the sweep is to remove them."""

_PENDING_STUDIES = f"{PREFIX}litter-studies"
_SEQUENCE = f"{PREFIX}sequence"
# Its number rises with each new index, so that the stored jobs are entered in that too.
_REINDEXED = f"{PREFIX}reindexed:3"
_REINDEX_AT_A_TIME = 200
# Over its memory limit Redis refuses every transaction, but not a script that only reads.
_COUNT = "local n = {} for i, key in ipairs(KEYS) do n[i] = redis.call('ZCARD', key) end return n"


class NoSuchJob(BilateraError):
    def __init__(self) -> None:
        super().__init__("no job has this id")


class UnknownFormat(BilateraError):
    """A later version of Bilatera wrote the record."""


def listing(*, state: int = 0, batch: str = "") -> str:
    """The jobs in a state and a batch, by order of submission. Either may be left out."""
    return f"{PREFIX}jobs:{state}:{batch}"


def of_study(uid: str) -> str:
    return f"{PREFIX}study:{uid}"


def of_exact_accession(number: str) -> str:
    """For ListJobs, which takes the number as the file spells it."""
    return f"{PREFIX}accession:{number}"


def of_accession(number: str) -> str:
    """The jobs that are filed under this accession number or a similar one."""
    return f"{PREFIX}filed:accession:{folded(number)}"


def of_patient(patient_id: str) -> str:
    """The jobs that are filed under this PatientID or a similar one."""
    return f"{PREFIX}filed:patient:{folded(patient_id)}"


def refused(batch: str = "") -> str:
    """The jobs, of a batch or of all, whose result is a refusal."""
    return f"{PREFIX}refused:{batch}"


def of_image(key: str) -> str:
    """The jobs that hold an image, by its SOPInstanceUID or the hash of its pixels."""
    return f"{PREFIX}image:{key}"


def waiting(priority: int) -> str:
    """Queued jobs, by when their message was sent."""
    return f"{PREFIX}waiting:{priority}"


def unfinished(priority: int) -> str:
    """Open jobs, by when they were opened."""
    return f"{PREFIX}open:{priority}"


class JobStore(RedisConnection):
    """Every method raises `Outage` while Redis is down. A write that raised may still have happened."""

    def is_new(self) -> bool:
        with self.connection() as client:
            return not client.exists(_SEQUENCE)

    def get(self, job_id: str) -> JobRecord:
        for record in self.get_many([job_id]):
            return record
        raise NoSuchJob

    def get_many(self, job_ids: Sequence[str]) -> list[JobRecord]:
        """Those that exist."""
        with self.connection() as client:
            return [
                _parsed(stored) for stored in (client.mget(map(_key, job_ids)) if job_ids else ()) if stored
            ]

    def members(
        self, index: str, *, after: float = -1, before: float = float("inf"), limit: int = -1
    ) -> dict[str, float]:
        """Ids with their scores, lowest first."""
        with self.connection() as client:
            found = client.zrangebyscore(index, f"({after}", f"({before}", 0, limit, withscores=True)
        return {member.decode(): score for member, score in found}

    def pages(self, index: str, size: int) -> Iterator[list[str]]:
        """The ids in an index, highest score first. Those that share a score come on one page."""
        below = "+inf"
        while True:
            with self.connection() as client:
                if not (page := client.zrevrangebyscore(index, below, "-inf", 0, size, withscores=True)):
                    return
                ties = client.zrangebyscore(index, lowest := page[-1][1], lowest)
            yield [member.decode() for member in dict.fromkeys([*(member for member, _ in page), *ties])]
            below = f"({lowest}"

    def rank(self, index: str, job_id: str) -> int:
        """How many come before a job in an index; 0 if it is not there."""
        with self.connection() as client:
            return int(client.zrank(index, job_id) or 0)

    def counts(self, indexes: Sequence[str]) -> list[int]:
        """At one instant."""
        with self.connection() as client:
            return list(client.eval(_COUNT, len(indexes), *indexes))

    def latest_members(self, indexes: Sequence[str], count: int) -> set[str]:
        """The ids with the highest scores in each index."""
        with self.connection() as client, client.pipeline(transaction=False) as pipeline:
            for index in indexes:
                pipeline.zrange(index, -count, -1)
            return {member.decode() for members in pipeline.execute() for member in members}

    def add(self, record: JobRecord, check: Callable[[], JobRecord | None], *watched: str) -> JobRecord:
        """Store a new job, unless `check` returns its duplicate or raises.

        `check` runs again if the study's jobs or the `watched` keys change meanwhile.
        """

        def attempt(transaction: Pipeline) -> JobRecord:
            if duplicate := check():
                return duplicate
            record.sequence = self._redis.incr(_SEQUENCE)
            transaction.multi()
            _write(transaction, None, record)
            _unschedule(transaction, uploads_folder(record.job.id))
            return record

        return self.transaction(attempt, of_study(record.job.study_instance_uid), *watched)

    def change(self, job_id: str, edit: Callable[[JobRecord, float], None]) -> JobRecord:
        """Apply `edit(record, now)` atomically. It may be called again if another writer comes between."""

        def attempt(transaction: Pipeline) -> JobRecord:
            before, after = self.get(job_id), JobRecord()
            after.CopyFrom(before)
            edit(after, self.now())
            transaction.multi()
            if after != before:
                _write(transaction, before, after)
                if after.job.result.refusal == pb.REFUSAL_WITHDRAWN != before.job.result.refusal:
                    _schedule_files(transaction, before)
                elif after.job.state == api.JOB_STATE_DONE != before.job.state:
                    _schedule(transaction, uploads_folder(job_id), after.job.study_instance_uid, 0)
            return after

        return self.transaction(attempt, _key(job_id))

    def remove(self, job_id: str, also: Callable[[Pipeline, JobRecord], bool]) -> JobRecord | None:
        """Remove a job and schedule its files for deletion, if `also` agrees. It adds to the transaction."""

        def attempt(transaction: Pipeline) -> JobRecord | None:
            record = self.get(job_id)
            transaction.multi()
            if not also(transaction, record):
                return None
            _write(transaction, record, None)
            _schedule_files(transaction, record)
            return record

        return self.freeing(attempt, _key(job_id))

    def schedule_deletion(self, folder: str, *, at: float, study_uid: str = "") -> None:
        """Have the sweep remove a folder of the file store, so that a crash leaves no images behind."""
        self.freeing(lambda transaction: _schedule(transaction, folder, study_uid, at))

    def unschedule_deletion(self, folder: str) -> None:
        with self.connection() as client, client.pipeline() as transaction:
            _unschedule(transaction, folder)
            self.despite_limit(transaction)

    def pending_deletions(self) -> dict[str, str]:
        """The StudyInstanceUID of each folder that is still to be removed."""
        with self.connection() as client:
            return {name.decode(): uid.decode() for name, uid in client.hgetall(_PENDING_STUDIES).items()}

    def reindex(self) -> bool:
        """Enter the next few of an earlier version's jobs in the newer indexes. True once all are in."""
        with self.connection() as client:
            if (done := float(client.get(_REINDEXED) or -1)) == float("inf"):
                return True
        jobs = self.members(listing(), after=done, limit=_REINDEX_AT_A_TIME)
        finished = len(jobs) < _REINDEX_AT_A_TIME

        def attempt(transaction: Pipeline) -> None:
            stored: list[Any] = self._redis.mget([_REINDEXED, *map(_key, jobs)])
            transaction.multi()
            if float(stored[0] or -1) == done:
                for one in filter(None, stored[1:]):
                    with suppress(UnknownFormat):
                        record = _parsed(one)
                        for index in _lookup_indexes(record):
                            transaction.zadd(index, {record.job.id: record.sequence})
                transaction.set(_REINDEXED, float("inf") if finished else max(jobs.values()))

        self.transaction(attempt, _REINDEXED, *map(_key, jobs))
        return finished


def result_or_fallback(record: JobRecord) -> pb.StudyResult:
    """The job's result or, while it is open, its fallback result, which lists its images."""
    return record.job.result if record.job.HasField("result") else record.fallback


def filings_of(record: JobRecord) -> Sequence[Filing]:
    """What the job's images are filed under. A record of 0.3.0 has one PatientID and accession number."""
    named = record.fallback.identifiers
    return record.filings or [
        Filing(patient_id=spelling(named.patient_id), accession_number=spelling(named.accession_number))
    ]


def _key(job_id: str) -> str:
    return f"{PREFIX}job:{job_id}"


def _parsed(stored: bytes) -> JobRecord:
    record = JobRecord.FromString(stored)
    if record.format_version != FORMAT_VERSION:
        raise UnknownFormat(
            f"job {record.job.id} is stored in format {record.format_version}; upgrade Bilatera"
        )
    return record


def _write(transaction: Pipeline, before: JobRecord | None, after: JobRecord | None) -> None:
    job_id = (after or before or JobRecord()).job.id
    old, new = (_memberships(record) if record else {} for record in (before, after))
    for index in old.keys() - new.keys():
        transaction.zrem(index, job_id)
    for index, score in new.items() - old.items():
        transaction.zadd(index, {job_id: score})
    if after:
        transaction.set(_key(job_id), after.SerializeToString())
    else:
        transaction.delete(_key(job_id))


def _schedule(transaction: Pipeline, folder: str, study_uid: str, at: float) -> None:
    transaction.zadd(PENDING_DELETIONS, {folder: at})
    if study_uid:
        transaction.hset(_PENDING_STUDIES, folder, study_uid)


def _schedule_files(transaction: Pipeline, record: JobRecord) -> None:
    """Schedule all of a job's files. A worker that has the job may write more until its lease ends."""
    job, running = record.job, record.job.state == api.JOB_STATE_RUNNING
    _schedule(transaction, uploads_folder(job.id), job.study_instance_uid, 0)
    at = record.lease_ends_at if running else 0
    _schedule(transaction, results_folder(job.id), job.study_instance_uid, at)


def _unschedule(transaction: Pipeline, folder: str) -> None:
    transaction.zrem(PENDING_DELETIONS, folder)
    transaction.hdel(_PENDING_STUDIES, folder)


def _memberships(record: JobRecord) -> dict[str, float]:
    job = record.job
    indexes = [listing(state=state, batch=batch) for state in (0, job.state) for batch in ("", *job.batches)]
    indexes.append(of_study(job.study_instance_uid))
    indexes += _lookup_indexes(record)
    scores = dict.fromkeys(indexes, float(record.sequence))
    if job.state not in OPEN:
        return scores | {ENDED: job.end_time.ToMicroseconds() / 1e6}
    scores[unfinished(job.priority)] = record.opened_at
    if job.state == api.JOB_STATE_QUEUED:
        return scores | {waiting(job.priority): record.announced_at}
    return scores | {LEASES: record.lease_ends_at}


def _lookup_indexes(record: JobRecord) -> Iterator[str]:
    """The indexes that an earlier version may not have entered the job in."""
    for filing in filings_of(record):
        if filing.patient_id:
            yield of_patient(filing.patient_id)
        if filing.accession_number:
            yield of_accession(filing.accession_number)
    if number := record.fallback.identifiers.accession_number:
        yield of_exact_accession(number)
    if record.job.result.status == pb.STUDY_STATUS_REFUSED:
        yield from map(refused, ("", *record.job.batches))
    for image in held_images(result_or_fallback(record)):
        yield from map(of_image, image_keys(image))
