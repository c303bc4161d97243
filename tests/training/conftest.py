import pytest

from bilatera_training.data.manifest import Split
from tests.training.women import write_women


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Phantom women of every kind that a recipe tells apart."""
    women = [
        (Split.GENERATOR, "LR", ""),
        (Split.TRAIN, "LR", ""),
        (Split.TRAIN, "LR", "L"),
        (Split.TRAIN, "L", "L"),
        (Split.TEST, "LR", "L"),
    ]
    return write_women(tmp_path_factory.mktemp("women"), women)
