"""A model bundle: ONNX files, and the manifest that says what they are and what they have earned."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bilatera.errors import BundleError
from bilatera.imaging.frame import Canvas
from bilatera.inference.signatures import SIGNATURES, Model, Stage
from bilatera.v1.result_pb2 import BundleReference

SHIPPED_BUNDLE = Path(__file__).parent.parent / "models"
MANIFEST_FILE = "manifest.json"

Fraction = Annotated[float, Field(ge=0, le=1)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Training(_Record):
    preset: str
    seed: int
    steps: int
    minutes: float
    women: dict[str, int]
    """How many women of each data set the recipe drew from."""


class ModelEntry(_Record):
    sha256: str
    canvas: Canvas
    inputs: dict[str, tuple[int, ...]]
    """Shapes by name, without the batch."""
    outputs: dict[str, tuple[int, ...]]
    training: Training
    cell: Annotated[int, Field(gt=0)] | None = None
    """Set where the model takes any part of its canvas, in squares of this many pixels."""


class Calibration(_Record):
    """Platt scaling of a score's logit."""

    slope: Annotated[float, Field(gt=0)]
    intercept: float

    def apply(self, score: float) -> float:
        return (1 + math.tanh((self.slope * logit(score) + self.intercept) / 2)) / 2


def logit(score: float) -> float:
    return math.log((score + 1e-9) / (1 - score + 1e-9))


class Validation(_Record):
    """Measured on real held-out women, over pairs of breasts from one data set and scanner."""

    finding: Annotated[str, Field(min_length=1)]
    threshold: Fraction
    auc: Fraction
    auc_low: Fraction
    auc_high: Fraction
    population: str
    score_shares: Annotated[tuple[Fraction, ...], Field(min_length=20, max_length=20)] | None = None
    """The share of their breasts that scored up to 0.05, 0.10, ... 1. Drift is measured against it."""


class StageEntry(_Record):
    calibration: Calibration | None = None
    validation: Validation | None = None

    @property
    def passed_validation(self) -> Validation | None:
        """The validation, if it lets the stage flag: its 95% interval must lie above chance."""
        return self.validation if self.validation and self.validation.auc_low > 0.5 else None


class Manifest(_Record):
    format_version: Literal[1] = 1
    name: str
    licence: str
    preprocessing: Literal["breast-frame-1"] = "breast-frame-1"
    models: dict[Model, ModelEntry]
    stages: dict[Stage, StageEntry]
    calibrated_on: dict[str, int] = {}
    """How many women of each data set the calibrations and thresholds were fitted on."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if missing := [*(set(Model) - self.models.keys()), *(set(Stage) - self.stages.keys())]:
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        for model, entry in self.models.items():
            if (set(entry.inputs), set(entry.outputs)) != tuple(map(set, SIGNATURES[model])):
                raise ValueError(f"{model} must have the {SIGNATURES[model]}")
        return self

    def content(self) -> bytes:
        return f"{self.model_dump_json(indent=2)}\n".encode()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    sha256: str
    """Of the manifest, and so of every model."""

    @classmethod
    def load(cls, folder: Path = SHIPPED_BUNDLE) -> "Bundle":
        """Read the manifest and check every model against its hash."""
        content = _read(folder / MANIFEST_FILE)
        try:
            bundle = cls(folder, Manifest.model_validate_json(content), hashlib.sha256(content).hexdigest())
        except ValidationError as error:
            first = error.errors()[0]
            fault = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
            raise BundleError(
                f"{folder / MANIFEST_FILE} is no manifest that this version reads: {fault}"
            ) from error
        for model in Model:
            bundle.onnx(model)
        return bundle

    @property
    def reference(self) -> BundleReference:
        return BundleReference(name=self.manifest.name, sha256=self.sha256)

    def canvas(self, model: Model) -> Canvas:
        return self.manifest.models[model].canvas

    def onnx(self, model: Model) -> bytes:
        """The model's file, checked at each reading, since the folder may have changed since `load`."""
        path = model_path(self.folder, model)
        content = _read(path)
        if hashlib.sha256(content).hexdigest() != self.manifest.models[model].sha256:
            raise BundleError(f"{path} does not match its hash in the manifest; copy the bundle again")
        return content


def model_path(folder: Path, model: Model) -> Path:
    return folder / f"{model}.onnx"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"{path} cannot be read ({error.strerror}); name a bundle's folder") from error
