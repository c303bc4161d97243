"""The short form of the random sequences of corrections."""

from tests.corrections.sequences import ACTIONS, run_sequences


def test_every_result_stays_with_its_woman_through_random_corrections(tmp_path):
    logs = run_sequences(tmp_path, range(12))
    assert {step.split()[0] for log in logs for step in log} == set(ACTIONS)
