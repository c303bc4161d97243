"""Runs a bundle with onnxruntime, in this process."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Tensors
from bilatera.inference.signatures import SIGNATURES, Model


class LocalRunner:
    def __init__(self, bundle: Bundle, *, threads: int = 1) -> None:
        self.bundle = bundle
        self._sessions = {model: open_session(bundle.onnx(model), threads=threads) for model in Model}

    def run(self, model: Model, examples: Sequence[Tensors]) -> list[Tensors]:
        # One at a time: on a CPU a batch is no faster, and its memory grows with the study.
        names = SIGNATURES[model].outputs
        results: list[Tensors] = []
        for example in examples:
            feed = {name: np.ascontiguousarray(tensor[None]) for name, tensor in example.items()}
            outputs = self._sessions[model].run(names, feed)
            results.append({name: output[0] for name, output in zip(names, outputs, strict=True)})
        return results


def open_session(onnx: bytes, *, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Five sessions take turns, and an idle one's threads would spin on the cores of the busy one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
