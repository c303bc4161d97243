"""Finds the frozen files, and compares what they hold with what today's code makes of them."""

import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict

FROZEN = Path(__file__).with_name("0.3.0")
# Other processors round differently, and the networks amplify that.
SCORE_TOLERANCE = 0.002


def read_json(path):
    return json.loads(path.read_bytes())


def as_dict(message, **options):
    return MessageToDict(message, preserving_proto_field_name=True, **options)


def assert_holds(now, stored, place="it"):
    """Every stored value is still there. Later versions may add fields."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in now, f"{place}.{key} is lost"
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(stored, list):
        assert len(now) == len(stored), f"{place} had {len(stored)} items"
        for index, value in enumerate(stored):
            assert_holds(now[index], value, f"{place}[{index}]")
    else:
        assert now == stored, place


def breasts(result):
    """The score and flag of each stage and side, from a result as JSON."""
    return {
        f"{stage['name']}_{side}": {key: stage[side].get(key) for key in ("score", "flagged")}
        for stage in result.get("stages", [])
        for side in ("left", "right")
    }


def assert_same_scores(now, golden):
    assert now.keys() == golden.keys()
    for name, breast in golden.items():
        assert now[name] == pytest.approx(breast, abs=SCORE_TOLERANCE), name
