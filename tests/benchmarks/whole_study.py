"""`bilatera screen` on full-size studies, start-up included, beside a bare ResNet-18 and its own floor."""

import resource
import tempfile
import time
from functools import partial

import pydicom
import torch
import torchvision
from pydicom.pixels import pixel_array

from bilatera.batch.machine import cores
from bilatera.dicom.pixels import _stored
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.stages.screen import screen_study
from tests.benchmarks.figures import Row, Times, faster, in_turn, slower, timed
from tests.benchmarks.studies import FULL, compressed_study, write_copies
from tests.support import bilatera

BATCH, ROUNDS = 10, 3


class Recorder(LocalRunner):
    def __init__(self):
        super().__init__(Bundle.load())
        self.calls = []

    def run(self, model, examples):
        self.calls.append(partial(super().run, model, examples))
        return self.calls[-1]()


def screened(studies):
    """Wall seconds, into an empty folder."""
    with tempfile.TemporaryDirectory(dir=studies.parent) as out:
        return timed(partial(bilatera, "screen", studies, "--out", out, check=True), time.perf_counter)


def whole_study(folder):
    study, runner, cpu_s = compressed_study(folder / "one", FULL), Recorder(), []
    write_copies([study], folder / "batch", BATCH)
    screen_study(find_studies([folder / "one"]).studies[0], runner)
    files = sorted((folder / "one").iterdir())

    def batch():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        wall_s = screened(folder / "batch")
        cpu_s.append((sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / BATCH)
        return wall_s / BATCH

    wall, resnet, models, decoding, gdcm, alone, usage = in_turn(
        ROUNDS,
        batch,
        _resnet_s,
        lambda: sum(map(timed, runner.calls)),
        lambda: sum(timed(lambda file=file: _stored(pydicom.dcmread(file))) for file in files),
        lambda: sum(timed(partial(pixel_array, one, decoding_plugin="gdcm")) for one in files),
        partial(screened, folder / "one"),
        lambda: timed(partial(bilatera, "--help", check=True), time.perf_counter),
    )
    yield faster(f"A study in a batch of {BATCH}, wall time", wall, "ResNet-18", resnet, at_least=3)
    for name, decoder, limit in (("Its floor", decoding, 1.5), ("The floor with GDCM's decoder", gdcm, None)):
        floor = Times(list(map(sum, zip(models.seconds, decoder.seconds, strict=True))))
        yield slower("The same, CPU time", Times(cpu_s), name, floor, at_most=limit)
    yield Row("The floor's ONNX calls", str(models))
    yield Row("One study alone, wall time", str(alone))
    yield Row("`bilatera --help`", str(usage))


@torch.inference_mode()
def _resnet_s():
    """One view at a time in channels-last order, which is torch's fastest way on a CPU."""
    network = torchvision.models.resnet18().eval().to(memory_format=torch.channels_last)
    view = torch.rand(1, 3, 2048, 1664).to(memory_format=torch.channels_last)
    torch.set_num_threads(cores())
    network(view)
    seconds = timed(lambda: [network(view) for _ in range(4)], time.perf_counter)
    torch.set_num_threads(1)
    return seconds
