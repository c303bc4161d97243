"""The service with a real Prometheus and a real S3 server."""

import json
import urllib.parse
import urllib.request

import fsspec
import pytest

from bilatera.inference.bundle import Bundle
from bilatera.standalone.programs import HOST, Program, free_ports
from bilatera.v1 import service_pb2 as api
from tests.service.harness import until
from tests.support import program


def test_prometheus_scrapes_the_gateway_and_every_worker_process(service):
    targets = [f"{HOST}:{service.ports[name]}" for name in ("gateway_metrics", "worker_metrics")]
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "b", "static_configs": [{"targets": targets}]}],
    }
    (service.folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"{HOST}:{service.ports['spare']}"
    options = [f"--config.file={service.folder}/prometheus.yml", f"--storage.tsdb.path={service.folder}/tsdb"]
    service.start(
        Program("prometheus", [program("prometheus"), *options, f"--web.listen-address={address}"]),
        "Server is ready",
    )

    def query(expression):
        with urllib.request.urlopen(
            f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        ) as reply:
            return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]

    jobs = [service.submit() for _ in range(3)] + [service.submit(service.study("L-MLO R-MLO"))]
    jobs.append(service.submit(service.study(QualityControlImage="YES")))
    until(lambda: query('bilatera_queue_depth{queue="batch"}') == [5])
    assert query('bilatera_queue_oldest_age_seconds{queue="batch"}')[0] > 0
    service.start_worker(concurrency=2)
    for job in jobs:
        service.client.wait(job.id)
    expected = {
        'sum(bilatera_studies_total{outcome="partial"})': 4,
        'sum(bilatera_studies_total{outcome="refused",refusal="no usable image"})': 1,
        'sum(bilatera_studies_total{outcome="failed"})': 0,
        'sum(bilatera_stage_seconds_count{stage="report"})': 5,
        'sum(bilatera_score_count{stage="anomaly"})': 5,
        "sum(bilatera_simulations_total)": 2,
        'sum(bilatera_turnaround_seconds_count{queue="batch"})': 5,
        'sum(bilatera_rpcs_total{method="SubmitStudy",code="OK"})': 5,
        'sum(bilatera_simulation_artifacts_total{kind="checkerboard"})': 0,
        "sum(bilatera_queue_depth)": 0,
        f'sum(bilatera_bundle_info{{sha256="{Bundle.load().sha256}"}})': 2,
    }
    for expression, value in expected.items():
        until(lambda expression=expression, value=value: query(expression) == [value], expression)


def test_the_file_store_may_be_s3_and_work_waits_while_it_is_away(bare, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin"],
    }
    (bare.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (bare.folder / "weed").mkdir()
    options = f"-ip={HOST} -ip.bind={HOST} -s3 -s3.port.iceberg=0"
    options += " -master.volumeSizeLimitMB=64 -master.telemetry=false"
    command = [
        program("weed"),
        "server",
        *options.split(),
        f"-dir={bare.folder}/weed",
        f"-s3.config={bare.folder}/s3.json",
    ]
    weed = Program("s3", [*command, *(f"-{name}={port}" for name, port in ports.items())])
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    bare.start(weed, "Start Seaweed S3 API Server")
    s3 = fsspec.filesystem("s3", key="key", secret="secret", endpoint_url=endpoint, use_listings_cache=False)
    s3.mkdir("studies")

    bare.environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    bare.settings["store"] = "s3://studies/site"
    bare.start_redis()
    bare.start_gateway()
    job = bare.submit()
    assert len(s3.find(f"studies/site/uploads/{job.id}")) == 1
    bare.terminate("s3")
    bare.start_worker()
    until(lambda: bare.metric("worker", "bilatera_outage_seconds_total") > 0)
    bare.start(weed, "Start Seaweed S3 API Server")
    ended = bare.client.wait(job.id)
    assert (ended.state, ended.attempts) == (api.JOB_STATE_DONE, 1)
    assert b"Mammogram study" in bare.client.fetch(job.id, "report.html")
    until(lambda: not s3.find("studies/site/uploads"))
    bare.client.delete(job.id)
    assert s3.find("studies/site") == ["studies/site/bilatera-store"]
