"""The bridge's Prometheus metrics. Every label takes its values from a fixed set."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bilatera.pacs.spool import Spool

_OWED = (
    "(SELECT uid AS study, destination, owed_since AS since FROM studies WHERE owed_since IS NOT NULL "
    "AND submit_at IS NULL UNION ALL SELECT study, destination, created FROM outbox)"
)


class BridgeMetrics(Collector):
    def __init__(self, spool: Spool, destination: str) -> None:
        self._spool, self._destination = spool, destination
        self.registry = CollectorRegistry()
        self.associations = self._counter("associations", "Calls to the DICOM port", "accepted", "rejected")
        self.objects = self._counter("objects", "Objects that came", "kept", "discarded", "refused")
        self.submissions = self._counter("submissions", "Studies put to the gateway", "accepted", "refused")
        self.deliveries = self._counter("deliveries", "Result objects sent", "stored", "refused")
        self.pulled = self._counter("pulled_studies", "Studies of pulls", "submitted", "skipped", "failed")
        self.working = Gauge(
            "bilatera_pacs_chore_up", "Whether its last round went through", ["chore"], registry=self.registry
        )
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        spool, now = self._spool, time.time()
        ((waiting, waiting_since),) = spool.rows(
            "SELECT COUNT(*), MIN(waiting_since) FROM studies WHERE submit_at IS NOT NULL"
        )
        ((undelivered, owed_since),) = spool.rows(
            f"SELECT COUNT(DISTINCT study), MIN(since) FROM {_OWED} WHERE destination = ?",
            [self._destination],
        )
        held = spool.value(
            f"SELECT COUNT(DISTINCT study) FROM {_OWED} WHERE destination != ?", [self._destination]
        )
        for name, meaning, value in (
            ("waiting_studies", "Studies that the gateway does not have yet", waiting),
            ("waiting_oldest_age_seconds", "Age of the oldest of them", now - (waiting_since or now)),
            ("undelivered_results", "Studies whose result is owed to the destination", undelivered),
            ("undelivered_oldest_age_seconds", "Age of the oldest of them", now - (owed_since or now)),
            ("held_results", "Studies whose result was meant for another destination", held),
            (
                "kept_studies",
                "Studies whose images are in the spool",
                spool.value("SELECT COUNT(*) FROM studies"),
            ),
            ("spool_free_bytes", "Free disk in the spool", spool.free_mb() * 2**20),
        ):
            yield GaugeMetricFamily(f"bilatera_pacs_{name}", meaning, value)

    def _counter(self, name: str, meaning: str, *outcomes: str) -> Counter:
        counter = Counter(f"bilatera_pacs_{name}", meaning, ["outcome"], registry=self.registry)
        for outcome in outcomes:
            counter.labels(outcome)
        return counter
