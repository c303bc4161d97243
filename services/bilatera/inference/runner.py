"""The protocol of whatever runs a bundle's models."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from bilatera.inference.bundle import Bundle
from bilatera.stages.common.models import ModelSet
from bilatera.stages.common.models import Tensors as Tensors


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class Runner(Protocol):
    @property
    def bundle(self) -> Bundle: ...

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        """Return the outputs for each example, in order. The runner decides how they are batched."""


def model_set(runner: Runner) -> ModelSet:
    """The runner's models, as a stage calls them."""
    return ModelSet(runner.bundle.manifest.models, runner.run)
