"""The stage protocol: what a stage declares, and what it is given to read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Side
from bilatera.stages.common.models import ModelSet
from bilatera.stages.common.reading import StageOutput
from bilatera.study.views import Mammogram, StoredImage, ViewChoice

BREAST_FRAME = "breast-frame-1"
"""The version of the preprocessing in `imaging/`. Raise it when a change there moves the golden scores."""


class Kind(StrEnum):
    """What a stage's score means."""

    SUSPICION = "suspicion"
    """Higher is more suspicious. The stage flags once it is validated."""
    CATEGORY = "category"
    """A place on a scale of ordered classes, such as density. The stage never flags."""


class Scope(StrEnum):
    """What one score covers."""

    BREAST = "breast"
    STUDY = "study"


class Views(StrEnum):
    """The images that a stage reads. `study.views` chooses them."""

    TISSUE = "tissue"
    """Every exposure that shows no implant."""
    PAIRS = "pairs"
    """One left and one right image of each view, taken with the same technique."""
    AXILLA = "axilla"
    """Every full MLO view, with or without an implant."""


class Target(StrEnum):
    """The column of a labelled manifest that a stage is evaluated against."""

    CANCER = "cancer"
    NODES = "nodes"
    CALCIFICATIONS = "calcifications"
    DENSITY = "density"


class Code(NamedTuple):
    """A DICOM coded concept (PS3.3 section 8)."""

    value: str
    scheme: str
    meaning: str


DENSITY_FINDING = Code("129793001", "SCT", "Mammography breast density")
"""CID 6014's term for a mass, a focal asymmetry or any other dense region."""


class Signature(NamedTuple):
    """The names of a model's tensors. Each is float32 with the batch first; the bundle gives the sizes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class StageInput:
    """One study, as one stage may read it."""

    images: Mapping[Side, Sequence[Mammogram]]
    """The images that meet the stage's `views` and `coarsest_mm`. A side with none is absent."""
    choice: ViewChoice
    models: ModelSet
    prepared: Mapping[Mammogram, Any] = field(default_factory=dict)
    """What the stage's `prepare` returned for each image."""
    finer: Mapping[tuple[Mammogram, float], Breast] = field(default_factory=dict)
    """By image and spacing: the breasts for canvases finer than `DETAIL_MM`, if there is no `prepare`."""
    on_step: Callable[[str], object] = lambda _: None
    scores_only: bool = False
    """Whether the caller wants nothing but the scores, so that the stage may leave out other work."""

    def canvas(self, model: str) -> Canvas:
        """The model's canvas, made coarser if any breast of the study would not fit on it."""
        return self.models.canvas(model).holding(m.breast.extent_mm for m in self.choice.ids)

    def frames(self, model: str, mammograms: Iterable[Mammogram] | None = None) -> dict[Mammogram, Frame]:
        """Put some images, or all of `images`, on the model's canvas."""
        canvas, spacing_mm = self.canvas(model), self.models.canvas(model).spacing_mm
        if mammograms is None:
            mammograms = (m for views in self.images.values() for m in views)
        return {m: self.finer.get((m, spacing_mm), m).frame(canvas) for m in mammograms}


@dataclass(frozen=True, kw_only=True)
class Stage:
    """All that the rest of Bilatera knows of a stage."""

    name: str
    """Names its columns, maps and metrics."""
    title: str
    description: str
    """One sentence for the report."""
    models: Mapping[str, Signature]
    """By name. Each is a file `<name>.onnx` in a bundle, and belongs to this stage alone."""
    run: Callable[[StageInput], StageOutput]
    """Called only if a side has images; for a suspicion score of the whole study, only if both have."""
    finding: str = ""
    """What a flag is called. It defaults to the title."""
    occult_finding: str = ""
    """What a flag is called after a validation on cancers that readers did not see, if that differs."""
    code: Code = DENSITY_FINDING
    kind: Kind = Kind.SUSPICION
    scope: Scope = Scope.BREAST
    categories: tuple[str, ...] = ()
    """The classes that its readings name, lowest first."""
    values: tuple[str, ...] = ()
    """The names of any further numbers in its readings."""
    views: Views = Views.TISSUE
    coarsest_mm: float | None = None
    """An image with larger pixels is not assessable."""
    target: Target | None = Target.CANCER
    preprocessing: str = BREAST_FRAME
    """Change it with any change that moves the stage's scores. Its validations then lapse."""
    prepare: Callable[[StoredImage], Any] | None = None
    """Takes what the stage needs from an image's stored pixels, which are held only during this call."""
    first_step: str = ""
    """The progress step that `run` begins with, if that is not the stage's name."""

    def resolves(self, mammogram: Mammogram) -> bool:
        """Whether the image's pixels are small enough for this stage."""
        return self.coarsest_mm is None or max(mammogram.breast.stored_spacing_mm) <= self.coarsest_mm + 1e-6
