"""What a full-size four-view study costs each part of `bilatera up --triton`, for sizing a cluster."""

import json
import os
import tempfile
from pathlib import Path

import pydicom

from tests.benchmarks.whole_study import make_study
from tests.service.campaign import Up
from tests.service.harness import children
from tests.support import bilatera, changed

STUDIES = 20


def cpu_s(pid):
    """Of a process and of all that it started."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_s, children(pid)))


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main(folder):
    make_study(folder / "first")
    for path in (folder / "first").iterdir():
        for number in range(STUDIES):
            (study := folder / f"in/{number}").mkdir(parents=True, exist_ok=True)
            changed(pydicom.dcmread(path), StudyInstanceUID=f"1.2.{number}").save_as(study / path.name)
    (up := Up(folder / "state", "--triton")).start()
    try:

        def used_after(studies):
            bilatera("submit", folder / studies, "--server", up.address, "--out", folder / "out", check=True)
            pids = json.loads((up.state / "up.json").read_text())["pids"]
            return {f"{part}, CPU s": cpu_s(pid) for part, pid in pids.items()} | {
                "file store, MB": megabytes(up.state / "files")
            }

        before, after = used_after("first"), used_after("in")
    finally:
        up.stop()
    print(f"upload, MB: {megabytes(folder / 'first'):.1f}")
    for name, value in after.items():
        print(f"{name}: {(value - before[name]) / STUDIES:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
