"""From a model's raw outputs to the score, values and maps that its card names."""

from dataclasses import dataclass

import numpy as np

from bilatera.imaging.types import Image
from bilatera.stages.added.card import Card, NamedSelection, Selection
from bilatera.stages.common.models import Tensors, check_unit_range


@dataclass(frozen=True)
class Prediction:
    """What the model made of one example. Every number lies in 0..1."""

    score: float
    values: dict[str, float]
    maps: list[Image]
    """One for each view, or none."""


def prediction(card: Card, outputs: Tensors) -> Prediction:
    """Read a model's outputs as its card says, and raise `FloatingPointError` for one out of range."""
    wanted, values, maps = card.outputs, dict[str, float](), []
    for named in filter(None, (wanted.classes, wanted.values)):
        values |= dict(zip(named.names, _activated(card, named, outputs).tolist(), strict=True))
    if wanted.map:
        maps = list(_activated(card, wanted.map, outputs, planes=True))
    if wanted.score:
        return Prediction(_activated(card, wanted.score, outputs).item(), values, maps)
    assert wanted.classes
    shares = [values[name] + 1e-12 for name in wanted.classes.names]
    return Prediction(float(np.average(np.linspace(0, 1, len(shares)), weights=shares)), values, maps)


def _activated(
    card: Card, part: Selection | NamedSelection, outputs: Tensors, *, planes: bool = False
) -> Image:
    """The selected part of an output after its activation: a row of numbers, or else a stack of planes."""
    assert part.output
    raw = np.asarray(outputs[part.output], np.float64)
    raw = raw.reshape((-1, *raw.shape[-2:]) if planes else -1)
    activation = part.activation or card.activation
    if not np.isfinite(raw).all():
        raise FloatingPointError(f"the {card.name} model's {part.output} is not a finite number")
    if activation == "sigmoid":
        raw = (1 + np.tanh(raw / 2)) / 2
    elif activation == "softmax":
        raw = np.exp(raw - raw.max(axis=0))
        raw /= raw.sum(axis=0)
    if isinstance(part, Selection) and part.index is not None:
        raw = raw[[part.index]]
    values = raw.astype(np.float32)
    check_unit_range(values, f"the {card.name} model's {part.output}")
    return values
