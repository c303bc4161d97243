import os
import signal
import time

from bilatera.runtime.pool import Crash, run_isolated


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


def test_every_process_works_and_is_reused():
    answers = dict(run_isolated(work, range(8), processes=2, timeout_s=60))
    assert len(set(answers.values()) - {os.getpid()}) == 2
