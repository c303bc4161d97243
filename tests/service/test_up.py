"""`bilatera up`."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from bilatera.gateway.client import Client
from bilatera.standalone.child_log import ChildLog
from bilatera.standalone.ports import choose_ports
from bilatera.standalone.programs import HOST, free_ports, redis_program, triton_program
from tests.service.harness import children, installed, until
from tests.service.up import Up
from tests.support import bilatera


@pytest.fixture(autouse=True)
def _programs(tmp_path):
    installed(redis_program, tmp_path / "probe", 1, "none")
    installed(triton_program, tmp_path, 1, 2)


def is_alive(pid):
    return Path(f"/proc/{pid}").exists() and "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()


def test_up_starts_each_killed_part_again(bare, tmp_path, tiny_bundle):
    up = Up(tmp_path / "state", "--triton", BILATERA_BUNDLE=str(tiny_bundle), BILATERA_LEASE_S="6")
    up.start()
    try:
        with Client(up.address, patience_s=300) as client:
            jobs = []
            for victim in ("worker", "triton", "redis", "gateway"):
                jobs.append(client.submit(bare.study()).job)
                up.kill(victim)
            assert all(client.wait(job.id).result.stages for job in jobs)
        assert up.stop() == 0
    finally:
        up.kill("everything")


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


def plant_modules(folder):
    """Files that would be imported in place of GDCM's `dl`, and of what a spawned process needs first."""
    for name in ("dl", "selectors"):
        (folder / f"{name}.py").write_text(f"open({str(folder / 'imported')!r}, 'w')")


def test_up_keeps_its_jobs_and_ports_through_a_power_cut_and_rotates_its_logs(bare, tmp_path, monkeypatch):
    plant_modules(tmp_path)
    (tmp_path / "bilatera.py").write_text("raise SystemExit('a script of the user')")
    monkeypatch.chdir(tmp_path)
    up = Up(tmp_path / "state", "--log-mb", "0.02")
    up.start()
    try:
        with Client(up.address) as client:
            job = client.wait(client.submit(bare.study(QualityControlImage="YES")).job.id)
            ports = json.loads((up.state / "up.json").read_text())["ports"]
            up.kill("everything")
            (append_only,) = up.state.glob("redis/appendonlydir/*.incr.aof")
            with append_only.open("ab") as file:
                file.write(b"*3\r\n$3\r\nSET\r\n$9\r\nbila" + bytes(5000))
            up.start()
            assert json.loads((up.state / "up.json").read_text())["ports"] == ports
            assert all(client.get(job.id) == job for _ in range(150))
        assert up.stop() == 0
    finally:
        up.kill("everything")
    logs = list(up.state.glob("logs/gateway.log*"))
    assert len(logs) == 5
    assert sum(path.stat().st_size for path in logs) <= 0.02 * 2**20
    assert not (tmp_path / "imported").exists()

    whole = append_only.read_bytes()
    append_only.write_bytes(damaged := whole[:100] + bytes(200) + whole[300:])
    run = bilatera("up", "--state", up.state, "--port", up.port, timeout=300)
    assert (run.returncode, "runbook" in run.stderr, append_only.read_bytes()) == (2, True, damaged)


def test_rotation_loses_no_line(tmp_path):
    log, lines = ChildLog(tmp_path / "part.log", 0.01, "line 699"), [f"line {n}" for n in range(700)]
    (tmp_path / "output").write_text("\n".join(lines))
    log.follow((tmp_path / "output").open("rb")).join()
    files = sorted(tmp_path.glob("part.log*"), reverse=True)
    assert (len(files), log.ready.is_set()) == (3, True)
    assert [line for path in files for line in path.read_text().splitlines()] == lines


def test_a_kept_port_that_is_taken_is_replaced_for_one_run(tmp_path):
    usual = choose_ports(file := tmp_path / "ports.json", ["metrics"], {})
    with socket.create_server((HOST, usual["metrics"])):
        assert choose_ports(file, ["metrics"], {}) != usual
    assert choose_ports(file, ["metrics", "more"], {})["metrics"] == usual["metrics"]


def test_nothing_is_imported_from_the_working_folder(bare, tmp_path):
    plant_modules(tmp_path)
    bare.study(QualityControlImage="YES")
    command = [sys.executable, "-m", "bilatera", "screen", "in", "--out", "out"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "out/summary.csv").exists(), run.stderr
    assert not (tmp_path / "imported").exists()


def test_a_free_port_is_given_once_and_lies_below_those_that_the_system_hands_out():
    ports = [port for _ in range(100) for port in free_ports(2)]
    assert (len(set(ports)), max(ports) < 32768) == (200, True)
