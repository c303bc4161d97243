"""`pytest --fast` runs the tests that need only the serving package, pytest and hypothesis.

It hides the large libraries, the servers' harness and every program, `bilatera` included. A test that needs
one of them, the shipped networks or a library that is not installed skips, and needs no marker for that.
"""

import os
import re
import sys
from importlib.abc import MetaPathFinder
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
LEFT_OUT = ("audit", "deploy", "fuzz", "pacs", "service", "training", "test_distribution.py")
HIDDEN = {"libjpeg", "onnx", "playwright", "pytranskit", "s3fs", "skimage", "timm", "torch", "torchvision"}
HIDDEN |= {"tests.service.harness"}
SHIPPED_NETWORKS = "runner"
"""The fixture behind `screen`, `clean` and `assert_same`."""
REASON = "not in the fast tests"

_NOT_INSTALLED = re.compile(r"ModuleNotFoundError: No module named '(?!bilatera|tests)")


class _Hider(MetaPathFinder):
    def find_spec(self, name, *_):
        if name in HIDDEN:
            raise ModuleNotFoundError(f"{name} is {REASON}", name=name)


class FastTests:
    """The plugin that `--fast` registers."""

    def __init__(self):
        sys.meta_path.insert(0, _Hider())
        sys.addaudithook(_skip_own_programs)
        os.environ["PATH"] = ""
        for name in ("CI", "BILATERA_TEST_MAMMOGRAMS"):
            os.environ.pop(name, None)

    def pytest_ignore_collect(self, collection_path):
        return True if collection_path in [TESTS / name for name in LEFT_OUT] else None

    def pytest_runtest_setup(self, item):
        if SHIPPED_NETWORKS in item.fixturenames:
            pytest.skip(REASON)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return _skip_if_missing((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return _skip_if_missing((yield))


def _skip_own_programs(event, arguments):
    """The environment's own programs are started by their path, so an empty PATH does not hide them."""
    if event == "subprocess.Popen" and _starts_own_program(arguments[1]):
        pytest.skip(REASON)


def _starts_own_program(command):
    return str(Path(sys.executable).parent) in str(command if isinstance(command, str) else command[0])


def _skip_if_missing(report):
    if report.failed and (
        f" is {REASON}" in report.longreprtext or _NOT_INSTALLED.search(report.longreprtext)
    ):
        report.outcome, report.longrepr = "skipped", (report.fspath, None, REASON)
    return report
