"""Keeps one child process alive."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bilatera.runtime.logs import log
from bilatera.standalone.child_log import ChildLog
from bilatera.standalone.programs import Program

_PR_SET_PDEATHSIG = 1
_STABLE_AFTER_S, _MAX_BACKOFF_S = 30, 15
# Looking for a dead helper reads a file for each of the program's threads.
_HELPERS_EVERY_S = 2


class Child:
    """A running program. Its output goes to a log, and it dies with this process."""

    def __init__(self, program: Program, output: ChildLog, *, pass_fds: Sequence[int] = ()) -> None:
        self.program, self.output, self._pass_fds = program, output, pass_fds
        self._backoff_s = self._helpers_due = 0.0
        self._start()

    def restart_if_dead(self) -> bool:
        """Restart the program if it has died, with exponential backoff. Returns whether it was restarted."""
        if self.program.needs_helpers and time.monotonic() > self._helpers_due:
            self._helpers_due = time.monotonic() + _HELPERS_EVERY_S
            if self._has_dead_helper():
                self.process.kill()
        lived_s = time.monotonic() - self._started
        if self.process.poll() is None or lived_s < self._backoff_s:
            return False
        log("restarting", logging.WARNING, child=self.program.name, exit_code=self.process.returncode)
        self._backoff_s = 0 if lived_s > _STABLE_AFTER_S else min(2 * self._backoff_s + 1, _MAX_BACKOFF_S)
        self._start()
        return True

    def stop(self, grace_s: float) -> None:
        self.process.terminate()
        try:
            self.process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        # Its own children may still hold the pipe.
        self._copying.join(2)
        self._clear_shared_memory()

    def _has_dead_helper(self) -> bool:
        """Whether one of the program's own children is a zombie.

        Triton neither restarts nor reaps a model's Python process, and fails every call to that model.
        """
        with suppress(OSError):
            for listed in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
                if any(
                    "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
                    for pid in listed.read_text().split()
                ):
                    return True
        return False

    def _start(self) -> None:
        self._clear_shared_memory()
        self._started = time.monotonic()
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # Ctrl-C reaches the whole group, and would stop Redis under the worker.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])

        self.process = subprocess.Popen(
            self.program.command,
            env={**os.environ, **self.program.environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self._pass_fds,
            preexec_fn=prepare,
        )
        assert self.process.stdout
        self._copying = self.output.follow(self.process.stdout)

    def _clear_shared_memory(self) -> None:
        if self.program.shared_memory:
            for path in Path("/dev/shm").glob(self.program.shared_memory):
                path.unlink(missing_ok=True)
