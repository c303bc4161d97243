"""Corrections that are made in a real PACS."""

import io

import pydicom
import pytest

from tests.corrections.support import edited, exam, filed, is_flagged, rejection_note, saved
from tests.dicom_support import CAD_SR, evidence, impression, predecessors
from tests.pacs.orthanc import Orthanc, orthanc_network  # noqa: F401
from tests.pacs.support import send, spooled, uid_of, until_idle
from tests.service.harness import until
from tests.support import bilatera, summary

FORWARDED = {"InstitutionName": "forward"}


@pytest.fixture
def orthanc(site, tmp_path):
    orthanc = Orthanc(tmp_path / "orthanc", site.ports["pacs"])
    site.settings |= {"send_to": orthanc.address, "web_credentials_file": tmp_path / "orthanc/credentials"}
    orthanc.start()
    yield orthanc
    orthanc.kill()


def cad_reports(orthanc, images):
    """The study's CAD SRs, oldest first."""
    objects = [pydicom.dcmread(io.BytesIO(file)) for file in orthanc.results(images).values()]
    return sorted((one for one in objects if one.SOPClassUID == CAD_SR), key=lambda one: one.SeriesNumber)


def reports(site, orthanc, images, count):
    """Wait for the study's CAD SRs, and check that no more come."""
    until(lambda: len(cad_reports(orthanc, images)) >= count, f"{count} results in Orthanc")
    until_idle(site)
    found = cad_reports(orthanc, images)
    assert len(found) == count
    return found


def instances(images):
    return {image.SOPInstanceUID for image in images.values()}


def rows(site, folder, images):
    bilatera("results", "--server", site.address, "--out", folder, "--wait")
    return [row for row in summary(folder) if row["study_instance_uid"] == uid_of(images)]


def test_misfiled_views_that_are_moved_take_their_flag_with_them(site, orthanc, tmp_path):
    anna, beth = exam("Anna", mass=True, **FORWARDED), exam("Beth", "R-CC R-MLO", **FORWARDED)
    misfiled = edited(anna, "L-CC L-MLO", **filed(beth))
    site.start_bridge(quiet_s=3)
    orthanc.add(beth | misfiled)
    (wrong,) = reports(site, orthanc, beth, 1)
    assert "FLAGGED" in wrong.SeriesDescription

    orthanc.remove_images(misfiled)
    orthanc.add(anna)
    orthanc.forward(beth)
    (hers,), (_, right) = reports(site, orthanc, anna, 1), reports(site, orthanc, beth, 2)
    assert ("FLAGGED" in hers.SeriesDescription, "FLAGGED" in impression(right)) == (True, False)
    assert (evidence(right), predecessors(right)) == (instances(beth), [wrong.SOPInstanceUID])
    assert [is_flagged(row) for row in rows(site, tmp_path / "out", beth)] == [False]


def test_a_rejected_image_is_dropped_and_stays_out_after_a_restart(site, orthanc, tmp_path):
    wrong = exam("Anna", mass=True, **FORWARDED)
    retakes = exam("Anna", "L-CC L-MLO", **filed(wrong), **FORWARDED)
    site.start_bridge(quiet_s=3, complete_s=3)
    orthanc.add(wrong)
    (first,) = reports(site, orthanc, wrong, 1)
    orthanc.add({"note": rejection_note(wrong["L-CC"], wrong["L-MLO"])}, retakes)
    _, second = reports(site, orthanc, wrong, 2)
    assert ("FLAGGED" in impression(first), "FLAGGED" in impression(second)) == (True, False)
    assert (evidence(second), predecessors(second)) == (instances(wrong | retakes), [first.SOPInstanceUID])

    site.kill("pacs")
    site.start_bridge()
    send(site, wrong["L-CC"], wrong["R-CC"])
    reports(site, orthanc, wrong, 2)
    assert [is_flagged(row) for row in rows(site, tmp_path / "out", wrong)] == [False]


@pytest.mark.parametrize("protocol", ["address", "web"])
def test_a_result_that_is_corrected_during_an_outage_is_never_sent(site, orthanc, protocol):
    right = exam("Beth", mass=True)
    orthanc.add(right)
    orthanc.kill()
    site.start_bridge(send_to=getattr(orthanc, protocol))
    made = set()
    for images in (edited(right, PatientID="ID-Anna", PatientName="Anna^Test"), right):
        send(site, *images.values())
        made = until(lambda made=made: (now := set(spooled(site, "outbox"))).isdisjoint(made) and now)
    orthanc.start()
    (report,) = reports(site, orthanc, right, 1)
    assert (predecessors(report), orthanc.patient_ids()) == ([], {"ID-Beth"})


def test_a_patient_corrected_under_new_uids_is_named_in_both_studies(site, orthanc, tmp_path):
    old = exam("Anna", "L-CC", mass=True, **FORWARDED)
    site.start_bridge()
    orthanc.add(old)
    reports(site, orthanc, old, 1)
    new = edited(
        old, StudyInstanceUID=orthanc.correct_patient(old, PatientID="ID-Beth", PatientName="Beth^Test")
    )
    until(lambda: any("same images" in impression(one) for one in cad_reports(orthanc, new)))
    for own, other in ((old, new), (new, old)):
        (row,) = rows(site, tmp_path / "out", own)
        assert f"study {uid_of(other)} has the same images" in row["reason"]


@pytest.mark.parametrize("has_source", [True, False])
def test_a_retake_after_the_spool_has_let_the_study_go_loses_no_flag(site, orthanc, has_source):
    anna = exam("Anna", mass=True, **FORWARDED)
    site.start_bridge(source=orthanc.address if has_source else "", keep_days=0, quiet_s=2)
    orthanc.add(anna)
    (first,) = reports(site, orthanc, anna, 1)
    until(lambda: not spooled(site))
    orthanc.add(retake := exam("Anna", "R-CC", **filed(anna)))
    send(site, rejection_note(anna["R-CC"]), retake["R-CC"])
    _, second = reports(site, orthanc, anna, 2)
    if has_source:
        assert (evidence(second), predecessors(second)) == (instances(anna | retake), [first.SOPInstanceUID])
    else:
        assert (predecessors(second), "read both" in impression(second)) == ([], True)


def test_a_pull_that_shows_a_result_wrong_sends_its_successor(site, orthanc):
    beth = exam("Beth", "R-CC", **FORWARDED)
    misfiled = exam("Anna", "L-CC", mass=True, **filed(beth), **FORWARDED)
    site.start_bridge(source=orthanc.address, quiet_s=3)
    orthanc.add(beth | misfiled)
    (wrong,) = reports(site, orthanc, beth, 1)
    orthanc.remove_images(misfiled)
    assert bilatera("pull", "--study", uid_of(beth), "--server", site.address).returncode == 0
    _, right = reports(site, orthanc, beth, 2)
    assert (evidence(right), predecessors(right)) == (instances(beth), [wrong.SOPInstanceUID])


def test_the_bridge_follows_corrections_that_are_made_with_submit(site, orthanc, tmp_path):
    anna, beth, cleo = exam("Anna", "L-CC L-MLO", mass=True), exam("Beth", "R-CC"), exam("Cleo", "L-CC")
    orthanc.add(anna, beth, cleo)
    orthanc.kill()
    site.start_bridge(source=orthanc.address, send_objects="cad-sr", quiet_s=3)
    wrong = (*edited(anna, "L-CC", **filed(beth)).values(), *edited(cleo, PatientID="WRONG").values())
    send(site, beth["R-CC"], *wrong)
    stale = until(lambda: len(spooled(site, "outbox")) == 2 and set(spooled(site, "outbox")))
    assert (
        bilatera("submit", saved(tmp_path, anna, cleo), "--server", site.address, "--no-wait").returncode == 0
    )
    until(lambda: stale.isdisjoint(spooled(site, "outbox")))
    orthanc.start()
    (hers,), _ = reports(site, orthanc, beth, 1), reports(site, orthanc, cleo, 1)
    assert (evidence(hers), orthanc.patient_ids()) == (instances(beth), {"ID-Anna", "ID-Beth", "ID-Cleo"})


def test_a_merge_after_the_spool_has_let_the_study_go_is_pulled(site, orthanc, tmp_path):
    orthanc.add(merged := exam("Anna", "L-CC R-CC", mass=True))
    site.start_bridge(source=orthanc.address, send_to="", keep_days=0)
    send(site, *edited(merged, "L-CC", PatientID="RETIRED").values())
    until(lambda: site.events("pacs", "study submitted") and not spooled(site))
    send(site, merged["R-CC"])
    until(lambda: len(site.events("pacs", "study submitted")) == 2)
    (row,) = rows(site, tmp_path / "out", merged)
    assert all(row[f"lesion_{side}"] for side in ("left", "right"))


def test_a_merge_is_followed_up_even_if_the_image_that_showed_it_is_rejected(site, orthanc):
    merged = exam("Anna", "L-CC R-CC")
    orthanc.add(edited(merged, "L-CC"))
    site.start_bridge(source=orthanc.address, quiet_s=3)
    send(
        site,
        *edited(merged, "L-CC", PatientID="RETIRED").values(),
        merged["R-CC"],
        rejection_note(merged["R-CC"]),
    )
    reports(site, orthanc, merged, 1)
    assert orthanc.patient_ids() == {"ID-Anna"}


@pytest.mark.parametrize("has_source", [True, False])
def test_after_a_merge_nothing_is_sent_under_the_retired_id(site, orthanc, has_source):
    merged = exam("Anna", mass=True)
    orthanc.add(merged)
    orthanc.kill()
    site.start_bridge(source=orthanc.address if has_source else "")
    send(site, *edited(merged, "L-CC R-CC R-MLO", PatientID="RETIRED").values())
    until(lambda: spooled(site, "outbox"))
    send(site, merged["L-MLO"])
    orthanc.start()
    (report,) = reports(site, orthanc, merged, 1)
    assert orthanc.patient_ids() == {"ID-Anna"}
    if has_source:
        assert ("FLAGGED" in impression(report), evidence(report)) == (True, instances(merged))
    else:
        assert "NOT SCREENED (refused): 2 patients" in impression(report)
