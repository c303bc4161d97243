"""Who may start the service how, and who may call it."""

import os
from pathlib import Path

import pytest

from bilatera.gateway.client import Client, Credentials
from bilatera.jobs.settings import GatewaySettings, WorkerSettings
from bilatera.v1 import service_pb2 as api
from tests.service.harness import PASSWORD, status_of, until
from tests.support import bilatera

TOKEN = "a-token-for-this-test-only"


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ("gateway --host 0.0.0.0", {}, "needs tls-cert"),
        ("gateway --host 0.0.0.0 --tokens-file {0}/ca.key", {}, "needs tls-cert"),
        (
            "gateway --tls-cert {0}/server.pem --tls-key {0}/server.key",
            {"BILATERA_HOST": "::"},
            "client-ca or tokens-file",
        ),
        ("gateway --tokens-file {0}/ca.pem", {}, "line 1: write NAME:TOKEN"),
        ("gateway", {"BILATERA_MAX_QUEUED": "many"}, "--max-queued (BILATERA_MAX_QUEUED)"),
        ("gateway", {"BILATERA_RETENTON_DAYS": "7"}, "is BILATERA_RETENTION_DAYS meant?"),
        ("worker --redis-url redis://:hunter2@127.0.0.1", {}, "put the password in BILATERA_REDIS_PASSWORD"),
        ("worker --redis-ca {0}/ca.pem", {}, "rediss://"),
    ],
)
def test_an_unsafe_or_wrong_configuration_stops_the_start(bare, pki, command, variables, message):
    run = bilatera(*command.format(pki).split(), env=os.environ | bare.variables() | variables, timeout=120)
    assert run.returncode == 2
    assert message in run.stderr
    assert "hunter2" not in run.stderr


def test_a_redis_that_could_lose_jobs_is_not_used(bare):
    bare.start_redis("--appendfsync", "everysec")
    run = bilatera("gateway", env=os.environ | bare.variables(), timeout=120)
    assert (run.returncode, "appendfsync always" in run.stderr) == (2, True)


def test_tokens_over_tls_name_the_caller_in_the_audit_log(bare, pki):
    (tokens := bare.folder / "tokens").write_text(f"# callers\npacs: {TOKEN}\n")
    bare.start_redis()
    bare.start_gateway(tls_cert=pki / "server.pem", tls_key=pki / "server.key", tokens_file=tokens)
    for credentials, code in (
        (Credentials(ca=pki / "ca.pem"), "UNAUTHENTICATED"),
        (Credentials(ca=pki / "ca.pem", token=TOKEN[:-1]), "UNAUTHENTICATED"),
        (Credentials(ca=pki / "stranger.pem", token=TOKEN), "UNAVAILABLE"),
        (Credentials(token=TOKEN), "UNAVAILABLE"),
    ):
        with Client(bare.address, credentials, patience_s=0) as client:
            for call, argument in ((client.submit, bare.study()), (client.wait, "id"), (client.delete, "id")):
                assert status_of(call, argument).startswith(code)
    with Client(bare.address, Credentials(ca=pki / "ca.pem", token=TOKEN)) as client:
        job = client.submit(bare.study()).job
        client.get(job.id)
        client.delete(job.id)
    audit = [
        (line["caller"], line["action"])
        for line in bare.events("gateway", "audit")
        if line["job_ids"] == [job.id]
    ]
    assert audit == [("pacs", "SubmitStudy"), ("pacs", "GetJob"), ("pacs", "DeleteJob")]
    assert TOKEN not in bare.log("gateway")
    run = bilatera(
        "status", "--server", bare.address, "--ca", pki / "ca.pem", env=os.environ | {"BILATERA_TOKEN": TOKEN}
    )
    assert "0 queued" in run.stdout


def test_client_certificates_and_redis_over_tls(bare, pki):
    files = [
        "--tls-cert-file",
        pki / "server.pem",
        "--tls-key-file",
        pki / "server.key",
        "--tls-ca-cert-file",
        pki / "ca.pem",
    ]
    bare.start_redis("--port", "0", "--tls-port", str(bare.ports["redis"]), *files)
    bare.settings |= {
        "redis_url": bare.settings["redis_url"].replace("redis:", "rediss:"),
        "redis_ca": pki / "ca.pem",
        "redis_cert": pki / "ward-7.pem",
        "redis_key": pki / "ward-7.key",
    }
    bare.start_gateway(redis_ca=pki / "stranger.pem")
    assert not bare.is_serving()
    bare.kill("gateway")
    bare.start_gateway(tls_cert=pki / "server.pem", tls_key=pki / "server.key", client_ca=pki / "ca.pem")
    bare.start_worker()
    for identity in ({}, {"cert": pki / "stranger.pem", "key": pki / "stranger.key"}):
        with Client(bare.address, Credentials(ca=pki / "ca.pem", **identity), patience_s=0) as client:
            assert status_of(client.bundle).startswith("UNAVAILABLE")
    with Client(
        bare.address, Credentials(ca=pki / "ca.pem", cert=pki / "ward-7.pem", key=pki / "ward-7.key")
    ) as client:
        assert client.wait(client.submit(bare.study()).job.id).state == api.JOB_STATE_DONE
    assert {line["caller"] for line in bare.events("gateway", "audit")} == {"ward-7"}
    assert PASSWORD not in bare.log("gateway") + bare.log("worker")


def test_a_worker_takes_no_message_but_json(service):
    job = service.submit(service.study(QualityControlImage="YES"))
    message = service.redis.rpop("bilatera:celery:batch")
    service.redis.lpush(
        "bilatera:celery:batch", message.replace(b"application/json", b"application/x-python-serialize")
    )
    service.start_worker()
    until(lambda: "Refusing to deserialize" in service.log("worker"))
    assert service.client.wait(job.id).state == api.JOB_STATE_DONE


def test_the_configuration_reference_names_every_setting():
    reference = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    names = {*GatewaySettings.model_fields, *WorkerSettings.model_fields}
    assert {name for name in names if f"`{name.replace('_', '-')}`" not in reference} == set()
