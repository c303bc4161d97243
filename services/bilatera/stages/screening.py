"""What `screen_study` gives back: the result, and the pictures that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera.v1.result_pb2 import StudyResult


@dataclass(frozen=True)
class Layer:
    """Values that lie over one image.

    A layer named after a stage is its map, in 0..1. `simulated` is the view as simulated from the
    other breast. `rcdt_real` and `rcdt_simulated` compare it with the other breast and with the
    simulation: they lie in -1..1, and are positive where this breast is denser.
    """

    name: str
    image_id: str
    values: Image
    """Of any size; they cover the whole of the frame's canvas."""
    frame: Frame

    @property
    def file(self) -> str:
        """Where a stage's map is kept, relative to the study's folder."""
        return f"maps/{self.name}-{self.image_id}.png"


@dataclass(frozen=True)
class Screening:
    """A refused or failed study has a result alone."""

    result: StudyResult
    breasts: Mapping[str, Breast] = field(default_factory=dict)
    """Every used image, by its id."""
    layers: tuple[Layer, ...] = ()
