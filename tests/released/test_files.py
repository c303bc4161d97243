"""Bundles, results, evaluations, audits and records of women that 0.3.0 stored."""

import shutil

import pytest
from google.protobuf import json_format

from bilatera.dicom.phantom import write_study
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.v1 import result_pb2 as pb
from bilatera_training.audit.report import Audit
from bilatera_training.data.manifest import read_manifest
from bilatera_training.evaluation.figures import Evaluation
from tests.released.frozen import FROZEN, as_dict, assert_holds, assert_same_scores, breasts, read_json
from tests.released.inputs import GOLDEN, study, uid, views_of
from tests.support import bilatera, summary

GOLDEN_SCORES = read_json(FROZEN / "golden.json")


@pytest.fixture(scope="module")
def runners():
    return {name: LocalRunner(Bundle.load(FROZEN / name)) for name in GOLDEN_SCORES}


@pytest.mark.parametrize("variant", GOLDEN)
def test_old_bundles_give_their_golden_scores_and_flags(variant, runners, tmp_path):
    write_study(views_of(**GOLDEN[variant]), tmp_path)
    (found,) = find_studies([tmp_path]).studies
    for name, runner in runners.items():
        result = as_dict(screen_study(found, runner).result, always_print_fields_with_no_presence=True)
        assert_same_scores(breasts(result), GOLDEN_SCORES[name][variant])


def test_the_calibrated_bundle_flags_the_mass_alone():
    def flagged(variant):
        return {name for name, breast in GOLDEN_SCORES["calibrated"][variant].items() if breast["flagged"]}

    assert "lesion_left" in flagged("findings")
    assert not any(name.endswith("right") for name in flagged("findings"))
    assert not flagged("no findings")


def test_old_results_are_parsed_whole():
    statuses = []
    for path in FROZEN.glob("results/*/result.json"):
        result = json_format.Parse(path.read_bytes(), pb.StudyResult())
        assert_holds(as_dict(result, always_print_fields_with_no_presence=True), read_json(path))
        statuses.append(pb.StudyStatus.Name(result.status).removeprefix("STUDY_STATUS_"))
    assert sorted(statuses) == ["PARTIAL", "PARTIAL", "REFUSED", "SCREENED"]


def test_screening_into_an_old_folder_keeps_its_columns_and_its_other_studies(flagging_bundle, tmp_path):
    out, again = shutil.copytree(FROZEN / "results", tmp_path / "out"), uid("screened")
    write_study(study("screened"), tmp_path / "in")
    run = bilatera("screen", tmp_path / "in", "--out", out, "--bundle", flagging_bundle, "--identifiers")
    assert run.returncode == 0, run.stderr
    now, stored = (read_json(folder / again / "result.json") for folder in (out, FROZEN / "results"))
    assert_same_scores(breasts(now), breasts(stored))
    now, stored = (
        next(row for row in summary(folder) if row["study_instance_uid"] == again)
        for folder in (out, FROZEN / "results")
    )
    assert now.keys() >= stored.keys()
    worded = [column for column in stored if column.endswith(("status", "_flag", "_standing", "_id"))]
    assert [now[column] for column in worded] == [stored[column] for column in worded]
    for path in (FROZEN / "results").glob("*/**/*.*"):
        if again not in path.parts:
            assert (out / path.relative_to(FROZEN / "results")).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("form", "name"), [(Evaluation, "evaluation/evaluation.json"), (Audit, "audit/bias.json")]
)
def test_an_old_evaluation_or_audit_is_parsed_whole(form, name):
    parsed = form.model_validate_json((FROZEN / name).read_bytes())
    assert_holds(parsed.model_dump(mode="json"), read_json(FROZEN / name))


def test_an_old_record_still_keeps_the_fitted_women_out_of_an_evaluation(flagging_bundle, tmp_path):
    run = shutil.copytree(FROZEN / "run", tmp_path / "run")
    lines = (run / "manifest.csv").read_text().splitlines(keepends=True)
    assert len(read_manifest(run / "manifest.csv")) == len(lines) - 1
    for seed in (200, 201):
        write_study(views_of(seed=seed, spacing_mm=1.6, findings=bool(seed % 2)), run / f"unseen/{seed}")
    two_women = "".join([lines[0], *(line for line in lines if "/200/" in line or "/201/" in line)])

    def evaluate(table):
        (run / "manifest.csv").write_text(table)
        options = ("--bundle", flagging_bundle, "--run", run, "--out", tmp_path / "out")
        return bilatera("evaluate", run / "manifest.csv", *options)

    unseen = evaluate(two_women)
    assert unseen.returncode == 0, unseen.stderr
    (record,) = run.glob("women/*.json")
    fitted = read_json(record)["women"]["phantoms"][0]
    refused = evaluate(two_women.replace("PHANTOM-200", fitted))
    assert (refused.returncode, f"such as {fitted} " in refused.stderr) == (2, True), refused.stderr
