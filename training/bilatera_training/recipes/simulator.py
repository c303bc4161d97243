"""pix2pix on the left-right pairs of normal women, and on masses that it must leave out."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera.errors import InputError
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.comparisons import Comparisons, draw_processing, insert_density, normalised_like
from bilatera_training.data.manifest import Example, Label, Split
from bilatera_training.data.outlines import cancer_masks, contrast_weights, cut_real_masses, outline_mask
from bilatera_training.networks.pix2pix import OctaveGenerator, PatchGAN, UNet, Upsampling
from bilatera_training.recipes.recipe import Recipe, Servable, ema_update, frozen_copy, warm_cosine

_RATE, _OCTAVE_RATE = 2e-4, 3e-3
_PUBLISHED_WEIGHTS = {"l1": 100.0, "adversarial": 1.0}
_WEIGHTS = {
    "l1": 200,
    "adversarial": 0.05,
    "ssim": 30,
    "texture": 6,
    "inserted": 7,
    "outlined": 6,
    "elsewhere": 15,
}
_LEAST_DETAIL = (0.74, 0.74, 0.75, 0.77)
"""The share of the source's amplitude that a tile keeps in each octave, finest first."""
_TILE = 32
_WINDOW = (160, 96)
_SSIM_WINDOW = 7
_FAINTEST_CONTRAST = 0.05


@dataclass(frozen=True)
class SimulatorPreset:
    canvas: Canvas
    widths: tuple[int, ...]
    upsampling: Upsampling
    batch: int
    few_women: bool
    """Whether to redraw the mirrored breast, less its masses. Plain pix2pix memorises a few hundred pairs."""


_COMPACT = SimulatorPreset(Canvas(1.25, 256, 192), (24, 32, 48, 64), "resize", 3, True)


class SimulatorRecipe(Recipe[SimulatorPreset]):
    name = "simulator"
    splits = (Split.GENERATOR, Split.TRAIN)
    presets = {  # noqa: RUF012
        "compact": _COMPACT,
        "compact-transposed": replace(_COMPACT, upsampling="transposed"),
        "compact-deformable": replace(_COMPACT, upsampling="deformable"),
        "paper": SimulatorPreset(
            Canvas(0.3125, 1024, 1024), (64, 128, 256, *[512] * 5), "transposed", 1, False
        ),
    }

    def __init__(self, preset: SimulatorPreset, *, pretrained: bool) -> None:
        super().__init__(preset, pretrained=pretrained)
        self.generator = (OctaveGenerator if preset.few_women else UNet)(preset.widths, preset.upsampling)
        self.discriminator = PatchGAN(16, 1) if preset.few_women else PatchGAN(preset.widths[0])
        self.average = frozen_copy(self.generator)
        for part in ("generator", "discriminator"):
            first = 0.9 if preset.few_women and part == "generator" else 0.5
            self.optimisers[part] = torch.optim.Adam(
                self.get_submodule(part).parameters(), betas=(first, 0.999), fused=True
            )

    @classmethod
    def usable(cls, examples: list[Example]) -> list[Example]:
        """The generators' women, and the training images with an outlined mass."""
        return [example for example in examples if example.split is Split.GENERATOR or _is_outlined(example)]

    def prepare(self, dataset: CachedDataset, run: Path) -> None:
        self.comparisons = Comparisons(dataset, self.preset.canvas, _mass_masks)
        self.pairs = [pair for pair in dataset.pairs() if all(e.label is Label.NORMAL for e in pair)]
        if not self.pairs:
            raise InputError("the manifest has no left-right pair in the generator split; add normal women")
        self.outlined = [example for example in dataset.examples if _is_outlined(example)]
        self.real_masses = cut_real_masses(dataset, self.preset.canvas)

    def step(self, rng: Generator, progress: float) -> dict[str, float]:
        pairs = [self._pair(rng) for _ in range(self.preset.batch)]
        rate = _RATE * min(1, 2.02 - 2 * progress)
        if self.preset.few_women:
            real_pair, simulated, losses = self._without_masses(pairs, rng)
            weights, generator_rate = _WEIGHTS, _OCTAVE_RATE * warm_cosine(progress)
        else:
            real_pair = self.tensor([[frame.pixels for frame in pair] for pair in pairs])
            with self.mixed_precision():
                simulated = self.generator(real_pair[:, :1]).float()
            losses, weights, generator_rate = {}, _PUBLISHED_WEIGHTS, rate
        losses["l1"] = F.l1_loss(simulated, real_pair[:, 1:])

        real, drawn = real_pair, torch.cat([real_pair[:, :1], simulated], dim=1)
        if self.preset.few_women:
            # Shown the source too, the PatchGAN would win by the outline alone. One image saves time.
            real, drawn = real[:1, 1:], drawn[:1, 1:]
        with self.mixed_precision():
            on_real, on_drawn = self.discriminator(real), self.discriminator(drawn.detach())
            critic = (F.softplus(-on_real).mean() + F.softplus(on_drawn).mean()) / 2
        values = {"discriminator": self.optimizer_step("discriminator", critic, rate)}
        with self.mixed_precision():
            losses["adversarial"] = F.softplus(-self.discriminator(drawn)).float().mean()
        total = torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()
        self.optimizer_step("generator", total, generator_rate)
        ema_update(self.average, self.generator, 0.99)
        return values | {name: loss.item() for name, loss in losses.items()}

    def servables(self) -> dict[str, Servable]:
        canvas = self.preset.canvas
        clamped = nn.Sequential(self.average, nn.Hardtanh(0, 1))
        return {"simulator": Servable(clamped, canvas, ((1, *canvas.shape),))}

    def _pair(self, rng: Generator) -> list[Frame]:
        pair = self.pairs[_draw([source for source, _ in self.pairs], rng)]
        shape = _WINDOW if self.preset.few_women else self.preset.canvas.shape
        (frames, _), processing = self.comparisons.frames(pair, shape, rng), draw_processing(rng)
        processed = [processing.apply(frame, rng) for frame in frames]
        return [replace(frame, pixels=normalised_like(frame, frame.pixels)) for frame in processed]

    def _without_masses(
        self, pairs: list[list[Frame]], rng: Generator
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Simulate from each source, from it with inserted masses, and from some real cancers.

        Returns the real pairs, the simulations from their sources, and the losses but L1 and the PatchGAN's.
        """
        batch = self.tensor([self._with_masses(source, target, rng) for source, target in pairs])
        source, target, with_masses, weights = batch.chunk(4, dim=1)
        cancers = self.tensor([self._cancer(rng) for _ in range(len(pairs) * 2 // 3 or 1) if self.outlined])
        cancer, measure, clear = cancers.view(-1, 3, *_WINDOW).chunk(3, dim=1)
        with self.mixed_precision():
            drawn = self.generator(torch.cat([source, with_masses, cancer]))
        simulated, without_masses, without_cancer = drawn.split([len(pairs), len(pairs), len(cancer)])
        losses = {
            "ssim": _ssim_loss(simulated, target),
            "texture": _texture_loss(
                torch.cat([simulated, without_cancer]),
                torch.cat([source, cancer]),
                torch.cat([torch.ones_like(source), clear]),
            ),
            "inserted": (weights * (without_masses - simulated.detach()).abs()).sum() / len(pairs),
        }
        if self.outlined:
            before, after = ((measure * image).sum(dim=(1, 2, 3)) for image in (cancer, without_cancer))
            # Without this, the contrast could be evened out by a hole in the cancer, or by a halo around it.
            middle = (measure.clamp(max=0) * -cancer).sum(dim=(1, 2, 3), keepdim=True)
            uneven = (measure.abs() * ((without_cancer - middle).abs() - 0.08).clamp(min=0)).sum(
                dim=(1, 2, 3)
            )
            losses["outlined"] = (
                (after.abs() + uneven / 2) / before.clamp(min=2 * _FAINTEST_CONTRAST)
            ).mean()
            # Outlined cancers come from few scanners. The generator would learn to blank out their images.
            losses["elsewhere"] = (clear * (without_cancer - cancer).abs()).sum() / (clear.sum() + 1)
        return batch[:, :2], simulated, losses

    def _with_masses(self, source: Frame, target: Frame, rng: Generator) -> list[Image]:
        """The pair, the source with up to three masses, and weights that measure what is left of those."""
        marked, count = source, int(rng.integers(1, 4))
        weights = np.zeros_like(source.pixels)
        for _ in range(count):
            inserted = insert_density(marked, self.real_masses, rng)
            near = cv2.circle(
                np.zeros_like(weights), inserted.at[::-1], round(1.6 * inserted.radius) + 1, (1,), -1
            )
            weights += near / max(np.abs(inserted.frame.pixels - marked.pixels).sum(), 3) / count
            marked = inserted.frame
        images = [source.pixels, target.pixels, marked.pixels]
        if rng.random() < 0.5:
            images = [normalised_like(marked, pixels) for pixels in images]
        return [*images, weights]

    def _cancer(self, rng: Generator) -> list[Image]:
        """A breast with an outlined mass, its `contrast_weights`, and the tissue that is clear of it."""
        (frame,), masks = self.comparisons.frames([self.outlined[_draw(self.outlined, rng)]], _WINDOW, rng)
        frame = draw_processing(rng).apply(frame, rng)
        near = cv2.dilate(masks.max(axis=0), np.ones((7, 7), np.uint8))
        return [
            normalised_like(frame, frame.pixels),
            contrast_weights(masks[0] > 0, frame),
            frame.mask * (1 - near),
        ]


def _is_outlined(example: Example) -> bool:
    """A cancer that has only a circle is left out: those women test `occult`, which needs them unseen."""
    return bool(example.benign_outlines if example.label.clear else example.outlines)


def _mass_masks(example: Example, frame: Frame) -> Image:
    """`cancer_masks`, with the benign masses beside the cancers. A normal breast has neither."""
    masks = cancer_masks(example, frame)
    masks[0, outline_mask(example.benign_outlines, frame)] = 1
    return masks


def _draw(examples: list[Example], rng: Generator) -> int:
    """An index. Small data sets come up more often than their size says, so that their look is learnt."""
    sizes = Counter(example.dataset for example in examples)
    chances = np.array([sizes[example.dataset] ** -0.5 for example in examples])
    return int(rng.choice(len(examples), p=chances / chances.sum()))


def _ssim_loss(simulated: Tensor, target: Tensor) -> Tensor:
    """1 less SSIM, over squares that do not overlap: sliding ones would cost as much as the generator."""
    moments = torch.cat([simulated, target, simulated * target, simulated.square() + target.square()], dim=1)
    ours, real, product, squares = F.avg_pool2d(moments, _SSIM_WINDOW).chunk(4, dim=1)
    levels = ours.square() + real.square()
    structure = (2 * (product - ours * real) + 0.03**2) / (squares - levels + 0.03**2)
    return 1 - ((2 * ours * real + 0.01**2) / (levels + 0.01**2) * structure)[real > 0].mean()


def _texture_loss(simulated: Tensor, source: Tensor, clear: Tensor) -> Tensor:
    """How far each tile falls short of the source's detail, or exceeds it, in four octaves.

    A blur would win on L1. Over a whole image, one drawn edge would make up for all the power that it lost.
    Outside what is `clear` of cancer, only the finest octave counts.
    """
    images, loss = torch.cat([simulated, source], dim=1), simulated.new_zeros(())
    tiles = F.avg_pool2d((source > 0).float(), _TILE) ** 4
    for level, least in enumerate(_LEAST_DETAIL):
        coarser = F.avg_pool2d(images, 2)
        ours, theirs = (images - F.interpolate(coarser, scale_factor=2, mode="bilinear")).chunk(2, dim=1)
        products = torch.cat([ours * theirs, ours.square(), theirs.square()], dim=1)
        if level:
            products = products * F.avg_pool2d(clear, 2**level)
        shared, power, source_power = (F.avg_pool2d(products, _TILE >> level) + 1e-6).chunk(3, dim=1)
        faults = F.relu(least - shared / source_power) + F.relu(torch.log(power / source_power)) / 2
        loss, images = loss + (faults * tiles).sum() / tiles.sum(), coarser
    return loss
