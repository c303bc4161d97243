import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest

from bilatera.runtime.pool import Crash, can_fork, run_isolated


def work(task):
    if task == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if task == "hang":
        time.sleep(600)
    return os.getpid()


def test_a_dead_or_hung_child_costs_only_its_own_task():
    tasks = ["a", "crash", "b", "hang", "c", "d"]
    answers = dict(run_isolated(work, tasks, processes=2, timeout_s=2))
    assert set(answers) == set(tasks)
    assert {task for task, answer in answers.items() if isinstance(answer, Crash)} == {"crash", "hang"}
    assert "SIGKILL" in answers["crash"].reason


def test_a_parent_with_another_thread_does_not_fork():
    (thread := threading.Thread(target=(done := threading.Event()).wait)).start()
    try:
        assert not can_fork()
        assert dict(run_isolated(work, ["a"], processes=1, timeout_s=60))["a"] != os.getpid()
    finally:
        done.set()
        thread.join()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forked_children_end_with_their_parent():
    script = """
import os
from bilatera.runtime.pool import can_fork, run_isolated
assert can_fork()
for _ in run_isolated(lambda task: task, range(9), processes=3, timeout_s=60):
    os.kill(os.getpid(), 9)
"""
    # It returns only once every child has closed the output.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=50).returncode == -9


def test_every_process_works_and_is_reused():
    answers = dict(run_isolated(work, range(8), processes=2, timeout_s=60))
    assert len(set(answers.values()) - {os.getpid()}) == 2


ALIVE = weakref.WeakSet()


class Cycle:
    pass


def leave_a_cycle(_):
    gc.disable()
    ALIVE.add(cycle := Cycle())
    cycle.itself = cycle
    return len(ALIVE)


def test_a_task_s_reference_cycles_are_freed_before_the_next():
    assert [alive for _, alive in run_isolated(leave_a_cycle, range(3), processes=1, timeout_s=60)] == [1] * 3
