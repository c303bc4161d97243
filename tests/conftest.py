"""What all tests share: seeded property tests, the real images, and no skips in CI."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mammograms():
    """The folder of real images: rsna/, mini-mias/, four-view/ and dicom/."""
    folder = os.environ.get("BILATERA_TEST_MAMMOGRAMS")
    if not folder:
        pytest.skip("needs real images: set BILATERA_TEST_MAMMOGRAMS")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr}"
    return report
