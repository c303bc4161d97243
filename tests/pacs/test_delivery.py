"""What the bridge sends back, and when."""

import copy
import ssl

from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from bilatera.standalone.programs import HOST
from tests.dicom_support import CAPTURE, TID1500, coded, impression, predecessors
from tests.pacs.support import (
    Archive,
    gauge,
    jobs_of,
    new_study,
    result_of,
    send,
    spooled,
    until_idle,
)
from tests.service.harness import until
from tests.support import changed, item, with_pixels


def test_a_late_or_corrected_image_gives_a_result_that_names_the_last(site):
    study = new_study("L-CC R-CC")
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address)
        send(site, study["L-CC"])
        first = archive.report(study)
        assert "no usable right CC view" in impression(first)
        until_idle(site)
        site.kill("pacs")
        site.start_bridge(send_to=archive.address)
        send(site, study["R-CC"])
        second = archive.report(study, 2)
        assert "no usable right CC view" not in impression(second)
        send(site, with_pixels(study["R-CC"], study["R-CC"].pixel_array ** 0.95))
        third = archive.report(study, 3)
        assert predecessors(second) + predecessors(third) == [first.SOPInstanceUID, second.SOPInstanceUID]

        send(site, changed(study["R-CC"], Laterality="L"))
        fourth = archive.report(study, 4)
        assert "lacks views that result 3" in impression(fourth)
        assert "PredecessorDocumentsSequence" not in fourth


def test_a_corrected_side_and_its_undoing_each_replace_the_last_result(site):
    study = new_study("R-CC")
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address)
        for number, side in enumerate("RLR", 1):
            send(site, changed(study["R-CC"], ImageLaterality=side))
            report = archive.report(study, number)
            assert coded(report, "Image Laterality")[0].startswith(side)
            assert number == 1 or predecessors(report) == [archive.report(study, number - 1).SOPInstanceUID]


def test_a_study_that_comes_back_stamped_and_with_our_results_starts_nothing(site):
    study = new_study()
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address)
        send(site, study["L-CC"])
        archive.report(study)
        ours = copy.deepcopy(archive.objects)
        for dataset in ours:
            dataset.ensure_file_meta()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        send(site, *ours)
        assert (gauge(site, "waiting_studies"), gauge(site, "objects_total", outcome="discarded")) == (0, 3)
        stamped = changed(study["L-CC"], ContributingEquipmentSequence=[item(Manufacturer="A PACS")])
        stamped.private_block(0x0099, "A PACS", create=True).add_new(1, "UI", generate_uid())
        send(site, stamped, *ours, options=["-xi"])
        until(lambda: len(site.events("pacs", "study submitted")) == 2)
        until_idle(site)
        assert len(archive.objects) == 3


def test_a_destination_gets_nothing_old_and_nothing_meant_for_another(site):
    silent, held, new = new_study(), new_study(), new_study()
    site.start_bridge(quiet_s=2)
    send(site, silent["L-CC"])
    site.kill("pacs")
    site.start_bridge(send_to=f"TEST@{HOST}:{site.ports['spare']}", keep_days=0)
    send(site, held["L-CC"])
    until(lambda: len(spooled(site, "outbox")) == 3 and len(spooled(site)) == 1)
    assert gauge(site, "undelivered_results") == 1
    site.kill("pacs")
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address, keep_days=0)
        send(site, new["L-CC"])
        archive.report(new)
        result_of(site, silent)
        assert (len(archive.objects), gauge(site, "held_results")) == (3, 1)
        site.kill("pacs")
        site.start_bridge(send_to=archive.address, keep_days=0, held_results="send")
        archive.report(held)
        until(lambda: not spooled(site))
        assert archive.of(silent) == []


def test_a_refused_or_cancelled_study_says_so_and_a_retry_replaces_that(site):
    refused, stopped = new_study(PresentationIntentType="FOR PROCESSING"), new_study()
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address)
        send(site, refused["L-CC"])
        assert "NOT SCREENED (refused)" in impression(archive.report(refused))
        site.terminate("worker")
        try:
            send(site, stopped["L-CC"])
            (lost,) = until(lambda: jobs_of(site, stopped))
            site.client.cancel(lost.id)
            failure = archive.report(stopped)
            assert "NOT SCREENED (failed)" in impression(failure)
            site.client.retry(lost.id)
        finally:
            site.start_worker(concurrency=2)
        assert predecessors(archive.report(stopped, 2)) == [failure.SOPInstanceUID]


def test_a_type_that_the_pacs_refuses_holds_up_no_other(site):
    study = new_study()
    with Archive(site.ports["spare"], classes=[CAPTURE]) as archive:
        site.start_bridge(send_to=archive.address, send_objects="CAD-SR, captures")
        send(site, study["L-CC"])
        until(lambda: archive.objects and site.events("pacs", "object not delivered"))
        assert "send-objects" in site.events("pacs", "object not delivered")[0]["cause"]
        assert gauge(site, "undelivered_results") == 1
    site.kill("pacs")
    with Archive(site.ports["spare"]) as later:
        site.start_bridge(send_to=later.address, send_objects="tid1500")
        until_idle(site)
        assert [dataset.SOPClassUID for dataset in archive.objects + later.objects] == [CAPTURE, TID1500]


def test_results_go_over_tls_only_to_a_pacs_that_is_trusted(site, pki):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki / "ca.pem")
    context.load_cert_chain(pki / "server.pem", pki / "server.key")
    context.verify_mode, study = ssl.CERT_REQUIRED, new_study()
    with Archive(site.ports["spare"], tls=context) as archive:
        own = {
            "send_to": f"tls://{archive.address}",
            "pacs_cert": pki / "ward-7.pem",
            "pacs_key": pki / "ward-7.key",
        }
        site.start_bridge(**own, pacs_ca=pki / "stranger.pem")
        send(site, study["L-CC"])
        assert "not trusted" in until(lambda: site.events("pacs", "waiting"))[0]["cause"]
        assert archive.objects == []
        site.kill("pacs")
        site.start_bridge(**own, pacs_ca=pki / "ca.pem")
        assert "Bilatera" in impression(archive.report(study))
