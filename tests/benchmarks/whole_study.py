"""Time and peak memory of `bilatera screen` on one full-size four-view study, start-up included.

The study is the phantom at 4096 x 3328 pixels with detector noise, stored as JPEG lossless.
Run it on an idle machine: `make bench`. It needs dcmtk.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from bilatera.dicom.phantom import write_study
from tests.support import BILATERA, changed, phantom, with_pixels

RUNS = 5


def make_study(folder):
    for name, dataset in phantom().items():
        pixels = cv2.resize(dataset.pixel_array.astype(np.float32), (3328, 4096))
        pixels += np.random.default_rng(0).normal(0, 25, pixels.shape) * (pixels > 100)
        changed(with_pixels(dataset, pixels.clip(0, 4095)), ImagerPixelSpacing=[0.07, 0.07])
        write_study({name: dataset}, folder)
        subprocess.run(["dcmcjpeg", folder / f"{name}.dcm", folder / f"{name}.dcm"], check=True)


def tree_memory_mb(pid):
    """The sum of the peak resident sizes of a process and of all that it started."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024 + sum(map(tree_memory_mb, children))
    except (OSError, IndexError):
        return 0


def measure(study, out):
    before, started, peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with subprocess.Popen([BILATERA, "screen", study, "--out", out], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_mb = max(peak_mb, tree_memory_mb(process.pid))
            time.sleep(0.02)
    if process.returncode:
        sys.exit("the study was not screened")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2]), peak_mb


def main():
    with tempfile.TemporaryDirectory() as folder:
        make_study(study := Path(folder, "in"))
        # The first run may compile the RCDT kernels.
        runs = [measure(study, Path(folder, f"out{run}")) for run in range(RUNS + 1)][1:]
    for name, values in zip(
        ("wall time, s", "CPU time, s", "memory, MB"), zip(*runs, strict=True), strict=True
    ):
        print(f"{name}: median {statistics.median(values):.1f}, range {min(values):.1f} to {max(values):.1f}")


if __name__ == "__main__":
    main()
