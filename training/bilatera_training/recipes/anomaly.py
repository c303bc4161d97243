"""StyleGAN2 and its encoder on normal breasts, then the head on inserted lesions.

No real cancer, and no patch of one, takes part.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas
from bilatera_training.data.augment import Augmentation, pick
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Label, Split
from bilatera_training.data.synthetic_artifacts import with_artifacts
from bilatera_training.networks.detectors import CELL
from bilatera_training.networks.stylegan2 import SEED_SPREAD, Discriminator, Mapping, Projector
from bilatera_training.networks.tissue import AnomalyHead
from bilatera_training.recipes.consistency import (
    CONSISTENCY_FROM,
    TEACHER_DECAY,
    consistency_factor,
    consistency_loss,
)
from bilatera_training.recipes.patches import cut_window, patch_loss, with_lesions
from bilatera_training.recipes.recipe import Recipe, Servable, adamw, ema_update, frozen_copy, warm_cosine

_AUTOENCODER_UNTIL, _GAN_UNTIL = 0.1, 0.2
_RECONSTRUCTION_WEIGHT = 150
_R1_EVERY = 8
_PROJECTION_DROPOUT = 0.3
# The mean of a few seeds is close to the mean of nine, and far cheaper.
_TRAINING_SEEDS = 2


@dataclass(frozen=True)
class AnomalyPreset:
    canvas: Canvas
    generator_canvas: Canvas
    """It covers the same field as `canvas`."""
    widths: tuple[int, ...]
    latent: int
    mapping_depth: int
    batch: int


class AnomalyRecipe(Recipe[AnomalyPreset]):
    name = "anomaly"
    splits = (Split.GENERATOR, Split.TRAIN)
    presets = {  # noqa: RUF012
        "compact": AnomalyPreset(
            Canvas(0.625, 512, 384), Canvas(2.5, 128, 96), (96, 96, 64, 32, 16, 8), 128, 2, 8
        ),
        "paper": AnomalyPreset(
            Canvas(0.625, 512, 512), Canvas(0.625, 512, 512), (*[512] * 5, 256, 128, 64), 512, 8, 8
        ),
    }

    def __init__(self, preset: AnomalyPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        shape = preset.generator_canvas.shape
        self.projector = Projector(shape, preset.widths, preset.latent)
        self.mapping = Mapping(preset.latent, preset.mapping_depth)
        self.discriminator = Discriminator(shape, preset.widths)
        self.head = AnomalyHead(preset.canvas.rows // shape[0], pretrained=pretrained)
        self.average_projector, self.average_head = frozen_copy(self.projector), frozen_copy(self.head)
        self.optimisers = {
            "generator": torch.optim.Adam(
                [*self.projector.parameters(), *self.mapping.parameters()], betas=(0.5, 0.99)
            ),
            "discriminator": torch.optim.Adam(self.discriminator.parameters(), betas=(0.0, 0.99)),
            "head": adamw(self.head),
        }

    def prepare(self, dataset: CachedDataset, run: Path) -> None:
        self.dataset = dataset
        normal = [example for example in dataset.examples if example.label is Label.NORMAL]
        # The head must see projections of breasts that the generator has not memorised.
        self.for_generator = [example for example in normal if example.split is Split.GENERATOR]
        self.for_head = [example for example in normal if example.split is Split.TRAIN]
        if not self.for_generator or not self.for_head:
            raise InputError("the manifest needs normal women in both the generator and the train split")

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        if progress >= CONSISTENCY_FROM:
            return self._consistency_step(rng, progress)
        progress /= CONSISTENCY_FROM
        if progress >= _GAN_UNTIL:
            return self._head_step(rng, (progress - _GAN_UNTIL) / (1 - _GAN_UNTIL))
        images = []
        for _ in range(self.preset.batch):
            augmentation = Augmentation.draw(rng)
            (frame,) = augmentation.frames(
                [self.dataset.breast(pick(self.for_generator, rng))], self.preset.generator_canvas
            )
            images.append([augmentation.apply(frame, rng).pixels])
        real = self.tensor(images)
        with self.mixed_precision():
            latent = self.projector.encode(real)
            distance = F.l1_loss(
                self.projector.synthesis(latent + SEED_SPREAD * torch.randn_like(latent)), real
            )
        losses = {"l1": distance.item()}
        if progress < _AUTOENCODER_UNTIL:
            self.optimizer_step(
                "generator", _RECONSTRUCTION_WEIGHT * distance, 0.01 * warm_cosine(progress / _GAN_UNTIL)
            )
        else:
            losses |= self._adversarial_step(real, distance, rng, 0.01 * warm_cosine(progress / _GAN_UNTIL))
        ema_update(self.average_projector, self.projector, 0.95)
        return losses

    def servables(self) -> dict[str, Servable]:
        canvas, small = self.preset.canvas, self.preset.generator_canvas
        return {
            "projector": Servable(self.average_projector, small, ((1, *small.shape),)),
            "anomaly": Servable(self.average_head, canvas, ((1, *canvas.shape), (1, *small.shape)), CELL),
        }

    def _adversarial_step(
        self, real: Tensor, distance: Tensor, rng: Generator, rate: float
    ) -> dict[str, float]:
        """The non-saturating loss with lazy R1. Reconstruction goes on, to keep the encoder in step."""
        real = real[: max(len(real) // 2, 1)].clone().requires_grad_(rng.integers(_R1_EVERY).item() == 0)
        with self.mixed_precision():
            fake = self.projector.synthesis(
                self.mapping(torch.randn(len(real), self.preset.latent, device=self.device))
            )
            on_real = self.discriminator(real)
            critic = F.softplus(-on_real).mean() + F.softplus(self.discriminator(fake.detach())).mean()
        if real.requires_grad:
            (slope,) = torch.autograd.grad(on_real.sum(), real, create_graph=True)
            critic = critic + _R1_EVERY * 0.1 * slope.square().sum(dim=(1, 2, 3)).mean()
        losses = {"discriminator": self.optimizer_step("discriminator", critic, 0.0025)}
        with self.mixed_precision():
            adversarial = F.softplus(-self.discriminator(fake)).mean()
        self.optimizer_step("generator", adversarial + _RECONSTRUCTION_WEIGHT * distance, rate)
        return losses

    def _head_step(self, rng: Generator, progress: float) -> dict[str, float]:
        inputs, labels = self._windows(rng, lesions=(1, 5))
        with self.mixed_precision():
            loss = patch_loss(self.head.detector, inputs, labels)
        value = self.optimizer_step("head", loss, 2e-4 * warm_cosine(progress))
        ema_update(self.average_head, self.head, 0.995 if progress > 0.1 else 0.9)
        return {"head": value}

    def _consistency_step(self, rng: Generator, progress: float) -> dict[str, float]:
        windows, _ = self._windows(rng, lesions=(0, 2))
        teacher, student = self.average_head.detector, self.head.eval().detector
        with self.mixed_precision():
            loss = consistency_loss(teacher, student, windows, self.preset.canvas.spacing_mm, rng)
        value = self.optimizer_step("head", loss, 4e-5 * consistency_factor(progress))
        ema_update(self.average_head, self.head, TEACHER_DECAY)
        return {"consistency": value}

    def _windows(self, rng: Generator, *, lesions: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Make a batch of inputs and labels. `lesions` is the range of the number inserted in a breast."""
        patches = []
        for _ in range(max(self.preset.batch // 2, 1)):
            augmentation = Augmentation.draw(rng)
            (frame,) = augmentation.frames(
                [self.dataset.breast(pick(self.for_head, rng))], self.preset.canvas
            )
            frame, inserted = with_lesions(frame, int(rng.integers(*lesions)), (), rng)
            pixels = augmentation.apply(with_artifacts(frame, rng), rng).pixels
            small = self.tensor([[self.preset.canvas.carry(pixels, self.preset.generator_canvas)]])
            with torch.no_grad(), self.mixed_precision():
                projection = self.average_projector(small, _TRAINING_SEEDS).float()
                channels = self.head.channels(self.tensor([[pixels]]), projection)[0].cpu().numpy()
            channels[1] *= rng.random() > _PROJECTION_DROPOUT
            patches.append(cut_window(channels, frame, inserted, rng))
        inputs, labels = (self.tensor(column) for column in zip(*patches, strict=True))
        return inputs, labels
