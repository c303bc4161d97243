"""Measures how detectable a small signal still is after each step of a bundle's pipeline."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from skimage.metrics import normalized_root_mse, structural_similarity

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner, model_set
from bilatera.pipeline.running import StageRun
from bilatera.stages.common.reading import Reading
from bilatera.stages.common.stage import Views
from bilatera.study.views import Mammogram, choose_views
from bilatera_training.audit.observer import FEWEST_PATCHES, observe
from bilatera_training.audit.report import Picture, Row, Section, stretched
from bilatera_training.data.augment import crop, random_point
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Example, Label
from bilatera_training.data.studies import alias, study_file
from bilatera_training.evaluation.statistics import mean, numbered

_FINE = Canvas(0.3125, 1024, 768)
_PATCH = 97
_SITES, _SITES_APART_MM = 3, 35
_FULL = "full detail"


class _Patch(NamedTuple):
    """One site after one step."""

    present: Image
    absent: Image
    original: Image
    """`present` at full detail."""
    woman: tuple[str, str]


def survival(
    dataset: CachedDataset, runner: Runner, *, sigma_mm: float, contrast: float, tick: Callable[[], object]
) -> Section:
    """Add Gaussian signals to normal breasts, and observe them in each model's input and each stage's map."""
    rng, patches = np.random.default_rng(0), defaultdict[str, list[_Patch]](list, {_FULL: []})
    for pair in dataset.pairs():
        own, other = (_mammogram(example, dataset.breast(example)) for example in pair)
        if pair[0].label is Label.NORMAL and _FINE.holding(m.breast.extent_mm for m in (own, other)) == _FINE:
            frame = own.frame(_FINE)
            sites = list(_sites(frame, rng))
            places = [frame.point_to_stored(*at) for at in sites]
            marked = replace(own, breast=_with_signals(own.breast, places, sigma_mm, contrast))
            present, absent = (dict(_steps(version, other, runner)) for version in (marked, own))
            for step, (row, column) in product(present, sites):
                present_here, absent_here, original = (
                    crop(image, row - _PATCH // 2, column - _PATCH // 2, (_PATCH, _PATCH))
                    for image in (present[step], absent[step], present[_FULL])
                )
                patches[step].append(_Patch(present_here, absent_here, original, pair[0].woman_key))
        tick()
    # A stage may read only some images. Too few at full detail is a fault that the observer names.
    steps = {step: found for step, found in patches.items() if step == _FULL or len(found) >= FEWEST_PATCHES}
    method = (
        f"A Gaussian with sigma {sigma_mm:g} mm and height {contrast:g}, where fat to gland is 0.68, in the "
        "middle of 30 mm patches of normal breasts. SSIM and NRMSE are against the patch at full detail."
    )
    return Section(
        title="What survives of a small signal",
        method=method,
        rows=[Row(step=step) | _figures(found) for step, found in steps.items()],
        pictures=[_picture(step, found) for step, found in steps.items()],
    )


def _figures(patches: list[_Patch]) -> Row:
    present = np.reshape([one.present for one in patches], (-1, _PATCH, _PATCH))
    absent = np.reshape([one.absent for one in patches], (-1, _PATCH, _PATCH))
    women = numbered(one.woman for one in patches)
    seen, pairs = observe(present, absent, groups=women), [(one.original, one.present) for one in patches]
    return {
        "patches": len(patches),
        "fraction correct": seen.fraction_correct,
        "d'": seen.detectability,
        "SSIM": mean(np.array([structural_similarity(a, b, data_range=1) for a, b in pairs]), women),
        "NRMSE": mean(np.array([normalized_root_mse(a, b) for a, b in pairs]), women),
    }


def _picture(step: str, patches: list[_Patch]) -> Picture:
    signal = np.mean([one.present - one.absent for one in patches], axis=0)
    shown = np.hstack([stretched(patches[0].present), stretched(signal)])
    return Picture.of(f"{step}: a patch, and the mean signal", shown)


def _mammogram(example: Example, breast: Breast) -> Mammogram:
    return Mammogram(example.side, example.view, study_file(example).header, breast, alias(example))


def _sites(frame: Frame, rng: Generator) -> Iterator[tuple[int, int]]:
    depth = cv2.distanceTransform(np.pad(frame.mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    free = (depth > _PATCH // 2).astype(np.uint8)
    for _ in range(_SITES):
        if free.any():
            yield (at := random_point(free, rng))
            cv2.circle(free, at[::-1], round(_SITES_APART_MM / _FINE.spacing_mm), (0,), -1)


def _with_signals(
    breast: Breast, places: list[tuple[float, float]], sigma_mm: float, contrast: float
) -> Breast:
    pixels = breast.pixels.copy()
    for row, column in places:
        centre = np.linalg.solve(breast.stored_from_pixels, (column, row, 1))[1::-1]
        down, across = (
            np.exp(-(((np.arange(size) - at) * spacing / sigma_mm) ** 2) / 2)
            for size, at, spacing in zip(pixels.shape, centre, breast.spacing_mm, strict=True)
        )
        pixels += contrast * np.outer(down, across) * breast.mask
    return replace(breast, pixels=np.minimum(pixels, 1))


def _steps(own: Mammogram, other: Mammogram, runner: Runner) -> Iterator[tuple[str, Image]]:
    """Yield the image at full detail, at each model's spacing, and as each stage's layers.

    All are drawn on the fine canvas. A stage that needs the stored pixels is left out, since the signal is
    added to the breast after preprocessing.
    """
    fine = own.frame(_FINE)
    yield _FULL, fine.pixels
    canvases = {m.canvas.spacing_mm: m.canvas for m in runner.bundle.manifest.models.values() if m.canvas}
    for spacing_mm in sorted(canvases):
        if spacing_mm > _FINE.spacing_mm:
            frame = own.frame(canvases[spacing_mm])
            yield f"input at {spacing_mm:g} mm", frame.to_frame(frame.pixels, fine)
    for stage in (one.declared for one in runner.bundle.stages.values() if one.can_flag):
        if stage.prepare or stage.views is Views.AXILLA:
            continue
        choice = choose_views([own, other] if stage.views is Views.PAIRS else [own])
        output = StageRun(stage, model_set(runner)).read(choice)
        reading = output.readings[own.side]
        # A picture that is not signed, such as a simulation, is not computed from this image.
        layers = [layer for layer in output.pictures if layer.picture and layer.picture.signed]
        for layer in layers + (reading.layers if isinstance(reading, Reading) else []):
            if layer.image_id == choice.ids[own]:
                name = layer.picture.label if layer.picture else f"{stage.name} map"
                yield name, layer.frame.to_frame(layer.values, fine)
