"""The Celery worker: a parent that takes messages, and a child process for each study in hand."""

import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import cv2
from billiard import util
from billiard.process import current_process
from celery import signals
from celery.worker.request import Request
from prometheus_client import CollectorRegistry, multiprocess, start_http_server, values

from bilatera.batch.gpu_process import gpu_process
from bilatera.batch.machine import cores
from bilatera.errors import Outage
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device, Runner
from bilatera.inference.triton import TritonRunner, TritonTls, blank_example
from bilatera.jobs import lifecycle
from bilatera.jobs.attempt import Attempt
from bilatera.jobs.broker import QUEUES, TASK, celery_app
from bilatera.jobs.files import FileStore
from bilatera.jobs.metrics import BundleInfo, JobMetrics
from bilatera.jobs.scratch import clear_abandoned, scratch_folder
from bilatera.jobs.services import Services
from bilatera.jobs.settings import WorkerSettings
from bilatera.jobs.store import JobStore, NoSuchJob
from bilatera.runtime.certificates import CertificateExpiry
from bilatera.runtime.logs import log
from bilatera.runtime.pool import free_cycles

# The metrics are mapped files, and writing to one on a full disk would kill the process.
_METRICS_ROOT = Path("/dev/shm")


def run_worker(settings: WorkerSettings) -> int:
    """Work until SIGTERM, finish the studies in hand, and return the exit code."""
    bundle = Bundle.load(settings.bundle)
    with gpu_process(bundle) if settings.device is Device.CUDA else nullcontext() as gpu:
        return _work(settings, bundle, gpu)


def _work(settings: WorkerSettings, bundle: Bundle, gpu: Runner | None) -> int:
    FileStore(settings.store)
    with suppress(Outage):  # Only a wrong set-up stops the start.
        JobStore(settings).check_mode()
    concurrency = settings.concurrency or cores()
    stopping, broken = (multiprocessing.RawValue(ctypes.c_bool) for _ in range(2))
    app = celery_app(settings)

    @cache
    def services(_pid: int) -> Services:
        """Each process opens its own connections and sessions, after the fork."""
        return Services(bundle, JobStore(settings), FileStore(settings.store), app, JobMetrics(None, bundle))

    @cache
    def runner() -> Runner:
        return _open_runner(bundle, settings, gpu, threads=settings.threads or max(1, cores() // concurrency))

    class Watched(Request):  # type: ignore[misc]
        def on_failure(self, exc_info: Any, *arguments: Any, **options: Any) -> None:
            """The parent hears this when a child dies. The study's attempt then counts."""
            super().on_failure(exc_info, *arguments, **options)
            cause = f"its process died, from a crash, lack of memory or the time limit ({exc_info.exception})"
            report = (services(os.getpid()), self.args[0], lifecycle.break_down(self.id, cause))
            threading.Thread(target=_report_crash, args=report, daemon=True).start()

    def screen(task: Any, job_id: str) -> None:
        try:
            runner()
        except Exception as error:
            # It would drop every message that it takes. The sweep sends this one again.
            log("the models cannot be opened", logging.CRITICAL, error=error, cause=str(error))
            if not broken.value:
                broken.value = True
                os.kill(os.getppid(), signal.SIGTERM)
            return
        # A signal to the whole process group is the parent's to act on.
        previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            clear_abandoned(settings.scratch)
            Attempt(
                job_id,
                task.request.id,
                services=services(os.getpid()),
                runner=runner(),
                settings=settings,
                stopping=lambda: stopping.value,
            ).carry_out()
        finally:
            signal.signal(signal.SIGTERM, previous)
            free_cycles()

    app.task(screen, name=TASK, bind=True, Request=Watched)
    # Without a logger, billiard prints the death of a child as plain text.
    util.get_logger().propagate = True
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: setattr(stopping, "value", True), weak=False)
    signals.worker_ready.connect(lambda **_: log("worker ready", concurrency=concurrency), weak=False)

    clear_abandoned(settings.scratch)
    clear_abandoned(_METRICS_ROOT)
    with scratch_folder(_METRICS_ROOT) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        # Files are named by the child's place in the pool and not its pid, so that they never pile up.
        values.ValueClass = values.MultiProcessValue(lambda: getattr(current_process(), "index", "parent"))  # type: ignore[no-untyped-call]
        JobMetrics(None, bundle)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        registry.register(BundleInfo(bundle))
        host, _, port = (settings.triton or "").rpartition(":")
        triton = (host.strip("[]"), int(port)) if settings.triton_ca else None
        registry.register(CertificateExpiry({"triton-client": settings.triton_cert}, {"triton": triton}))
        start_http_server(settings.metrics_port, settings.metrics_host, registry)
        worker = app.Worker(
            concurrency=concurrency,
            queues=list(QUEUES.values()),
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        worker.start()
    return int(worker.exitcode or broken.value)


def check_dependencies(settings: WorkerSettings) -> None:
    """Raise unless these settings reach Redis, the store, and a Triton that runs the bundle's models.

    A worker starts without them and waits, so the chart asks this before it lets an old one go.
    """
    JobStore(settings).check_mode()
    FileStore(settings.store).check()
    if settings.triton:
        bundle = Bundle.load(settings.bundle)
        runner = _open_runner(bundle, settings, None, threads=1)
        for model in bundle.manifest.models:
            runner.run(model, [blank_example(bundle, model)])


def _open_runner(bundle: Bundle, settings: WorkerSettings, gpu: Runner | None, *, threads: int) -> Runner:
    cv2.setNumThreads(threads)
    if not settings.triton:
        return gpu or LocalRunner(bundle, threads=threads)
    tls = (
        TritonTls(settings.triton_ca, settings.triton_cert, settings.triton_key)
        if settings.triton_ca
        else None
    )
    return TritonRunner(bundle, settings.triton, timeout_s=settings.triton_timeout_s, tls=tls)


def _report_crash(services: Services, job_id: str, edit: lifecycle.Edit) -> None:
    with suppress(lifecycle.LeaseLost, NoSuchJob):
        while True:
            with suppress(Outage):
                services.settle(job_id, edit, cause="crash")
                return
            time.sleep(1)
