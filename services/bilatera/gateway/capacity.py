"""Whether the service can take another study and keep it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import redis
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bilatera.errors import BilateraError, Outage, SetupError
from bilatera.jobs.broker import QUEUES
from bilatera.jobs.services import Services
from bilatera.jobs.settings import GatewaySettings
from bilatera.jobs.store import LEASES, unfinished, waiting
from bilatera.v1 import service_pb2 as api

_DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
# The rest is for the results of the jobs that are already in.
_REDIS_SHARE = 0.85


class Full(BilateraError):
    """There is no room for another study."""


class Capacity(Collector):
    """The checks at the door, and the same figures as metrics."""

    def __init__(self, services: Services, settings: GatewaySettings) -> None:
        self._jobs, self._files, self._settings = services.jobs, services.files, settings
        self._deletion = services.deletion

    def check_ready(self) -> None:
        """Raise `Outage` if Redis or the store is unavailable, and `SetupError` if Redis would lose jobs."""
        with self._jobs.connection() as client:
            try:
                found = _DURABLE if self._settings.redis_is_durable else client.config_get(*_DURABLE)
            except redis.ResponseError as error:
                raise SetupError(
                    "Redis forbids CONFIG GET; check its persistence, then set redis-is-durable"
                ) from error
        if wrong := [f"{name} {value}" for name, value in _DURABLE.items() if found.get(name) != value]:
            raise SetupError(f"Redis could lose accepted studies; run it with {', '.join(wrong)}")
        try:
            self._files.check()
        except Outage:
            # Once there are jobs, an empty place is a volume that is not mounted.
            if not self._jobs.is_new():
                raise
            self._files.create()

    def check_queue(self, priority: api.Priority) -> None:
        (depth,) = self._jobs.counts([waiting(priority)])
        if depth >= self._settings.max_queued:
            raise Full(
                f"the {QUEUES[priority]} queue is full at {self._settings.max_queued} jobs; send it later"
            )
        used, limit = self._redis_memory()
        if limit and used > _REDIS_SHARE * limit:
            raise Full("Redis is near its memory limit; delete old jobs or raise maxmemory")

    def check_disk(self, scratch: Path, *, stored_bytes: int, scratch_bytes: int) -> None:
        reserve = self._settings.min_free_mb * 2**20
        if self._files.free_bytes() - stored_bytes < reserve:
            raise Full("the file store's disk is nearly full; delete old jobs or enlarge it")
        if shutil.disk_usage(scratch).free - scratch_bytes < reserve:
            raise Full("the gateway's scratch disk is nearly full; enlarge it")

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily(
            "bilatera_dependency_up", "Whether the gateway reaches it", labels=["dependency"]
        )
        for name, read in (("redis", self._redis_metrics), ("store", self._store_metrics)):
            try:
                yield from list(read())
                up.add_metric([name], 1)
            except Outage:
                up.add_metric([name], 0)
        yield up

    def _redis_metrics(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily("bilatera_queue_depth", "Jobs that wait", labels=["queue"])
        age = GaugeMetricFamily(
            "bilatera_queue_oldest_age_seconds", "Age of the oldest open job", labels=["queue"]
        )
        now = self._jobs.now()
        for priority, name in QUEUES.items():
            depth.add_metric([name], self._jobs.counts([waiting(priority)])[0])
            age.add_metric(
                [name], now - min([now, *self._jobs.members(unfinished(priority), limit=1).values()])
            )
        yield from (depth, age)
        yield GaugeMetricFamily(
            "bilatera_jobs_running", "Jobs in workers' hands", self._jobs.counts([LEASES])[0]
        )
        yield GaugeMetricFamily(
            "bilatera_deletion_failing", "Whether deleted data cannot be removed", self._deletion.is_failing()
        )
        used, limit = self._redis_memory()
        yield GaugeMetricFamily("bilatera_redis_used_bytes", "Redis's memory in use", used)
        yield GaugeMetricFamily("bilatera_redis_limit_bytes", "Redis's maxmemory; 0 for none", limit)

    def _store_metrics(self) -> Iterator[Metric]:
        self._files.check()
        if self._files.folder:
            yield GaugeMetricFamily(
                "bilatera_store_free_bytes", "Free disk in the store", self._files.free_bytes()
            )

    def _redis_memory(self) -> tuple[int, int]:
        with self._jobs.connection() as client:
            memory = client.info("memory")
        return memory["used_memory"], memory.get("maxmemory", 0)
