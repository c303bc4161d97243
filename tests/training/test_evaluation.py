"""`evaluate` with the shipped bundle, on phantom women."""

import csv
import json
from dataclasses import replace

import pytest

from bilatera_training.data.manifest import Split, by_woman
from bilatera_training.data.manifest import write_manifest as write_labelled
from bilatera_training.data.split import with_splits
from tests.support import bilatera, summary, write_manifest
from tests.training.women import woman


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_an_evaluation_has_screen_s_scores_and_accounts_for_every_breast(tmp_path):
    examples = [image for n in range(4) for image in woman(tmp_path, n, cancer=n < 2, density="AC"[n % 2])]
    examples += woman(tmp_path, 4, cancer=True, sides="L")
    examples += woman(tmp_path, 5, cancer=True, sides="L")
    examples[-1].path.write_bytes(b"no picture")
    write_labelled(examples, tmp_path / "m.csv")
    run = bilatera("evaluate", tmp_path / "m.csv", "--out", tmp_path / "out", "--run", tmp_path)
    assert (run.returncode, "5 refused" in run.stderr) == (1, True), run.stderr

    evaluation = json.loads((tmp_path / "out/evaluation.json").read_text())
    assert evaluation["studies"] == {"partial": 5, "refused": 1}
    occult, anomaly = evaluation["stages"]["occult"], evaluation["stages"]["anomaly"]
    groups = [occult["by_breast"], anomaly["by_breast"], anomaly["by_study"], anomaly["by_density"]["A"]]
    assert [(group["positives"], group["negatives"]) for group in groups] == [(2, 6), (3, 6), (2, 2), (1, 3)]
    unscored = {name: sum(one["positives"] for one in own) for name, own in evaluation["unscored"].items()}
    assert [unscored[name] for name in ("occult", "anomaly", "lesion", "combined")] == [2, 1, 1, 1]
    assert anomaly["by_breast"]["auc"] == {"value": 1, "low": None, "high": None}
    assert (anomaly["froc"]["masses"], anomaly["froc"]["found"]["1.0"]["value"]) == (3, 1)
    assert sum(evaluation["nodes"]["confusion"][2]) == 3
    flags = evaluation["combined"]["by_breast"]
    clear = [row["combined"] for row in rows(tmp_path / "out/scores.csv") if row["label"] == "normal"]
    assert (flags["positives"], flags["sensitivity"]["value"]) == (3, 1)
    assert flags["specificity"]["value"] == pytest.approx(sum(float(score) < 0.5 for score in clear) / 6)
    assert evaluation["combined"]["by_study"]["positives"] == 2
    assert evaluation["findings"]["found"] == {
        "cases": 3,
        "estimate": {"value": 1, "low": None, "high": None},
    }
    page = (tmp_path / "out/evaluation.html").read_text()
    assert "&lt;b&gt;one" in page
    assert "woman-" not in page + json.dumps(evaluation) + (tmp_path / "out/scores.csv").read_text()

    listed = write_manifest(
        tmp_path / "first.csv", [["0", e.side, e.view, e.path, 0.5, 0.5] for e in examples[:2]]
    )
    bilatera("screen", listed, "--out", tmp_path / "screened")
    (screened,), left = summary(tmp_path / "screened"), rows(tmp_path / "out/scores.csv")[0]
    assert [left[name] for name in ("occult", "lesion", "combined")] == [
        screened[f"{name}_left"] for name in ("occult", "lesion", "score")
    ]


def test_women_who_chose_a_model_give_no_figure_afterwards(tmp_path):
    examples = list(woman(tmp_path, 0, cancer=True, split=Split.VALIDATION))
    write_labelled([replace(e, woman="007") for e in examples], tmp_path / "m.csv")
    evaluate = ["evaluate", tmp_path / "m.csv", "--out", tmp_path / "out", "--run", tmp_path]
    assert bilatera(*evaluate, "--split", "validation").returncode == 0
    assert "flatter" in (tmp_path / "out/evaluation.html").read_text()
    write_labelled([replace(e, woman="7", split=Split.TEST) for e in examples], tmp_path / "m.csv")
    assert "used to train, select or calibrate" in bilatera(*evaluate, "--split", "test").stderr


def test_the_shipped_bundle_refuses_its_own_women_whatever_split_the_manifest_claims(tmp_path):
    images = list(woman(tmp_path, 0, cancer=True))
    examples = with_splits(replace(e, dataset="rsna", woman=str(n)) for n in range(30) for e in images)
    used = len(by_woman(e for e in examples if e.split is not Split.TEST))
    write_labelled([replace(e, dataset="RSNA", split=Split.TEST) for e in examples], tmp_path / "m.csv")
    run = bilatera("evaluate", tmp_path / "m.csv", "--out", tmp_path / "out", "--run", tmp_path)
    assert (run.returncode, f"{used} of these women" in run.stderr, 0 < used < 30) == (2, True, True)
