"""The job store in Redis: the one truth about every job. A Celery message only wakes a worker.

A job is one record, and all that finds it is sorted sets that `_memberships` derives from that record.
The two change in one transaction.
"""

import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry

from bilatera.errors import BilateraError, Outage
from bilatera.jobs.layout import results_folder, uploads_folder
from bilatera.jobs.settings import Settings
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord

FORMAT_VERSION = 1
PREFIX = "bilatera:"
OPEN = (api.JOB_STATE_QUEUED, api.JOB_STATE_RUNNING)
LEASES, ENDED, LITTER = (f"{PREFIX}{name}" for name in ("leases", "ended", "litter"))
DELETIONS_KEPT_S = 90 * 86_400

_SEQUENCE, _DELETIONS = f"{PREFIX}sequence", f"{PREFIX}deletions"
_REDIS_TIMEOUT_S = 20


class NoSuchJob(BilateraError):
    def __init__(self) -> None:
        super().__init__("no job has this id")


class RedisFull(Outage):
    pass


class UnknownFormat(BilateraError):
    """A later version of Bilatera wrote the record."""


def listing(*, state: int = 0, batch: str = "") -> str:
    """The jobs in a state and a batch, by order of submission. Either may be left out."""
    return f"{PREFIX}jobs:{state}:{batch}"


def of_study(uid: str) -> str:
    return f"{PREFIX}study:{uid}"


def of_accession(number: str) -> str:
    return f"{PREFIX}accession:{number}"


def waiting(priority: int) -> str:
    """Queued jobs, by when their message was sent."""
    return f"{PREFIX}waiting:{priority}"


def unfinished(priority: int) -> str:
    """Open jobs, by when they were opened."""
    return f"{PREFIX}open:{priority}"


def tls_options(settings: Settings) -> dict[str, Any]:
    if not settings.redis_url.startswith("rediss:"):
        return {}
    files = {
        "ssl_ca_certs": settings.redis_ca,
        "ssl_certfile": settings.redis_cert,
        "ssl_keyfile": settings.redis_key,
    }
    verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return verified | {option: str(path) for option, path in files.items() if path}


class JobStore:
    """Every method raises `Outage` while Redis is away. A write that raised may still have happened."""

    def __init__(self, settings: Settings) -> None:
        self._redis = redis.Redis.from_url(
            settings.redis_url,
            password=settings.redis_password and settings.redis_password.get_secret_value(),
            socket_timeout=_REDIS_TIMEOUT_S,
            socket_connect_timeout=5,
            retry=Retry(NoBackoff(), 0),
            **tls_options(settings),
        )

    @contextmanager
    def connection(self) -> Iterator[Any]:
        try:
            yield self._redis
        except redis.OutOfMemoryError as error:
            raise RedisFull("Redis is at its memory limit and takes no change; raise maxmemory") from error
        except redis.RedisError as error:
            raise Outage(f"Redis is not available ({type(error).__name__})") from error

    def now(self) -> float:
        """One clock for all machines."""
        with self.connection() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6)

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

    def counts(self, indexes: Sequence[str]) -> list[int]:
        """At one instant."""
        with self.connection() as client, client.pipeline() as transaction:
            for index in indexes:
                transaction.zcard(index)
            return list(transaction.execute())

    def add(self, record: JobRecord, twin_of: Callable[[], JobRecord | None]) -> JobRecord:
        """Store a new job, unless its study already has one that `twin_of` returns."""

        def attempt(transaction: Pipeline) -> JobRecord:
            if twin := twin_of():
                return twin
            record.sequence = self._redis.incr(_SEQUENCE)
            transaction.multi()
            _write(transaction, None, record)
            transaction.zrem(LITTER, uploads_folder(record.job.id))
            return record

        return self._transaction(attempt, of_study(record.job.study_instance_uid))

    def change(self, job_id: str, edit: Callable[[JobRecord, float], None]) -> JobRecord:
        """Apply `edit(record, now)` atomically. It may be called again if another writer comes between."""

        def attempt(transaction: Pipeline) -> JobRecord:
            before, after = self.get(job_id), JobRecord()
            after.CopyFrom(before)
            edit(after, self.now())
            transaction.multi()
            if after != before:
                _write(transaction, before, after)
                if after.job.state == api.JOB_STATE_DONE != before.job.state:
                    transaction.zadd(LITTER, {uploads_folder(job_id): 0})
            return after

        return self._transaction(attempt, _key(job_id))

    def remove(self, job_id: str, *, only_if: Callable[[JobRecord], bool] | None = None) -> JobRecord:
        """Forget a job, and list its files as litter. Without a condition, it is also listed as deleted."""

        def attempt(transaction: Pipeline) -> JobRecord:
            record = self.get(job_id)
            transaction.multi()
            if not only_if:
                forgotten_ms = round(1000 * (self.now() - DELETIONS_KEPT_S))
                transaction.xadd(_DELETIONS, {"job": job_id}, minid=forgotten_ms)
            if not only_if or only_if(record):
                _write(transaction, record, None)
                transaction.zadd(LITTER, {uploads_folder(job_id): 0, results_folder(job_id): 0})
            return record

        return self._transaction(attempt, _key(job_id))

    def deletions(self, *, after: str, limit: int) -> dict[str, str]:
        """The ids of deleted jobs by their cursors, oldest first."""
        with self.connection() as client:
            entries = client.xrange(_DELETIONS, f"({after}" if after else "-", count=limit)
        return {cursor.decode(): entry[b"job"].decode() for cursor, entry in entries}

    def litter(self, folder: str, *, from_time: float) -> None:
        """Have the sweep remove a folder of the file store, so that a crash leaves no images behind."""
        with self.connection() as client:
            client.zadd(LITTER, {folder: from_time})

    def tidied(self, folder: str) -> None:
        with self.connection() as client:
            client.zrem(LITTER, folder)

    def _transaction(self, attempt: Callable[[Pipeline], JobRecord], watched: str) -> JobRecord:
        with self.connection() as client:
            return cast(JobRecord, client.transaction(attempt, watched, value_from_callable=True))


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


def _memberships(record: JobRecord) -> dict[str, float]:
    job = record.job
    indexes = [listing(state=state, batch=batch) for state in (0, job.state) for batch in ("", *job.batches)]
    indexes.append(of_study(job.study_instance_uid))
    if accession := record.fallback.identifiers.accession_number:
        indexes.append(of_accession(accession))
    scores = dict.fromkeys(indexes, float(record.sequence))
    if job.state not in OPEN:
        return scores | {ENDED: job.end_time.ToMicroseconds() / 1e6}
    scores[unfinished(job.priority)] = record.opened_at
    if job.state == api.JOB_STATE_QUEUED:
        return scores | {waiting(job.priority): record.announced_at}
    return scores | {LEASES: record.lease_ends_at}
