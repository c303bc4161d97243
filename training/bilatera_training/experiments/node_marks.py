"""Counts the boxed and inserted nodes that the stage marks, and its marks in normal views."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from bilatera.imaging.axilla import axilla
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import View
from bilatera.inference.runner import Runner
from bilatera.stages.lymph_node import NODE_CLASSES, SUSPICIOUS_NODE, read_axilla
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.augment import random_point
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import BoxKind, Label
from bilatera_training.data.nodes import Node, insert_node
from bilatera_training.evaluation.statistics import Estimate, mean, numbered, share

_LEEWAY_MM = 2
_SHARES = _REAL, _INSERTED = "Boxed nodes with a mark", "Inserted suspicious nodes marked as such"
_COUNTS = _FALSE_ALARMS, _STRAYS = "Suspicious marks a normal view", "Marks outside every box, a boxed view"


def node_mark_figures(
    dataset: CachedDataset, runner: Runner, on_view: Callable[[], object]
) -> dict[str, Estimate]:
    found: dict[str, list[tuple[float, tuple[str, str]]]] = defaultdict(list)
    rng, canvas = np.random.default_rng(0), runner.bundle.canvas("lymph_node")
    for example in sorted(dataset.examples, key=lambda e: (e.woman_key, e.path.name)):
        normal, boxes = example.label is Label.NORMAL, example.node_boxes
        if example.view is not View.MLO or (boxes is None and not normal):
            continue
        frame, hers = dataset.frame(example, canvas), defaultdict[str, list[float]](list)
        marks = _marks(frame, runner)
        if boxes is not None:
            nodes = [Node.of(box, frame) for box in boxes]
            hers[_REAL] += [
                any(_on(n, m, frame) for m in marks) for n in nodes if n.kind is not BoxKind.UNSURE
            ]
            hers[_STRAYS].append(sum(not any(_on(node, mark, frame) for node in nodes) for mark in marks))
        if normal and (region := axilla(frame)).any():
            hers[_FALSE_ALARMS].append(len(_suspicious(marks)))
            frame, node = insert_node(frame, random_point(region, rng), BoxKind.SUSPICIOUS, rng)
            hers[_INSERTED].append(any(_on(node, mark, frame) for mark in _suspicious(_marks(frame, runner))))
        for name, values in hers.items():
            found[name] += [(value, example.woman_key) for value in values]
        on_view()
    return {
        f"{name} ({len(found[name])})": (share if name in _SHARES else mean)(
            np.array([value for value, _ in found[name]], float), numbered(woman for _, woman in found[name])
        )
        for name in (*_SHARES, *_COUNTS)
    }


def _marks(frame: Frame, runner: Runner) -> Sequence[pb.Mark]:
    (outputs,) = runner.run("lymph_node", [{"image": frame.pixels[None]}])
    reading = read_axilla(outputs["classes"], frame, "")
    return reading.marks if reading else []


def _suspicious(marks: Sequence[pb.Mark]) -> list[pb.Mark]:
    return [mark for mark in marks if mark.label == NODE_CLASSES[SUSPICIOUS_NODE]]


def _on(node: Node, mark: pb.Mark, frame: Frame) -> bool:
    place = frame.point_from_stored(mark.row, mark.column)
    return bool(node.covers(*place, margin=_LEEWAY_MM / frame.canvas.spacing_mm))
