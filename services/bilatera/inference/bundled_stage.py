"""A stage as one bundle holds it: its declaration, its entry, and whether its validation still holds."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from bilatera.inference.manifest import (
    Binding,
    Calibration,
    Manifest,
    ModelEntry,
    StageEntry,
    Validation,
)
from bilatera.stages import declared_names, declared_stage
from bilatera.stages.added.stage import added_stage
from bilatera.stages.common.stage import Kind, Stage
from bilatera.v1 import result_pb2 as pb

_RELEASED_MODELS = {
    "simulator": ((900, 2.7), "e7a3504f61ad5191f96d78b96dcd4baec262a6a591f2d7bb872c154058806e66"),
    "occult": ((2856, 20.0), "89518b01910b8831a4ffd05e39a11ad0ef39e35e2b031a64f8d1487a86dd1d3e"),
    "projector": ((7550, 37.3), "35b54afb6285dc97f53bddfdb796a70515aa81d7bb3eaf2f6d13e439651d22cb"),
    "anomaly": ((7550, 37.3), "a41b18d7d35fe02dfa9aacb97df167c09e7ab7db0842f32309190d34e4792ca5"),
    "lesion": ((16545, 112.0), "239610d30279d417a0196a7353bbfe119866b69fee9d36d0a4099acd6beca685"),
}
"""The steps and minutes of training, and the hash, of 0.3.0's models. `lymph_node` had two such files."""
_RELEASED_VALIDATIONS = {("anomaly", 0.708231639671622), ("lesion", 0.6751719547370757)}
"""The stage and AUC of each validation in 0.3.0's own bundle."""


@dataclass(frozen=True)
class BundledStage:
    declared: Stage
    entry: StageEntry
    models: Mapping[str, ModelEntry]

    @classmethod
    def of(cls, name: str, manifest: Manifest) -> "BundledStage":
        """Find a stage's declaration, and raise `ValueError` unless the manifest's models fit it."""
        if card := manifest.stages[name].card:
            if card.name != name or name not in manifest.models or not card.layout:
                raise ValueError(f"the stage {name} does not match its card; add its model again")
            added = manifest.models[name]
            return cls(added_stage(card, added), manifest.stages[name], {name: added})
        if name not in declared_names():
            raise ValueError(f"it holds the stage {name}, which this version does not have; upgrade Bilatera")
        declared = declared_stage(name)
        for model, signature in declared.models.items():
            if not (found := manifest.models.get(model)):
                raise ValueError(f"it lacks the model {model}, which the stage {name} needs")
            if (set(found.inputs), set(found.outputs)) != tuple(map(set, signature)) or not found.canvas:
                raise ValueError(f"{model} must have a canvas and the {signature}")
        return cls(declared, manifest.stages[name], {m: manifest.models[m] for m in declared.models})

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def can_flag(self) -> bool:
        """Whether it is of the kind that is calibrated, validated and may then flag."""
        return self.declared.kind is Kind.SUSPICION

    @property
    def binding(self) -> Binding:
        """What decides its raw scores now."""
        layouts = {
            name: model.model_dump_json(include={"canvas", "cell"}) for name, model in self.models.items()
        }
        settings = " ".join([self.entry.preprocessing, *(layouts[name] for name in sorted(layouts))])
        settings += "".join(f" {model.pool}" for model in self.models.values() if model.pool != "mean")
        if card := self.entry.card:
            settings += " ".join([card.settings_json(), *self.models[card.name].inputs])
        return Binding(
            models={name: model.sha256 for name, model in self.models.items()},
            preprocessing=self.declared.preprocessing,
            settings_sha256=hashlib.sha256(settings.encode()).hexdigest(),
        )

    @property
    def lapse(self) -> str:
        """A sentence that says why its validation no longer holds. Empty if it does, or there is none."""
        then = self.entry.validation and self.entry.validation.measured_on
        if not then or then == (now := self.binding):
            return ""
        swapped = [f"{name}.onnx" for name, sha256 in now.models.items() if then.models.get(name) != sha256]
        return (
            f"The validation of {self.name} has lapsed, since {' and '.join(swapped) or 'its preprocessing'} "
            "changed after it was measured. The stage flags nothing until `bilatera calibrate` validates it."
        )

    @property
    def calibration(self) -> Calibration | None:
        """The calibration, which lapses with the validation."""
        return None if self.lapse else self.entry.calibration

    @property
    def validation(self) -> Validation | None:
        """The validation, passed or not, unless it has lapsed."""
        return self.entry.validation if self.can_flag and not self.lapse else None

    @property
    def passed_validation(self) -> Validation | None:
        """The validation, if it lets the stage flag."""
        return self.validation if self.validation and self.validation.passes else None

    @property
    def description(self) -> pb.StageDescription:
        """What a result says of the stage."""
        stage = self.declared
        return pb.StageDescription(
            name=stage.name,
            title=stage.title,
            description=stage.description,
            kind=f"STAGE_KIND_{stage.kind.name}",
            scope=f"STAGE_SCOPE_{stage.scope.name}",
            views=f"STAGE_VIEWS_{stage.views.name}",
            code=pb.Code(**stage.code._asdict()),
            categories=stage.categories,
            values=stage.values,
            lapse=self.lapse,
        )

    def completed_entry(self, manifest: Manifest) -> StageEntry:
        """The entry with all that format 1 leaves out."""
        validation = self.entry.validation
        if validation and not validation.measured_on:
            models = self._measured_by(validation) if manifest.format_version == 1 else self.binding.models
            binding = self.binding.model_copy(
                update={"models": models, "preprocessing": self.entry.preprocessing}
            )
            validation = validation.model_copy(update={"measured_on": binding})
        women = Counter[str]()
        for model in self.models.values():
            women |= Counter(model.training.women if model.training else {})
        counted = ", ".join(f"{name} ({count} women)" for name, count in sorted(women.items()))
        return self.entry.model_copy(
            update={
                "models": tuple(self.models),
                "training_data": self.entry.training_data or counted,
                "licence": self.entry.licence or manifest.licence,
                "validation": validation,
            }
        )

    def _measured_by(self, validation: Validation) -> dict[str, str]:
        """The hashes of the models that a validation of format 1 measured.

        They are taken to be those listed with it, unless it is 0.3.0's own, or a model's record of training
        shows that it was 0.3.0's, as in a site's calibration of that bundle.
        """
        hashes = dict(self.binding.models)
        for name in hashes.keys() & _RELEASED_MODELS.keys():
            (budget, sha256), training = _RELEASED_MODELS[name], self.models[name].training
            same_run = training and (training.steps, training.minutes) == budget
            if same_run or (self.name, validation.auc) in _RELEASED_VALIDATIONS:
                hashes[name] = sha256
        return hashes
