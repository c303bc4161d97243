"""A row of the benchmark's table, and the clocks behind it."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.service.harness import children


def size(usual, tiny):
    """With TINY set, each part does just enough to show that it works, and its figures mean nothing."""
    return tiny if os.environ.get("TINY") else usual


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    """None where there is no target."""


@dataclass(frozen=True)
class Times:
    seconds: list[float]

    @property
    def median(self):
        return statistics.median(self.seconds)

    def of(self, clock, count=1):
        """One clock's times for each of `count` studies, where these are the costs of commands."""
        return Times([getattr(cost, clock) / count for cost in self.seconds])

    def __str__(self):
        scale, unit = (1000, "ms") if self.median < 0.1 else (1, "s")
        middle, low, high = (_short(scale * s) for s in (self.median, min(self.seconds), max(self.seconds)))
        return f"{middle} {unit} ({low} to {high})" if len(self.seconds) > 1 else f"{middle} {unit}"


def _short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def faster(work, ours, name, theirs, *, at_least=None):
    ratio = theirs.median / ours.median
    target = (f"{at_least}", ratio >= at_least) if at_least else ()
    return Row(work, str(ours), f"{name}: {theirs}", f"{_short(ratio)} times faster", *target)


def slower(work, ours, name, theirs, *, at_most=None):
    ratio = ours.median / theirs.median
    target = (f"{at_most} at most", ratio <= at_most) if at_most else ()
    return Row(work, str(ours), f"{name}: {theirs}", f"{ratio:.2f} times as long", *target)


def timed(call, clock=time.process_time):
    began = clock()
    call()
    return clock() - began


def in_turn(rounds, *measures):
    """The times that each of the functions returns. They take turns, so that a slow minute slows all."""
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [Times(list(seconds)) for seconds in zip(*taken, strict=True)]


def tree_cpu_s(pid):
    """Of a process and of all that it started."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(tree_cpu_s, children(pid)))


def peak_mb(pid):
    """The most that a process has had resident; 0 once it has ended."""
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    except (OSError, IndexError):
        return 0


def cpu_s_and_peak_mb(command, **options):
    """Of a command that must succeed. Its `ru_maxrss` would start at this process's own size."""
    peak, before = 0, os.times()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, peak
