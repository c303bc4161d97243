"""The fault campaign: sends studies to `bilatera up --triton` while each part is killed, then all.

It passes if every accepted study ends with exactly one result, equal to `screen`'s within 1e-4.
"""

import json
import os
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import typer

from bilatera.dicom.phantom import write_study
from bilatera.gateway.client import Client
from bilatera.intake.discover import find_studies
from bilatera.standalone.programs import HOST, free_ports
from bilatera.v1 import service_pb2 as api
from tests.service.harness import children, until
from tests.support import BILATERA, bilatera, changed, phantom, summary, with_pixels

VICTIMS = ("worker's child", "worker", "gateway", "triton", "redis", "everything")
SCORES = [
    f"{stage}_{side}" for stage in ("occult", "anomaly", "lymph_node", "lesion") for side in ("left", "right")
]
# Uploads stay this far ahead of the results, so that each kill meets uploads, queued jobs and running ones.
AHEAD = 4


class Up:
    """`bilatera up`, in a process group of its own."""

    def __init__(self, state, *options, **variables):
        self.state, self.port = state, free_ports(1)[0]
        self.address = f"{HOST}:{self.port}"
        self._command = [BILATERA, "up", "--state", state, "--port", str(self.port), *options]
        self._environment = os.environ | variables

    def start(self):
        self.process = subprocess.Popen(
            self._command, env=self._environment, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        assert "Bilatera is ready\n" in self.process.stdout

    def pid(self, name):
        return json.loads((self.state / "up.json").read_text())["pids"][name]

    def kill(self, victim):
        if victim == "everything":
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
        else:
            os.kill(
                children(self.pid("worker"))[0] if victim == "worker's child" else self.pid(victim),
                signal.SIGKILL,
            )

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=300)
        return self.process.returncode


def write_studies(folder, count):
    """Each has pixels of its own, so that a result given to the wrong study shows."""
    for number in range(count):
        study = phantom(seed=number % 4)
        for index, dataset in enumerate(study.values()):
            with_pixels(dataset, 4095 * (dataset.pixel_array / 4095) ** (0.7 + 0.6 * number / count))
            changed(dataset, StudyInstanceUID=f"1.2.4.{number}", SOPInstanceUID=f"1.2.4.{number}.{index}")
        write_study(study, folder / str(number))


def campaign(folder, count, say=print, **variables):
    write_studies(folder / "in", count)
    assert bilatera("screen", folder / "in", "--out", folder / "expected").returncode == 0
    up, over = Up(folder / "state", "--triton", **variables), threading.Event()
    up.start()
    try:
        with Client(up.address, patience_s=300) as client, ThreadPoolExecutor(3) as senders:

            def ended():
                progress = client.progress()
                return progress.done + progress.failed

            def send(number, study):
                until(lambda: over.is_set() or ended() + AHEAD > number, "room in the queue", 600)
                return (
                    over.is_set()
                    or client.submit(
                        study, priority=api.PRIORITY_LIVE if number % 5 == 0 else api.PRIORITY_BATCH
                    ).job
                )

            sent = senders.map(send, range(count), find_studies([folder / "in"]).studies)
            try:
                done = 0
                for turn, victim in enumerate(VICTIMS, 1):
                    due = max(done + 1, turn * count // (len(VICTIMS) + 2))
                    until(
                        lambda due=due: ended() >= due and client.progress().running,
                        f"{due} results and a job in hand",
                        600,
                    )
                    done = ended()
                    say(f"{done} of {count} done: killing {victim}")
                    up.kill(victim)
                    if victim == "everything":
                        up.start()
                accepted = list(sent)
            finally:
                over.set()
            fetched = bilatera(
                "results", "--server", up.address, "--out", folder / "got", "--wait", timeout=900
            )
            assert fetched.returncode == 0, fetched.stderr
            jobs = list(client.jobs())
        assert up.stop() == 0
    finally:
        if up.process.returncode is None:
            up.kill("everything")

    assert sorted(job.id for job in jobs) == sorted({job.id for job in accepted})
    assert len({job.study_instance_uid for job in jobs}) == len(jobs) == count
    pairs = list(zip(summary(folder / "expected"), summary(folder / "got"), strict=True))
    assert all(
        (a["study_instance_uid"], a["status"]) == (b["study_instance_uid"], b["status"]) for a, b in pairs
    )
    largest = max(abs(float(a[score]) - float(b[score])) for a, b in pairs for score in SCORES)
    assert largest <= 1e-4
    say(f"{count} studies accepted, each with one result; scores within {largest:.0e} of screen's")
    return jobs


def main(studies: int = 200):
    with tempfile.TemporaryDirectory() as folder:
        campaign(Path(folder), studies)


if __name__ == "__main__":
    typer.run(main)
