"""Writes a bundle as a Triton model repository, in two forms over the same ONNX files."""

from enum import StrEnum
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as config

from bilatera.atomic import write_atomically
from bilatera.inference.bundle import Bundle
from bilatera.inference.fixed_shape import fixed_inputs
from bilatera.inference.manifest import ModelEntry
from bilatera.inference.runner import Device
from bilatera.inference.triton import MAX_BATCH, served_name

_BATCH_WAIT_US = 2000


class Form(StrEnum):
    ONNXRUNTIME = "onnxruntime"
    """For NVIDIA's container, which alone has this backend."""
    PYTHON = "python"
    """For the server in NVIDIA's wheel. The Python that it finds must have Bilatera installed."""


def write_repository(
    bundle: Bundle, folder: Path, *, device: Device, instances: int = 1, threads: int = 0
) -> None:
    """Write `folder/<form>`. Other bundles' models stay, so that one server can serve old and new workers."""
    backend = Path(__file__).with_name("triton_backend.py").read_bytes()
    for model in bundle.manifest.models:
        content = _fixed_and_checked(bundle, model) if device is Device.CUDA else bundle.onnx(model)
        for form in Form:
            home = folder / form / served_name(bundle, model)
            write_atomically(home / "1/model.onnx", content)
            if form is Form.PYTHON:
                write_atomically(home / "1/model.py", backend)
            settings = _config(bundle, model, form, device, instances, threads)
            write_atomically(home / "config.pbtxt", text_format.MessageToString(settings).encode())


def _fixed_and_checked(bundle: Bundle, model: str) -> bytes:
    # Only a GPU's repository needs onnx.
    from bilatera.inference.gpu import open_fixed

    return open_fixed(bundle, model, Device.CPU).content


def _config(
    bundle: Bundle, model: str, form: Form, device: Device, instances: int, threads: int
) -> config.ModelConfig:
    entry = bundle.manifest.models[model]
    # A GPU gets one shape, batch size included. An added model may have been exported for one example.
    batched = bool(entry.canvas) and device is Device.CPU
    shapes = entry.inputs if batched else fixed_inputs(entry)
    inputs, outputs = (
        [
            {"name": name, "data_type": "TYPE_FP32", "dims": _dims(shape, entry) if batched else (1, *shape)}
            for name, shape in ports.items()
        ]
        for ports in (shapes, entry.outputs)
    )
    blank = {
        name: {"data_type": "TYPE_FP32", "dims": shape if batched else (1, *shape), "zero_data": True}
        for name, shape in shapes.items()
    }
    settings = config.ModelConfig(
        name=served_name(bundle, model),
        input=inputs,
        output=outputs,
        instance_group=[{"count": instances, "kind": "KIND_GPU" if device is Device.CUDA else "KIND_CPU"}],
        model_warmup=[{"name": "blank", "batch_size": 1, "inputs": blank}],
        parameters={"intra_op_thread_count": {"string_value": str(threads)}},
    )
    if batched:
        settings.max_batch_size = MAX_BATCH
    # The Python form runs one request at a time, so there the batcher would only cost time.
    if batched and form is Form.ONNXRUNTIME:
        settings.dynamic_batching.max_queue_delay_microseconds = _BATCH_WAIT_US
    if form is Form.PYTHON:
        settings.backend = "python"
    else:
        settings.platform = "onnxruntime_onnx"
        if device is Device.CUDA:
            # TF32 would move scores by more than 1e-4.
            accelerators = settings.optimization.execution_accelerators.gpu_execution_accelerator
            accelerators.add(name="cuda", parameters={"use_tf32": "0"})
    return settings


def _dims(shape: tuple[int, ...], entry: ModelEntry) -> tuple[int, ...]:
    """Triton batches only requests of one shape, so a free size makes no study depend on another."""
    return (shape[0], -1, -1) if entry.cell and len(shape) == 3 else shape
