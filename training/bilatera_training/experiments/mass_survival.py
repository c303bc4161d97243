"""Measures how much of a mass in a generator's input is left in the breast that it draws."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner, model_set
from bilatera_training.data.augment import blurred, pick
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.lesions import Lesion, insert_lesion
from bilatera_training.data.manifest import Example, Label
from bilatera_training.data.outlines import cancer_outlines, contrast_weights, outline_mask
from bilatera_training.evaluation.findings import SMALL_MM
from bilatera_training.evaluation.statistics import Estimate, estimate, numbered

SURVIVING = "Contrast surviving"
INSERTED = f"{SURVIVING}, inserted masses"
KEPT = "Detail kept elsewhere"

_FAINTEST = 0.05
"""An outlined cancer with less contrast than this shows no mass to take out."""


def survival_figures(
    dataset: CachedDataset, runner: Runner, on_view: Callable[[], object], model: str = "simulator"
) -> dict[str, Estimate]:
    """The masses' contrast in the model's images over that in the sources. A hole counts as a mass does.

    A mass is inserted into each normal image. Each data set with outlined cancers gets a figure of its own,
    and one for the detail in the rest of those images, since a blank breast would have no mass either.
    """

    def simulate(pixels: Image) -> Image:
        (drawn,) = model_set(runner).run_cropped(model, [{"image": pixels[None]}])[0].values()
        return np.asarray(drawn[0])

    rng, found = np.random.default_rng(0), defaultdict(list)
    for example in sorted(dataset.examples, key=lambda e: (e.woman_key, e.path.name)):
        frame = dataset.frame(example, runner.bundle.canvas(model))
        for name, before, after in _contrasts(example, frame, simulate, rng):
            found[name].append((before, abs(after), example.woman_key))
        on_view()
    figures = {INSERTED: Estimate()}
    for name, masses in sorted(found.items()):
        figures[name if name == INSERTED else f"{name} ({len(masses)} images)"] = _share_left(masses)
    return figures


def _contrasts(
    example: Example, frame: Frame, simulate: Callable[[Image], Image], rng: Generator
) -> Iterator[tuple[str, float, float]]:
    if example.label is Label.NORMAL:
        lesion = replace(Lesion.draw(rng), kind=pick(("mass", "spiculated", "asymmetry"), rng))
        marked = insert_lesion(frame, lesion, (), rng).frame.pixels
        added, left = marked - frame.pixels, simulate(marked) - simulate(frame.pixels)
        weights = contrast_weights(added > added.max() / 2, frame)
        yield INSERTED, float(np.sum(weights * added)), float(np.sum(weights * left))
    elif outlines := cancer_outlines(example):
        cancer, name = outline_mask(outlines, frame), f"outlined cancers of {example.dataset}"
        weights = contrast_weights(cancer, frame)
        if (before := float(np.sum(weights * frame.pixels))) >= _FAINTEST:
            simulated = simulate(frame.pixels)
            after = float(np.sum(weights * simulated))
            yield f"{SURVIVING}, {name}", before, after
            if 2 * np.sqrt(cancer.sum() / np.pi) * frame.canvas.spacing_mm < SMALL_MM:
                yield f"Contrast of those under {SMALL_MM:g} mm surviving, {name}", before, after
            clear = cv2.erode((frame.mask & ~cancer).astype(np.uint8), np.ones((13, 13), np.uint8)) > 0
            theirs, ours = ((image - blurred(image, 3))[clear] for image in (frame.pixels, simulated))
            if theirs.any():
                yield f"{KEPT}, {name}", 1, float(ours @ theirs / (theirs @ theirs))


def _share_left(masses: list[tuple[float, float, tuple[str, str]]]) -> Estimate:
    before, after, women = zip(*masses, strict=True)
    return estimate(lambda weights: weights @ after / (weights @ before), numbered(women))
