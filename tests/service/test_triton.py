"""The model repository, and the real tritonserver."""

import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from bilatera.errors import Outage, SetupError
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner, open_session
from bilatera.inference.runner import Device
from bilatera.inference.triton import TritonRunner, served_name
from bilatera.inference.triton_repository import write_repository
from bilatera.pipeline.screen import screen_study
from bilatera.v1 import service_pb2 as api
from tests.service.harness import until
from tests.support import bilatera, scores


@pytest.mark.parametrize(("device", "kind"), [("cpu", "KIND_CPU"), ("cuda", "KIND_GPU")])
def test_both_forms_parse_and_agree_with_the_onnx_graphs(tmp_path, device, kind):
    assert (
        bilatera(
            "models", "triton-repository", "--out", tmp_path, "--device", device, "--instances", 2
        ).returncode
        == 0
    )
    bundle = Bundle.load()
    for form in ("onnxruntime", "python"):
        for model in bundle.manifest.models:
            home = tmp_path / form / served_name(bundle, model)
            config = text_format.Parse((home / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())
            graph = onnx.load(home / "1/model.onnx").graph
            for ports, declared in ((graph.input, config.input), (graph.output, config.output)):
                shapes = {
                    port.name: [size.dim_value or -1 for size in port.type.tensor_type.shape.dim]
                    for port in ports
                }
                if device == "cpu":
                    assert shapes == {port.name: [-1, *port.dims] for port in declared}
                    continue
                for port, (name, shape) in zip(declared, shapes.items(), strict=True):
                    assert (port.name, port.dims[0], min(port.dims)) == (name, 1, 1)
                    assert all(size in (-1, fixed) for size, fixed in zip(shape, port.dims, strict=True))
            assert config.name == home.name
            assert bundle.manifest.models[model].sha256[:16] in config.name
            assert (config.platform, config.backend) == (
                ("", form) if form == "python" else ("onnxruntime_onnx", "")
            )
            assert bool(config.max_batch_size) == (device == "cpu")
            assert config.HasField("dynamic_batching") == ((device, form) == ("cpu", "onnxruntime"))
            if device == "cuda":
                assert all(config.model_warmup[0].inputs[one.name].dims == one.dims for one in config.input)
            assert set(config.model_warmup[0].inputs) == {port.name for port in graph.input}
            (group,) = config.instance_group
            assert (group.count, model_config_pb2.ModelInstanceGroup.Kind.Name(group.kind)) == (2, kind)


def test_triton_gives_the_in_process_scores_and_never_another_bundles(bare, repository, clean):
    bare.start_triton(repository / "python")
    bundle = Bundle.load()
    study = bare.study("L-CC L-MLO R-CC R-MLO")
    screening = screen_study(study, TritonRunner(bundle, bare.triton_address, timeout_s=100))
    assert scores(screening.result) == pytest.approx(scores(clean.result), abs=1e-4)
    for ours, theirs in zip(screening.layers, clean.layers, strict=True):
        assert abs(ours.values - theirs.values).max() < 1e-3
    assert "Traceback" not in bare.log("triton")

    with pytest.raises(Outage, match="DEADLINE_EXCEEDED"):
        screen_study(study, TritonRunner(bundle, bare.triton_address, timeout_s=1e-4))
    models = bundle.manifest.models
    models["occult"] = models["occult"].model_copy(update={"sha256": "0" * 64})
    with pytest.raises(Outage, match="did not run occult"):
        screen_study(study, TritonRunner(bundle, bare.triton_address, timeout_s=100))


def test_a_gpus_repository_takes_one_shape_and_gives_the_cpus_scores(bare, tmp_path):
    """Triton refuses any other shape than the configured one. The CPU stands in for the GPU."""
    bundle = selected(Bundle.load(), ["anomaly", "lesion", "density"])
    write_repository(bundle, tmp_path / "gpu", device=Device.CUDA, threads=1)
    for config in tmp_path.glob("gpu/python/*/config.pbtxt"):
        config.write_text(config.read_text().replace("KIND_GPU", "KIND_CPU"))
    bare.start_triton(tmp_path / "gpu/python")
    study, served = bare.study("L-CC R-MLO"), TritonRunner(bundle, bare.triton_address, timeout_s=100)
    expected = pytest.approx(scores(screen_study(study, LocalRunner(bundle)).result), abs=1e-4)
    assert scores(screen_study(study, served).result) == expected
    # As if it had last asked a server without a GPU.
    served._fixed = dict.fromkeys(served._fixed, False)
    assert scores(screen_study(study, served).result) == expected


def test_work_waits_for_triton_and_reaches_it_over_mutual_tls(service, repository, pki):
    service.start_worker(
        triton=service.triton_address,
        triton_ca=pki / "ca.pem",
        triton_cert=pki / "ward-7.pem",
        triton_key=pki / "ward-7.key",
    )
    jobs = [service.submit() for _ in range(3)]
    until(lambda: service.metric("worker", "bilatera_triton_errors_total", code="UNAVAILABLE") > 4)
    assert (
        service.metric("gateway", "bilatera_queue_depth", queue="batch")
        == service.redis.llen("bilatera:celery:batch")
        == 2
    )
    assert service.metric("gateway", "bilatera_queue_oldest_age_seconds", queue="batch") > 1
    files = {"server-cert": "server.pem", "server-key": "server.key", "root-cert": "ca.pem"}
    tls = [
        "--grpc-use-ssl=1",
        "--grpc-use-ssl-mutual=1",
        *(f"--grpc-{flag}={pki / name}" for flag, name in files.items()),
    ]
    service.start_triton(repository / "python", *tls)
    assert [(job.state, job.attempts) for job in (service.client.wait(job.id) for job in jobs)] == [
        (api.JOB_STATE_DONE, 1)
    ] * 3


@pytest.mark.parametrize("command", ["screen . --out out", "worker --store files"])
def test_asking_for_cuda_without_getting_it_is_an_error(tmp_path, monkeypatch, command):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = bilatera(*command.split(), "--device", "cuda", cwd=tmp_path)
    assert (run.returncode, "CUDA was asked for" in run.stderr) == (2, True), run.stderr


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fall_back_to_the_cpu_is_noticed(monkeypatch):
    """onnxruntime-gpu lists CUDA as available whether or not it can use it."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(SetupError, match="got no GPU"):
        open_session(Bundle.load().onnx("lymph_node"), threads=1, device=Device.CUDA)
