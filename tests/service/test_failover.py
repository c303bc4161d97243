"""Redis fails over, under Sentinel or behind one address; or is of a kind that cannot hold the jobs."""

import pytest
from redis import Redis

from bilatera.errors import Outage, SetupError
from bilatera.jobs.broker import celery_app
from bilatera.jobs.corrections import Corrections
from bilatera.jobs.settings import Settings
from bilatera.jobs.store import JobStore
from bilatera.standalone.programs import HOST
from bilatera.v1 import service_pb2 as api
from tests.service.faults import MASTER, Balancer, ReplicatedRedis, Sentinel, resume, silence
from tests.service.harness import status_of, until
from tests.support import bilatera

DONE = api.JOB_STATE_DONE


def quick(service):
    """Submit a study that is refused without running a model."""
    return service.submit(service.study(QualityControlImage="YES"))


def job_store(service):
    redis = {name: value for name, value in service.settings.items() if name.startswith("redis_")}
    return JobStore(Settings(store="unused", **redis))


def refusal(store):
    """Why Redis takes no write; empty if it does."""
    try:
        store.check_writable()
    except Outage as outage:
        return str(outage)
    return ""


def test_under_sentinel_every_study_ends_once_through_a_killed_and_a_silent_master(bare, pki):
    nodes = Sentinel(bare, pki=pki)
    bare.start_gateway()
    jobs = [bare.submit(), quick(bare)]
    bare.start_worker()
    bare.until_job(jobs[0], attempts=1)
    old = nodes.fail_over("kill")
    jobs.append(quick(bare))
    assert [bare.client.wait(job.id).state for job in jobs] == [DONE] * 3

    nodes.start(old, master=nodes.master())
    nodes.await_replicas(1)
    secret = bare.submit(bare.study(QualityControlImage="YES", PatientID="DOE-1960"))
    bare.client.wait(secret.id)
    assert not bare.client.delete_studies([secret.study_instance_uid]).pending
    assert not [path for path in bare.folder.glob("redis-*/*/*") if b"DOE-1960" in path.read_bytes()]

    nodes.fail_over("silence")
    jobs.append(quick(bare))
    assert bare.client.wait(jobs[-1].id).state == DONE
    assert [(job.id, job.attempts) for job in bare.client.jobs()] == [(job.id, 1) for job in jobs]
    assert b"<html" in bare.client.fetch(jobs[0].id, "report.html")
    until(bare.is_serving)


def test_no_confirmed_write_is_lost_in_a_planned_failover(bare):
    """For some seconds the old master still takes writes, and one replica still confirms them."""
    nodes = Sentinel(bare, replicas=2, down_after_s=30)
    store, confirmed = job_store(bare), []

    def write():
        try:
            store.transaction(lambda change: change.sadd("numbers", len(confirmed)))
        except Outage:
            return False
        confirmed.append(len(confirmed))
        return True

    until(write)
    until(lambda: nodes.sentinel.execute_command("SENTINEL", "FAILOVER", MASTER))
    until(lambda: write() and nodes.master() != 0)
    until(write)
    assert {int(number) for number in nodes.nodes[nodes.master()].smembers("numbers")} == set(confirmed)


def test_a_master_that_may_have_been_replaced_takes_no_write(bare):
    """This is all that the smaller side of a partition sees."""
    nodes = Sentinel(bare, replicas=2)
    nodes.start_sentinel("second")
    until(lambda: nodes.sentinel.sentinel_sentinels(MASTER))
    store = job_store(bare)
    silence(nodes.pid(1))
    until(lambda: not refusal(store), "one replica to be enough")
    silence(nodes.pid(2))
    until(lambda: "none of its replicas" in refusal(store))
    resume(nodes.pid(2))
    bare.kill("second")
    until(lambda: "may be cut off" in refusal(store))
    resume(nodes.pid(1))
    until(lambda: not refusal(store))


def test_a_deletion_is_not_done_while_a_replica_that_is_down_holds_the_study(bare):
    nodes = Sentinel(bare)
    bare.start_gateway()
    uid = bare.submit(bare.study(PatientID="DOE-1960")).study_instance_uid

    def holders():
        return {
            path.parts[-3] for path in bare.folder.glob("redis-*/*/*") if b"DOE-1960" in path.read_bytes()
        }

    until(lambda: holders() == {"redis-0", "redis-1"})
    bare.kill("redis-1")
    (pending,) = bare.client.delete_studies([uid]).pending
    assert (f"replica {HOST}:{nodes.ports[1]}" in pending, holders()) == (True, {"redis-1"})
    nodes.start(1, master=0)
    until(lambda: not bare.client.delete_studies([uid]).pending)
    assert not holders()


def test_a_rejection_that_is_repeated_still_waits_for_the_replica(bare):
    nodes = Sentinel(bare, down_after_s=300)
    corrections = Corrections(job_store(bare))
    silence(nodes.pid(1))
    for _ in range(2):
        with pytest.raises(Outage, match="does not confirm"):
            corrections.reject("1.2", ["1.2.3"])


def test_a_write_waits_for_a_replica_that_has_just_joined(bare):
    """For up to a second it looks sound, but is sent no writes, and Sentinel does not yet list it."""
    nodes = Sentinel(bare, down_after_s=1)
    store = job_store(bare)
    bare.kill("redis-1")
    until(lambda: nodes.sentinel.sentinel_slaves(MASTER)[0]["is_sdown"])
    nodes.start(1, master=0)
    store.transaction(lambda change: change.set("accepted", 1))
    silence(nodes.pid(0))
    assert nodes.nodes[1].get("accepted")


def test_the_broker_keeps_its_login_when_it_turns_to_another_sentinel():
    password, sentinels = "a;b@c/d%41 e", f"{HOST}:1,{HOST}:2"
    settings = Settings(
        store="unused", redis_url="redis://me@Jobs/0", redis_password=password, redis_sentinels=sentinels
    )
    connection = celery_app(settings).connection_for_read()
    for _ in range(3):
        assert (connection.userid, connection.password) == ("me", password)
        assert "a%3Bb" not in connection.as_uri()
        connection.maybe_switch_next()


def test_behind_one_address_a_replica_is_not_healthy_and_the_new_master_is_found(bare):
    nodes = ReplicatedRedis(bare)
    with Balancer(nodes.ports[0]) as address:
        bare.settings["redis_url"] = f"redis://{address.address}/0"
        bare.start_gateway()
        bare.start_worker()
        first = bare.client.wait(quick(bare).id)

        silence(nodes.pid(1))
        with pytest.raises(Outage, match="does not confirm"):
            job_store(bare).check_writable()
        resume(nodes.pid(1))

        nodes.nodes[1].replicaof("NO", "ONE")
        nodes.nodes[0].replicaof(HOST, nodes.ports[1])
        until(lambda: "read-only replica" in str(bare.client.faults().gateway) and not bare.is_serving())
        assert bare.metric("gateway", "bilatera_dependency_up", dependency="redis") == 0
        bare.client.patience_s = 0
        assert status_of(quick, bare).startswith("UNAVAILABLE: Redis is a read-only replica")
        bare.client.patience_s = 120

        address.point_at(nodes.ports[1])
        until(bare.is_serving)
        assert bare.client.wait(quick(bare).id).state == bare.client.get(first.id).state == DONE
        assert not bare.metric("gateway", "bilatera_retries_total", cause="lost_worker")


def test_a_redis_that_refuses_writes_or_is_silent_is_not_healthy_and_status_says_why(service):
    service.redis.config_set("min-replicas-to-write", 1)
    until(lambda: not service.is_serving())
    assert "too few replicas" in service.client.faults().gateway[0]
    service.redis.config_set("min-replicas-to-write", 0)
    until(service.is_serving)

    silence(service.processes["redis"].pid)
    until(lambda: not service.is_serving())
    service.kill("redis")
    run = bilatera("status", "--server", service.address)
    assert (run.returncode, "the gateway takes no new study: Redis" in run.stdout) == (2, True)
    service.start_redis()
    until(service.is_serving)


@pytest.mark.parametrize(("part", "database"), [("gateway", 0), ("worker", 1)])
def test_cluster_mode_is_refused_at_the_start(bare, monkeypatch, part, database):
    bare.start_redis("--cluster-enabled", "yes", "--cluster-port", str(bare.ports["spare"]))
    for name, value in bare.variables(redis_url=f"redis://{HOST}:{bare.ports['redis']}/{database}").items():
        monkeypatch.setenv(name, value)
    run = bilatera(part, timeout=120)
    assert (run.returncode, "cluster mode" in run.stderr) == (2, True), run.stderr


def test_a_redis_that_is_too_old_for_the_scripts_is_refused(bare, monkeypatch):
    bare.start_redis()
    (store := job_store(bare)).check_mode()
    info = Redis.info
    monkeypatch.setattr(Redis, "info", lambda *call: info(*call) | {"redis_version": "6.2.14"})
    with pytest.raises(SetupError, match="version 7 or later"):
        store.check_mode()
