"""Roca et al.'s study: U-Nets that restore undersampled images, judged by likeness and by detection."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from skimage.metrics import normalized_root_mse, structural_similarity
from torchmetrics.functional.image import structural_similarity_index_measure

from bilatera.errors import InputError
from bilatera_training.audit.folders import pictures_in, read_rgba
from bilatera_training.audit.observer import observe
from bilatera_training.audit.report import Picture, Row, Section, tiled
from bilatera_training.evaluation.statistics import Array, mean, numbered
from bilatera_training.networks.restorer import Restorer

_CENTRAL_LINES, _KEPT_EVERY = 16, 4
DROPOUTS = (0.0, 0.1, 0.3)


@dataclass(frozen=True)
class KspacePreset:
    size: int
    channels: tuple[int, ...]
    folds: int
    epochs: int
    batch: int
    images: int


PRESETS = {
    "compact": KspacePreset(128, (8, 16), 3, 8, 4, 150),
    "paper": KspacePreset(320, (32, 64), 5, 150, 16, 500),
}


def undersampled(images: Array) -> Array:
    """The zero-filled magnitude image from the 16 central lines of k-space and every fourth other."""
    lines = np.rint(np.fft.fftfreq(images.shape[-1]) * images.shape[-1])
    kept = (lines % _KEPT_EVERY == 0) | ((lines >= -_CENTRAL_LINES / 2) & (lines < _CENTRAL_LINES / 2))
    return np.abs(np.fft.ifft(np.fft.fft(images) * kept)).astype(np.float32)


def kspace_study(
    folder: Path, preset: KspacePreset, *, contrast: float, tick: Callable[[], object]
) -> tuple[Section, dict[str, tuple[Array, Array]]]:
    """Run the study. Return its table, and each network's patches with and without the signal."""
    images, subjects = _read(folder, preset)
    if subjects.max() + 1 < preset.folds:
        raise InputError(f"{preset.folds} folds take as many subjects; give more sub-folders or pictures")
    sites = list(product([round(preset.size * share) for share in (0.35, 0.65)], repeat=2))
    rows, columns = np.indices(images.shape[1:])
    signals = sum(contrast * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 2) for y, x in sites)
    full, half = np.stack([images + signals, images]).astype(np.float32), preset.size // 8
    table, stacks, pictures = list[Row](), {}, []
    for name, versions in _restorations(full, subjects, preset, tick):
        patches = np.stack(
            [versions[..., y - half : y + half + 1, x - half : x + half + 1] for y, x in sites], 2
        )
        present, absent = patches.reshape(2, -1, *patches.shape[-2:])
        pairs = list(zip(images, versions[1], strict=True))
        seen = observe(present, absent, groups=subjects.repeat(len(sites)))
        table.append(
            {
                "images": name,
                "SSIM": mean(
                    np.array([structural_similarity(a, b, data_range=1) for a, b in pairs]), subjects
                ),
                "NRMSE": mean(np.array([normalized_root_mse(a, b) for a, b in pairs]), subjects),
                "fraction correct": seen.fraction_correct,
            }
        )
        stacks[name] = present, absent
        pictures.append(Picture.of(name, tiled(list(versions[0, :3]))))
    method = (
        f"{len(images)} images of {preset.size} x {preset.size} from {subjects.max() + 1} subjects, each "
        f"restored by the one of {preset.folds} networks that did not learn from it. Four Gaussians "
        f"with sigma 1 pixel and height {contrast:g} are the signals."
    )
    return Section(
        title="Restoring undersampled k-space", method=method, rows=table, pictures=pictures
    ), stacks


def _read(folder: Path, preset: KspacePreset) -> tuple[Array, Array]:
    """Read the pictures that are not blank, with their subjects: a sub-folder, or a picture in none."""
    paths, images, subjects = pictures_in(folder), [], []
    for index in np.random.default_rng(0).permutation(len(paths))[: preset.images]:
        grey = cv2.resize(
            read_rgba(paths[index])[..., :3].mean(axis=2), (preset.size,) * 2, interpolation=cv2.INTER_AREA
        )
        if grey.min() < grey.max():
            # Room is left for the signal below the network's ceiling of 1.
            images.append(0.8 * grey / grey.max())
            subjects.append(paths[index].relative_to(folder).parts[0])
    return np.array(images, np.float32), numbered(subjects or [""])


def _restorations(
    full: Array, subjects: Array, preset: KspacePreset, tick: Callable[[], object]
) -> Iterator[tuple[str, Array]]:
    yield "fully sampled", full
    yield "zero-filled", (inputs := undersampled(full))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    for channels, dropout in product(preset.channels, DROPOUTS):
        restored = np.zeros_like(full)
        for held in subjects % preset.folds == np.arange(preset.folds)[:, None]:
            torch.manual_seed(0)
            network = Restorer(channels, dropout).to(device).to(memory_format=torch.channels_last)
            blurred, sharp = (torch.from_numpy(one[1, ~held, None]).to(device) for one in (inputs, full))
            _train(network, blurred, sharp, preset)
            with torch.no_grad():
                for index in np.flatnonzero(held):
                    both = network.eval()(torch.from_numpy(inputs[:, index, None]).to(device))
                    restored[:, index] = both[:, 0].cpu().numpy()
            tick()
        yield f"{channels} channels, dropout {dropout:g}", restored


def _train(network: Restorer, inputs: torch.Tensor, targets: torch.Tensor, preset: KspacePreset) -> None:
    optimiser = torch.optim.RMSprop(network.parameters())
    for epoch in range(preset.epochs):
        optimiser.param_groups[0]["lr"] = 2e-3 * (1 - epoch / preset.epochs)
        for batch in torch.randperm(len(inputs)).chunk(max(len(inputs) // preset.batch, 1)):
            likeness = structural_similarity_index_measure(
                network(inputs[batch]), targets[batch], gaussian_kernel=False, kernel_size=7, data_range=1.0
            )
            assert isinstance(likeness, torch.Tensor)
            optimiser.zero_grad()
            torch.autograd.backward(1 - likeness)
            optimiser.step()
