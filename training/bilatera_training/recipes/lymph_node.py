"""The window classifier, on nodes of both classes inserted into MLO views of breasts without cancer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from bilatera.errors import InputError
from bilatera.imaging.axilla import axilla, nipple
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image, Mask, View
from bilatera.inference.signatures import BENIGN_NODE, SUSPICIOUS_NODE, TISSUE, Model
from bilatera_training.data.augment import Look, crop, pick, random_point
from bilatera_training.data.lesions import Inserted
from bilatera_training.data.library import Library
from bilatera_training.data.manifest import Nodes, Split
from bilatera_training.data.nodes import insert_node
from bilatera_training.networks.nodes import ConvLayer, NodeClassifier
from bilatera_training.recipes.recipe import Recipe, Servable, follow, frozen_copy, warm_cosine

_CROP_CELLS = 20
_IGNORED, _UNLABELLED_AXILLA = -1, 3


@dataclass(frozen=True)
class NodePreset:
    canvas: Canvas
    window: tuple[int, int]
    layers: tuple[ConvLayer, ...]
    dense_width: int
    images_per_step: int


class NodeRecipe(Recipe[NodePreset]):
    name = "lymph-node"
    splits = (Split.TRAIN,)
    presets = {  # noqa: RUF012
        "compact": NodePreset(
            Canvas(0.5, 640, 480),
            (58, 46),
            ((16, 4, 2), *[(16, 3, 1)] * 3, (32, 4, 2), (32, 1, 1), *[(32, 3, 1), (32, 1, 1)] * 3),
            64,
            4,
        ),
        "paper": NodePreset(
            Canvas(0.083, 3856, 2896),
            (351, 280),
            tuple((width, 3, stride) for width in (16, 32, 64, 128) for stride in (2, 1, 1)),
            256,
            4,
        ),
    }

    def __init__(self, preset: NodePreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        self.classifier = NodeClassifier(preset.window, preset.layers, preset.dense_width)
        self.average = frozen_copy(self.classifier)
        self.optimisers["classifier"] = torch.optim.AdamW(self.classifier.parameters(), weight_decay=0.05)

    def prepare(self, library: Library, run: Path) -> None:
        self.library = library
        self.views = [
            e
            for e in library.examples
            if e.view is View.MLO and e.label.clear and e.nodes is not Nodes.SUSPICIOUS
        ]
        if not self.views:
            raise InputError("the manifest has no MLO view without cancer in the train split; add some")

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        crops = [one for _ in range(self.preset.images_per_step) for one in self._crops(rng)]
        inputs, labels = (self.tensor(column) for column in zip(*crops, strict=True))
        with self.mixed_precision():
            logits = self.classifier.slide(inputs[:, None])
        value = self.descend("classifier", _loss(logits.float(), labels), 3e-3 * warm_cosine(progress))
        follow(self.average, self.classifier, 0.98)
        return {"windows": value}

    def servables(self) -> dict[Model, Servable]:
        canvas = self.preset.canvas
        return {Model.LYMPH_NODE: Servable(self.average, canvas, ((1, *canvas.shape),))}

    def _crops(self, rng: Generator) -> list[tuple[Image, Image]]:
        """Around inserted nodes, in the untouched axilla, and at the nipple or elsewhere in one view."""
        look = Look.draw(rng)
        (plain,) = look.frames([self.library.breast(pick(self.views, rng))], self.preset.canvas)
        region = axilla(plain)
        frame, nodes = plain, {}
        for kind in (BENIGN_NODE, SUSPICIOUS_NODE):
            at = random_point((region if region.any() else plain.mask) * plain.pixels, rng)
            nodes[kind] = insert_node(frame, at, suspicious=kind == SUSPICIOUS_NODE, rng=rng)
            frame = nodes[kind].frame
        frame, plain = look.apply(frame, rng), look.apply(plain, rng)
        detail = np.abs(np.diff(plain.pixels, axis=0, prepend=0)) * region + 1e-9 * plain.mask
        elsewhere = nipple(plain) if rng.random() < 0.3 else random_point(plain.mask, rng)
        return [self._crop(frame, region, nodes, node.at, rng) for node in nodes.values()] + [
            self._crop(plain, region, {}, centre, rng) for centre in (random_point(detail, rng), elsewhere)
        ]

    def _crop(
        self, frame: Frame, region: Mask, nodes: dict[int, Inserted], centre: tuple[int, int], rng: Generator
    ) -> tuple[Image, Image]:
        stride, (tall, wide) = self.classifier.stride, self.preset.window
        span = (_CROP_CELLS - 1) * stride
        row, column = (np.array(centre) - rng.integers(span // 5, span - span // 5, 2)).tolist()
        column = max(column, 0)
        rows, columns = np.mgrid[:_CROP_CELLS, :_CROP_CELLS] * stride
        in_axilla = crop(region.astype(np.float32), row, column, (span + 1, span + 1))[::stride, ::stride]
        labels = np.where(in_axilla > 0, _UNLABELLED_AXILLA, TISSUE).astype(np.float32)
        for kind, node in nodes.items():
            distance = np.hypot(rows + row - node.at[0], columns + column - node.at[1])
            labels[distance < node.radius + stride] = _IGNORED
            labels[distance < max(0.45 * node.radius, stride)] = kind
        return crop(frame.pixels, row - tall // 2, column - wide // 2, (span + tall, span + wide)), labels


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy with the classes balanced.

    A real axilla holds nodes that nobody has marked. All that is known of it is that they are not
    suspicious, so it is pulled towards "tissue" only lightly.
    """
    surprise = -logits.log_softmax(dim=1)
    smoothed = 0.97 * surprise + 0.03 * surprise.mean(dim=1, keepdim=True)
    weights = {
        TISSUE: (TISSUE, 1.0),
        BENIGN_NODE: (BENIGN_NODE, 0.3),
        SUSPICIOUS_NODE: (SUSPICIOUS_NODE, 0.5),
    }
    loss = logits.new_zeros(())
    for label, (kind, weight) in (weights | {_UNLABELLED_AXILLA: (TISSUE, 1.0)}).items():
        chosen = labels == label
        loss = loss + weight * smoothed[:, kind][chosen].sum() / chosen.sum().clamp(min=1)
    false_alarm = -torch.logsumexp(-surprise[:, [TISSUE, BENIGN_NODE]], dim=1)
    clear = (labels == TISSUE) | (labels == _UNLABELLED_AXILLA)
    return loss + (false_alarm * clear).flatten(1).topk(3).values.mean()
