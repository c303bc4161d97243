"""The one function that turns a study into a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bilatera.imaging.breast import DETAIL_MM
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model, Stage
from bilatera.intake.load import load_study
from bilatera.pipeline import outcome
from bilatera.stages import rcdt
from bilatera.stages.anomaly import read_anomaly
from bilatera.stages.lesion import read_lesions
from bilatera.stages.lymph_node import read_lymph_nodes
from bilatera.stages.occult import read_occult
from bilatera.stages.reading import Reading, fitted, frames_of
from bilatera.stages.screening import Layer, Screening
from bilatera.stages.simulate import simulate
from bilatera.study.identity import fingerprints
from bilatera.study.result import new_result, unscreened_result
from bilatera.study.study import Study


def screen_study(
    study: Study,
    runner: Runner,
    *,
    identifiers: bool = False,
    on_step: Callable[[str], object] = lambda _: None,
) -> Screening:
    """Faults of the input end up in the result; any other error is raised for the caller to judge.

    `on_step` hears the name of each step as it begins. No process or thread is started.
    """
    runner, bundle = _Checked(runner), runner.bundle
    if study.refusal:
        return Screening(unscreened_result(study, bundle.reference, identifiers=identifiers))

    on_step("intake")
    hashes = fingerprints(study)
    result = new_result(study, bundle.reference, hashes, identifiers=identifiers)
    detail_mm = min(DETAIL_MM, *(bundle.canvas(model).spacing_mm for model in Model))
    loaded = load_study(study, detail_mm=detail_mm, hashes=hashes, named=identifiers)
    choice = loaded.choice
    result.images.extend(loaded.records)
    result.notes.extend(loaded.notes)
    if any(fitted(bundle.canvas(model), choice) != bundle.canvas(model) for model in Model):
        result.notes.append(
            "A breast is larger than any detector, so all views were shrunk alike; check the spacing."
        )

    on_step("simulate")
    simulations = simulate(choice, runner)
    records = {record.id: record for record in result.images}
    for mammogram, simulation in simulations.items():
        records[choice.ids[mammogram]].simulation.CopyFrom(simulation.record)
    on_step("rcdt")
    frames = frames_of(simulations, bundle.canvas(Model.OCCULT), choice)
    channels = rcdt.compare(choice, frames, simulations)
    layers = [
        Layer(name, choice.ids[mammogram], values, frame)
        for mammogram, frame in frames.items()
        for name, values in (
            ("simulated", simulations[mammogram].pixels),
            ("rcdt_real", channels[mammogram][rcdt.AGAINST_OTHER]),
            ("rcdt_simulated", channels[mammogram][rcdt.AGAINST_SIMULATED]),
        )
    ]
    readers = {
        Stage.OCCULT: partial(read_occult, frames=frames, channels=channels),
        Stage.ANOMALY: partial(read_anomaly),
        Stage.LYMPH_NODE: partial(read_lymph_nodes),
        Stage.LESION: partial(read_lesions),
    }
    for stage, read in readers.items():
        on_step(stage)
        readings = read(choice, runner)
        result.stages.append(outcome.stage_result(stage, readings, bundle.manifest.stages[stage]))
        layers += [
            layer for reading in readings.values() if isinstance(reading, Reading) for layer in reading.layers
        ]
    outcome.conclude(result, loaded)
    return Screening(
        result, {name: mammogram.breast for mammogram, name in choice.ids.items()}, tuple(layers)
    )


@dataclass(frozen=True)
class _Checked:
    """Stops at an output outside 0..1. NaN would pass as "below the threshold", or as a blank map."""

    runner: Runner

    @property
    def bundle(self) -> Bundle:
        return self.runner.bundle

    def run(self, model: Model, examples: Sequence[Tensors]) -> list[Tensors]:
        results = self.runner.run(model, examples)
        for name, values in (item for outputs in results for item in outputs.items()):
            if not np.all(np.abs(values - 0.5) <= 0.5 + 1e-6):
                raise FloatingPointError(f"the {model} model's {name} is not within 0..1")
        return results
