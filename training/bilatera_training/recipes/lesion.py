"""The two detectors of visible cancers, one after the other.

The large one starts as the anomaly head, which has learnt inserted lesions. The small one begins with those.
Last, both are steadied against clutter.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import View
from bilatera_training.data.augment import Augmentation, pick, sheared
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.lesions import cut_real_masses
from bilatera_training.data.manifest import Example, Label, Split
from bilatera_training.data.synthetic_artifacts import with_artifacts
from bilatera_training.networks.detectors import CELL
from bilatera_training.networks.tissue import LesionDetector
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.anomaly import AnomalyRecipe
from bilatera_training.recipes.consistency import (
    CONSISTENCY_FROM,
    TEACHER_DECAY,
    consistency_factor,
    consistency_loss,
)
from bilatera_training.recipes.patches import cut_breast, cut_window, patch_loss, with_lesions
from bilatera_training.recipes.recipe import Recipe, Servable, adamw, ema_update, frozen_copy, warm_cosine

_LARGE_UNTIL = 2 / 3
_SMALL_ON_INSERTED_UNTIL = 0.3
_UNSEEN_SHARE = 0.15
_STEADYING_RATES = {"large": 1e-4, "small": 2e-4}

Source = tuple[tuple[str, str], View]


@dataclass(frozen=True)
class LesionPreset:
    canvas: Canvas
    batch: int


class LesionRecipe(Recipe[LesionPreset]):
    name = "lesion"
    # It sees nothing that a generator drew, so it may learn from the generators' women too.
    splits = (Split.GENERATOR, Split.TRAIN)
    # No paper describes this stage, so `paper` is the size for a GPU.
    presets = {  # noqa: RUF012
        "compact": LesionPreset(Canvas(0.625, 512, 384), 4),
        "paper": LesionPreset(Canvas(0.3125, 1024, 768), 16),
    }

    def __init__(self, preset: LesionPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        self.network = LesionDetector(pretrained=pretrained)
        self.average = frozen_copy(self.network)
        self.optimisers = {name: adamw(detector) for name, detector in self.network.named_children()}

    def start(self, run: Path) -> list[list[str]]:
        anomaly, history = checkpoint.load_finished(AnomalyRecipe, run)
        for network in (self.network, self.average):
            network.start_from(anomaly.average_head)
        return history.women

    def prepare(self, dataset: CachedDataset, run: Path) -> None:
        self.dataset = dataset
        self.real_masses = cut_real_masses(dataset, self.preset.canvas)
        self.normal = [example for example in dataset.examples if example.label is Label.NORMAL]
        self.controls: dict[Source, list[Example]] = defaultdict(list)
        self.cancers: dict[Source, list[Example]] = defaultdict(list)
        for example in dataset.examples:
            if example.label is not Label.UNKNOWN:
                group = self.controls if example.label.clear else self.cancers
                group[example.stratum, example.view].append(example)
        self.sources = [key for key, cancers in self.cancers.items() for _ in cancers if self.controls[key]]
        if not self.normal or not self.sources:
            raise InputError("the train split needs normal breasts and breasts with cancer from one scanner")

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        if progress >= CONSISTENCY_FROM:
            return self._consistency_step(rng, progress)
        progress /= CONSISTENCY_FROM
        if progress < _LARGE_UNTIL:
            rate = 1.5e-4 * warm_cosine(progress / _LARGE_UNTIL)
            return self._learn("large", rng, real=rng.random() < 0.8, rate=rate, decay=0.998)
        progress = (progress - _LARGE_UNTIL) / (1 - _LARGE_UNTIL)
        if progress < _SMALL_ON_INSERTED_UNTIL:
            return self._learn("small", rng, real=False, rate=6e-4 * warm_cosine(progress), decay=0.98)
        real = rng.random() < 0.7
        # Whole views come one at a time, so they use the norm statistics that the windows leave.
        self.network.small.train(not real)
        return self._learn("small", rng, real=real, rate=2e-4 * warm_cosine(progress), decay=0.997)

    def servables(self) -> dict[str, Servable]:
        canvas = self.preset.canvas
        return {"lesion": Servable(self.average, canvas, ((1, *canvas.shape),), CELL)}

    def _learn(self, name: str, rng: Generator, *, real: bool, rate: float, decay: float) -> dict[str, float]:
        detector = self.network.get_submodule(name)
        value = self.optimizer_step(
            name, (self._real_loss if real else self._inserted_loss)(detector, rng), rate
        )
        ema_update(self.average.get_submodule(name), detector, decay)
        return {"real" if real else "inserted": value}

    def _consistency_step(self, rng: Generator, progress: float) -> dict[str, float]:
        windows, source = [], pick(self.sources, rng)
        for _ in range(self.preset.batch):
            augmentation, group = Augmentation.draw(rng), pick((self.cancers, self.controls), rng)
            frame = self._frame(pick(group[source], rng), augmentation, rng)
            frame, _ = with_lesions(frame, int(rng.random() < 0.3), self.real_masses, rng)
            windows.append(cut_window(augmentation.apply(frame, rng).pixels[None], frame, [], rng)[0])
        losses = {}
        for name, detector in self.network.eval().named_children():
            average = self.average.get_submodule(name)
            with self.mixed_precision():
                loss = consistency_loss(
                    average, detector, self.tensor(windows), self.preset.canvas.spacing_mm, rng
                )
            losses[name] = self.optimizer_step(
                name, loss, _STEADYING_RATES[name] * consistency_factor(progress)
            )
            ema_update(average, detector, TEACHER_DECAY)
        return losses

    def _inserted_loss(self, detector: nn.Module, rng: Generator) -> Tensor:
        windows = []
        for _ in range(self.preset.batch):
            augmentation = Augmentation.draw(rng)
            frame = self._frame(pick(self.normal, rng), augmentation, rng)
            frame, lesions = with_lesions(frame, int(rng.integers(1, 5)), self.real_masses, rng)
            pixels = augmentation.apply(with_artifacts(frame, rng), rng).pixels
            windows.append(cut_window(pixels[None], frame, lesions, rng))
        inputs, labels = (self.tensor(column) for column in zip(*windows, strict=True))
        with self.mixed_precision():
            return patch_loss(detector, inputs, labels)

    def _real_loss(self, detector: nn.Module, rng: Generator) -> Tensor:
        """Views with cancer are ranked against controls from their own scanner, which then tells nothing.

        Some cancers do not show. A floor under each chance keeps those from being learnt by heart.
        """
        source, half = pick(self.sources, rng), range(max(self.preset.batch // 2, 1))
        with self.mixed_precision():
            cancers, controls = (
                torch.cat([self._logit(detector, pick(group[source], rng), rng) for _ in half])
                for group in (self.cancers, self.controls)
            )
        ranked, seen = (_floored(logits).mean() for logits in (cancers - controls.T, cancers))
        return 2 * ranked + 0.5 * (seen + F.softplus(controls).mean())

    def _logit(self, detector: nn.Module, example: Example, rng: Generator) -> Tensor:
        augmentation = Augmentation.draw(rng)
        frame = with_artifacts(self._frame(example, augmentation, rng), rng)
        breast = cut_breast(augmentation.apply(frame, rng).pixels[None], frame, rng)
        return self.network.pooled(detector(self.tensor([breast[:, :: rng.choice((1, -1))]])))

    def _frame(self, example: Example, augmentation: Augmentation, rng: Generator) -> Frame:
        (frame,) = augmentation.frames([self.dataset.breast(example)], self.preset.canvas)
        return sheared(frame, rng.uniform(-0.25, 0.25))


def _floored(logits: Tensor) -> Tensor:
    return -torch.log(_UNSEEN_SHARE + (1 - _UNSEEN_SHARE) * logits.sigmoid())
