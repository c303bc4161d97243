"""Runs a bundle's models on a Triton server, over gRPC."""

import hashlib
import queue
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton

from bilatera.errors import Outage, one_line
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Tensors

MAX_BATCH = 8

_MAX_MESSAGE_BYTES = (2 << 30) - 1
_MODEL_FAULTS = ("INTERNAL", "INVALID_ARGUMENT")


class TritonOutage(Outage):
    def __init__(self, model: str, code: str) -> None:
        super().__init__(f"Triton did not run {model}: {code}")
        self.code = code


@dataclass(frozen=True)
class TritonTls:
    ca: Path
    cert: Path | None = None
    key: Path | None = None


def served_name(bundle: Bundle, model: str) -> str:
    """The model's name in Triton. It holds the hash, so that a server with another bundle lacks it."""
    entry = bundle.manifest.models[model]
    name = f"bilatera_{model}_{entry.sha256[:16]}"
    if entry.canvas:
        return name
    # Two cards can give one file different sizes or outputs.
    return f"{name}_{hashlib.sha256(repr((entry.inputs, entry.outputs)).encode()).hexdigest()[:8]}"


class TritonRunner:
    """A runner that calls Triton. Make it after any fork, since a gRPC channel does not survive one."""

    def __init__(
        self, bundle: Bundle, address: str, *, timeout_s: float, tls: TritonTls | None = None
    ) -> None:
        self.bundle = bundle
        self._timeout_s = timeout_s
        self._client = triton.InferenceServerClient(
            address,
            ssl=tls is not None,
            root_certificates=tls and tls.ca,
            certificate_chain=tls and tls.cert,
            private_key=tls and tls.key,
            channel_args=[
                ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
                ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
                ("grpc.max_reconnect_backoff_ms", 2000),
                ("grpc.enable_http_proxy", 0),
            ],
        )

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        """Send the examples as concurrent requests, so that Triton can batch them with any worker's.

        With a built-in model every error is an outage, since the tensors fit its canvas. An added model may
        fail on one study's pixels, and waiting for that to pass would hold the worker for ever.
        """
        entry = self.bundle.manifest.models[model]
        results: list[Tensors] = []
        for start in range(0, len(examples), MAX_BATCH):
            for reply in [self._send(model, example) for example in examples[start : start + MAX_BATCH]]:
                result, error = reply.get()
                if error:
                    code = str(error.status()).removeprefix("StatusCode.")
                    if not entry.canvas and code in _MODEL_FAULTS:
                        raise RuntimeError(f"the {model} model failed in Triton: {one_line(error)}")
                    raise TritonOutage(model, code)
                results.append({name: result.as_numpy(name)[0] for name in entry.outputs})
        return results

    def _send(self, model: str, example: Tensors) -> queue.SimpleQueue[Any]:
        reply: queue.SimpleQueue[Any] = queue.SimpleQueue()
        inputs = [
            triton.InferInput(name, (1, *tensor.shape), "FP32").set_data_from_numpy(
                np.ascontiguousarray(tensor[None])
            )
            for name, tensor in example.items()
        ]
        self._client.async_infer(
            served_name(self.bundle, model),
            inputs,
            callback=lambda result, error: reply.put((result, error)),
            client_timeout=self._timeout_s,
        )
        return reply
