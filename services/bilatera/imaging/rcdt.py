"""The Radon cumulative distribution transform: how mass must move to turn one image into another."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike

from bilatera.imaging.frame import Frame
from bilatera.imaging.radon import Sinogram, inverse_radon, radon
from bilatera.imaging.types import Image

# Keeps each CDF strictly rising, so that it has an inverse where the image is empty.
_FLOOR = 1e-12


@dataclass(frozen=True)
class Projections:
    """An image's projections, each scaled to sum 1. Make them once and use them in every pair."""

    density: Sinogram
    mass: float
    shape: tuple[int, ...]

    @classmethod
    def of(cls, image: ArrayLike, angles: int = 180) -> "Projections":
        pixels = np.asarray(image, dtype=np.float32)
        mass = float(pixels.sum(dtype=np.float64))
        if pixels.ndim != 2 or not 0 < mass < np.inf or pixels.min() < 0:
            raise ValueError("the RCDT takes a finite 2-D image with no negative value, and not all zero")
        density = np.maximum(radon(pixels, angles) / mass, _FLOOR)
        return cls(density / density.sum(axis=1, keepdims=True), mass, pixels.shape)

    def map_to(self, target: "Projections") -> Sinogram:
        """The transport map f, with these projections as the template."""
        if self.shape != target.shape:
            raise ValueError(f"the RCDT takes images of one shape, not {self.shape} and {target.shape}")
        return _match_quantiles(self.density, target.density)


def transport_map(template: ArrayLike, target: ArrayLike, angles: int = 180) -> Sinogram:
    """f = CDF_target^-1(CDF_template), with shape (angles, positions).

    f and t are in pixels, and t is the column's index: the image's centre projects to
    positions // 2. A shift of (dx, dy down) gives f - t = dx cos(angle) - dy sin(angle) wherever
    the template has mass.
    """
    return Projections.of(template, angles).map_to(Projections.of(target, angles))


def transform(template: Projections, target: Projections) -> Sinogram:
    """The RCDT of the target: (f - t) times the square root of the template's projection."""
    displacement = template.map_to(target) - np.arange(template.density.shape[1])
    return displacement * np.sqrt(template.density)


def inverse_transform(template: Projections, rcdt: Sinogram) -> Image:
    """The target whose `transform` this is, scaled to sum 1."""
    t = np.arange(rcdt.shape[1])
    edges = np.arange(len(t) + 1) - 0.5
    quantiles = np.cumsum(template.density, axis=1) - template.density / 2
    f = t + rcdt / np.sqrt(template.density)
    cdf = [np.interp(edges, moved, quantile) for moved, quantile in zip(f, quantiles, strict=True)]
    return inverse_radon(np.diff(cdf), template.shape)


def rcdt_image(template: Projections, target: Projections) -> Image:
    """Where the target is denser (positive) or thinner than the template, in the target's grey levels.

    The published image back-projects `transform` as it is, which draws a lesion as a dipole with
    streaks, at the matching place in the *template*. This one differentiates along t, which draws
    a spot, and reads the map at the target's positions, so that the spot lies on the lesion even
    when the two breasts differ in shape.
    """
    stretch = np.clip(np.gradient(target.map_to(template), axis=1) - 1, -1, 1)
    typical = np.square(target.density).sum(axis=1, keepdims=True)
    return inverse_radon(stretch * np.sqrt(target.density * typical) * target.mass, target.shape)


@numba.njit(cache=True, nogil=True)
def _match_quantiles(template: Sinogram, target: Sinogram) -> Sinogram:
    angles, positions = template.shape
    f = np.empty((angles, positions))
    for angle in range(angles):
        passed, reached, at = 0.0, 0.0, 0
        for t in range(positions):
            quantile = passed + template[angle, t] / 2
            passed += template[angle, t]
            while at < positions - 1 and reached + target[angle, at] < quantile:
                reached += target[angle, at]
                at += 1
            f[angle, t] = at - 0.5 + min((quantile - reached) / target[angle, at], 1.0)
    return f


IMAGE, AGAINST_OTHER, AGAINST_SIMULATED = range(3)
"""The channels of `fused_channels`."""


def fused_channels(frame: Frame, own: Projections, other: Projections, simulated: Image) -> Image:
    """Stack the breast and its RCDT images against the other breast and against its own simulation."""
    # The offset lets even an all-black simulation be projected.
    templates = other, Projections.of(simulated + 1e-6)
    return np.stack(
        [frame.pixels, *(np.tanh(rcdt_image(template, own)) * frame.mask for template in templates)]
    )
