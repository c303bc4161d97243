"""Deletion leaves no byte that names the woman, and says so when it does."""

import socket

from pynetdicom import AE, evt

from bilatera.intake.discover import find_studies
from bilatera.jobs.settings import Settings
from bilatera.jobs.store import JobStore
from bilatera.standalone.programs import HOST, free_ports
from bilatera.v1.pacs_pb2 import PullOrder
from tests.corrections.support import exam, exposure, filed, holding, saved
from tests.pacs.support import (
    Archive,
    files_of,
    gauge,
    jobs_of,
    result_of,
    send,
    spooled,
    storescu,
    uid_of,
    until_idle,
)
from tests.service.harness import PASSWORD, until
from tests.service.s3 import S3
from tests.service.up import Up
from tests.support import bilatera


def delete(service, images):
    return bilatera("delete", "--study", uid_of(images), "--server", service.address)


def submitted(service, images):
    (study,) = find_studies([saved(service.folder, images)]).studies
    return service.client.submit(study).job


def break_off(port, image):
    """Send the start of an image, and drop the connection."""

    def on_sent(event):
        if len(event.data) > 2000:
            event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)

    image.add_new(0x7FE10010, "LO", "padding")
    image.add_new(0x7FE11001, "OB", bytes(1 << 20))
    entity = AE()
    entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    handlers = [(evt.EVT_DATA_SENT, on_sent)]
    assert "Status" not in entity.associate(
        HOST, port, ae_title="BILATERA", evt_handlers=handlers
    ).send_c_store(image)


def test_no_byte_of_her_is_left_in_the_state_folder(tmp_path, flagging_bundle):
    port, away = free_ports(2)
    up = Up(
        tmp_path / "state",
        *("--dicom-port", str(port), "--send-to", f"AWAY@{HOST}:{away}", "--bundle", flagging_bundle),
        BILATERA_COMPLETE_S="0.5",
    )
    up.folder = tmp_path
    anna, beth = exam("Anna", mass=True), exam("Beth")
    up.start()
    try:
        assert storescu(port, files_of(up, *anna.values(), *beth.values())).returncode == 0
        named = saved(tmp_path, {"Anna_L-CC": anna["L-CC"]})
        assert bilatera("submit", named, "--server", up.address, "--no-wait").returncode == 0
        assert (
            bilatera("pull", "--accession", "ACC-Anna", "--server", up.address, "--no-wait").returncode == 0
        )
        until(lambda: all(holding(up.state / "spool/outbox", name) for name in ("Anna", "Beth")))
        break_off(port, exposure("L-CC", **filed(anna)))
        assert {path.split("/")[0] for path in holding(up.state, "Anna")} >= {"redis", "spool"}

        run = delete(up, anna)
        assert (run.returncode, "jobs deleted: 2" in run.stdout) == (0, True), run
        assert holding(up.state, "Anna") == []
        assert {path.split("/")[0] for path in holding(up.state, "Beth")} >= {"redis", "spool"}
    finally:
        up.kill("everything")


def test_a_study_that_waits_at_the_bridge_is_deleted_there_and_never_screened(site):
    site.start_bridge(quiet_s=3600)
    anna, beth = exam("Anna", "L-CC R-CC"), exam("Beth")
    send(site, *anna.values())
    assert delete(site, anna).returncode == 0
    assert holding(site.settings["spool"], "Anna") == []
    site.kill("pacs")
    site.start_bridge()
    send(site, *beth.values())
    result_of(site, beth)
    assert (jobs_of(site, anna), gauge(site, "waiting_studies")) == ([], 0)


def test_a_late_image_does_not_bring_a_deleted_study_back_but_sending_it_anew_does(site):
    cleo = exam("Cleo")
    with Archive(site.ports["spare"]) as archive:
        site.start_bridge(send_to=archive.address, send_objects="cad-sr", quiet_s=0.5)
        send(site, cleo["L-CC"])
        until(lambda: archive.objects)
        until_idle(site)
        site.kill("pacs")
        site.start_bridge(send_to=archive.address, send_objects="cad-sr", quiet_s=3600)
        send(site, cleo["R-CC"])
        assert delete(site, cleo).returncode == 0
        site.kill("pacs")
        site.start_bridge(send_to=archive.address, send_objects="cad-sr", quiet_s=0.5)
        send(site, cleo["L-MLO"])
        until(lambda: gauge(site, "submissions_total", outcome="deleted") == 1)
        assert (jobs_of(site, cleo), spooled(site), len(archive.objects)) == ([], [], 1)
        send(site, *cleo.values())
        until(lambda: archive.objects[1:])
        assert archive.objects[0].SeriesNumber < archive.objects[1].SeriesNumber


def test_a_study_that_the_spool_had_let_go_stays_deleted_too(site):
    dora = exam("Dora", "L-CC R-CC")
    site.start_bridge(keep_days=0)
    send(site, dora["L-CC"])
    result_of(site, dora)
    until(lambda: not spooled(site))
    assert delete(site, dora).returncode == 0
    send(site, dora["R-CC"])
    until(lambda: gauge(site, "submissions_total", outcome="deleted") == 1)
    assert jobs_of(site, dora) == []


def test_redis_s_snapshots_are_rewritten_too_and_a_redis_that_will_not_is_named(bare, tiny_bundle):
    bare.start_redis("--save", "3600 1")
    bare.start_gateway(bundle=tiny_bundle)
    submitted(bare, anna := exam("Anna", "L-CC"))
    bare.redis.config_set("rdbcompression", "no")
    bare.redis.save()
    assert any(name.endswith("dump.rdb") for name in holding(bare.folder / "redis", "Anna"))
    bare.redis.execute_command("ACL SETUSER default -bgrewriteaof")
    run = delete(bare, anna)
    assert (run.returncode, "Not yet deleted from Redis's files" in run.stderr) == (1, True)
    assert bare.metric("gateway", "bilatera_deletion_failing") == 1
    bare.redis.execute_command("ACL SETUSER default +bgrewriteaof")
    until(lambda: not holding(bare.folder / "redis", "Anna"))
    assert [delete(bare, anna).returncode for _ in range(2)] == [0, 1]


def test_a_deletion_that_s3_denies_says_so_and_is_tried_again(bare, tiny_bundle):
    s3 = S3(bare)
    versioning = {"Bucket": "studies", "VersioningConfiguration": {"Status": "Enabled"}}
    s3.files.call_s3("put_bucket_versioning", **versioning)
    bare.start_redis()
    bare.start_gateway(bundle=tiny_bundle, retention_days=1 / 86_400)
    deleted, expired = submitted(bare, anna := exam("Anna", "L-CC")), submitted(bare, exam("Beth", "L-CC"))
    s3.deny_deletion()
    for _ in range(2):
        run = delete(bare, anna)
        assert (run.returncode, "the file store denies access" in run.stderr) == (1, True), run
    bare.client.cancel(expired.id)
    audits = until(lambda: [one for one in bare.events("gateway", "audit") if one["caller"] == "retention"])
    assert (audits[0]["code"], bare.metric("gateway", "bilatera_deletion_failing")) == (
        "FAILED_PRECONDITION",
        1,
    )
    assert all(s3.files.find(f"studies/site/uploads/{job.id}") for job in (deleted, expired))

    s3.allow_deletion()

    def kept():
        page = s3.files.call_s3("list_object_versions", Bucket="studies", Prefix="site/uploads/")
        return [one["Key"] for one in page.get("Versions", [])]

    until(lambda: not kept())


def test_deletion_works_while_redis_is_over_its_memory_limit(site):
    site.start_bridge()
    anna, beth = exam("Annabel", "L-CC"), exam("Bethany", "L-CC")
    send(site, *anna.values(), *beth.values())
    jobs = [until(lambda one=one: jobs_of(site, one))[0] for one in (anna, beth)]
    for job in jobs:
        site.client.wait(job.id)
    pull = site.client.request_pull(PullOrder(accession_numbers=["ACC-Annabel"]))
    site.client.cancel_pull(pull.id)
    site.redis.config_set("maxmemory", 1)
    try:
        assert delete(site, anna).returncode == 0
        site.client.delete(jobs[1].id)
    finally:
        site.redis.config_set("maxmemory", 0)
    assert jobs_of(site, anna) == jobs_of(site, beth) == []
    assert holding(site.folder / "redis", "Annabel") == holding(site.settings["spool"], "Annabel") == []


def test_a_deletion_starts_again_if_its_key_changes_meanwhile(bare):
    bare.start_redis()
    url = f"redis://{HOST}:{bare.ports['redis']}/0"
    store, seen = JobStore(Settings(store="unused", redis_url=url, redis_password=PASSWORD)), []
    bare.redis.set("key", "first")

    def attempt(transaction):
        seen.append(bare.redis.get("key"))
        bare.redis.set("key", "second")
        transaction.delete("key").rpush("done", seen[-1])

    store.freeing(attempt, "key")
    assert (bare.redis.get("key"), bare.redis.lrange("done", 0, -1)) == (None, [b"second"])


def test_retention_can_be_turned_on_while_redis_is_over_its_memory_limit(bare):
    bare.start_redis()
    bare.start_gateway()
    bare.client.cancel((job := bare.submit()).id)
    bare.kill("gateway")
    bare.redis.config_set("maxmemory", 1)
    bare.start_gateway(retention_days=1 / 86_400)
    until(lambda: not list(bare.store.rglob(job.id)))
    assert not list(bare.client.jobs())
