"""Corrections that are made in a real PACS."""

import io

import pydicom
import pytest

from tests.corrections.support import edited, exam, filed, is_flagged, rejection_note
from tests.dicom_support import CAD_SR, evidence, impression, predecessors
from tests.pacs.orthanc import Orthanc, private_network
from tests.pacs.support import send, spooled, uid_of, until_idle
from tests.service.harness import until
from tests.support import bilatera, summary

FORWARDED = {"InstitutionName": "forward"}


@pytest.fixture(scope="module", autouse=True)
def _network():
    with private_network():
        yield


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
