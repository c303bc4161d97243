"""A few of `make fuzz`'s inputs."""

import pytest

from tests.fuzz.readers import FAULT, fuzz_readers, sound_inputs
from tests.fuzz.uploads import fuzz_uploads

UID_WITH_A_BACKSLASH = (515, 2438)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return sound_inputs(tmp_path_factory.mktemp("sound"))


def assert_all_named(trials):
    trials = list(trials)
    assert [trial for trial in trials if trial[2].startswith(FAULT)] == []
    assert {"scores", "refused"} <= {outcome for *_, outcome in trials}


def test_a_damaged_file_ends_in_a_result_or_a_named_refusal(inputs):
    assert_all_named(fuzz_readers(inputs, [*range(118), *UID_WITH_A_BACKSLASH]))


def test_so_does_a_damaged_upload(inputs, tmp_path):
    assert_all_named(fuzz_uploads(inputs, range(40), tmp_path))
