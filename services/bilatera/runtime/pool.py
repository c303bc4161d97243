"""Child processes that each take one task at a time, so that a crash costs that task alone."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, Generic, TypeVar

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_STARTING = threading.Lock()
_STDERR = 2


@dataclass(frozen=True)
class Crash:
    reason: str


def run_isolated(
    work: Callable[[Task], Answer], tasks: Iterable[Task], *, processes: int, timeout_s: float
) -> Iterator[tuple[Task, Answer | Crash]]:
    """Each task with its answer, as they finish. `work` is sent to a child once, so it can keep state.

    It must be importable: a child does not run the main module.
    """
    busy: dict[Any, _Child[Task]] = {}
    idle: list[_Child[Task]] = []
    waiting = list(tasks)[::-1]
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                child = idle.pop() if idle else _Child(work, timeout_s, siblings=list(busy))
                busy[child.pipe] = child
                child.send(waiting.pop())
            for pipe in wait(list(busy)):
                child = busy.pop(pipe)
                try:
                    answer = child.pipe.recv()
                    idle.append(child)
                except (EOFError, OSError):
                    answer = child.reap(timeout_s)
                yield child.task, answer
    finally:
        for child in (*busy.values(), *idle):
            child.process.terminate()
            child.process.join()


def can_fork() -> bool:
    """Whether this process has one thread. A forked child would inherit the locks of any other."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    # A thread that has been joined takes a moment more to go.
    for _ in range(20):
        if len(os.listdir("/proc/self/task")) == 1:  # noqa: PTH208
            return True
        time.sleep(0.002)
    return False


def free_cycles() -> None:
    """Free the reference cycles of the last task. An error's traceback is one, and holds a study's images.

    The commands make the collector's own runs so rare that hundreds of such studies would pile up.
    """
    gc.collect(0)


def started(method: str, target: Callable[..., object], *arguments: object) -> BaseProcess:
    """Start a child by one of multiprocessing's methods."""
    context: Any = multiprocessing.get_context(method)
    process: BaseProcess = context.Process(target=target, args=arguments, daemon=True)
    with _main_module_hidden() if method == "spawn" else nullcontext():
        process.start()
    return process


class _Child(Generic[Task]):
    task: Task

    def __init__(self, work: Callable[[Task], object], timeout_s: float, siblings: list[Connection]) -> None:
        self.pipe, child_end = multiprocessing.Pipe()
        # A forked child need not load again what its parent has.
        method, inherited = ("fork", [self.pipe, *siblings]) if can_fork() else ("spawn", [])
        self.process = started(method, _serve, work, child_end, timeout_s, inherited)
        child_end.close()

    def send(self, task: Task) -> None:
        self.task = task
        with suppress(OSError):  # A dead child shows when its answer is read.
            self.pipe.send(task)

    def reap(self, timeout_s: float) -> Crash:
        self.process.join()
        self.pipe.close()
        code = self.process.exitcode or 0
        if code < 0:
            return Crash(
                f"its process was killed by {signal.Signals(-code).name}: a decoder crashed or memory ran out"
            )
        return Crash(
            f"its process stopped with code {code}: it broke down or took over {timeout_s:g} seconds"
        )


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep a child from running the caller's script again, which may have no `__main__` guard."""
    with _STARTING:
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main


def _serve(
    work: Callable[[Task], object], pipe: Connection, timeout_s: float, inherited: list[Connection]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # A search for cycles would copy every page of objects that a forked child shares with its parent.
    gc.freeze()
    # While it holds the parent's ends of pipes, no child would notice the parent's death.
    for end in inherited:
        end.close()
    with suppress(EOFError, BrokenPipeError):  # The parent is gone.
        while True:
            task = pipe.recv()
            # This watchdog also ends a decoder that hangs in compiled code.
            faulthandler.dump_traceback_later(timeout_s, exit=True, file=_STDERR)
            answer = work(task)
            faulthandler.cancel_dump_traceback_later()
            pipe.send(answer)
            free_cycles()
