"""Runs a bundle's models on a Triton server, over gRPC."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton

from bilatera.errors import Outage, one_line
from bilatera.inference.bundle import Bundle
from bilatera.inference.fixed_shape import INSIDE, padded, unpadded
from bilatera.inference.runner import Tensors
from bilatera.inference.triton_connections import Connections, NoAnswer, Replies, Stalled

MAX_BATCH = 8

_METADATA_TIMEOUT_S = 10
_MAX_MESSAGE_BYTES = (2 << 30) - 1
_OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "NOT_FOUND")
"""Codes that say nothing about the request's content."""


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


def blank_example(bundle: Bundle, model: str) -> Tensors:
    """The input with which Triton warms a model up, and so one that a sound server can run."""
    return {name: np.zeros(shape, np.float32) for name, shape in bundle.manifest.models[model].inputs.items()}


class TritonRunner:
    """A runner that calls Triton. Make it after any fork, since a gRPC channel does not survive one."""

    def __init__(
        self, bundle: Bundle, address: str, *, timeout_s: float, tls: TritonTls | None = None
    ) -> None:
        self.bundle = bundle
        self._timeout_s = timeout_s
        connect = partial(
            triton.InferenceServerClient,
            address,
            ssl=tls is not None,
            root_certificates=tls and tls.ca,
            certificate_chain=tls and tls.cert,
            private_key=tls and tls.key,
            channel_args=[
                ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
                ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
                ("grpc.enable_http_proxy", 0),
                # Each client gets a connection of its own, to any one of the name's addresses.
                ("grpc.use_local_subchannel_pool", 1),
                (
                    "grpc.service_config",
                    '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}',
                ),
            ],
        )
        self._connections = Connections(connect)
        self._fixed: dict[str, bool] = {}

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        """Send the examples as concurrent requests, so that Triton can batch them or run them back to back.

        An error is the study's only if it comes twice from a server that runs a blank input in between.
        Any other is an outage, which costs the study no attempt.
        """
        try:
            client = self._connections.take()
            try:
                return self._infer(client, model, examples)
            except triton.InferenceServerException as error:
                if _code(error) in _OUTAGES:
                    raise
            self._infer(client, model, [blank_example(self.bundle, model)])
            try:
                return self._infer(client, model, examples)
            except triton.InferenceServerException as error:
                if _code(error) in _OUTAGES:
                    raise
                raise RuntimeError(f"the {model} model failed in Triton: {one_line(error)}") from error
        except Stalled as error:
            raise TritonOutage(model, "STALLED") from error
        except (NoAnswer, triton.InferenceServerException) as error:
            code = "UNAVAILABLE" if isinstance(error, NoAnswer) else _code(error)
            self._connections.leave(reconnect=code == "UNAVAILABLE")
            raise TritonOutage(model, code) from error

    def _infer(self, client: Any, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        entry, fixed = self.bundle.manifest.models[model], self._takes_one_shape(client, model)
        served = served_name(self.bundle, model)
        results: list[Tensors] = []
        for start in range(0, len(examples), MAX_BATCH):
            some = examples[start : start + MAX_BATCH]
            send = partial(self._send, served, [padded(entry, one) if fixed else one for one in some])
            replies = self._connections.call(client, served, send)
            for example, reply in zip(some, replies, strict=True):
                if error := reply.exception():
                    # This server may have another kind of device than the one that was asked.
                    self._fixed.pop(model, None)
                    raise error
                outputs = {name: reply.result().as_numpy(name)[0] for name in entry.outputs}
                results.append(unpadded(entry, example, outputs) if fixed else outputs)
        return results

    def _takes_one_shape(self, client: Any, model: str) -> bool:
        """Whether the server wants a part of the canvas padded, as one with a GPU does."""
        if self.bundle.manifest.models[model].cell and model not in self._fixed:
            name, timeout_s = served_name(self.bundle, model), min(self._timeout_s, _METADATA_TIMEOUT_S)
            try:
                ports = client.get_model_metadata(name, client_timeout=timeout_s).inputs
            except triton.InferenceServerException as error:
                # Only a silent server is late with this, and several connections may lead to it.
                if timeout_s == _METADATA_TIMEOUT_S and _code(error) == "DEADLINE_EXCEEDED":
                    raise NoAnswer from error
                raise
            self._fixed[model] = any(port.name.startswith(INSIDE) for port in ports)
        return self._fixed.get(model, False)

    def _send(self, served: str, examples: Sequence[Tensors], client: Any) -> Replies:
        replies: Replies = []
        for example in examples:
            inputs = [
                triton.InferInput(name, (1, *tensor.shape), "FP32").set_data_from_numpy(
                    np.ascontiguousarray(tensor[None])
                )
                for name, tensor in example.items()
            ]
            replies.append(Future())
            client.async_infer(
                served, inputs, callback=partial(_settle, replies[-1]), client_timeout=self._timeout_s
            )
        return replies


def _settle(reply: Future[Any], result: Any, error: Exception | None) -> None:
    if error:
        reply.set_exception(error)
    else:
        reply.set_result(result)


def _code(error: Any) -> str:
    return str(error.status()).removeprefix("StatusCode.")
