"""The fused classifier: first patches with inserted lesions, then whole breasts with their labels."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.rcdt import Projections
from bilatera.imaging.types import Image, View
from bilatera.inference.signatures import Model
from bilatera.stages.rcdt import AGAINST_OTHER, AGAINST_SIMULATED, IMAGE, fused_channels
from bilatera_training.data.augment import Look, pick
from bilatera_training.data.lesions import Lesion, cut_real_masses, insert_lesion
from bilatera_training.data.library import Library
from bilatera_training.data.manifest import Example, Label, Split
from bilatera_training.networks.detectors import FusedClassifier, TrunkName
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.patches import contrast_loss, cut_breast, cut_patches, patch_loss, with_lesions
from bilatera_training.recipes.recipe import Recipe, Servable, follow, frozen_copy, warm_cosine
from bilatera_training.recipes.simulator import SimulatorRecipe

_PATCH_PHASE = 0.45
_IMAGE_DROPOUT = 0.1

Views = Mapping[View, Example]


@dataclass(frozen=True)
class OccultPreset:
    canvas: Canvas
    trunk: TrunkName
    shared_trunk: bool
    seen: tuple[int, ...]
    """The channels that the classifier is given."""
    rate: float
    images_per_step: int


_RCDT = (AGAINST_OTHER, AGAINST_SIMULATED)
_COMPACT = OccultPreset(Canvas(0.625, 512, 384), "resnet18.a1_in1k", True, (IMAGE, *_RCDT), 6e-4, 4)
_PAPER = OccultPreset(Canvas(0.48, 800, 500), "vgg16.tv_in1k", False, _RCDT, 1e-5, 16)


@dataclass(frozen=True)
class _Case:
    """One breast, and her other breast's matching views where the set has them."""

    views: Views
    other: Views

    @property
    def first(self) -> Example:
        return next(iter(self.views.values()))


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
            preset.trunk,
            shared=preset.shared_trunk,
            seen=preset.seen,
            pretrained=pretrained,
        )
        self.average = frozen_copy(self.classifier)
        self.optimisers["classifier"] = torch.optim.AdamW(self.classifier.parameters(), weight_decay=0.05)

    def prepare(self, library: Library, run: Path) -> None:
        self.library = library
        # A Servable is no module, so the simulator stays out of this model's checkpoint.
        self.simulator = checkpoint.load(SimulatorRecipe, run, self.device)[0].servables()[Model.SIMULATOR]
        self.real_masses = cut_real_masses(library, self.preset.canvas)
        cases = []
        for exam in library.exams():
            for side, views in exam.items():
                other = {view: e for view, e in exam.get(side.other, {}).items() if view in views}
                cases.append(_Case({view: views[view] for view in other} or views, other))
        self.clear = [case for case in cases if case.other and case.first.label is Label.NORMAL]
        self.controls = defaultdict(list)
        for case in cases:
            if case.other and case.first.label.clear:
                for view in case.views:
                    self.controls[case.first.stratum, view].append(case)
        self.cancers = [
            case
            for case in cases
            if case.first.label is Label.CANCER
            and all(self.controls[case.first.stratum, v] for v in case.views)
        ]
        if not self.clear:
            raise InputError("the manifest has no normal left-right pair in the train split; add some")

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        whole = progress >= _PATCH_PHASE and rng.random() < 0.6
        # Whole breasts come one at a time, so they use the norm statistics that the patches leave.
        self.classifier.train(not whole)
        loss = self._breast_loss(rng) if whole else self._patch_loss(rng)
        rate = self.preset.rate * warm_cosine(progress) * (1 if progress < _PATCH_PHASE else 0.3)
        value = self.descend("classifier", loss, rate)
        follow(self.average, self.classifier, 0.98)
        return {"breasts" if whole else "patches": value}

    def servables(self) -> dict[Model, Servable]:
        channels = (3, *self.preset.canvas.shape)
        return {Model.OCCULT: Servable(self.average, self.preset.canvas, (channels, channels, (2,)))}

    def _patch_loss(self, rng: Generator) -> Tensor:
        patches, view = [], pick(sorted({view for case in self.clear for view in case.views}), rng)
        for _ in range(self.preset.images_per_step):
            case = pick(self.clear, rng)
            shown = view if view in case.views else pick(list(case.views), rng)
            look = Look.draw(rng)
            own, other = self._frames(case.views[shown], case.other[shown], look)
            own, lesions = with_lesions(own, self.real_masses, rng)
            channels = self._channels(look.apply(own, rng), look.apply(other, rng))
            channels[IMAGE] *= rng.random() > _IMAGE_DROPOUT
            patches += cut_patches(channels, own, lesions, rng)
        inputs, labels = (self.tensor(column) for column in zip(*patches, strict=True))
        with self.mixed_precision():
            return patch_loss(
                lambda batch: self.classifier.branch(list(View).index(view), batch)[0], inputs, labels
            )

    def _breast_loss(self, rng: Generator) -> Tensor:
        return contrast_loss([self._contrast(rng) for _ in range(self.preset.images_per_step // 2)])

    def _contrast(self, rng: Generator) -> Tensor:
        """The logits of a breast with cancer and of one without that match it in all else.

        They share the scanner, the views and the kind of comparison, so none of these tells the
        label. Many women with cancer come without their other breast: both are then compared with
        a stranger's.
        """
        real = bool(self.cancers) and rng.random() < 0.8
        case = pick(self.cancers if real else self.clear, rng)
        views = list(case.views) if rng.random() < 0.5 else [pick(list(case.views), rng)]
        controls = [c for c in self.controls[case.first.stratum, views[0]] if c.views.keys() >= set(views)]
        if not controls:
            views = views[:1]
            controls = self.controls[case.first.stratum, views[0]]
        control = pick(controls, rng)
        if not case.other:
            taken = (case.first.woman_key, control.first.woman_key)
            strangers = [c for c in controls if c.first.woman_key not in taken]
            if not strangers:
                return self._contrast(rng)
            case, control = (_Case(c.views, pick(strangers, rng).other) for c in (case, control))
        lesion = None if real else Lesion.draw(rng)
        return torch.cat([self._logit(case, views, lesion, rng), self._logit(control, views, None, rng)])

    def _logit(self, case: _Case, views: list[View], lesion: Lesion | None, rng: Generator) -> Tensor:
        look, summaries = Look.draw(rng), {}
        for view in views:
            own, other = self._frames(case.views[view], case.other[view], look)
            if lesion:
                own = insert_lesion(own, lesion, self.real_masses, rng).frame
            channels = self._channels(look.apply(own, rng), look.apply(other, rng))
            breast = cut_breast(channels, own, rng)
            with self.mixed_precision():
                summaries[view] = self.classifier.branch(list(View).index(view), self.tensor([breast]))[
                    1
                ].float()
        cc, mlo = (summaries.get(view, summaries[views[0]]) for view in View)
        return self.classifier.fuse(cc, mlo, self.tensor([[view in views for view in View]]))[0]

    def _frames(self, own: Example, other: Example, look: Look) -> list[Frame]:
        return look.frames([self.library.breast(own), self.library.breast(other)], self.preset.canvas)

    def _channels(self, own: Frame, other: Frame) -> Image:
        canvas, small = self.preset.canvas, self.simulator.canvas
        with torch.no_grad():
            simulated = self.simulator.network(self.tensor([[canvas.carry(other.pixels, small)]]))
        carried = small.carry(simulated[0, 0].cpu().numpy(), canvas)
        return fused_channels(own, Projections.of(own.pixels), Projections.of(other.pixels), carried)
