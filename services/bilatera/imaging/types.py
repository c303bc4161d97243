"""The array types, sides and views that every package shares."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Side(StrEnum):
    """The woman's side, spelled as in ImageLaterality."""

    LEFT = "L"
    RIGHT = "R"

    @property
    def other(self) -> "Side":
        return Side.RIGHT if self is Side.LEFT else Side.LEFT


class View(StrEnum):
    """A standard screening view."""

    CC = "CC"
    MLO = "MLO"
