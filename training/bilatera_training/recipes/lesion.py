"""The detector of visible cancers: first patches with inserted lesions, then views with their labels."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas
from bilatera.inference.signatures import Model
from bilatera_training.data.augment import Look, pick
from bilatera_training.data.lesions import cut_real_masses
from bilatera_training.data.library import Library
from bilatera_training.data.manifest import Example, Label, Split
from bilatera_training.networks.detectors import LesionDetector
from bilatera_training.recipes.patches import contrast_loss, cut_breast, cut_patches, patch_loss, with_lesions
from bilatera_training.recipes.recipe import Recipe, Servable, follow, frozen_copy, warm_cosine

_PATCH_PHASE = 0.3
_WHOLE_SHARE = 0.6


@dataclass(frozen=True)
class LesionPreset:
    canvas: Canvas
    images_per_step: int


class LesionRecipe(Recipe[LesionPreset]):
    name = "lesion"
    splits = (Split.TRAIN,)
    # No paper describes this stage, so `paper` is the size for a GPU.
    presets = {  # noqa: RUF012
        "compact": LesionPreset(Canvas(0.625, 512, 384), 4),
        "paper": LesionPreset(Canvas(0.3125, 1024, 768), 16),
    }

    def __init__(self, preset: LesionPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        self.network = LesionDetector(pretrained=pretrained)
        self.average = frozen_copy(self.network)
        self.optimisers["network"] = torch.optim.AdamW(self.network.parameters(), weight_decay=0.05)

    def prepare(self, library: Library, run: Path) -> None:
        self.library = library
        self.real_masses = cut_real_masses(library, self.preset.canvas)
        self.normal = [example for example in library.examples if example.label is Label.NORMAL]
        self.controls = defaultdict(list)
        for example in library.examples:
            if example.label.clear:
                self.controls[example.stratum, example.view].append(example)
        self.cancers = [
            e for e in library.examples if e.label is Label.CANCER and self.controls[e.stratum, e.view]
        ]
        if not self.normal or not self.cancers:
            raise InputError("the train split needs normal breasts and breasts with cancer from one scanner")

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        whole = progress >= _PATCH_PHASE and rng.random() < _WHOLE_SHARE
        # Whole views come one at a time, so they use the norm statistics that the patches leave.
        self.network.train(not whole)
        loss = self._view_loss(rng) if whole else self._patch_loss(rng)
        rate = 6e-4 * warm_cosine(progress) * (1 if progress < _PATCH_PHASE else 0.3)
        value = self.descend("network", loss, rate)
        follow(self.average, self.network, 0.98 if progress < _PATCH_PHASE else 0.997)
        return {"views" if whole else "patches": value}

    def servables(self) -> dict[Model, Servable]:
        return {Model.LESION: Servable(self.average, self.preset.canvas, ((1, *self.preset.canvas.shape),))}

    def _patch_loss(self, rng: Generator) -> Tensor:
        patches = []
        for _ in range(self.preset.images_per_step):
            look = Look.draw(rng)
            (frame,) = look.frames([self.library.breast(pick(self.normal, rng))], self.preset.canvas)
            frame, lesions = with_lesions(frame, self.real_masses, rng)
            patches += cut_patches(look.apply(frame, rng).pixels[None], frame, lesions, rng)
        inputs, labels = (self.tensor(column) for column in zip(*patches, strict=True))
        with self.mixed_precision():
            return patch_loss(lambda batch: self.network.detector(batch)[0], inputs, labels)

    def _view_loss(self, rng: Generator) -> Tensor:
        """A view with cancer is set against one without from its own scanner, which then tells nothing."""
        pairs = []
        for _ in range(self.preset.images_per_step // 2):
            cancer = pick(self.cancers, rng)
            control = pick(self.controls[cancer.stratum, cancer.view], rng)
            pairs.append(torch.cat([self._logit(cancer, rng), self._logit(control, rng)]))
        return contrast_loss(pairs)

    def _logit(self, example: Example, rng: Generator) -> Tensor:
        look = Look.draw(rng)
        (frame,) = look.frames([self.library.breast(example)], self.preset.canvas)
        breast = cut_breast(look.apply(frame, rng).pixels[None], frame, rng)
        with self.mixed_precision():
            return self.network.logits(self.tensor([breast[:, ::-1] if rng.random() < 0.5 else breast]))[0][0]
