"""Inserts lesions and synthetic artifacts into whole batches, from banks that are drawn once."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bilatera.imaging.types import Image
from bilatera_training.data.augment import pick
from bilatera_training.data.batch_augment import blur, log_uniform, sometimes, uniform, with_opacities
from bilatera_training.data.lesions import drawn_shadow
from bilatera_training.data.outlines import SHADOW_REACH
from bilatera_training.data.shapes import placed
from bilatera_training.data.synthetic_artifacts import drawn_artifact

_BANK = 256
_BANK_MM = 0.5
_SHADOW_RADIUS, _SHADOW_SIDE, _ARTIFACT_SIDE = 16, 97, 401
_DRAWN_KINDS = ("mass", "mass", "spiculated", "spiculated", "spiculated", "distortion", "asymmetry")
_COARSER = 4


class Inserter:
    """Holds the banks on a device. Half of the inserted lesions are real shadows, where there are any."""

    def __init__(self, real_masses: Sequence[Image], spacing_mm: float, device: torch.device) -> None:
        rng = np.random.default_rng(0)
        shadows = [
            drawn_shadow(pick(_DRAWN_KINDS, rng), _SHADOW_SIDE, _SHADOW_RADIUS, _BANK_MM, rng)
            for _ in range(len(real_masses) or _BANK)
        ]
        side = 2 * round(SHADOW_REACH * _SHADOW_RADIUS) + 1
        for mass in real_masses:
            resized = np.asarray(cv2.resize(mass, (side, side), interpolation=cv2.INTER_AREA), np.float32)
            shadows.append(_centred(resized, _SHADOW_SIDE))
        artifacts = [_centred(drawn_artifact(_BANK_MM, rng), _ARTIFACT_SIDE) for _ in range(_BANK)]
        self._shadows = torch.from_numpy(np.array(shadows, np.float32)).to(device)
        self._artifacts = torch.from_numpy(np.array(artifacts, np.float16)).to(device)
        self._spacing_mm = spacing_mm

    def lesions(self, images: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Insert up to two lesions, each with its image's probability. Returns the images and masks."""
        masks = torch.zeros_like(images)
        for _ in range(2):
            radii = log_uniform(3.5, 15, images) / self._spacing_mm
            # Clear of the skin, and more often in dense tissue than in fat.
            depth = blur(F.avg_pool2d((images > 0).float(), _COARSER), radii / _COARSER)
            centres = _draw_places(depth**24 * F.avg_pool2d(images, _COARSER).clamp(0.2, 0.5), images)
            shadows = _pasted(
                self._shadows, centres, radii / _SHADOW_RADIUS, uniform(0, 2 * math.pi, images), images
            )
            shadows *= (uniform(0, 1, images) < shares.view(-1, 1, 1, 1)) & (images > 0)
            shadows = blur(shadows, uniform(0.2, 0.9, images) / self._spacing_mm)
            # A shadow brightens the tissue by less the brighter that is, as the frame's shoulder does.
            headroom, added = 1 - images, shadows * uniform(0.1, 0.45, images)
            brightened = (1 - headroom * (-added / headroom.clamp(min=0.45)).exp()).clamp(min=0.01)
            images = torch.where(images > 0.01, brightened, images)
            masks = torch.maximum(masks, (shadows > 0.35).float())
        return images, masks

    def artifacts(self, images: Tensor, share: float, near: Tensor | None = None) -> Tensor:
        """Add up to two markers, clips, wires or paddle edges. Half fall where the map `near` is high."""
        opacity = torch.zeros_like(images)
        weights = F.avg_pool2d((images > 0).float(), _COARSER)
        if near is not None:
            peaks = weights * F.interpolate(near, weights.shape[2:], mode="bilinear") ** 2
            weights = torch.where(sometimes(0.5, images), peaks, weights)
        for _ in range(2):
            scales = log_uniform(0.8, 1.25, images) * _BANK_MM / self._spacing_mm
            angles = uniform(-1, 1, images) * torch.where(sometimes(0.3, images), math.pi, 0.05)
            shapes = _pasted(self._artifacts, _draw_places(weights, images), scales, angles, images)
            opacity = torch.maximum(opacity, shapes * uniform(0.5, 1.4, images) * sometimes(share, images))
        return with_opacities(images, opacity.clamp(max=1))


def _centred(patch: Image, side: int) -> Image:
    return placed(patch, (side // 2,) * 2, (side, side))


def _draw_places(weights: Tensor, images: Tensor) -> Tensor:
    """For each image an (x, y) in its pixels, drawn in proportion to a coarser map of weights."""
    chosen = torch.multinomial(weights.flatten(1) + 1e-12, 1)
    cells = torch.cat([chosen % weights.shape[-1], chosen // weights.shape[-1]], dim=1)
    return (cells + torch.rand(cells.shape, device=images.device)) * _COARSER


def _pasted(bank: Tensor, centres: Tensor, scales: Tensor, angles: Tensor, images: Tensor) -> Tensor:
    """For each image a square from the bank, enlarged, turned and put on an empty image of the same size."""
    chosen = bank[torch.randint(len(bank), (len(images),), device=bank.device), None].float()
    rows, columns = (torch.arange(size, device=bank.device) + 0.5 for size in images.shape[2:])
    offsets = columns - centres[:, 0, None, None] + 1j * (rows[:, None] - centres[:, 1, None, None])
    grid = torch.view_as_real(offsets * torch.polar(2 / (scales * bank.shape[-1]), angles)[:, 0])
    return F.grid_sample(chosen, grid, align_corners=False)
