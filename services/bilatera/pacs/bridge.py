"""Runs the bridge: the DICOM port, and a thread for each background task, so that none holds up another."""

import logging
import signal
import sqlite3
import threading
import time
from collections.abc import Callable

from prometheus_client import start_http_server

from bilatera.errors import BilateraError
from bilatera.gateway.client import Client, Credentials
from bilatera.pacs.addresses import Address, WebAddress, parse_address, parse_sources
from bilatera.pacs.arrivals import Arrivals
from bilatera.pacs.delivery import Delivery
from bilatera.pacs.dimse import DimsePeer
from bilatera.pacs.incoming import Incoming
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.outbox import Outbox
from bilatera.pacs.peer import Peer
from bilatera.pacs.pulling import Pulling
from bilatera.pacs.receiver import Receiver
from bilatera.pacs.reporting import Reporting
from bilatera.pacs.repository import Repository
from bilatera.pacs.retrieval import Retrieval
from bilatera.pacs.settings import BridgeSettings
from bilatera.pacs.spool import Spool
from bilatera.pacs.studies import Studies
from bilatera.pacs.submitting import Submitting
from bilatera.pacs.tls import calling_context
from bilatera.pacs.tracking import Tracking
from bilatera.pacs.web import WebPeer
from bilatera.runtime.certificates import CertificateExpiry
from bilatera.runtime.logs import log

_IDLE_S, _LONGEST_PAUSE_S = 0.5, 8
# These cost little while they are idle, and each lies between a study's last image and its result.
_SHORTER_IDLE_S = dict.fromkeys(("submit", "report", "deliver"), 0.05)
_DRAIN_S = 20


def run_bridge(settings: BridgeSettings) -> None:
    """Run until SIGTERM or SIGINT. Whatever is cut off then is taken up at the next start."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    token = settings.token.get_secret_value() if settings.token else None
    credentials = Credentials(ca=settings.ca, cert=settings.cert, key=settings.key, token=token)
    client, spool = Client(settings.server, credentials, patience_s=0), Spool(settings.spool)
    repository = Repository(spool)
    metrics, studies = BridgeMetrics(repository, settings.destination), Studies(repository, settings)
    incoming = Incoming(spool, min_free_mb=settings.min_free_mb)
    arrivals = Arrivals(incoming, studies, metrics)
    receiver, outbox = Receiver(settings, arrivals, metrics), Outbox(repository, settings, metrics)
    tls = calling_context(settings)

    def peer(address: Address) -> Peer:
        if isinstance(address, WebAddress):
            return WebPeer(address, settings, arrivals)
        return DimsePeer(address, settings, tls)

    def being_pulled() -> set[str]:
        return set(arrivals.expected)

    def clean_up() -> bool:
        spool.clear_incoming()
        return studies.expire_one(but={*being_pulled(), *pulling.in_hand})

    sources = {name: peer(address) for name, address in parse_sources(settings.source).items()}
    retrieval = Retrieval(sources, repository, studies, arrivals, settings.quiet_s)
    pulling = Pulling(
        client,
        retrieval,
        repository=repository,
        studies=studies,
        metrics=metrics,
        settings=settings,
        stopping=stopping,
    )
    submitting = Submitting(
        client, repository, studies, outbox, metrics, lambda: receiver.flowing() | being_pulled()
    )
    faults: dict[str, str] = {}
    # By the names that the metrics and the log give them.
    tasks: dict[str, Callable[[], bool | None]] = {
        "receive": incoming.check_writable,
        "submit": submitting.step,
        "report": Reporting(client, repository, studies, outbox).step,
        "pull": pulling.step,
        "refresh": retrieval.refresh,
        "track": Tracking(client, repository, studies, settings.destination, faults, being_pulled).step,
        "tidy": clean_up,
    }
    holdups: dict[str, Callable[[], str]] = {}
    if settings.send_to:
        delivery = Delivery(
            peer(parse_address(settings.send_to)), repository, settings, metrics, being_pulled
        )
        tasks["deliver"], holdups["deliver"] = delivery.step, delivery.holdup

    files = {
        "dicom": settings.dicom_tls_cert,
        "pacs-client": settings.pacs_cert,
        "gateway-client": settings.cert,
    }
    metrics.registry.register(CertificateExpiry(files, {}))
    start_http_server(settings.metrics_port, settings.metrics_host, metrics.registry)
    receiver.start()
    threads = [
        threading.Thread(
            target=_repeat, args=(name, task, holdups.get(name, str), faults, metrics, stopping), daemon=True
        )
        for name, task in tasks.items()
    ]
    for thread in threads:
        thread.start()
    log("bridge listening", host=settings.dicom_host, port=settings.dicom_port, send_to=settings.destination)
    while not stopping.wait(1):
        pass
    deadline = time.monotonic() + _DRAIN_S
    receiver.stop(grace_s=_DRAIN_S)
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    log("bridge stopped")


def _repeat(
    name: str,
    task: Callable[[], bool | None],
    holdup: Callable[[], str],
    faults: dict[str, str],
    metrics: BridgeMetrics,
    stopping: threading.Event,
) -> None:
    """Run a task until the bridge stops, pausing when it finds no work. Each new fault is logged once.

    `holdup` names what the task has handed over and is still waiting for.
    """
    pause_s = 0.0
    while not stopping.wait(pause_s):
        unknown = None
        try:
            pause_s, fault = 0 if task() else _SHORTER_IDLE_S.get(name, _IDLE_S), holdup()
        except (BilateraError, sqlite3.OperationalError) as error:
            pause_s, fault = min(2 * pause_s + _IDLE_S, _LONGEST_PAUSE_S), str(error)
        except Exception as error:
            pause_s, unknown = min(2 * pause_s + _IDLE_S, _LONGEST_PAUSE_S), error
            fault = getattr(error, "strerror", None) or type(error).__name__
        if fault and fault != faults.get(name) and not stopping.is_set():
            log("waiting", logging.WARNING, error=unknown, chore=name, cause=fault)
        metrics.working.labels(name).set(not fault)
        faults[name] = fault
