"""Every panel shows data and every alert fires on a real Prometheus, as the rendered pods meet each fault."""

import json
import threading
from contextlib import contextmanager

from google.protobuf.json_format import Parse
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from bilatera.dicom.phantom import write_study
from bilatera.jobs.metrics import JobMetrics
from bilatera.standalone.programs import HOST
from bilatera.study.stages import BROKE_DOWN
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord
from bilatera.v1.result_pb2 import BreastResult, StudyResult
from tests.deploy.chart import CHART, alert_names, rendered
from tests.deploy.prometheus import Prometheus
from tests.deploy.site import ARCHIVE_PORT, PARTS, VALUES, client, forward, use_own_bundle
from tests.pacs.support import Archive, new_study, storescu, uid_of
from tests.service.harness import certificates, until

REPLAY_PORT = 9470


class Replay:
    """A further target, for what a test cannot bring about: thousands of studies, and a GPU.

    It gives a real result to the workers' own metrics over and over, and has two gauges under Triton's names.
    """

    def __init__(self, bundle):
        registry = CollectorRegistry()
        self._metrics = JobMetrics(registry, bundle)
        for name in ("nv_gpu_utilization", "nv_gpu_memory_used_bytes"):
            Gauge(name, "", ["gpu_uuid"], registry=registry).labels("GPU-0").set(1)
        self.server, _ = start_http_server(REPLAY_PORT, HOST, registry)

    def break_down(self, result):
        """Report that the stages have broken down on ten studies."""
        record = JobRecord(job=api.Job(state=api.JOB_STATE_DONE, priority=api.PRIORITY_BATCH, result=result))
        record.job.result.left.Clear()
        record.job.result.right.Clear()
        for stage in record.job.result.stages:
            stage.left.CopyFrom(BreastResult(reason=BROKE_DOWN))
            stage.right.CopyFrom(stage.left)
        for _ in range(10):
            self._metrics.changed(record)

    @contextmanager
    def scoring(self, result, score):
        record, stopping = (
            JobRecord(job=api.Job(state=api.JOB_STATE_DONE, priority=api.PRIORITY_BATCH, result=result)),
            threading.Event(),
        )
        result = record.job.result
        for breast in (result.left, result.right, *(stage.left for stage in result.stages)):
            if breast.HasField("flagged"):
                breast.score, breast.flagged = score, score > 0.5

        def repeat():
            while not stopping.wait(0.5):
                for _ in range(25):
                    self._metrics.changed(record)

        (thread := threading.Thread(target=repeat)).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()


def refuse_everything(pods, prometheus):
    for number in range(5):
        write_study(new_study(QualityControlImage="YES"), pods.folder / f"controls/{number}")
    client(pods, "submit", pods.folder / "controls", "--no-wait")
    prometheus.fires("StudiesRefused", part="worker")


def show_every_panel(pods, prometheus, replay):
    with Archive(ARCHIVE_PORT) as archive:
        forward(pods, new_study("L-MLO"))
        forward(pods, study := new_study("L-MLO R-MLO"))
        archive.report(study)
    client(pods, "results", "--study", uid_of(study), "--out", pods.folder / "out")
    result = Parse((pods.folder / "out" / uid_of(study) / "result.json").read_text(), StudyResult())
    until(lambda: "StudiesRefused" not in prometheus.firing(), "the alert to end", pause_s=0.5)
    panels = {
        panel["title"]: [target["expr"] for target in panel["targets"]]
        for path in CHART.glob("files/dashboards/*")
        for panel in json.loads(path.read_text())["panels"]
    }
    (drift,) = panels.pop("Score drift")
    for expressions in panels.values():
        for expression in expressions:
            prometheus.until(expression)
    for title in ("Breasts scored in 7 days", "Latency by stage", "Breasts without a score"):
        for stage in result.stages:
            if stage.left.HasField("score"):
                prometheus.until(
                    f'({panels[title][0]}) and on (stage) bilatera_score_count{{stage="{stage.name}"}}'
                )

    replay.break_down(result)
    prometheus.fires("StageBreakingDown")
    with replay.scoring(result, 0.01):
        prometheus.until("bilatera:scores:before > 300")
    assert prometheus.firing().isdisjoint({"ScoreDrift", "FlagRateChanged", "FlagRateHigh"})
    with replay.scoring(result, 0.99):
        for alert in ("ScoreDrift", "FlagRateChanged", "FlagRateHigh"):
            prometheus.fires(alert)
    prometheus.until(drift)
    return result


def fail_to_delete(pods, prometheus, uid):
    client(pods, "delete", "--study", uid, exit_code=2)
    prometheus.fires("CallsDenied", code="PERMISSION_DENIED")
    for folder in pods.claim("bilatera-store").glob("files/results/*/*"):
        folder.chmod(0o555)
    client(pods, "delete", "--study", uid, token="admin", exit_code=1)
    prometheus.fires("DeletionFailing")


def lose_the_pacs_and_triton(pods, prometheus):
    assert storescu(
        pods.port("bridge", "dicom"), [pods.folder / "forwarded"], "+sd", "+r", "-aet", "OTHER"
    ).returncode
    prometheus.fires("StudiesFailing")
    pods.stop("triton")
    forward(pods, new_study("L-MLO"))
    for alert in ("TritonDown", "WorkerWaiting"):
        prometheus.fires(alert)
    prometheus.fires("QueueStalled", queue="live")
    prometheus.fires("ResultsUndelivered")


def change_one_worker(pods, prometheus):
    """It has a bundle whose validation has lapsed, and a certificate that ends tomorrow."""
    path = pods.claim("bundles") / "ours/manifest.json"
    manifest = json.loads(path.read_text())
    binding = {"models": {"anomaly": "0" * 64}, "preprocessing": "earlier", "settings_sha256": "0" * 64}
    manifest["stages"]["anomaly"]["validation"]["measured_on"] = binding
    path.write_text(json.dumps(manifest))
    certificates(pods.claim("bilatera-store"), days=1)
    files = (
        "worker.settings.triton-cert=/srv/store/ward-7.pem,worker.settings.triton-key=/srv/store/ward-7.key"
    )
    pods.apply(rendered(VALUES | {"bundle": {"existingClaim": "bundles", "path": "/ours"}}, f"--set={files}"))
    pods.stop("worker")
    pods.launch("worker")
    prometheus.fires("BundlesDiffer")
    prometheus.fires("ValidationLapsed", stage="anomaly")
    prometheus.fires("CertificateExpiring", certificate="triton-client")


def fill_redis_and_lose_it(pods, prometheus):
    pods.run("redis", ["redis-cli", "--tls", "--insecure", "config", "set", "maxmemory", "1mb"], check=True)
    prometheus.fires("RedisMemory")
    prometheus.fires("GatewayDown", dependency="")
    pods.stop("redis")
    prometheus.fires("GatewayDown", dependency="redis")
    forward(pods, new_study("L-MLO"))
    prometheus.fires("BridgeStalled")
    prometheus.fires("NothingArriving")
    prometheus.fires("BridgeTaskFailing", chore="pull")


def test_every_panel_shows_data_and_every_alert_fires(pods):
    replay = Replay(use_own_bundle(pods))
    pods.small_claims["bilatera-spool"] = "4g"
    try:
        pods.start(*PARTS)
        prometheus = Prometheus(pods, replay=REPLAY_PORT)
        prometheus.fires("DiskFilling", volume="spool")
        until(lambda: prometheus.firing() <= {"DiskFilling", "NothingArriving"}, "quiet", pause_s=0.5)
        prometheus.until(
            "count(bilatera_certificate_expiry_timestamp_seconds > time() + 4 * 365 * 86400) == 3"
        )
        refuse_everything(pods, prometheus)
        result = show_every_panel(pods, prometheus, replay)
        fail_to_delete(pods, prometheus, result.study_instance_uid)
        lose_the_pacs_and_triton(pods, prometheus)
        change_one_worker(pods, prometheus)
        fill_redis_and_lose_it(pods, prometheus)
    finally:
        replay.server.shutdown()
        replay.server.server_close()
    assert prometheus.fired == alert_names()
