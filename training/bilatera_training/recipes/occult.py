"""The fused classifier: from inserted, outlined and labelled cancers or, as published, from labels alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.rcdt import AGAINST_OTHER, AGAINST_SIMULATED, IMAGE, Projections, fused_channels
from bilatera.imaging.types import Image, Side, View
from bilatera_training.data.augment import pick
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.cases import Case, Cases, Views
from bilatera_training.data.comparisons import (
    Comparisons,
    draw_processing,
    insert_density,
    insert_fitted,
    normalised_like,
)
from bilatera_training.data.drawn_cancers import DrawnCancers
from bilatera_training.data.manifest import Example, Split, by_woman
from bilatera_training.data.outlines import cancer_masks, cancer_outlines, cut_real_masses
from bilatera_training.data.synthetic_artifacts import with_artifacts
from bilatera_training.networks.occult import STRIDE, FusedClassifier, TrunkName
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.consistency import map_distance, with_artifacts_near_peaks
from bilatera_training.recipes.losses import cell_loss, ranking_loss
from bilatera_training.recipes.published import Schedule
from bilatera_training.recipes.recipe import Recipe, Servable, adamw, ema_update, frozen_copy, warm_cosine
from bilatera_training.recipes.simulator import SimulatorRecipe

_WINDOW = (192, 128)
_UNRELATED_SHARE, _FITTED_SHARE, _PLAIN_SHARE = 0.2, 0.55, 0.3
_FINDINGS = ((1, 2, 3), (0, 0, 1, 2))
"""How many are inserted into the first and the second breast of a pair: one of these."""
_ASIDE_EVERY = 8


@dataclass(frozen=True)
class OccultPreset:
    canvas: Canvas
    trunk: TrunkName
    seen: tuple[int, ...]
    """The channels that the classifier is given."""
    rate: float
    batch: int
    published: bool = False
    """Whether it has the paper's two branches, and learns from labels alone on the paper's schedule."""


_RCDT = (AGAINST_OTHER, AGAINST_SIMULATED)
_COMPACT = OccultPreset(Canvas(1.0, 320, 240), "resnet18.a1_in1k", (IMAGE, *_RCDT), 1e-3, 4)
_PAPER = OccultPreset(Canvas(0.48, 800, 500), "vgg16.tv_in1k", _RCDT, 1e-5, 16, True)


class _Compared(NamedTuple):
    """A breast beside another, and its `cancer_masks`."""

    own: Frame
    other: Frame
    masks: Image


class OccultRecipe(Recipe[OccultPreset]):
    name = "occult"
    splits = (Split.TRAIN,)
    presets = {  # noqa: RUF012
        "compact": _COMPACT,
        "compact-fused": replace(_COMPACT, seen=_PAPER.seen),
        "compact-real": replace(_COMPACT, seen=(AGAINST_OTHER,)),
        "compact-simulated": replace(_COMPACT, seen=(AGAINST_SIMULATED,)),
        "paper": _PAPER,
        "paper-real": replace(_PAPER, seen=(AGAINST_OTHER,)),
        "paper-simulated": replace(_PAPER, seen=(AGAINST_SIMULATED,)),
    }

    def __init__(self, preset: OccultPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        self.classifier = FusedClassifier(
            preset.trunk, published=preset.published, seen=preset.seen, pretrained=pretrained
        )
        self.average = frozen_copy(self.classifier)
        self.schedule = Schedule() if preset.published else None
        self.optimisers["classifier"] = (
            torch.optim.Adam(self.classifier.parameters()) if self.schedule else adamw(self.classifier)
        )

    def prepare(self, dataset: CachedDataset, run: Path) -> None:
        self.comparisons = Comparisons(dataset, self.preset.canvas, cancer_masks)
        # A Servable is no module, so the simulator stays out of this model's checkpoint.
        self.simulator = checkpoint.load(SimulatorRecipe, run, self.device)[0].servables()["simulator"]
        self.real_masses = cut_real_masses(dataset, self.preset.canvas)
        self.drawn = DrawnCancers(self.preset.canvas.spacing_mm)
        exams = dataset.exams()
        self.other_breast = {
            example: exam.get(side.other, {}).get(view)
            for exam in exams
            for side, views in exam.items()
            for view, example in views.items()
        }
        self.outlined = [example for example in dataset.examples if cancer_outlines(example)]
        women = sorted(by_woman(dataset.examples))
        aside = set(women[_ASIDE_EVERY - 1 :: _ASIDE_EVERY] if self.schedule else ())
        self.cases, self.held_out = (
            Cases(exam for exam in exams if (_woman_of(exam) in aside) is held) for held in (False, True)
        )
        self.normal = [example for case in self.cases.normal for example in case.views.values()]
        if not self.normal:
            raise InputError("the manifest has no normal left-right pair in the train split; add some")
        if self.schedule and not (self.cases.cancers and self.held_out.cancers):
            raise InputError(
                "this preset stops early on every eighth training woman; add women until both those and "
                "the rest hold a cancer and a control from one scanner"
            )

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        if self.schedule:
            return self._published_step(self.schedule, rng, progress)
        count = max(self.preset.batch // 2, 1)
        # Steadiness is cheap to learn once the cancers are found, so most copies come late.
        losses = self._losses(count, 2 * count if progress > 0.65 else count, rng)
        # Consistency comes in slowly: at the start, a blank map would meet it best.
        weights = {"cells": 1, "sides": 1, "ranking": 1, "consistency": 5 * progress}
        total = torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()
        self.optimizer_step("classifier", total, self.preset.rate * warm_cosine(progress))
        ema_update(self.average, self.classifier, 0.9 + 0.095 * progress**0.25)
        return {name: loss.item() for name, loss in losses.items()}

    def servables(self) -> dict[str, Servable]:
        canvas, cell = self.preset.canvas, None if self.preset.published else STRIDE
        channels = (3, *canvas.shape)
        return {"occult": Servable(self.average, canvas, (channels, channels, (2,)), cell)}

    def _losses(self, count: int, copies: int, rng: Generator) -> dict[str, Tensor]:
        """The losses on breasts with inserted findings, on outlined cancers, and on cancers beside controls.

        There are `count` cases of each. `copies` of them come again with artifacts, and must give one map.
        """
        known = [one for _ in range(count) for one in self._with_inserted(rng)]
        known += [self._outlined(rng) for _ in range(count if self.outlined else 0)]
        ranked = [one for _ in range(count if self.cases.cancers else 0) for one in self._with_control(rng)]
        compared = [*known, *ranked]
        copied = rng.choice(len(compared), copies, replace=False).tolist()
        batch = self.tensor(self._channels(compared + [_disguised(compared[n], rng) for n in copied]))
        masks = self.tensor([one.masks for one in known])
        if rng.random() < 0.5:
            batch, masks = batch.flip(2), masks.flip(2)
        with self.mixed_precision():
            cells, logits = self.classifier.branch(0, batch.contiguous(memory_format=torch.channels_last))
        losses = {
            "cells": cell_loss(cells[: len(known)], *masks.chunk(2, dim=1)),
            "consistency": map_distance(cells[copied], cells[-copies:])
            + F.mse_loss(logits[copied], logits[-copies:]),
        }
        # Where only one side of a pair has a finding, that side must score higher.
        found = masks[: 2 * count, 0].amax(dim=(1, 2)).view(-1, 2).diff().flatten()
        lead = logits[: 2 * count].view(-1, 2).diff().flatten()
        losses["sides"] = (F.softplus(-2 * found * lead) * found.abs()).mean()
        if ranked:
            losses["ranking"] = ranking_loss(*logits[len(known) : -copies].view(-1, 2).unbind(dim=1))
        return losses

    def _with_inserted(self, rng: Generator) -> list[_Compared]:
        """A normal pair both ways round. One side gets findings, and at times the other one of its own."""
        own = pick(self.normal, rng)
        other = self._unrelated(own, rng) if rng.random() < _UNRELATED_SHARE else self.other_breast[own]
        assert other
        frames, _ = self.comparisons.frames([own, other], _WINDOW, rng)
        masks = np.zeros((2, 2, *_WINDOW), np.float32)
        for side, (lesion, ignored) in enumerate(masks):
            for _ in range(pick(_FINDINGS[side], rng)):
                if rng.random() < _FITTED_SHARE:
                    frames[side], shape = insert_fitted(frames[side], self.drawn, rng)
                    lesion[shape > 0.25], ignored[shape > 0.1] = 1, 1
                    continue
                inserted = insert_density(frames[side], self.real_masses, rng, _PLAIN_SHARE)
                frames[side] = inserted.frame
                cv2.circle(lesion, inserted.at[::-1], round(0.8 * inserted.radius), (1,), cv2.FILLED)
                cv2.circle(ignored, inserted.at[::-1], round(1.1 * inserted.radius), (1,), cv2.FILLED)
            lesion *= frames[side].mask
        first, second = _processed(frames, rng)
        return [_Compared(first, second, masks[0]), _Compared(second, first, masks[1])]

    def _outlined(self, rng: Generator) -> _Compared:
        own = pick(self.outlined, rng)
        return self._compared(own, self.other_breast.get(own) or self._unrelated(own, rng), _WINDOW, rng)

    def _unrelated(self, own: Example, rng: Generator) -> Example:
        """Another normal breast in the same view, to stand in for her other one."""
        return pick([e for e in self.normal if e.view is own.view and e is not own] or self.normal, rng)

    def _with_control(self, rng: Generator) -> list[_Compared]:
        *cases, views = self.cases.matched(pick(self.cases.cancers, rng), rng)
        view = pick(views, rng)
        return [self._compared(case.views[view], case.other[view], _WINDOW, rng) for case in cases]

    def _compared(self, own: Example, other: Example, shape: tuple[int, int], rng: Generator) -> _Compared:
        frames, masks = self.comparisons.frames([own, other], shape, rng)
        first, second = _processed(frames, rng)
        return _Compared(first, second, masks)

    def _channels(self, compared: Sequence[_Compared]) -> Image:
        canvas, small = compared[0].own.canvas, self.simulator.canvas
        with torch.no_grad(), self.mixed_precision():
            sources = self.tensor([[canvas.carry(one.other.pixels, small)] for one in compared])
            simulated = self.simulator.network(sources).cpu().numpy()
        return np.array(
            [
                fused_channels(
                    own, Projections.of(own.pixels), Projections.of(other.pixels), small.carry(drawn, canvas)
                )
                for (own, other, _), (drawn,) in zip(compared, simulated, strict=True)
            ]
        )

    def _published_step(self, schedule: Schedule, rng: Generator, progress: float) -> dict[str, float]:
        """Take a step on real labels alone, as the paper does. The best epoch's weights are exported."""
        chosen = [pick(self.cases.cancers, rng) for _ in range(max(self.preset.batch // 2, 1))]
        rate = self.preset.rate * schedule.factor(progress)
        losses = {
            "breasts": self.optimizer_step("classifier", self._breast_loss(self.cases, chosen, rng), rate)
        }
        if schedule.is_due(progress):
            with torch.no_grad():
                held_out = self._breast_loss(self.held_out, self.held_out.cancers, np.random.default_rng(0))
            losses["held out"] = held_out.item()
            if schedule.is_best(progress, losses["held out"]):
                ema_update(self.average, self.classifier, 0)
            self.stopped = schedule.exhausted
        return losses

    def _breast_loss(self, cases: Cases, cancers: Sequence[Case], rng: Generator) -> Tensor:
        matched = [cases.matched(cancer, rng) for cancer in cancers]
        logits = [self._logit(case, views, rng) for *pair, views in matched for case in pair]
        positive, negative = torch.cat(logits).view(-1, 2).unbind(dim=1)
        return (F.softplus(-positive) + F.softplus(negative) + F.softplus(negative - positive)).mean()

    def _logit(self, case: Case, views: list[View], rng: Generator) -> Tensor:
        summaries = {}
        for view in views:
            compared = self._compared(case.views[view], case.other[view], self.preset.canvas.shape, rng)
            channels = self.tensor(self._channels([compared]))
            with self.mixed_precision():
                summaries[view] = self.classifier.branch(list(View).index(view), channels)[1].float()
        cc, mlo = (summaries.get(view, summaries[views[0]]) for view in View)
        return self.classifier.fuse(cc, mlo, self.tensor([[view in views for view in View]]))[0]


def _processed(frames: Sequence[Frame], rng: Generator) -> list[Frame]:
    """The breasts with artifacts of their own, as one imagined scanner shows them, each normalised anew."""
    processing = draw_processing(rng)
    shown = [processing.apply(with_artifacts(frame, rng), rng) for frame in frames]
    return [replace(frame, pixels=normalised_like(frame, frame.pixels)) for frame in shown]


def _disguised(compared: _Compared, rng: Generator) -> _Compared:
    """The same breasts, each with more artifacts."""
    own, other = (
        replace(one, pixels=with_artifacts_near_peaks(one.pixels, one.pixels, one.canvas.spacing_mm, rng))
        for one in compared[:2]
    )
    return _Compared(own, other, compared.masks)


def _woman_of(exam: Mapping[Side, Views]) -> tuple[str, str]:
    return next(example for views in exam.values() for example in views.values()).woman_key
