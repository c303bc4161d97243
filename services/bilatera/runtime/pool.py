"""Child processes that each take one task at a time, so that a crash costs that task alone."""

import faulthandler
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, Generic, TypeVar

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_STARTING = threading.Lock()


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
                child = idle.pop() if idle else _Child(work, timeout_s)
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


class _Child(Generic[Task]):
    task: Task

    def __init__(self, work: Callable[[Task], object], timeout_s: float) -> None:
        # A forked child would inherit the locks of the parent's threads.
        context = multiprocessing.get_context("spawn")
        self.pipe, child_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, child_end, timeout_s), daemon=True)
        with _main_module_hidden():
            self.process.start()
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


def _serve(work: Callable[[Task], object], pipe: Connection, timeout_s: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, BrokenPipeError):  # The parent is gone.
        while True:
            task = pipe.recv()
            # This watchdog also ends a decoder that hangs in compiled code.
            faulthandler.dump_traceback_later(timeout_s, exit=True)
            answer = work(task)
            faulthandler.cancel_dump_traceback_later()
            pipe.send(answer)
