import pytest

from tests.service.conftest import pki, running  # noqa: F401


@pytest.fixture
def site(running, tmp_path):  # noqa: F811
    """The module's service, to which each test adds a bridge with a spool of its own."""
    running.settings |= {"spool": tmp_path / "spool"}
    (running.folder / "pacs.log").unlink(missing_ok=True)
    yield running
    for name in running.processes.keys() - {"redis", "gateway", "worker"}:
        running.kill(name)
