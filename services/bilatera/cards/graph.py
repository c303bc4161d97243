"""Matches a card with a model's inputs and outputs, and fills in what the card leaves to defaults."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from bilatera.errors import InputError
from bilatera.stages.added.card import Card, Layout, NamedSelection, Outputs, Selection
from bilatera.stages.common.stage import Kind, Scope

Shape = tuple[int, ...]
_Part = TypeVar("_Part", Selection, NamedSelection)


def match_inputs(card: Card, ports: Sequence[Any]) -> tuple[Layout, dict[str, Shape]]:
    """Return the layout that onnxruntime's input ports have, and their shapes in the order of the views."""
    views, channels, size = card.view_names, card.channels, card.size
    if other := [port for port in ports if port.type != "tensor(float)"]:
        raise InputError(
            f"the input {other[0].name} is a {other[0].type}; export a model of float32 images alone"
        )
    shapes: dict[Layout, Shape]
    if len(ports) == max(len(views), 1):
        shapes = {"CHW": (channels, *size), "HWC": (*size, channels)}
    elif len(ports) == 1:
        count = len(views)
        shapes = {"VCHW": (count, channels, *size), "CVHW": (channels, count, *size)}
        shapes["VHW"] = (count * channels, *size)
    else:
        raise InputError(
            f"the model has {len(ports)} inputs, but the card's views give {max(len(views), 1)}; list a view "
            "for each input, or export a model of images alone"
        )
    if card.layout:
        if card.layout not in shapes:
            raise InputError(f"layout is {card.layout}, but for these views it must be {' or '.join(shapes)}")
        shapes = {card.layout: shapes[card.layout]}
    fitting = [name for name, shape in shapes.items() if all(_takes(port.shape, shape) for port in ports)]
    if not fitting:
        theirs = "; ".join(f"{port.name} {port.shape}" for port in ports)
        ours = " or ".join(str([1, *shape]) for shape in shapes.values())
        raise InputError(
            f"the model takes {theirs}, but the card gives {ours}; correct size, channels or views"
        )
    if {"VCHW", "CVHW"} <= set(fitting):
        raise InputError(
            'the model\'s shape leaves the order of its axes open; give layout = "VCHW" or "CVHW"'
        )
    return fitting[0], dict.fromkeys(_in_order([port.name for port in ports], card), shapes[fitting[0]])


def match_outputs(card: Card, shapes: Mapping[str, Shape]) -> Outputs:
    """Return the card's `[outputs]` with every output and index named. `shapes` include the batch."""
    wanted = card.outputs
    parts: dict[str, Selection | NamedSelection] = {}
    if card.kind is Kind.SUSPICION:
        score, shape = _named(wanted.score or Selection(), card, shapes)
        count = math.prod(shape)
        # A softmax over two classes has the positive one last.
        if score.index is None and (count == 1 or (count, score.activation) == (2, "softmax")):
            score = score.model_copy(update={"index": count - 1})
        if score.index is None or score.index >= count:
            raise InputError(
                f"the output {score.output} has {count} numbers; give the score's index, from 0 to "
                f"{count - 1}, as `score` under [outputs], or name them as `classes`"
            )
        parts["score"] = score
    for key, named in (("classes", wanted.classes), ("values", wanted.values)):
        if named:
            parts[key], shape = _named(named, card, shapes)
            if len(named.names) != math.prod(shape):
                raise InputError(
                    f"outputs.{key} has {len(named.names)} names, but the output {parts[key].output} has "
                    f"{math.prod(shape)} numbers"
                )
    if wanted.map:
        parts["map"], shape = _named(wanted.map, card, shapes)
        planes, views = math.prod(shape[:-2]), max(len(card.view_names), 1)
        fits = planes == views if wanted.map.index is None else views == 1 and wanted.map.index < planes
        if len(shape) < 2 or not fits:
            raise InputError(
                f"the output {parts['map'].output} has the shape {[1, *shape]}; a map needs rows and "
                "columns, and one channel for each view or, for a single view, the index of one"
            )
        if views > 1 and parts["map"].activation == "softmax":
            raise InputError("a softmax would set the views' maps against each other; give map an activation")
    return Outputs.model_validate(parts)


def _named(part: _Part, card: Card, shapes: Mapping[str, Shape]) -> tuple[_Part, Shape]:
    """The part with its output and activation filled in, and that output's shape without the batch."""
    output, activation = part.output or next(iter(shapes)), part.activation or card.activation
    if output not in shapes:
        raise InputError(f"the model has no output {output}; name one of {', '.join(shapes)}")
    if shapes[output][:1] != (1,):
        raise InputError(
            f"the output {output} has the shape {list(shapes[output])}; its first axis must be the batch"
        )
    shape = shapes[output][1:]
    if activation == "softmax" and math.prod(shape[:-2] if len(shape) > 1 else shape) == 1:
        raise InputError(f'a softmax over the one value of {output} is always 1; give activation = "sigmoid"')
    return part.model_copy(update={"output": output, "activation": activation}), shape


def _takes(declared: Sequence[object], shape: Shape) -> bool:
    """Whether a port takes one example of this shape. A size that is no number is free."""
    return len(declared) == len(shape) + 1 and all(
        not isinstance(size, int) or size == ours for size, ours in zip(declared, (1, *shape), strict=True)
    )


def _in_order(names: list[str], card: Card) -> list[str]:
    """Put inputs that are each named after a view in the card's order. Leave others as the model has them."""
    if len(names) == 1:
        return names
    named, sided = {name: _side_and_view(name) for name in names}, card.scope is Scope.STUDY
    by_view = {
        f"{side}-{view}" if sided else view: name
        for name, (side, view) in named.items()
        if view and (side or not sided)
    }
    if len(by_view) < len(names):
        for (name, (side, view)), given in zip(named.items(), card.view_names, strict=True):
            if not given.endswith(view) or (sided and not given.startswith(side)):
                raise InputError(f"the input {name} would get {given}; list views in the inputs' order")
        return names
    if by_view.keys() != set(card.view_names):
        raise InputError(f"the model's inputs are named after {', '.join(by_view)}; give those as views")
    if card.outputs.map and tuple(by_view) != card.view_names:
        raise InputError(
            f"the model takes {', '.join(by_view)}, so a map's channels could land on the wrong views; "
            "list views in that order"
        )
    return [by_view[view] for view in card.view_names]


def _side_and_view(name: str) -> tuple[str, str]:
    """The side and view in a name such as `l_cc`, `RMLO` or `image_cc_left`. Each is empty if not named."""
    words = " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).upper()
    view = re.search(r"\b(?:L|R|LEFT|RIGHT)?(CC|MLO)(?:L|R|LEFT|RIGHT)?\b", words)
    side = re.search(r"\b(?:CC|MLO)?(L|R|LEFT|RIGHT)(?:CC|MLO)?\b", words)
    return side[1][0] if side else "", view[1] if view else ""
