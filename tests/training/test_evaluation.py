"""`evaluate` and `calibrate` with the shipped bundle, on phantom women."""

import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from bilatera.imaging.phantom import MASS_MM, phantom_view
from bilatera.imaging.types import Side, View
from bilatera.inference.bundle import Bundle
from bilatera_training.data.manifest import Example, Label, Nodes, Split, by_woman, read_manifest
from bilatera_training.data.manifest import write_manifest as write_labelled
from bilatera_training.data.split import with_splits
from tests.support import bilatera, summary, write_manifest


def woman(folder, number, *, cancer, sides="LR", **facts):
    for side in map(Side, sides):
        ill, path = cancer and side is Side.LEFT, folder / f"{number}-{side}.png"
        pixels = phantom_view(side, View.MLO, (480, 384), seed=number, findings=ill)
        cv2.imwrite(path, (pixels * 255).astype(np.uint8))
        yield Example(
            *("made", f"woman-{number}", "<b>one", side, View.MLO, path, (0.5, 0.5)),
            label=Label.CANCER if ill else Label.NORMAL,
            masses=((*(2 * mm for mm in MASS_MM[View.MLO]), 24),) if ill else (),
            nodes=Nodes.SUSPICIOUS if ill else Nodes.NONE,
            study=str(number),
            **facts,
        )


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
    assert [sum(one["positives"] for one in evaluation["unscored"][s]) for s in Bundle.load().stages] == [
        2,
        1,
        1,
        1,
    ]
    assert anomaly["by_breast"]["auc"] == {"value": 1, "low": None, "high": None}
    assert (anomaly["froc"]["masses"], anomaly["froc"]["found"]["1.0"]["value"]) == (3, 1)
    assert sum(evaluation["nodes"]["confusion"][2]) == 3
    page = (tmp_path / "out/evaluation.html").read_text()
    assert "&lt;b&gt;one" in page
    assert "woman-" not in page + json.dumps(evaluation) + (tmp_path / "out/scores.csv").read_text()

    listed = write_manifest(
        tmp_path / "first.csv", [["0", e.side, e.view, e.path, 0.5, 0.5] for e in examples[:2]]
    )
    bilatera("screen", listed, "--out", tmp_path / "screened")
    (screened,), left = summary(tmp_path / "screened"), rows(tmp_path / "out/scores.csv")[0]
    assert [left[stage] for stage in Bundle.load().stages] == [
        screened[f"{stage}_left"] for stage in Bundle.load().stages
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


def test_a_calibrated_bundle_flags_as_it_was_validated_and_refuses_the_women_it_fitted(tmp_path):
    write_labelled([i for n in range(40) for i in woman(tmp_path, n, cancer=True)], tmp_path / "m.csv")
    out = tmp_path / "bundle"
    calibrate = ["calibrate", tmp_path / "m.csv", "--out", out, "--population", "phantoms", "--run", tmp_path]
    run = bilatera(*calibrate)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "is not empty" in bilatera(*calibrate).stderr
    bundle = Bundle.load(out)
    validation = bundle.stages["occult"].passed_validation
    assert (validation.finding, bundle.manifest.calibrated_on["made"]) == ("asymmetry", 20)
    assert validation.population == "phantoms (20 women; 20 of 40 breasts positive)"
    assert "woman-" not in (out / "manifest.json").read_text()

    report = tmp_path / "validations" / bundle.sha256[:12]
    measured = rows(report / "scores.csv")
    fitted = json.loads((tmp_path / f"women/{bundle.sha256}.json").read_text())["women"]["made"]
    assert len({f"woman-{row['study']}" for row in measured} | set(fitted)) == 40
    evaluate = ["evaluate", tmp_path / "m.csv", "--bundle", out, "--out", tmp_path / "out", "--run"]
    assert "20 of these women" in bilatera(*evaluate, tmp_path).stderr
    assert "does not say which" in bilatera(*evaluate, tmp_path / "elsewhere").stderr

    ill = max(measured, key=lambda row: float(row["occult"]))
    images = [e for e in read_manifest(tmp_path / "m.csv") if e.study == ill["study"]]
    listed = write_manifest(tmp_path / "one.csv", [["her", e.side, e.view, e.path, 0.5, 0.5] for e in images])
    bilatera("screen", listed, "--out", tmp_path / "screened", "--bundle", out)
    (row,) = summary(tmp_path / "screened")
    assert (row["occult_left"], row["occult_left_flag"]) == (ill["occult"], "asymmetry")


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_women_give_no_bundle(tmp_path, count):
    write_labelled([i for n in range(count) for i in woman(tmp_path, n, cancer=True)], tmp_path / "m.csv")
    run = bilatera("calibrate", tmp_path / "m.csv", "--out", tmp_path / "bundle", "--population", "few")
    assert (run.returncode, "it takes 20 positive" in run.stdout, (tmp_path / "bundle").exists()) == (
        2,
        True,
        False,
    )
