"""A PACS that hangs, refuses, warns or breaks off. No test is timed: a hang outlasts the test."""

import pytest
from pynetdicom.association import Association

from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import tracking_pb2 as tracking
from bilatera.v1.record_pb2 import PullRecord
from tests.corrections.support import edited, exam
from tests.dicom_support import CAD_SR, TID1500
from tests.pacs.misbehaving import HANG, OUT_OF_RESOURCES, DimsePacs, PartialStore, WebPacs, statuses
from tests.pacs.support import gauge, jobs_of, send, spooled, uid_of, until_idle
from tests.service.harness import until
from tests.support import bilatera

BOTH = sorted([CAD_SR, TID1500])
PROTOCOLS = pytest.mark.parametrize("protocol", ["dimse", "web"])


@pytest.fixture(scope="module")
def shared_settings(tiny_bundle):
    patient = {"pacs_timeout_s": 3600, "retrieve_timeout_s": 3600, "pull_studies_per_minute": 6000}
    return {"bundle": tiny_bundle, "send_objects": "cad-sr,tid1500", **patient}


def peer(site, protocol, *studies):
    return DimsePacs(*studies, bridge_port=site.ports["pacs"]) if protocol == "dimse" else WebPacs(*studies)


def studies(count, **attributes):
    return [exam(f"Woman{number}", "L-CC", **attributes) for number in range(count)]


def forward(site, *some):
    send(site, *(image for study in some for image in study.values()))


def reason(site, study, state=tracking.STUDY_STATE_UNDELIVERED):
    found = site.client.find(study=uid_of(study), state=state)
    return found[0].reason if found else ""


def pull(site, *some, **terms):
    return site.client.request_pull(pacs.PullOrder(study_instance_uids=map(uid_of, some), **terms)).id


def ended(site, pull_id):
    until(lambda: pull_id not in [one.id for one in site.client.open_pulls()], "the pull's end")
    return site.client.get_pull(pull_id)


@PROTOCOLS
def test_a_class_on_which_the_pacs_hangs_delays_no_other(site, protocol):
    some = studies(4)
    with peer(site, protocol) as archive:
        archive.answer = lambda dataset: HANG if dataset.SOPClassUID == CAD_SR else 0
        site.start_bridge(send_to=archive.address)
        forward(site, *some)
        until(lambda: all(archive.classes(uid_of(study)) == [TID1500] for study in some))
        until(lambda: all("not answered for objects of type cad-sr" in reason(site, one) for one in some))
        assert "cad-sr" in bilatera("status", "--server", site.address).stdout
        assert [one.SOPClassUID for one in archive.offers].count(CAD_SR) <= 2
        archive.recover()
        until_idle(site)
        assert [archive.classes(uid_of(study)) for study in some] == [BOTH] * 4
        until(lambda: gauge(site, "chore_up", chore="deliver"))


def test_a_study_on_which_the_pacs_hangs_delays_no_other_and_its_correction_waits_its_turn(site):
    stuck, *others = studies(3)
    with DimsePacs() as archive:
        archive.answer = lambda dataset: HANG if dataset.StudyInstanceUID == uid_of(stuck) else 0
        site.start_bridge(send_to=archive.address)
        forward(site, stuck)
        until(lambda: len(archive.offers) == 2)
        forward(site, edited(stuck, ImageLaterality="R"))
        until(lambda: len(site.events("pacs", "object superseded")) == 2)
        forward(site, *others)
        until(lambda: all(archive.classes(uid_of(study)) == BOTH for study in others))
        assert len(archive.offers) == 6
        archive.recover()
        until_idle(site)
        assert (archive.classes(uid_of(stuck)), len(archive.offers)) == (BOTH, 8)


@PROTOCOLS
def test_an_answer_that_never_comes_is_waited_for_only_so_long(site, protocol):
    (study,) = studies(1)
    with peer(site, protocol) as archive:
        archive.answer = lambda dataset: HANG if dataset.SOPClassUID == CAD_SR else 0
        site.start_bridge(send_to=archive.address, pacs_timeout_s=2)
        forward(site, study)
        until(lambda: "not answer" in reason(site, study) and site.events("pacs", "object not delivered"))
        archive.answer = lambda _: 0
        until_idle(site)
        assert set(archive.classes(uid_of(study))) == set(BOTH)


def test_a_gateway_timeout_for_one_class_is_that_objects_alone(site):
    some = studies(2)
    with WebPacs() as archive:
        archive.answer = lambda dataset: 504 if dataset.SOPClassUID == CAD_SR else 0
        site.start_bridge(send_to=archive.address)
        forward(site, *some)
        until(lambda: len(archive.objects) == 2 and all("answers 504" in reason(site, one) for one in some))
        assert not any("504" in line["cause"] for line in site.events("pacs", "waiting"))


def test_a_class_that_is_never_accepted_is_given_up_and_the_images_expire(site):
    (study,) = studies(1)
    with DimsePacs(classes=[TID1500]) as archive:
        site.start_bridge(send_to=archive.address, give_up_days=0, keep_days=0)
        forward(site, study)
        until(lambda: site.events("pacs", "object given up") and not spooled(site))
        until(lambda: "it takes no Mammography CAD SR" in reason(site, study, tracking.STUDY_STATE_DONE))
        assert (archive.classes(uid_of(study)), spooled(site, "outbox")) == ([TID1500], [])
        assert gauge(site, "deliveries_total", outcome="given_up") == 1


def test_a_class_for_which_the_pacs_is_always_busy_is_given_up(site):
    (study,) = studies(1)
    with WebPacs() as archive:
        archive.answer = lambda dataset: 503 if dataset.SOPClassUID == CAD_SR else 0
        site.start_bridge(send_to=archive.address, give_up_days=0, keep_days=0)
        forward(site, study)
        until(lambda: "answers 503" in reason(site, study, tracking.STUDY_STATE_DONE))
        assert (archive.classes(uid_of(study)), spooled(site, "outbox")) == ([TID1500], [])


@pytest.mark.parametrize(
    ("protocol", "status", "words"), [("dimse", OUT_OF_RESOURCES, "A700"), ("web", 503, "503")]
)
def test_nothing_is_given_up_while_the_pacs_stores_nothing(site, protocol, status, words):
    (study,) = studies(1)
    with peer(site, protocol) as archive:
        archive.answer = lambda _: status
        site.start_bridge(send_to=archive.address, give_up_days=0, keep_days=0)
        forward(site, study)
        until(lambda: len(site.events("pacs", "object not delivered")) >= 8)
        assert (len(spooled(site, "outbox")), len(spooled(site))) == (2, 1)
        until(lambda: words in reason(site, study))


@pytest.mark.parametrize(("protocol", "duplicate"), [("dimse", 0x0111), ("web", 45070)])
def test_an_object_that_the_pacs_has_or_warns_of_is_delivered_once_logged_and_counted(
    site, protocol, duplicate
):
    (study,) = studies(1)
    with peer(site, protocol) as archive:
        archive.answer = lambda dataset: duplicate if dataset.SOPClassUID == CAD_SR else 0xB000
        site.start_bridge(send_to=archive.address)
        forward(site, study)
        until(lambda: site.client.find(study=uid_of(study), state=tracking.STUDY_STATE_DELIVERED))
        until(lambda: len(site.events("pacs", "object stored with a warning")) == 2)
        first, second = (line["cause"] for line in site.events("pacs", "object stored with a warning"))
        assert (f"{duplicate:04X}" in first, "B000" in second, len(archive.offers)) == (True, True, 2)
        counts = [gauge(site, "delivery_warnings_total", outcome=one) for one in ("duplicate", "warning")]
        assert counts == [1, 1]


def test_any_other_conflict_is_a_refusal_with_its_reason(site):
    (study,) = studies(1)
    with WebPacs() as archive:
        archive.answer = lambda _: 45071
        site.start_bridge(send_to=archive.address)
        forward(site, study)
        until(lambda: "failure reason 45071" in reason(site, study))
        archive.recover()
        until_idle(site)
        assert archive.classes(uid_of(study)) == BOTH


@PROTOCOLS
def test_days_are_pulled_from_a_pacs_that_will_not_match_on_times_or_modalities(site, protocol):
    days = ("20240301", "20240301", "20240301", "20240302", "20240302")
    wanted = [exam(f"W{n}", "L-CC", StudyDate=day, StudyTime=f"09{n}000") for n, day in enumerate(days)]
    other = exam("Other", "L-CC", StudyDate=days[0], Modality="CT")
    with peer(site, protocol, *wanted, other) as archive:
        archive.refused_keys = {"StudyTime", "ModalitiesInStudy"}
        site.start_bridge(source=archive.address)
        done = ended(site, pull(site, first_date="2024-03-01", last_date="2024-03-09"))
        assert (done.state, done.progress.submitted) == (pacs.PULL_STATE_DONE, 5)
        assert all(jobs_of(site, study) for study in wanted)
        # C-FIND has no paging, so nothing shows that its answers were whole.
        doubts = ["may not have listed" in problem for problem in done.progress.problems]
        assert doubts == ([True, True] if protocol == "dimse" else [])
        archive.refused_keys = {"StudyDate"}
        assert (
            ended(site, pull(site, first_date="2023-01-01", last_date="2023-01-01")).state
            == pacs.PULL_STATE_FAILED
        )


def test_a_study_or_a_query_that_hangs_delays_no_other_study_or_pull_even_across_a_restart(site):
    stuck, other, later = sorted(studies(3), key=uid_of)
    with DimsePacs(stuck, other, later, bridge_port=site.ports["pacs"]) as archive:
        archive.stuck = {uid_of(stuck), "SLOW"}
        site.start_bridge(source=archive.address)
        first, query = pull(site, stuck, other), pull(site, accession_numbers=["SLOW"])
        until(lambda: jobs_of(site, other))
        assert ended(site, pull(site, later)).progress.submitted == 1
        until(lambda: "slow to answer a query" in site.client.get_pull(query).progress.hindrance)
        assert f"slow to send {uid_of(stuck)}" in bilatera("status", "--server", site.address).stdout
        site.kill("pacs")
        archive.recover()
        site.start_bridge(source=archive.address)
        progress = ended(site, first).progress
        assert (progress.submitted, progress.failed, len(jobs_of(site, stuck))) == (2, 0, 1)
        assert ended(site, query).state == pacs.PULL_STATE_DONE


@PROTOCOLS
def test_a_study_that_never_comes_is_missed(site, protocol):
    (stuck,) = studies(1)
    with peer(site, protocol, stuck) as archive:
        archive.stuck = {uid_of(stuck)}
        site.start_bridge(source=archive.address, retrieve_timeout_s=3)
        progress = ended(site, pull(site, stuck)).progress
        assert (progress.submitted, progress.failed, uid_of(stuck) in progress.problems[0]) == (0, 1, True)
        assert len(site.events("pacs", "study not pulled")) == 1
        assert gauge(site, "objects_total", outcome="broken") == (protocol == "web")


def test_each_broken_transfer_is_logged_and_counted_and_leaves_nothing(site):
    site.start_bridge()
    (image,) = exam("Anna", "L-CC").values()
    image.PixelData += bytes(2 << 20)
    for number in range(6):
        store = PartialStore(site.ports["pacs"], image)
        until(lambda: spooled(site, "incoming"))
        store.abort() if number % 2 else store.drop()
        until(lambda: not spooled(site, "incoming"))
    assert statuses(site.ports["pacs"], *exam("Beth", "L-CC").values()) == [0, 0]
    until(lambda: len(site.events("pacs", "transfer broken")) == 6)
    assert {line["sender"] for line in site.events("pacs", "transfer broken")} == {"SENDER"}
    assert (gauge(site, "objects_total", outcome="broken"), len(spooled(site))) == (6, 1)


def test_a_pull_that_is_cut_off_and_fetches_its_study_again_delivers_it_once(site):
    (study,) = studies(1)
    with DimsePacs(study, bridge_port=site.ports["pacs"]) as archive:
        site.start_bridge(source=archive.address, send_to=archive.address)
        done = ended(site, pull(site, study, deliver=True))
        until(lambda: archive.classes(uid_of(study)) == BOTH)
        until_idle(site)
        site.kill("pacs")
        # As if the bridge had been killed before it told the gateway of the study.
        record = PullRecord.FromString(site.redis.get(key := f"bilatera:pull:{done.id}"))
        record.pull.state = pacs.PULL_STATE_RUNNING
        record.pull.ClearField("progress")
        site.redis.set(key, record.SerializeToString())
        site.redis.zadd("bilatera:pulls", {done.id: 0})
        site.start_bridge(source=archive.address, send_to=archive.address)
        assert ended(site, done.id).progress.submitted == 1
        until_idle(site)
        assert len(archive.offers) == 2
        ended(site, pull(site, study, deliver=True))
        until(lambda: len(archive.offers) == 4)


@pytest.mark.parametrize("names_originator", [True, False])
def test_a_study_that_is_forwarded_during_its_own_move_is_delivered(site, monkeypatch, names_originator):
    if not names_originator:
        store = Association.send_c_store
        monkeypatch.setattr(Association, "send_c_store", lambda self, dataset, **_: store(self, dataset))
    only_pulled, both = studies(2)
    with DimsePacs(only_pulled, both, bridge_port=site.ports["pacs"]) as archive:
        archive.stuck = {uid_of(both)}
        site.start_bridge(source=archive.address, send_to=archive.address)
        assert ended(site, pull(site, only_pulled)).progress.submitted == 1
        pull_id = pull(site, both)
        until(lambda: uid_of(both) in archive.moves)
        forward(site, both)
        archive.recover()
        assert ended(site, pull_id).progress.submitted == 1
        until(lambda: archive.classes(uid_of(both)) == BOTH)
        until_idle(site)
        assert archive.classes(uid_of(only_pulled)) == []


def test_a_study_that_is_forwarded_during_a_move_that_a_kill_cuts_off_is_delivered(site):
    (study,) = studies(1)
    with DimsePacs(study, bridge_port=site.ports["pacs"]) as archive:
        archive.stuck = {uid_of(study)}
        site.start_bridge(source=archive.address, send_to=archive.address)
        pull_id = pull(site, study)
        until(lambda: archive.moves)
        forward(site, study)
        site.kill("pacs")
        archive.recover()
        site.start_bridge(source=archive.address, send_to=archive.address)
        assert ended(site, pull_id).progress.submitted == 1
        until(lambda: archive.classes(uid_of(study)) == BOTH)
