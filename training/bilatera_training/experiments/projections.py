"""Measures what the seeds, the encoder and the generator itself add to the anomaly score."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from bilatera.errors import InputError
from bilatera.inference.runner import Runner
from bilatera.stages.common.reading import Readings
from bilatera.study.views import ViewChoice
from bilatera_training.experiments.runners import Replaced
from bilatera_training.experiments.variants import Variants, readings_of
from bilatera_training.networks.detectors import CELL, strongest_cells
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.anomaly import AnomalyRecipe
from bilatera_training.recipes.export import with_rounded_weights


def recipe_behind(runner: Runner, run: Path) -> AnomalyRecipe:
    """Load the checkpoint that the bundle was exported from, or raise `InputError` if it is another.

    A bundle holds only the projection with nine seeds, so any other use of StyleGAN2 needs the checkpoint.
    """
    recipe, _ = checkpoint.load_finished(AnomalyRecipe, run)
    recipe.average_projector = with_rounded_weights(recipe.average_projector)
    canvas = runner.bundle.canvas("projector")
    probe = torch.linspace(0.8, 0, canvas.columns).expand(1, 1, *canvas.shape)
    served = torch.from_numpy(runner.run("projector", [{"image": probe[0].numpy()}])[0]["projection"])
    if (
        recipe.preset.generator_canvas != canvas
        or (recipe.average_projector(probe) - served).abs().max() > 1e-3
    ):
        raise InputError(f"the bundle was not exported from {run}; name the folder where it was made")
    return recipe


def projection_variants(run: Path, runner: Runner, *, steps: int) -> Variants:
    projector = recipe_behind(runner, run).average_projector
    ways: dict[str, Callable[[Tensor], Tensor]] = {
        "encoder, 9 seeds": projector,
        "encoder, 1 seed": partial(projector, seeds=1),
        "encoder, 16 seeds": partial(projector, seeds=16),
        f"optimised for {steps} steps, 1 seed": partial(projector.optimised, steps=steps, seeds=1),
    }

    def variants(choice: ViewChoice) -> Iterator[tuple[str, Readings]]:
        def read(networks: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]]) -> Readings:
            return readings_of("anomaly", choice, Replaced(runner, runner.bundle, networks))

        for name, way in ways.items():
            project = _memoised(way)
            yield f"Head: {name}", read({"projector": project})
            yield f"Difference: {name}", read({"projector": project, "anomaly": _difference})
        yield "Head: the image as its own projection", read({"projector": torch.clone})

    return variants


def _memoised(project: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    projections: dict[bytes, Tensor] = {}

    def once(image: Tensor) -> Tensor:
        if (key := image.numpy().tobytes()) not in projections:
            projections[key] = project(image)
        return projections[key]

    return once


def _difference(image: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's map, with no head: how much brighter each cell of the breast is than its projection."""
    excess = (image - F.interpolate(projection, size=image.shape[-2:], mode="bilinear")).clamp(min=0)
    cells = F.avg_pool2d(excess, CELL)
    return strongest_cells(cells), cells
