"""The generator that projects a breast onto normal ones. No real cancer, and no patch of one, takes part.

`compact` learns to take drawn cancers out of normal breasts. `paper` is StyleGAN2 with an encoder.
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
from bilatera_training.networks.detectors import CELL
from bilatera_training.networks.difference import PlainDifference
from bilatera_training.networks.eraser import Eraser
from bilatera_training.networks.stylegan2 import SEED_SPREAD, Discriminator, Mapping, Projector
from bilatera_training.recipes.erasing import Batches, erasing_losses
from bilatera_training.recipes.recipe import Recipe, Servable, adamw, ema_update, frozen_copy, warm_cosine

_ERASER_RATE = 1.2e-3
_AUTOENCODER_UNTIL = 0.5
_RECONSTRUCTION_WEIGHT = 150
_R1_EVERY = 8
_MAPPING_DEPTH = 8


@dataclass(frozen=True)
class AnomalyPreset:
    canvas: Canvas
    widths: tuple[int, ...]
    latent: int
    batch: int
    adversarial: bool = False
    """Whether it is the published GAN, which can also draw breasts from noise."""


class AnomalyRecipe(Recipe[AnomalyPreset]):
    name = "anomaly"
    splits = (Split.GENERATOR, Split.TRAIN)
    presets = {  # noqa: RUF012
        "compact": AnomalyPreset(Canvas(1.0, 320, 256), (64, 64, 48, 16, 16), 32, 10),
        "paper": AnomalyPreset(Canvas(0.625, 512, 512), (*[512] * 5, 256, 128, 64), 512, 8, adversarial=True),
    }

    projector: Eraser | Projector

    def __init__(self, preset: AnomalyPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        if preset.adversarial:
            self.projector = Projector(preset.canvas.shape, preset.widths, preset.latent)
            self.mapping = Mapping(preset.latent, _MAPPING_DEPTH)
            self.discriminator = Discriminator(preset.canvas.shape, preset.widths)
            self.optimisers = {
                "generator": torch.optim.Adam(
                    [*self.projector.parameters(), *self.mapping.parameters()], betas=(0.5, 0.99)
                ),
                "discriminator": torch.optim.Adam(self.discriminator.parameters(), betas=(0.0, 0.99)),
            }
        else:
            self.projector = Eraser(preset.widths, preset.latent, pretrained=pretrained)
            self.optimisers = {"generator": adamw(self.projector)}
        self.average_projector = frozen_copy(self.projector)

    def prepare(self, dataset: CachedDataset, run: Path) -> None:
        self.dataset = dataset
        self.normal = [example for example in dataset.examples if example.label is Label.NORMAL]
        if not self.normal:
            raise InputError("the manifest needs normal breasts in the generator or the train split")
        self.batches = Batches(dataset, self.normal, self.preset.canvas, self.device)

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        if isinstance(self.projector, Eraser):
            losses = self._erasing_step(self.projector, rng, progress)
        else:
            losses = self._published_step(self.projector, rng, progress)
        ema_update(self.average_projector, self.projector, 0.995 if progress > 0.3 else 0.9)
        return losses

    def servables(self) -> dict[str, Servable]:
        canvas = self.preset.canvas
        shape, cell = (1, *canvas.shape), None if self.preset.adversarial else CELL
        return {
            "projector": Servable(self.average_projector, canvas, (shape,), cell),
            "anomaly": Servable(PlainDifference(canvas.spacing_mm), canvas, (shape, shape), CELL),
        }

    def _erasing_step(self, eraser: Eraser, rng: Generator, progress: float) -> dict[str, float]:
        # Mottled cancers take longest to learn, so they come first.
        batch = self.batches.draw(self.preset.batch, 0.55 if progress > 0.3 else 0, rng)
        # Steadiness is cheap to learn once the cancers are found, so most copies come late.
        copies = self.batches.disguised(batch, self.preset.batch // (2 if progress > 0.7 else 6) or 1, rng)
        with self.mixed_precision():
            losses = erasing_losses(eraser, batch, copies)
        steadiness = losses["consistency"] * (1.5 if progress > 0.7 else 0.3)
        loss = losses["place"] + losses["depth"] + steadiness
        self.optimizer_step("generator", loss, _ERASER_RATE * warm_cosine(progress))
        return {name: one.item() for name, one in losses.items()}

    def _published_step(self, projector: Projector, rng: Generator, progress: float) -> dict[str, float]:
        """An autoencoder at first. Reconstruction goes on beside the GAN, to keep the encoder in step."""
        images = []
        for _ in range(self.preset.batch):
            augmentation = Augmentation.draw(rng)
            (frame,) = augmentation.frames([self.dataset.breast(pick(self.normal, rng))], self.preset.canvas)
            images.append([augmentation.apply(frame, rng).pixels])
        real = self.tensor(images)
        with self.mixed_precision():
            latent = projector.encode(real)
            distance = F.l1_loss(projector.synthesis(latent + SEED_SPREAD * torch.randn_like(latent)), real)
        losses, loss = {"l1": distance.item()}, _RECONSTRUCTION_WEIGHT * distance
        if progress >= _AUTOENCODER_UNTIL:
            real = real[: max(len(real) // 2, 1)]
            with self.mixed_precision():
                fake = projector.synthesis(self.mapping(torch.randn_like(latent[: len(real)])))
            losses["discriminator"] = self._discriminator_step(real, fake.detach(), rng)
            with self.mixed_precision():
                loss = loss + F.softplus(-self.discriminator(fake)).mean()
        self.optimizer_step("generator", loss, 0.01 * warm_cosine(progress))
        return losses

    def _discriminator_step(self, real: Tensor, fake: Tensor, rng: Generator) -> float:
        """The non-saturating loss with lazy R1."""
        real = real.clone().requires_grad_(rng.integers(_R1_EVERY).item() == 0)
        with self.mixed_precision():
            on_real = self.discriminator(real)
            critic = F.softplus(-on_real).mean() + F.softplus(self.discriminator(fake)).mean()
        if real.requires_grad:
            (slope,) = torch.autograd.grad(on_real.sum(), real, create_graph=True)
            critic = critic + _R1_EVERY * 0.1 * slope.square().sum(dim=(1, 2, 3)).mean()
        return self.optimizer_step("discriminator", critic, 0.0025)
