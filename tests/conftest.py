"""What all tests share: bundles, the screened phantom, the real images, and the rule for skips in CI."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from bilatera.dicom.phantom import write_study
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from tests.fast import FastTests
from tests.released.frozen import FROZEN
from tests.support import phantom, scores

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

NO_DATA = "needs data that a clone may lack"


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only tests that need no other library or program")


def pytest_configure(config):
    if config.getoption("fast"):
        config.pluginmanager.register(FastTests())


@pytest.fixture(scope="session")
def mammograms():
    """The folder of real images: rsna/, mini-mias/, four-view/ and dicom/."""
    folder = os.environ.get("BILATERA_TEST_MAMMOGRAMS")
    if not folder:
        pytest.skip(f"{NO_DATA}: real images; set BILATERA_TEST_MAMMOGRAMS")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_bundle():
    """The folder of a very fast, untrained bundle in which no stage is validated."""
    return FROZEN / "tiny"


@pytest.fixture(scope="session")
def flagging_bundle():
    """The folder of the tiny bundle, calibrated: it flags the phantom's left breast if that has findings."""
    return FROZEN / "calibrated"


@pytest.fixture(scope="session")
def released_bundle():
    """The folder of the bundle that 0.3.0 shipped."""
    return FROZEN / "shipped"


@pytest.fixture(scope="session")
def runner():
    return LocalRunner(Bundle.load())


@pytest.fixture(scope="session")
def screen(runner, tmp_path_factory):
    """Screens the one study in some datasets or paths."""

    def screen(*inputs):
        if isinstance(inputs[0], dict):
            write_study(inputs[0], folder := tmp_path_factory.mktemp("study"))
            inputs = [folder]
        (study,) = find_studies(inputs).studies
        return screen_study(study, runner, identifiers=True)

    return screen


@pytest.fixture(scope="session")
def clean(screen):
    return screen(phantom())


@pytest.fixture(scope="session")
def assert_same(clean, runner):
    """The clean study's scores within 0.02, from the same pictures: a saturated score alone proves little."""
    canvas = runner.bundle.canvas("occult")

    def assert_same(screening):
        assert scores(screening.result) == pytest.approx(scores(clean.result), abs=0.02)
        for name, breast in clean.breasts.items():
            frame = breast.frame(canvas)
            assert (
                np.abs(screening.breasts[name].frame(canvas).pixels - frame.pixels)[frame.mask].mean() < 0.015
            )

    return assert_same


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    """CI installs every program, so a missing one is a fault. Only data may be missing."""
    if report.skipped and os.environ.get("CI") and NO_DATA not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr}"
    return report
