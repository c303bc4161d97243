"""How much of a small signal the observer can still find after each of our own steps."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from skimage.metrics import normalized_root_mse, structural_similarity

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.rcdt import Projections, rcdt_image
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner, model_set
from bilatera.stages.anomaly import anomaly_outputs
from bilatera.stages.common.reading import on_breast
from bilatera_training.audit.observer import observe
from bilatera_training.audit.report import Picture, Row, Section, stretched
from bilatera_training.data.augment import crop, random_point
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Label
from bilatera_training.evaluation.statistics import mean, numbered

_FINE = Canvas(0.3125, 1024, 768)
_PATCH = 97
_SITES, _SITES_APART_MM = 3, 35
_FULL = "full detail"


def survival(
    dataset: CachedDataset, runner: Runner, *, sigma_mm: float, contrast: float, tick: Callable[[], object]
) -> Section:
    rng, women = np.random.default_rng(0), list[tuple[str, str]]()
    patches: dict[str, tuple[list[Image], list[Image]]] = defaultdict(lambda: ([], []))
    for own, other in dataset.pairs():
        breast, template = dataset.breast(own), dataset.breast(other)
        if own.label is Label.NORMAL and _FINE.holding([breast.extent_mm, template.extent_mm]) == _FINE:
            frame = breast.frame(_FINE)
            sites = list(_sites(frame, rng))
            marked = _with_signals(breast, [frame.point_to_stored(*at) for at in sites], sigma_mm, contrast)
            for index, version in enumerate((marked, breast)):
                for step, image in _steps(version, template, runner):
                    patches[step][index].extend(
                        crop(image, row - _PATCH // 2, column - _PATCH // 2, (_PATCH, _PATCH))
                        for row, column in sites
                    )
            women += [own.woman_key] * len(sites)
        tick()
    groups, rows, pictures = numbered(women), list[Row](), []
    # Without a patch there is no step, and the observer then names the fault.
    for step, stacks in (patches or {_FULL: ([], [])}).items():
        present, absent = (np.reshape(stack, (-1, _PATCH, _PATCH)) for stack in stacks)
        seen, pairs = (
            observe(present, absent, groups=groups),
            list(zip(patches[_FULL][0], present, strict=True)),
        )
        rows.append(
            {
                "step": step,
                "patches": len(present),
                "fraction correct": seen.fraction_correct,
                "d'": seen.detectability,
                "SSIM": mean(np.array([structural_similarity(a, b, data_range=1) for a, b in pairs]), groups),
                "NRMSE": mean(np.array([normalized_root_mse(a, b) for a, b in pairs]), groups),
            }
        )
        shown = np.hstack([stretched(present[0]), stretched((present - absent).mean(axis=0))])
        pictures.append(Picture.of(f"{step}: a patch, and the mean signal", shown))
    method = (
        f"A Gaussian with sigma {sigma_mm:g} mm and height {contrast:g}, where fat to gland is 0.68, in the "
        "middle of 30 mm patches of normal breasts. SSIM and NRMSE are against the patch at full detail."
    )
    return Section(title="What survives of a small signal", method=method, rows=rows, pictures=pictures)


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


def _steps(breast: Breast, other: Breast, runner: Runner) -> Iterator[tuple[str, Image]]:
    """Each on the fine canvas."""
    fine = breast.frame(_FINE)
    yield _FULL, fine.pixels
    for model in ("lesion", "simulator", "projector"):
        frame = breast.frame(runner.bundle.canvas(model))
        yield f"{model} input, {frame.canvas.spacing_mm:g} mm", frame.to_frame(frame.pixels, fine)
    frame = breast.frame(runner.bundle.canvas("occult"))
    against = rcdt_image(Projections.of(other.frame(frame.canvas).pixels), Projections.of(frame.pixels))
    yield "RCDT against the other breast", frame.to_frame(np.tanh(against), fine)
    frame = breast.frame(runner.bundle.canvas("anomaly"))
    (outputs,) = anomaly_outputs([frame.pixels], model_set(runner))
    yield "anomaly map", frame.to_frame(on_breast(outputs["map"][0], frame), fine)
