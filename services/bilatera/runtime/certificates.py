"""Exports the expiry time of each certificate in use as a Prometheus metric."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_POLL_S, _CONNECT_S = 600, 2


class CertificateExpiry(Collector):
    """Collects the expiry times of certificate files and of other servers' certificates.

    A file is read once, since a renewed one takes effect only at a restart. Servers are polled.
    """

    def __init__(
        self, files: Mapping[str, Path | None], servers: Mapping[str, tuple[str, int] | None]
    ) -> None:
        self._expiries: dict[str, float] = {}
        for name, path in files.items():
            with suppress(ValueError):  # Whatever uses the file says what is wrong with it.
                self._expiries |= {name: _expiry(path.read_bytes())} if path else {}
        self._servers = {name: address for name, address in servers.items() if address}
        self._next_poll = dict.fromkeys(self._servers, 0.0)

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        for name, address in self._servers.items():
            if time.monotonic() > self._next_poll[name]:
                with suppress(OSError, ValueError):
                    self._expiries[name] = _expiry(
                        ssl.get_server_certificate(address, timeout=_CONNECT_S).encode()
                    )
                    self._next_poll[name] = time.monotonic() + _POLL_S
        family = GaugeMetricFamily(
            "bilatera_certificate_expiry_timestamp_seconds",
            "When a certificate in use ends",
            labels=["certificate"],
        )
        for name, expiry in self._expiries.items():
            family.add_metric([name], expiry)
        yield family


def _expiry(pem: bytes) -> float:
    return min(one.not_valid_after_utc.timestamp() for one in x509.load_pem_x509_certificates(pem))
