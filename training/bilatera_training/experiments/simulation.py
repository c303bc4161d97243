"""Measures whether the simulator comes nearer to the other breast than a mirror, and whether it blurs."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Mask
from bilatera.inference.runner import Runner
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.evaluation.statistics import Estimate, estimate, mean, numbered

_PATCH_MM = 60
OCTAVES_MM = ((20, 40), (10, 20), (5, 10), (2.5, 5))
"""Each octave's shortest and longest wavelength."""
POWER = [f"Power at {short:g} to {long:g} mm, simulated over real" for short, long in OCTAVES_MM]
L1_GAIN, SSIM_GAIN = (f"{name}, simulated less mirrored" for name in ("L1", "SSIM"))


def simulation_figures(
    dataset: CachedDataset, runner: Runner, on_pair: Callable[[], object]
) -> dict[str, Estimate]:
    """Simulate each breast of each pair without cancer, and measure L1, SSIM and power.

    L1 and SSIM are taken inside either breast's outline.
    """
    likeness, women, powers, patch_women = [], [], [], []
    for woman, source, target in _pairs(dataset, runner):
        simulated = runner.run("simulator", [{"image": source.pixels[None]}])[0]["simulated"][0]
        inside = source.mask | target.mask
        likeness.append([_likeness(image, target.pixels, inside) for image in (source.pixels, simulated)])
        women.append(woman)
        if patch := _inner_patch(source.mask & target.mask, round(_PATCH_MM / source.canvas.spacing_mm)):
            spacing_mm = source.canvas.spacing_mm
            powers.append([octave_powers(image[patch], spacing_mm) for image in (target.pixels, simulated)])
            patch_women.append(woman)
        on_pair()
    figures: dict[str, Estimate] = {}
    for name, (mirrored, ours) in zip(("L1", "SSIM"), np.reshape(likeness, (-1, 2, 2)).T, strict=True):
        rows = {"mirrored": mirrored, "simulated": ours, "simulated less mirrored": ours - mirrored}
        figures |= {f"{name}, {row}": mean(values, numbered(women)) for row, values in rows.items()}
    real, ours = np.log(np.reshape(powers, (-1, 2, len(OCTAVES_MM))) + 1e-12).transpose(1, 2, 0)
    for name, logs in zip(POWER, ours - real, strict=True):
        figures[name] = _geometric_mean(logs, patch_women)
    return figures


def octave_powers(patch: Image, spacing_mm: float) -> list[float]:
    taper = np.hanning(len(patch))
    spectrum = np.abs(np.fft.fft2((patch - patch.mean()) * np.outer(taper, taper))) ** 2
    frequencies = np.fft.fftfreq(len(patch), spacing_mm)
    radial = np.hypot(frequencies[:, None], frequencies)
    return [spectrum[(radial >= 1 / long) & (radial < 1 / short)].sum() for short, long in OCTAVES_MM]


def _geometric_mean(logs: Image, women: list[tuple[str, str]]) -> Estimate:
    return estimate(lambda weights: np.exp(weights @ logs / weights.sum(axis=1)), numbered(women))


def _pairs(dataset: CachedDataset, runner: Runner) -> Iterator[tuple[tuple[str, str], Frame, Frame]]:
    for source, target in dataset.pairs():
        if source.label.clear and target.label.clear:
            first, second = dataset.frames([source, target], runner.bundle.canvas("simulator"))
            yield source.woman_key, first, second


def _likeness(image: Image, real: Image, inside: Mask) -> tuple[float, float]:
    _, similarity = structural_similarity(image, real, data_range=1, full=True)
    return np.abs(image - real)[inside].mean(), similarity[inside].mean()


def _inner_patch(inside: Mask, size: int) -> tuple[slice, slice] | None:
    """The square that lies deepest in the tissue, since the skin's edge would swamp a spectrum."""
    depth = cv2.distanceTransform(np.pad(inside, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = (place - size // 2 for place in divmod(int(depth.argmax()), depth.shape[1]))
    return np.s_[row : row + size, column : column + size] if depth.max() > size // 2 else None
