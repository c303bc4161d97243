"""Adds a model to a bundle, once it has run as its card says."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bilatera.cards.file import read_card
from bilatera.cards.graph import match_inputs, match_outputs
from bilatera.cards.reference import check_reference
from bilatera.errors import InputError, one_line
from bilatera.imaging.phantom import phantom_view
from bilatera.imaging.types import Side, View
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import with_added
from bilatera.inference.local import open_session, run_session
from bilatera.inference.manifest import ModelEntry
from bilatera.pipeline.running import StageRun
from bilatera.report.tables import clashing_columns
from bilatera.stages.added.card import Card
from bilatera.stages.added.outputs import prediction
from bilatera.stages.added.preprocessing import model_inputs
from bilatera.stages.common.models import ModelSet, Tensors
from bilatera.v1 import result_pb2 as pb

_MAX_MODEL_BYTES = 2 << 30


def add_model(
    bundle: Bundle,
    onnx: Path,
    card_path: Path,
    out: Path,
    *,
    name: str | None,
    report: Callable[[str], object],
) -> None:
    """Write the bundle with one more stage, or raise `InputError` for a fault of the model or card."""
    card, reference = read_card(card_path)
    if card.name in bundle.stages:
        raise InputError(
            f"the bundle already has a stage {card.name}; choose another name, or leave that stage out with "
            "`bilatera models select`"
        )
    if onnx.stat().st_size > _MAX_MODEL_BYTES:
        raise InputError(f"{onnx} is over ONNX's limit of 2 GiB for one file")
    content = onnx.read_bytes()
    session = _session(content, onnx)
    layout, inputs = match_inputs(card, session.get_inputs())
    card = card.model_copy(update={"layout": layout})
    if len(inputs) > 1:
        report("; ".join(f"{port} gets {view}" for port, view in zip(inputs, card.view_names, strict=True)))

    trials = _trials(session, card, list(inputs))
    wanted = match_outputs(card, {output: values.shape for output, values in trials[0].items()})
    card = card.model_copy(update={"outputs": wanted})
    used = dict.fromkeys(part.output for _, part in wanted if part)
    _check_ranges(card, [{output: trial[output][0] for output in used} for trial in trials])

    outputs = {output: trials[0][output].shape[1:] for output in used}
    model = ModelEntry(sha256=hashlib.sha256(content).hexdigest(), inputs=inputs, outputs=outputs)
    made = with_added(bundle, card, model, name=name)
    _check_names(bundle, made.stages[card.name].description)
    if reference:
        models = ModelSet({card.name: model}, lambda _, examples: run_session(session, list(used), examples))
        run = StageRun(made.stages[card.name].declared, models)
        report(f"The reference agrees within {check_reference(reference, card_path.parent, card, run):.1e}.")
    else:
        report("The card has no [reference], so nothing shows that its preprocessing is the model's own.")
    made.write(out, {card.name: content})


def _check_names(bundle: Bundle, stage: pb.StageDescription) -> None:
    """Refuse a stage that outputs could not tell from another."""
    if columns := clashing_columns(bundle.reference, stage):
        raise InputError(f"the stage's column {min(columns)} would clash with another; choose another name")
    if any(stage.title.lower() == other.declared.title.lower() for other in bundle.stages.values()):
        raise InputError(f"the title {stage.title} would clash with another stage's; choose another")


def _session(content: bytes, path: Path) -> Any:
    try:
        return open_session(content, threads=0)
    except Exception as error:  # onnxruntime's errors have no common base.
        raise InputError(
            f"{path} is no model that onnxruntime opens ({one_line(error)}); export one ONNX file "
            "that holds its weights (external_data=False)"
        ) from error


def _trials(session: Any, card: Card, inputs: list[str]) -> list[Tensors]:
    """The outputs, with their batch axis, for a phantom breast and for noise."""
    breast = phantom_view(Side.LEFT, View.MLO, card.size)
    noise = np.random.default_rng(0).random(card.size, np.float32)
    names = [port.name for port in session.get_outputs() if port.type.startswith("tensor")]
    trials: list[Tensors] = []
    for image in (breast, noise):
        example = model_inputs(card, inputs, [image] * max(len(card.view_names), 1))
        try:
            outputs = session.run(names, {name: tensor[None].copy() for name, tensor in example.items()})
        except Exception as error:
            raise InputError(
                f"the model does not run on the card's input ({one_line(error)}); correct size or channels"
            ) from error
        trials.append(dict(zip(names, outputs, strict=True)))
    return trials


def _check_ranges(card: Card, trials: list[Tensors]) -> None:
    for name, values in trials[0].items():
        if values.dtype != np.float32:
            raise InputError(f"the output {name} is {values.dtype}; export a model that gives float32")
    for trial in trials:
        try:
            prediction(card, trial)
        except FloatingPointError as error:
            spans = "; ".join(
                f"{name} ran from {one.min():.3g} to {one.max():.3g}" for name, one in trial.items()
            )
            raise InputError(
                f'{error} on a test image ({spans}); for logits, give activation = "sigmoid" or "softmax"'
            ) from error
    if part := card.outputs.score or card.outputs.classes:
        rows = np.array([trial[str(part.output)].ravel() for trial in trials])
        if part.activation == "softmax" and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-4):
            raise InputError(f'the output {part.output} already sums to 1; give activation = "none"')
