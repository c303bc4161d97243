"""Stages and a runner that compute nothing twice, for audits that screen one study in many forms.

The breast frame removes most labels and frames, so the stages see the same pixels with each of them.
"""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bilatera.inference.bundle import Bundle
from bilatera.inference.bundled_stage import BundledStage
from bilatera.inference.runner import Runner, Tensors
from bilatera.stages.common.reading import Reading, StageOutput
from bilatera.stages.common.stage import Stage, StageInput


class RememberingRunner:
    """Serves a part of the runner's bundle, and runs no input again that is the same to the bit."""

    def __init__(self, runner: Runner, bundle: Bundle) -> None:
        self.bundle, self._runner = bundle, runner
        self._outputs: dict[Hashable, Tensors] = {}

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        keys = [
            (model, *((name, one.shape, hashlib.sha256(one.tobytes()).digest()) for name, one in own.items()))
            for own in examples
        ]
        if new := {key: own for key, own in zip(keys, examples, strict=True) if key not in self._outputs}:
            self._outputs |= zip(new, self._runner.run(model, list(new.values())), strict=True)
        return [{name: tensor.copy() for name, tensor in self._outputs[key].items()} for key in keys]


def scores_only(bundle: Bundle) -> Bundle:
    """The bundle, with stages that give their scores and no maps, marks or pictures."""
    return _ScoresOnly(bundle.folder, bundle.manifest, bundle.sha256)


class _ScoresOnly(Bundle):
    @cached_property
    def stages(self) -> dict[str, BundledStage]:
        return {
            name: replace(stage, declared=replace(stage.declared, run=_Scores(stage.declared)))
            for name, stage in super().stages.items()
        }


@dataclass(frozen=True)
class _Scores:
    """A stage's `run`, which is not repeated for the same breasts unless it also reads the stored pixels."""

    stage: Stage
    _earlier: dict[Hashable, StageOutput] = field(default_factory=dict)

    def __call__(self, study: StageInput) -> StageOutput:
        if study.prepared or study.finer:
            return self._run(study)
        if (key := _breasts(study)) not in self._earlier:
            self._earlier[key] = self._run(study)
        return self._earlier[key]

    def _run(self, study: StageInput) -> StageOutput:
        readings = self.stage.run(replace(study, scores_only=True)).readings
        return StageOutput(
            {
                side: replace(one, layers=[], marks=[]) if isinstance(one, Reading) else one
                for side, one in readings.items()
            }
        )


def _breasts(study: StageInput) -> Hashable:
    """All that a stage is given, but for where the breasts lie in their stored images."""
    ids = study.choice.ids
    return (
        tuple(
            (name, m.pixel_digest, m.breast.mask.shape, m.breast.spacing_mm, m.breast.implant)
            # A device's place is in stored pixels.
            + ((m.breast.device, m.breast.stored_from_pixels.tobytes()) if m.breast.device else ())
            for m, name in ids.items()
        ),
        tuple(ids[m] for views in study.images.values() for m in views),
        tuple(ids[m] for pair in study.choice.pairs.values() for m in pair.values()),
    )
