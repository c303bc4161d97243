"""The fused classifiers of several runs, such as the paper's fused, real-only and simulated-only ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bilatera.errors import InputError
from bilatera.inference.runner import Runner
from bilatera.stages.common.reading import Readings
from bilatera.study.views import ViewChoice
from bilatera_training.data.manifest import Example, by_woman
from bilatera_training.experiments.runners import Replaced
from bilatera_training.experiments.variants import Variants, readings_of
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.occult import OccultRecipe
from bilatera_training.recipes.recipe import Recipe, Servable
from bilatera_training.recipes.simulator import SimulatorRecipe


def classifier_variants(runs: Sequence[Path], examples: Sequence[Example], base: Runner) -> Variants:
    runners = {}
    for run in runs:
        (simulator, _), (classifier, preset) = (
            _unseen(k, run, examples) for k in (SimulatorRecipe, OccultRecipe)
        )
        runners[f"{preset} in {run}"] = Replaced.of(base, simulator | classifier)

    def variants(choice: ViewChoice) -> Iterator[tuple[str, Readings]]:
        for name, runner in runners.items():
            yield name, readings_of("occult", choice, runner)

    return variants


def simulator_runners(runs: Sequence[Path], examples: Sequence[Example], base: Runner) -> dict[str, Runner]:
    loaded = {run: _unseen(SimulatorRecipe, run, examples) for run in runs}
    return {f"{preset} in {run}": Replaced.of(base, models) for run, (models, preset) in loaded.items()}


def _unseen(
    kind: type[Recipe[Any]], run: Path, examples: Sequence[Example]
) -> tuple[dict[str, Servable], str]:
    """Load a checkpoint's networks and preset, or raise `InputError` if it was trained on these women."""
    recipe, history = checkpoint.load_finished(kind, run)
    if used := by_woman(examples).keys() & {(dataset, woman) for dataset, woman in history.women}:
        raise InputError(f"{run} was trained on {len(used)} of these women; give it its own manifest")
    return recipe.servables(), history.preset
