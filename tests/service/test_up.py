"""`bilatera up`, and the short form of the fault campaign."""

import os
import signal
import socket
from pathlib import Path

import pytest

from bilatera.standalone.programs import HOST, redis_program, triton_program
from tests.service.campaign import Up, campaign
from tests.service.harness import children, installed, until
from tests.support import bilatera


@pytest.fixture(autouse=True)
def _programs(tmp_path):
    installed(redis_program, tmp_path / "probe", 1, "none")
    installed(triton_program, tmp_path, 1, 2)


def is_alive(pid):
    return Path(f"/proc/{pid}").exists() and "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()


def test_no_study_is_lost_or_doubled_when_each_part_is_killed_in_turn(tmp_path):
    jobs = campaign(tmp_path, 20, BILATERA_LEASE_S="6")
    assert max(job.attempts for job in jobs) <= 2


def test_up_guards_its_state_mends_a_crippled_triton_and_leaves_nothing_behind(tmp_path):
    up = Up(tmp_path / "state", "--triton")
    up.start()
    try:
        second = bilatera("up", "--state", up.state, "--port", up.port)
        assert (second.returncode, "another `bilatera up`" in second.stderr) == (2, True)
        triton = up.pid("triton")
        os.kill(children(triton)[0], signal.SIGKILL)
        until(lambda: up.pid("triton") != triton)
        pids = [up.pid(name) for name in ("redis", "triton", "gateway", "worker")]
        assert {os.getpgid(pid) for pid in pids} == {up.process.pid}
        os.killpg(up.process.pid, signal.SIGINT)
        assert up.process.wait(300) == 0
        assert not any(map(is_alive, pids))
    finally:
        up.kill("everything")


def test_a_port_in_use_stops_the_start_with_the_cause(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        run = bilatera("up", "--state", tmp_path, "--port", taken.getsockname()[1], timeout=300)
    assert (run.returncode, "is the port free" in run.stderr, "is ready" in run.stdout) == (2, True, False)
