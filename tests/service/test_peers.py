"""The service with a real Prometheus and a real S3 server."""

import json
import urllib.parse
import urllib.request

from bilatera.inference.bundle import Bundle
from bilatera.standalone.programs import HOST, Program
from bilatera.v1 import service_pb2 as api
from tests.service.harness import until
from tests.service.s3 import S3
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


def test_the_file_store_may_be_s3_and_work_waits_while_it_is_away(bare):
    server = S3(bare)
    s3 = server.files
    bare.start_redis()
    bare.start_gateway()
    job = bare.submit()
    assert len(s3.find(f"studies/site/uploads/{job.id}")) == 1
    bare.terminate("s3")
    bare.start_worker()
    until(lambda: bare.metric("worker", "bilatera_outage_seconds_total") > 0)
    server.start()
    ended = bare.client.wait(job.id)
    assert (ended.state, ended.attempts) == (api.JOB_STATE_DONE, 1)
    assert b"Mammogram study" in bare.client.fetch(job.id, "report.html")
    until(lambda: not s3.find("studies/site/uploads"))
    bare.client.delete(job.id)
    assert s3.find("studies/site") == ["studies/site/bilatera-store"]
