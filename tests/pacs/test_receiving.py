"""The bridge's DICOM port, with dcmtk's storescu as the PACS."""

import os
import socket
import subprocess

import pytest
from pydicom import dcmread, uid

from bilatera.standalone.programs import HOST
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api
from tests.pacs.support import (
    ALL_VIEWS,
    dcmtk,
    files_of,
    gauge,
    jobs_of,
    new_study,
    result_of,
    send,
    spooled,
    storescu,
    uid_of,
    until_idle,
)
from tests.service.harness import until
from tests.support import SKIPPED, another, bilatera, changed, scores


def echo(site, *options):
    command = [dcmtk("echoscu"), "-aec", "BILATERA", *options, HOST, str(site.ports["pacs"])]
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def test_four_views_mixed_with_others_complete_a_study_and_fewer_wait(site, clean):
    site.start_bridge(quiet_s=3600)
    whole, half = new_study(ALL_VIEWS), new_study("L-CC R-CC")
    image = whole["L-CC"]
    volume = another(image, SOPClassUID=uid.BreastTomosynthesisImageStorage)
    others = [
        another(image, SOPClassUID=uid.UltrasoundImageStorage, Modality="US"),
        another(image, SOPClassUID="1.2.826.0.1.3680043.9.9999.1"),
        another(image, SOPClassUID=uid.SecondaryCaptureImageStorage, Manufacturer="Bilatera"),
    ]
    assert echo(site)
    # storescu sends no private class.
    private = [dcmtk("dcmsend"), "-aec", "BILATERA", "--no-uid-checks", HOST, str(site.ports["pacs"])]
    subprocess.run([*private, *files_of(site, others.pop(1))], check=True)
    send(site, whole["L-CC"], half["L-CC"], volume, *others, whole["R-MLO"])
    send(site, half["R-CC"], whole["R-CC"], whole["L-MLO"], whole["L-MLO"])

    job = result_of(site, whole)
    assert (job.result.status, job.priority) == (pb.STUDY_STATUS_SCREENED, api.PRIORITY_LIVE)
    assert scores(job.result) == pytest.approx(scores(clean.result), abs=1e-4)
    assert [record.sop_instance_uid for record in job.result.images if record.use == SKIPPED] == [
        volume.SOPInstanceUID
    ]
    assert (jobs_of(site, half), gauge(site, "waiting_studies")) == ([], 1)
    assert [gauge(site, "objects_total", outcome=outcome) for outcome in ("kept", "discarded")] == [8, 3]
    assert sorted(path.stat().st_size > 10_000 for path in spooled(site)) == [False] + [True] * 6
    assert "PHANTOM" not in site.log("pacs")


def test_every_lossless_transfer_syntax_gives_the_same_scores(site, screen):
    site.start_bridge()
    expected, studies = scores(screen(new_study()).result), []
    for convert, propose in (
        (["dcmconv", "+ti"], "-xi"),
        (["dcmconv", "+tb"], "-xb"),
        (["dcmconv", "+td"], "-xd"),
        (["dcmcrle"], "-xr"),
        (["dcmcjpeg"], "-xs"),
        (["dcmcjpls"], "-xt"),
        (None, "-xv"),
    ):
        studies.append(study := new_study())
        if not convert:
            study["L-CC"].compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        (file,) = files_of(site, study["L-CC"])
        if convert:
            subprocess.run([dcmtk(convert[0]), *convert[1:], file, file], check=True)
        assert storescu(site.ports["pacs"], [file], propose).returncode == 0
    for study in studies:
        assert scores(result_of(site, study).result) == pytest.approx(expected, abs=1e-4)
    stored = {dcmread(path).file_meta.TransferSyntaxUID for path in spooled(site)}
    assert len(stored) == len(studies)


def test_a_kill_in_mid_study_with_the_gateway_away_loses_nothing(site):
    site.start_bridge(quiet_s=3600, server=f"{HOST}:{site.ports['spare']}")
    study = new_study(ALL_VIEWS)
    send(site, study["L-CC"], study["R-CC"])
    site.kill("pacs")
    (stray := site.settings["spool"] / "images/half-written.dcm").write_bytes(b"DICM")
    site.start_bridge(quiet_s=3600, server=f"{HOST}:{site.ports['spare']}")
    send(site, study["L-MLO"], study["R-MLO"])
    until(lambda: site.events("pacs", "waiting") and not gauge(site, "chore_up", chore="submit"))
    assert site.terminate("pacs") == 0
    site.start_bridge(quiet_s=3600)
    assert result_of(site, study).result.status == pb.STUDY_STATUS_SCREENED
    assert not stray.exists()


def test_an_image_that_cannot_be_kept_is_not_acknowledged(site):
    site.start_bridge(min_free_mb=1e12)
    image = new_study()["L-CC"]
    run = storescu(site.ports["pacs"], files_of(site, image))
    assert "OutOfResources" in run.stdout + run.stderr
    run = storescu(site.ports["pacs"], files_of(site, changed(image, StudyInstanceUID=None)))
    assert "CannotUnderstand" in run.stdout + run.stderr
    assert (spooled(site), gauge(site, "objects_total", outcome="refused")) == ([], 2)


def test_deleting_a_study_clears_its_images_even_while_the_bridge_is_away(site):
    site.start_bridge()
    deleted, kept = new_study(), new_study()
    send(site, deleted["L-CC"], kept["L-CC"])
    until_idle(site)
    site.kill("pacs")
    run = bilatera("delete", "--study", uid_of(deleted), "--server", site.address)
    assert (run.returncode, "Not yet deleted from the bridge's spool" in run.stderr) == (1, True)
    site.start_bridge()
    until(lambda: len(spooled(site)) == 1)
    assert (jobs_of(site, deleted), len(jobs_of(site, kept))) == ([], 1)
    site.kill("pacs")
    site.start_bridge(keep_days=0)
    until(lambda: not spooled(site))


def test_only_listed_callers_are_admitted(site):
    site.start_bridge(allowed_callers=f"PACS, WARD@{HOST}, FAR@192.0.2.0/24")
    admitted = [echo(site, "-aet", title) for title in ("PACS", "WARD", "FAR", "OTHER")]
    assert admitted == [True, True, False, False]
    assert not echo(site, "-aet", "PACS", "-aec", "SOMEONE")
    until(lambda: gauge(site, "associations_total", outcome="rejected") == 3)
    assert gauge(site, "associations_total", outcome="accepted") == 2


def test_tls_needs_a_trusted_caller_and_a_silent_one_blocks_nobody(site, pki):
    site.start_bridge(
        dicom_tls_cert=pki / "server.pem", dicom_tls_key=pki / "server.key", dicom_client_ca=pki / "ca.pem"
    )

    def identity(name):
        return "+tls", pki / f"{name}.key", pki / f"{name}.pem", "-pw", "+cf", pki / "ca.pem"

    with socket.create_connection((HOST, site.ports["pacs"])):
        assert not echo(site)
        assert not echo(site, *identity("stranger"))
        send(site, *(study := new_study()).values(), options=identity("ward-7"))
    assert result_of(site, study).result.status == pb.STUDY_STATUS_PARTIAL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dicom-host 0.0.0.0", "needs allowed-callers"),
        ("--dicom-host 0.0.0.0 --allowed-callers *", "no wildcards"),
        ("--send-to PACS:104", "AET@HOST:PORT"),
        ("--source https://user:hunter2@localhost/dicom-web", "web-credentials-file"),
        ("--send-objects pdf", "cad-sr, tid1500, captures"),
    ],
)
def test_an_unsafe_or_wrong_configuration_stops_the_start(tmp_path, options, message):
    run = bilatera("pacs", *options.split(), env=os.environ | {"BILATERA_SPOOL": str(tmp_path)}, timeout=120)
    assert (run.returncode, message in run.stderr, "hunter2" in run.stderr) == (2, True, False)
