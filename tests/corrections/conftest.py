import pytest

from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from tests.corrections.support import saved
from tests.pacs.conftest import site  # noqa: F401
from tests.service.conftest import bare, running  # noqa: F401


@pytest.fixture(scope="module")
def shared_settings(flagging_bundle):
    return {"bundle": flagging_bundle}


@pytest.fixture(scope="session")
def alone(flagging_bundle, tmp_path_factory):
    """The result of just these images, with no history."""
    runner, folder = LocalRunner(Bundle.load(flagging_bundle)), tmp_path_factory.mktemp("alone")
    return lambda images: screen_study(find_studies([saved(folder, images)]).studies[0], runner).result
