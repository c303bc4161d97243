"""The fused classifiers of several runs, such as the paper's fused, real-only and simulated-only ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bilatera.dicom.views import ViewChoice
from bilatera.errors import InputError
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model
from bilatera.stages import rcdt
from bilatera.stages.occult import read_occult
from bilatera.stages.reading import frames_of
from bilatera.stages.simulate import simulate
from bilatera_training.data.manifest import Example, by_woman
from bilatera_training.experiments.runners import Replaced
from bilatera_training.experiments.variants import Readings, Variants
from bilatera_training.recipes import checkpoint
from bilatera_training.recipes.occult import OccultRecipe
from bilatera_training.recipes.simulator import SimulatorRecipe


def classifier_variants(runs: Sequence[Path], examples: Sequence[Example], base: Runner) -> Variants:
    """Refuses women whom any of the runs' classifiers or simulators was given."""
    runners = {}
    for run in runs:
        simulator, first = checkpoint.load_finished(SimulatorRecipe, run)
        classifier, second = checkpoint.load_finished(OccultRecipe, run)
        if used := by_woman(examples).keys() & {(a, b) for a, b in (*first.women, *second.women)}:
            raise InputError(f"{run} was trained on {len(used)} of these women; give it its own manifest")
        servables = simulator.servables() | classifier.servables()
        runners[f"{second.preset} in {run}"] = Replaced.of(base, servables)

    def variants(choice: ViewChoice) -> Iterator[tuple[str, Readings]]:
        for name, runner in runners.items():
            simulations = simulate(choice, runner)
            frames = frames_of(simulations, runner.bundle.canvas(Model.OCCULT), choice)
            channels = rcdt.compare(choice, frames, simulations)
            yield name, read_occult(choice, runner, frames=frames, channels=channels)

    return variants
