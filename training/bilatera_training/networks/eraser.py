"""The compact projector, which takes from a breast whatever looks like a cancer and leaves the rest."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilatera_training.networks.detectors import CELL, smoothed, tissue_share
from bilatera_training.networks.equalisation import equalised
from bilatera_training.networks.stylegan2 import Draw, SeededProjector, StyledConv, doubled

_TRUNK = "resnet18.a1_in1k"
_TRUNK_WIDTHS = (256, 128, 64)
_ERASED_FROM, _STEEPNESS = -1.1, 1.4
"""The logit at which half of a shadow goes, and the slope. A lower one takes more of masses and gland."""
_DEEPER = 1.3
"""Makes up for the rim of a shadow, where the network is less sure."""


class Eraser(SeededProjector):
    """Subtracts a smooth excess from the image, so that the tissue's own texture stays.

    An ImageNet encoder gives a latent, and spatial features for three of StyleGAN2's modulated convolutions.
    Those say where a cancer lies. A fourth, which alone is run for each seed, says how deep its shadow is.
    """

    def __init__(self, widths: tuple[int, ...], latent: int, *, pretrained: bool) -> None:
        """`widths` has five entries, from the coarsest level."""
        super().__init__(latent)
        self.trunk = timm.create_model(
            _TRUNK, pretrained=pretrained, features_only=True, out_indices=(3,), in_chans=1
        )
        for name, weights in self.trunk.named_parameters():
            weights.requires_grad_(name.startswith("layer"))
        self.to_latent = nn.Linear(_TRUNK_WIDTHS[0], latent)
        self.lateral = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip(_TRUNK_WIDTHS, widths[:3], strict=True)
        )
        self.styled = nn.ModuleList(StyledConv(a, b, latent) for a, b in pairwise(widths))
        self.detail = nn.Conv2d(1, widths[3], 6, 2, 2)
        self.place, self.depth = nn.Conv2d(widths[3], 1, 1), nn.Conv2d(widths[4], 1, 1)
        with torch.no_grad():
            # Demodulation undoes the weights' scale, so this only lets them learn at the encoder's rate.
            for layer in self.styled:
                layer.get_parameter("weight").mul_(0.05)
            self.get_parameter("place.bias").fill_(-2)

    def read(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of where a cancer lies, the features for the last layer, and the latent."""
        conv, norm, activation, pool, first, second, third = self.trunk.children()
        levels = [first(pool(activation(norm(conv(smoothed(equalised(image)))))))]
        for stage in (second, third):
            levels.insert(0, stage(smoothed(levels[0])))
        tissue = F.avg_pool2d(tissue_share(image), CELL)
        latent = self.to_latent((levels[0] * tissue).sum(dim=(2, 3)) / (tissue.sum(dim=(2, 3)) + 1e-3))
        latent = F.layer_norm(latent, latent.shape[1:])
        features = self.styled[0](self.lateral[0](levels[0]), latent)
        for level in (1, 2):
            features = self.styled[level](doubled(features) + self.lateral[level](levels[level]), latent)
        with torch.autocast(image.device.type, enabled=False):
            logits = self.place(features.float())
        return logits, doubled(features) + self.detail(image * 4 - 1.8), latent

    def depths(self, features: Tensor, latent: Tensor) -> Tensor:
        """How much brighter each place is if a cancer lies there, at half the image's size."""
        return F.softplus(self.depth(self.styled[-1](features, latent)).float()) / 4

    def start(self, image: Tensor) -> tuple[Tensor, Draw]:
        logits, features, latent = self.read(image)
        share = _DEEPER * (_STEEPNESS * (doubled(logits) - _ERASED_FROM)).sigmoid()

        def draw(latents: Tensor) -> Tensor:
            seeded = (latents + self.offsets[: latents.shape[1]]).unbind(dim=1)
            excess = doubled(share * torch.cat([self.depths(features, one) for one in seeded], dim=1))
            # Tissue is never erased to air.
            return image - torch.minimum(excess, 0.9 * image)

        return latent, draw
