"""Keeps the error of a stage that cannot flag from costing a study the other stages' results."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bilatera.errors import BilateraError, InputError, one_line
from bilatera.pipeline.running import StageRun
from bilatera.runtime.logs import log
from bilatera.stages.common.reading import NotAssessable, StageOutput
from bilatera.study.stages import BROKE_DOWN
from bilatera.study.views import StoredImage, ViewChoice


@dataclass
class IsolatedRun(StageRun):
    """A run whose error makes its stage not assessable. A validated stage's error must fail the study."""

    error: Exception | None = None

    def prepare(self, image: StoredImage) -> None:
        if not self.error:
            with self._keeping_errors():
                super().prepare(image)

    def read(self, choice: ViewChoice, on_step: Callable[[str], object] = lambda _: None) -> StageOutput:
        if not self.error:
            with self._keeping_errors():
                return super().read(choice, on_step)
        assert self.error
        cause = f"{type(self.error).__name__}: {one_line(self.error)}"
        readings = StageOutput.of_study(NotAssessable(f"{BROKE_DOWN} ({cause})")).readings
        return StageOutput(readings, notes=[f"{self.stage.title} broke down, and has no score ({cause})."])

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # An outage, a lost lease or an unreadable file is no fault of the stage.
            if isinstance(error, BilateraError | OSError) and not isinstance(error, InputError):
                raise
            log(f"the stage {self.stage.name} broke down", logging.WARNING, cause=type(error).__name__)
            self.error = error
