"""Corrections and mix-ups at the gateway, through `submit` and `results`."""

import itertools
import json

import pytest
from pydicom.uid import generate_uid

from bilatera.intake.discover import find_studies
from bilatera.v1 import result_pb2 as pb
from bilatera.v1.record_pb2 import JobRecord
from tests.corrections.support import edited, exam, filed, filing, holding, is_flagged, rejection_note, saved
from tests.pacs.support import uid_of
from tests.service.harness import status_of
from tests.support import bilatera, scores, summary, write_manifest, write_pictures


class Desk:
    """One test's batch."""

    def __init__(self, service, folder):
        self.client, self.folder, self._numbers = service.client, folder, itertools.count()
        self._remote = ("--server", service.address, "--batch", folder.name)

    def send(self, images, **options):
        (study,) = find_studies([saved(self.folder, images)]).studies
        return self.client.wait(self.client.submit(study, batch=self.folder.name, **options).job.id)

    def submit(self, *arguments):
        return bilatera("submit", *arguments, *self._remote, "--no-wait")

    def results(self):
        self.out = self.folder / f"out-{next(self._numbers)}"
        self.fetched = bilatera("results", *self._remote, "--out", self.out, "--wait")
        return summary(self.out)

    def current(self, images):
        *_, job = self.client.jobs(study_instance_uid=uid_of(images))
        return [self.client.get(job_id).result for job_id in job.current_job_ids]


@pytest.fixture
def desk(running, tmp_path):
    return Desk(running, tmp_path)


def test_an_image_that_moves_takes_its_flag_out_of_the_first_study(desk, alone):
    anna, beth = exam("Anna", mass=True), exam("Beth", "R-CC R-MLO")
    assert desk.send(beth | edited(anna, "L-CC L-MLO", **filed(beth))).result.priority > 0.5
    desk.send(anna)
    (withdrawn,) = desk.current(beth)
    assert (withdrawn.refusal, list(withdrawn.stages)) == (pb.REFUSAL_WITHDRAWN, [])
    assert f"moved to study {uid_of(anna)}" in withdrawn.reason
    desk.send(beth)
    assert [scores(result) for result in desk.current(beth)] == [scores(alone(beth))]
    flags = [(row["study_instance_uid"], is_flagged(row)) for row in desk.results()]
    assert sorted(flags) == sorted([(uid_of(anna), True), (uid_of(beth), False)])


def test_a_whole_study_that_moves_to_another_patient_leaves_the_first_but_a_copy_stays(desk):
    wrong = exam("Beth", "L-CC", mass=True)
    desk.send(wrong)
    desk.send(edited(wrong, StudyInstanceUID=generate_uid()))
    assert [(bool(result.stages), len(result.warnings)) for result in desk.current(wrong)] == [(True, 1)]
    desk.send(edited(wrong, **filing("Anna")))
    assert [result.refusal for result in desk.current(wrong)] == [pb.REFUSAL_WITHDRAWN]


def test_a_rejection_note_is_obeyed_and_remembered(desk, alone):
    wrong = exam("Anna", "L-CC R-CC", mass=True)
    retake = exam("Anna", "L-CC", **filed(wrong))
    flagged = desk.send(wrong)
    assert desk.submit(saved(desk.folder, {"note": rejection_note(wrong["L-CC"])})).returncode == 0
    assert desk.client.get(flagged.id).result.refusal == pb.REFUSAL_WITHDRAWN
    assert b"rejection note" in desk.client.fetch(flagged.id, "report.html")
    desk.send(wrong)
    assert [scores(result) for result in desk.current(wrong)] == [scores(alone(edited(wrong, "R-CC")))]
    desk.send(wrong | {"retake": retake["L-CC"]})
    assert [scores(result) for result in desk.current(wrong)] == [scores(alone(wrong | retake))]


@pytest.mark.parametrize(
    "other", [{}, {"PatientID": "ID-Anna"}, {"PatientID": ""}], ids=["by ID", "by name", "with no ID"]
)
def test_another_patient_under_a_study_s_uid_is_refused(desk, other):
    anna = exam("Anna", "L-CC", mass=True)
    beth = exam("Beth", "L-CC", StudyInstanceUID=uid_of(anna), **other)
    first = desk.send(anna)
    assert "another patient's study" in status_of(desk.send, beth)
    assert "another patient's study" in status_of(desk.send, beth, replace=True)
    assert desk.current(anna) == [first.result]


def test_another_patient_is_refused_even_with_the_same_instance_uids(desk):
    anna = exam("Anna", "L-CC", mass=True)
    desk.send(anna)
    beth = exam("Beth", "L-CC", StudyInstanceUID=uid_of(anna), SOPInstanceUID=anna["L-CC"].SOPInstanceUID)
    assert "another patient's study" in status_of(desk.send, beth, replace=True)


def test_a_note_and_a_retake_alone_do_not_hide_the_other_breast_s_flag(desk):
    anna = exam("Anna", mass=True)
    desk.send(anna)
    retake = exam("Anna", "R-CC", **filed(anna))
    desk.send(retake | {"note": rejection_note(anna["R-CC"])})
    assert ["FLAGGED" in row["reason"] for row in desk.results()] == [True, True]
    assert desk.fetched.returncode == 1
    desk.send(anna | retake)
    assert [(row["status"], is_flagged(row)) for row in desk.results()] == [("screened", True)]


def test_a_failure_neither_replaces_scores_nor_vanishes_behind_other_views(desk, running):
    anna, beth = exam("Anna", "L-CC R-CC", mass=True), exam("Beth", "L-CC R-CC")
    desk.send(anna)
    running.terminate("worker")
    try:
        for images, replace in ((edited(anna, "R-CC"), True), (edited(beth, "L-CC"), False)):
            (study,) = find_studies([saved(desk.folder, images)]).studies
            desk.client.cancel(desk.client.submit(study, replace=replace).job.id)
    finally:
        running.start_worker()
    desk.send(edited(beth, "R-CC"))
    for images in (anna, beth):
        assert [result.status for result in desk.current(images)] == [
            pb.STUDY_STATUS_PARTIAL,
            pb.STUDY_STATUS_FAILED,
        ]
    desk.send(beth)
    assert len(desk.current(beth)) == 1


def test_submit_keeps_a_flagged_result_in_its_folder_while_that_is_current(desk, running):
    anna, remote = exam("Anna", "L-CC R-CC", mass=True), ("--server", running.address)
    for images in (anna, edited(anna, "R-CC")):
        bilatera("submit", saved(desk.folder, images), *remote, "--out", out := desk.folder / "out")
    later, kept = summary(out)
    assert (is_flagged(kept), "FLAGGED" in later["reason"], "sent last" in kept["reason"]) == (True,) * 3


def test_submit_says_that_it_refused_another_patient_and_takes_a_corrected_name(desk):
    anna = exam("Anna", "L-CC", mass=True)
    first = desk.send(anna)
    run = desk.submit(saved(desk.folder, exam("Beth", "L-CC", StudyInstanceUID=uid_of(anna))))
    assert (run.returncode, "another patient's study" in run.stderr) == (1, True)
    corrected = desk.send(edited(anna, PatientID="ID-Beth", PatientName="Beth^Test"))
    assert (corrected.replaces_job_id, list(corrected.current_job_ids)) == (first.id, [corrected.id])


def test_two_manifests_with_one_study_name_keep_both_results_until_one_replaces(desk):
    north, south = (
        write_manifest(desk.folder / f"{seed}.csv", write_pictures(desk.folder, study="1", seed=seed)[:1])
        for seed in (0, 1)
    )
    assert [desk.submit(north).returncode, desk.submit(south).returncode] == [0, 0]
    assert len({row["lesion_left"] for row in desk.results()}) == 2
    assert desk.submit(south, "--replace").returncode == 0
    assert len(desk.results()) == 1


@pytest.mark.parametrize("order", [("R-CC R-MLO", "L-CC L-MLO"), ("L-CC L-MLO", "R-CC R-MLO")])
def test_no_flagged_result_is_hidden_behind_the_other_breast_s(desk, order):
    anna = exam("Anna", mass=True)
    for views in order:
        desk.send(edited(anna, views))
    flagged, clear = desk.results()
    assert (is_flagged(flagged), is_flagged(clear), "FLAGGED" in clear["reason"]) == (True, False, True)
    assert flagged["folder"] == uid_of(anna)
    desk.send(anna)
    assert [(row["status"], row["reason"]) for row in desk.results()] == [("screened", "")]


def test_an_unflagged_retake_hides_no_flag(desk):
    anna = exam("Anna", "L-CC", mass=True)
    desk.send(anna)
    desk.send(exam("Anna", "L-CC", **filed(anna)))
    assert [bool(result.priority > 0.5) for result in desk.current(anna)] == [True, False]


def test_every_output_says_that_a_later_result_exists_and_replace_makes_it_the_only_one(desk):
    beth = exam("Beth", "R-CC R-MLO")
    desk.send(beth | exam("Anna", "L-CC L-MLO", mass=True, **filed(beth)))
    desk.send(beth)
    assert [is_flagged(row) for row in desk.results()] == [True, False]
    note, earlier = "not from the images sent last", uid_of(beth)
    outputs = {"summary.csv", "index.html", f"{earlier}/report.html", f"{earlier}/result.json"}
    assert (set(holding(desk.out, note)), note in desk.fetched.stderr) == (outputs, True)
    assert desk.submit(saved(desk.folder, beth), "--replace").returncode == 0
    assert [is_flagged(row) for row in desk.results()] == [False]
    assert holding(desk.out, note) == []


def test_a_correction_with_new_uids_is_named_in_both_studies_until_one_is_deleted(desk):
    old = exam("Anna", "L-CC")
    new = edited(old, PatientID="CORRECTED", StudyInstanceUID=generate_uid(), SOPInstanceUID=generate_uid())
    desk.send(old)
    desk.send(new)
    reasons = {row["study_instance_uid"]: row["reason"] for row in desk.results()}
    assert f"study {uid_of(new)} has the same images" in reasons[uid_of(old)]
    assert f"study {uid_of(old)} has the same images" in reasons[uid_of(new)]
    desk.client.delete_studies([uid_of(old)])
    assert [list(result.warnings) for result in desk.current(new)] == [[]]


def test_a_refusal_and_another_version_s_result_run_again(desk, running):
    refused, scored = exam("Anna", "L-CC", ImageLaterality=None), exam("Beth", "L-CC")
    first, again = desk.send(refused), desk.send(refused)
    assert (again.id != first.id, list(again.current_job_ids)) == (True, [again.id])
    job = desk.send(scored)
    assert desk.send(scored).id == job.id
    record = JobRecord.FromString(running.redis.get(key := f"bilatera:job:{job.id}"))
    record.job.result.software_version = "0.3.0"
    running.redis.set(key, record.SerializeToString())
    assert desk.send(scored).replaces_job_id == job.id


def test_file_names_reach_neither_the_service_nor_its_outputs(desk, running):
    images = exam("Anna", "L-CC R-CC")
    images["R-CC"].PixelData = images["R-CC"].PixelData[:100]
    folder = saved(desk.folder, {f"DOE_JANE_{view}": image for view, image in images.items()})
    run = bilatera("submit", folder, "--server", running.address, "--out", desk.folder / "out")
    assert "DOE_JANE_R-CC.dcm" in run.stderr
    assert holding(desk.folder / "out", "JANE") == holding(running.folder, "JANE") == []


def test_a_worker_with_another_bundle_is_named_in_the_result(bare, flagging_bundle, tiny_bundle):
    bare.start_redis()
    bare.start_gateway(bundle=flagging_bundle)
    bare.start_worker(bundle=tiny_bundle)
    desk = Desk(bare, bare.folder)
    desk.send(images := exam("Anna", "L-CC"))
    assert "give both the same bundle" in desk.results()[0]["reason"]
    record = json.loads((desk.out / uid_of(images) / "result.json").read_text())
    assert all("give both the same bundle" in text for text in (*record["warnings"], desk.fetched.stderr))


def test_the_service_s_corrected_results_are_evaluated_by_accession_number(desk, running, flagging_bundle):
    hers = exam("Hale", mass=True)
    corrected = edited(hers, PatientID="ID-Kerr", AccessionNumber="ACC-Kerr")
    for images in (hers, corrected, exam("Iver", "L-CC L-MLO"), exam("Jory")):
        desk.send(images)
    remote = ("--server", running.address, "--batch", desk.folder.name)
    bilatera("results", *remote, "--out", desk.folder / "results", "--identifiers")
    table = "accession,side,label\nACC-Hale,L,normal\nACC-Kerr,L,cancer\nACC-Iver,,normal\nACC-Jory,,normal"
    (desk.folder / "labels.csv").write_text(table)
    options = ("--results", desk.folder / "results", "--bundle", flagging_bundle, "--dataset", "ours")
    run = bilatera("evaluate", desk.folder / "labels.csv", *options, "--out", desk.folder / "evaluation")
    assert (run.returncode, "the row matches no result: 1 (line 2)" in run.stderr) == (1, True), run.stderr
    found = json.loads((desk.folder / "evaluation/evaluation.json").read_text())["combined"]["by_breast"]
    assert (found["positives"], found["negatives"], found["sensitivity"]["value"]) == (1, 3, 1)


def test_submit_gives_an_early_result_the_warning_of_a_later_one(desk, running):
    first, second = exam("Anna"), exam("Beth")
    for name, image in second.items():
        image.PixelData = first[name].PixelData
    out, folders = desk.folder / "out", [saved(desk.folder, one) for one in (first, second)]
    bilatera("submit", *folders, "--server", running.address, "--out", out)
    for own, other in ((first, second), (second, first)):
        assert uid_of(other) in " ".join(
            json.loads((out / uid_of(own) / "result.json").read_text())["warnings"]
        )
        assert uid_of(other) in (out / uid_of(own) / "report.html").read_text()
