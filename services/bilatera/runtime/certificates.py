"""When each certificate that a part relies on ends, as a metric."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_LOOK_EVERY_S, _CONNECT_S = 600, 2


class CertificateExpiry(Collector):
    """A renewed file changes nothing until a restart, so files are read once and servers are asked."""

    def __init__(
        self, files: Mapping[str, Path | None], servers: Mapping[str, tuple[str, int] | None]
    ) -> None:
        self._ends: dict[str, float] = {}
        for name, path in files.items():
            with suppress(ValueError):  # Whatever uses the file says what is wrong with it.
                self._ends |= {name: _end(path.read_bytes())} if path else {}
        self._servers = {name: address for name, address in servers.items() if address}
        self._look_at = dict.fromkeys(self._servers, 0.0)

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        for name, address in self._servers.items():
            if time.monotonic() > self._look_at[name]:
                with suppress(OSError, ValueError):
                    self._ends[name] = _end(ssl.get_server_certificate(address, timeout=_CONNECT_S).encode())
                    self._look_at[name] = time.monotonic() + _LOOK_EVERY_S
        family = GaugeMetricFamily(
            "bilatera_certificate_expiry_timestamp_seconds",
            "When a certificate in use ends",
            labels=["certificate"],
        )
        for name, end in self._ends.items():
            family.add_metric([name], end)
        yield family


def _end(pem: bytes) -> float:
    return min(one.not_valid_after_utc.timestamp() for one in x509.load_pem_x509_certificates(pem))
