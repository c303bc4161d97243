"""What the stages need from whatever runs the models."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Protocol

from bilatera.imaging.types import Image
from bilatera.inference.bundle import Bundle
from bilatera.inference.signatures import Model

Tensors = Mapping[str, Image]
"""One example's inputs or outputs by name, with no batch axis."""


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class Runner(Protocol):
    @property
    def bundle(self) -> Bundle: ...

    def run(self, model: Model, examples: Sequence[Tensors]) -> list[Tensors]:
        """The outputs for each example, in order. How they are batched is the runner's affair."""
