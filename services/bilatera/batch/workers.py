"""Work that needs the models, shared out over processes that each load them once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import cv2

from bilatera.batch.machine import cores
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device, Runner
from bilatera.runtime.pool import Answer, Crash, Task, run_isolated

STUDY_TIMEOUT_S = 900

Models = Callable[[], Runner]
"""Loads them at its first call, so that a task that needs none costs nothing."""


def on_every_core(
    work: Callable[[Task, Models], Answer],
    tasks: Sequence[Task],
    bundle: Bundle,
    device: Device,
    *,
    jobs: int | None = None,
) -> Iterator[tuple[Task, Answer | Crash]]:
    # One process owns a GPU.
    processes = 1 if device is Device.CUDA else max(1, min(jobs or cores(), len(tasks)))
    worker = _Worker(work, bundle, device, threads=max(1, cores() // processes))
    return run_isolated(worker, tasks, processes=processes, timeout_s=STUDY_TIMEOUT_S)


@dataclass
class _Worker(Generic[Task, Answer]):
    work: Callable[[Task, Models], Answer]
    bundle: Bundle
    device: Device
    threads: int

    def __call__(self, task: Task) -> Answer:
        return self.work(task, lambda: self._runner)

    @cached_property
    def _runner(self) -> LocalRunner:
        cv2.setNumThreads(self.threads)
        return LocalRunner(self.bundle, threads=self.threads, device=self.device)
