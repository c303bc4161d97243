"""The schema of a model card: data alone, which says how to feed a model and how to read it."""

from typing import Annotated, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from bilatera.stages.common.stage import Kind, Scope, Target

Activation = Literal["none", "sigmoid", "softmax"]
Layout = Literal["CHW", "HWC", "VCHW", "CVHW", "VHW"]
"""An input's axes after the batch: channels, height, width and views. In VHW, views' channels are joined."""

_SIDED_VIEWS = ("L-CC", "R-CC", "L-MLO", "R-MLO")
_VIEWS = ("CC", "MLO")

_Word = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$", max_length=16)]
_Text = Annotated[str, Field(max_length=300)]
_Length = Annotated[int, Field(ge=8, le=8192)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Selection(_Table):
    """A part of one of the model's outputs."""

    output: str | None = None
    """The first output by default."""
    index: Annotated[int, Field(ge=0)] | None = None
    """Which of its numbers, or of a map's channels."""
    activation: Activation | None = None
    """The card's by default."""


class NamedSelection(_Table):
    """One of the model's outputs, with a name for each of its numbers."""

    names: Annotated[tuple[_Word, ...], Field(min_length=1, max_length=32)]
    output: str | None = None
    activation: Activation | None = None


def _table(short: object) -> object:
    """Expand the short forms: an output's name, an index, or a list of names."""
    key = {str: "output", int: "index", list: "names"}.get(type(short))
    return {key: short} if key else short


def _by_channel(numbers: object) -> object:
    return numbers if isinstance(numbers, list | tuple) else [numbers]


class Outputs(_Table):
    score: Annotated[Selection | None, BeforeValidator(_table)] = None
    map: Annotated[Selection | None, BeforeValidator(_table)] = None
    classes: Annotated[NamedSelection | None, BeforeValidator(_table)] = None
    """Ordered classes, lowest first. Without a `score`, they make a category stage."""
    values: Annotated[NamedSelection | None, BeforeValidator(_table)] = None
    """Further numbers to report, such as yearly risks."""


class Card(_Table):
    """docs/own-models.md explains each key."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=32)]
    licence: Annotated[_Text, Field(min_length=1, validation_alias=AliasChoices("licence", "license"))]
    title: Annotated[str, Field(max_length=40)] = ""
    description: _Text = ""
    finding: Annotated[str, Field(max_length=40)] = ""
    training_data: _Text = ""
    target: Target | None = None

    size: tuple[_Length, _Length]
    views: Literal["each"] | tuple[str, ...] = "each"
    coarsest_mm: Annotated[float, Field(gt=0)] | None = None
    intensity: Literal["voi", "min-max"] = "voi"
    crop: Literal["none", "breast"] = "none"
    chest_wall: Literal["stored", "left", "right"] = "stored"
    fit: Literal["stretch", "pad", "window"] = "stretch"
    interpolation: Literal["area", "linear", "antialiased"] = "area"
    scale: Annotated[float, Field(gt=0)] = 1.0
    mean: Annotated[tuple[float, ...], BeforeValidator(_by_channel)] = (0.0,)
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(_by_channel)] = (1.0,)
    standardize: bool = False
    channels: Annotated[int, Field(ge=1, le=4)] = 1
    layout: Layout | None = None
    """Found from the model's shape where that leaves no doubt."""
    activation: Activation = "none"
    pool: Literal["mean", "max"] = "mean"
    outputs: Outputs = Outputs()

    @property
    def view_names(self) -> tuple[str, ...]:
        """The views that the model takes at once. Empty if it takes one image at a time."""
        return () if self.views == "each" else self.views

    @property
    def scope(self) -> Scope:
        return Scope.STUDY if set(self.view_names) & set(_SIDED_VIEWS) else Scope.BREAST

    @property
    def kind(self) -> Kind:
        return Kind.CATEGORY if self.outputs.classes and not self.outputs.score else Kind.SUSPICION

    @property
    def value_names(self) -> tuple[str, ...]:
        """The names of the classes' probabilities, then of the further values."""
        return tuple(name for one in (self.outputs.classes, self.outputs.values) if one for name in one.names)

    def settings_json(self) -> str:
        """The keys that bear on a score."""
        words = {"name", "licence", "title", "description", "finding", "training_data"}
        return self.model_dump_json(exclude=words, exclude_defaults=True)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        views = self.view_names
        # A score for the study must have seen both breasts.
        of_study = set(views) <= set(_SIDED_VIEWS) and {view[0] for view in views} == {"L", "R"}
        if self.views != "each" and (
            len(set(views)) < len(views) or not (of_study or set(views) == set(_VIEWS))
        ):
            raise ValueError(
                f'views must be "each", a list of CC and MLO, or a list out of {", ".join(_SIDED_VIEWS)} '
                "with both sides"
            )
        if {len(self.mean), len(self.std)} - {1, self.channels}:
            raise ValueError(
                f"mean and std must each be one number, or one for each of {self.channels} channels"
            )
        if self.standardize and (self.mean, self.std) != ((0,), (1,)):
            raise ValueError("give standardize, or mean and std, but not both")
        if max(self.mean) > self.scale:
            raise ValueError(
                f"mean is {max(self.mean):g}, but pixels run from 0 to {self.scale:g}; give their top "
                "value as scale, such as 255 or 65535"
            )
        if self.outputs.classes and len(self.outputs.classes.names) < 2:
            raise ValueError("outputs.classes needs at least two names")
        taken = {"flag", "standing", "category", "score", "call", "left", "right"}
        if len(set(self.value_names) - taken) < len(self.value_names):
            raise ValueError(
                f"classes and values need names that differ, and none of {', '.join(sorted(taken))}"
            )
        return self
