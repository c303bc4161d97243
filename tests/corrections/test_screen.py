"""Corrections, mix-ups and identifiers in `bilatera screen`."""

import json
import os
import stat

import pytest
from pydicom.uid import generate_uid

from bilatera.intake.discover import find_studies
from bilatera.report.folder import OutputFolder
from bilatera.v1 import result_pb2 as pb
from tests.corrections.support import edited, exam, filed, holding, is_flagged, rejection_note, saved
from tests.pacs.support import uid_of
from tests.support import bilatera, changed, scores, summary, write_manifest, write_pictures


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out, flagging_bundle):
    return lambda *inputs: bilatera("screen", *inputs, "--out", out, "--bundle", flagging_bundle, "--jobs", 1)


def rows_by_study(out):
    return {row["study_instance_uid"]: row for row in summary(out)}


@pytest.mark.parametrize("runs", [1, 2])
def test_an_image_counts_only_in_the_study_that_has_its_latest_copy(tmp_path, run, out, runs):
    anna, beth = exam("Anna", mass=True), exam("Beth", "R-CC R-MLO")
    misfiled = saved(tmp_path, beth | edited(anna, "L-CC L-MLO", **filed(beth)))
    moved = saved(
        tmp_path, edited(anna, InstanceCoercionDateTime="20260102", DataSetTrailingPadding=bytes(8))
    )
    calls = [[misfiled, moved]] if runs == 1 else [[misfiled], [moved]]
    assert [run(*inputs).returncode for inputs in calls] == [0, 1][:runs]
    rows = rows_by_study(out)
    assert (is_flagged(rows[uid_of(anna)]), is_flagged(rows[uid_of(beth)])) == (True, False)
    assert rows[uid_of(beth)]["lesion_left"] == ""


def test_the_files_times_do_not_decide_between_two_patients(tmp_path):
    anna, beth = exam("Anna", "L-CC L-MLO"), exam("Beth", "R-CC")
    folder = saved(tmp_path, anna, beth | edited(anna, "L-CC", **filed(beth)))
    os.utime(folder / "0/L-CC.dcm", (1, 1))
    assert [len(study.candidates) for study in find_studies([folder]).studies] == [1, 1]


def test_a_note_and_a_retake_alone_do_not_hide_the_other_breast_s_flag(tmp_path, run, out):
    anna = exam("Anna", mass=True)
    run(saved(tmp_path, anna))
    news = exam("Anna", "R-CC", **filed(anna)) | {"note": rejection_note(anna["R-CC"])}
    assert run(saved(tmp_path, news)).returncode == 1
    assert ["FLAGGED" in row["reason"] for row in summary(out)] == [True, True]
    assert run(saved(tmp_path, anna, news)).returncode == 0
    assert [(row["status"], is_flagged(row)) for row in summary(out)] == [("screened", True)]


@pytest.mark.parametrize("later", ["another woman's, with the same UIDs", "damaged"])
def test_a_flag_is_not_lost_to_a_later_run_that_did_not_read_its_image(tmp_path, run, out, later):
    anna = exam("Anna", "L-CC", mass=True)
    run(saved(tmp_path, anna))
    uids = {"StudyInstanceUID": uid_of(anna), "SOPInstanceUID": anna["L-CC"].SOPInstanceUID}
    run(
        saved(
            tmp_path, edited(anna, PixelData=bytes(8)) if later == "damaged" else exam("Beth", "L-CC", **uids)
        )
    )
    assert [is_flagged(row) for row in summary(out)] == [False, True]


@pytest.mark.parametrize(("title", "left"), [("113001", 1), ("113037", 1), ("113038", 1), ("113000", 2)])
def test_only_a_rejection_note_withdraws_images(tmp_path, title, left):
    images = exam("Anna", "L-CC R-CC")
    folder = saved(tmp_path, images | {"note": rejection_note(images["L-CC"], title=title)})
    assert len(find_studies([folder]).studies[0].candidates) == left


def test_a_rejected_image_decides_no_score_and_stays_out_of_later_runs(tmp_path, run, out, alone):
    wrong = exam("Anna", "L-CC R-CC", mass=True)
    retake = exam("Anna", "L-CC", **filed(wrong))
    assert run(saved(tmp_path, wrong)).returncode == 0
    assert is_flagged(summary(out)[0])

    assert run(saved(tmp_path, {"note": rejection_note(wrong["L-CC"])})).returncode == 1
    (row,) = summary(out)
    assert (row["status"], row["priority"], "rejection note" in row["reason"]) == ("refused", "", True)
    assert not list(out.rglob("*.png"))

    assert run(saved(tmp_path, wrong, retake)).returncode == 0
    (row,), expected = summary(out), scores(alone(wrong | retake))
    assert ({name: float(row[name]) for name in expected}, is_flagged(row)) == (expected, False)


def test_sides_corrected_under_new_uids_put_each_breast_on_one_side(tmp_path, alone):
    right = exam("Anna", "L-CC R-CC", mass=True)
    swapped = {
        f"was {view}": changed(image, SOPInstanceUID=generate_uid(), ImageLaterality="RL"[view[0] == "R"])
        for view, image in edited(right).items()
    }
    note = {"note": rejection_note(*swapped.values(), title="113037")}
    assert scores(alone(right | swapped | note)) == scores(alone(right))


def test_two_manifests_with_one_study_name_keep_both_results_until_one_replaces(tmp_path, run, out):
    north, south = (
        write_manifest(tmp_path / f"{seed}.csv", write_pictures(tmp_path, study="1", seed=seed)[:1])
        for seed in (0, 1)
    )
    assert run(north).returncode == 0
    (first,) = summary(out)
    assert run(south).returncode == 0
    second, kept = summary(out)
    assert second["lesion_left"] != kept["lesion_left"] == first["lesion_left"]
    assert all((out / row["folder"] / "report.html").is_file() for row in (second, kept))
    assert (kept["folder"] in second["reason"], second["folder"] in kept["reason"]) == (True, True)
    assert run(south, "--replace").returncode == 0
    assert [row["lesion_left"] for row in summary(out)] == [second["lesion_left"]]
    assert len(list(out.glob("*/result.json"))) == 1


@pytest.mark.parametrize(
    ("other", "mixed"),
    [
        ({"PatientName": "Beth^Test"}, True),
        ({"PatientBirthDate": "19700101"}, True),
        ({"IssuerOfPatientID": "SOUTH"}, True),
        ({"PatientName": "ANNA^TEST^^MRS"}, False),
        ({"PatientName": "", "PatientBirthDate": ""}, False),
    ],
)
@pytest.mark.parametrize("patient_id", ["", "7"])
def test_two_women_under_one_uid_are_never_screened_together(alone, patient_id, other, mixed):
    images = exam("Anna", "L-CC R-CC", PatientID=patient_id, IssuerOfPatientID="NORTH")
    result = alone(images | edited(images, "R-CC", **other))
    assert (result.refusal == pb.REFUSAL_MIXED_PATIENTS, bool(result.stages)) == (mixed, not mixed)


@pytest.mark.parametrize("runs", [1, 2])
def test_the_same_pixels_in_two_studies_are_named_in_both(tmp_path, run, out, runs):
    old = exam("Anna", "L-CC")
    new = edited(old, PatientID="CORRECTED", StudyInstanceUID=generate_uid(), SOPInstanceUID=generate_uid())
    for studies in [[old, new]] if runs == 1 else [[old], [new]]:
        assert run(saved(tmp_path, *studies)).returncode == 0
    assert f"study {uid_of(old)} has the same images" in rows_by_study(out)[uid_of(new)]["reason"]
    for own, other in ((old, new), (new, old)):
        warning = f"study {uid_of(other)} has the same images"
        assert sorted(holding(out / uid_of(own), warning)) == ["report.html", "result.json"]


def test_a_refusal_and_another_version_s_result_run_again(tmp_path, run, out):
    old, damaged, kept = exam("Anna", "L-CC"), exam("Beth", "L-CC R-CC"), exam("Cleo", "L-CC")
    damaged["R-CC"].PixelData = damaged["R-CC"].PixelData[:100]
    folder = saved(tmp_path, old, damaged, kept, exam("Dora", "L-CC", ImageLaterality=None))
    run(folder)
    record = out / uid_of(old) / "result.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"software_version": "0.3.0"}))
    assert "Unchanged since the last run: 1\n" in run(folder).stdout
    assert json.loads(record.read_text())["software_version"] != "0.3.0"


def test_empty_files_beside_a_good_study_are_a_lost_study(tmp_path, run):
    folder = saved(tmp_path, exam("Anna", "L-CC"))
    lost, harmless = ["a.dcm", "IM000001", "1.2.840.5", "study.zip"], [".gitkeep", "_SUCCESS", "notes1.txt"]
    for name in lost + harmless:
        (folder / name).touch()
    done = run(folder)
    assert (done.returncode, [name for name in lost + harmless if f"/{name}:" in done.stderr]) == (1, lost)


def test_a_second_run_into_one_folder_is_refused(tmp_path, run, out):
    with OutputFolder(out).writing():
        second = run(saved(tmp_path, exam("Anna", "L-CC")))
    assert (second.returncode, "another run is writing" in second.stderr) == (2, True)
    assert not list(out.rglob("*.json"))


def test_default_outputs_hold_no_file_name_and_the_terminal_names_a_refused_file(tmp_path, run, out):
    images = exam("Anna", "L-CC R-CC")
    images["R-CC"].PixelData = images["R-CC"].PixelData[:100]
    folder = saved(tmp_path, {f"DOE_JANE_{view}": image for view, image in images.items()})
    (folder / "DOE_JANE.txt").write_text("a letter")
    (folder / "DOE_JANE.zip").write_bytes(b"PK\x03\x04")
    rows = [["1", "L", "CC", "DOE_JANE_missing.png", "", ""]]
    done = run(folder, write_manifest(tmp_path / "DOE_JANE.csv", rows))
    assert all(name in done.stderr for name in ("DOE_JANE_R-CC.dcm", "DOE_JANE.zip", "DOE_JANE_missing.png"))
    assert holding(out, "JANE", "Anna") == []


def test_a_result_kept_from_a_run_with_identifiers_puts_none_in_the_overview(tmp_path, run, out):
    images = exam("Anna", "L-CC R-CC R-MLO")
    images["R-CC"].PixelData = images["R-CC"].PixelData[:100]
    run(saved(tmp_path, {"DOE_JANE": images["R-CC"], "b": images["L-CC"]}), "--identifiers")
    run(saved(tmp_path, edited(images, "R-MLO")))
    assert len(summary(out)) == 2
    assert {stat.S_IMODE((out / name).stat().st_mode) for name in holding(out, "JANE", "Anna")} == {0o600}


def test_pictures_screened_by_0_3_0_are_replaced_and_not_doubled(tmp_path, run, out):
    manifest = write_manifest(tmp_path / "list.csv", write_pictures(tmp_path)[:1])
    run(manifest)
    (path,) = out.glob("*/result.json")
    record = json.loads(path.read_text()) | {"software_version": "0.3.0"}
    del record["images"][0]["pixel_data_sha256"]
    path.write_text(json.dumps(record))
    run(manifest)
    assert len(summary(out)) == 1


def test_outputs_that_name_a_patient_are_private_and_go_with_a_run_without(tmp_path, run, out):
    folder = saved(tmp_path, exam("Anna", "L-CC", mass=True))
    assert run(folder, "--identifiers", "--dicom").returncode == 0
    named = holding(out, "Anna")
    assert {name.rpartition(".")[2] for name in named} == {"csv", "html", "json", "dcm"}
    assert {stat.S_IMODE((out / name).stat().st_mode) for name in named} == {0o600}
    assert run(folder).returncode == 0
    assert holding(out, "Anna") == []
