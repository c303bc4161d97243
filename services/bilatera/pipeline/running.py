"""Runs one stage: gives it the images that it declares, and says why a breast has none."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from bilatera.errors import InputError
from bilatera.imaging.breast import DETAIL_MM, Breast
from bilatera.imaging.types import Side
from bilatera.stages.common.models import ModelSet, check_unit_range
from bilatera.stages.common.reading import NotAssessable, Reading, StageOutput
from bilatera.stages.common.stage import Kind, Scope, Stage, StageInput, Views
from bilatera.study.views import Mammogram, StoredImage, ViewChoice


@dataclass
class StageRun:
    """One stage's work on one study. Stages share no state, so none can change another's score."""

    stage: Stage
    models: ModelSet
    _prepared: dict[Mammogram, Any] = field(default_factory=dict)
    _finer: dict[tuple[Mammogram, float], Breast] = field(default_factory=dict)

    def prepare(self, image: StoredImage) -> None:
        """Take from a newly decoded image whatever the stage needs beyond the breast at `DETAIL_MM`."""
        mammogram = image.mammogram
        if not self.stage.resolves(mammogram):
            return
        if self.stage.prepare:
            self._prepared[mammogram] = self.stage.prepare(image)
            return
        canvases = [self.models.layouts[model].canvas for model in self.stage.models]
        for spacing_mm in {canvas.spacing_mm for canvas in canvases if canvas}:
            if max(spacing_mm, min(image.spacing_mm)) < DETAIL_MM:
                # Refusing the image here would take it from the other stages too.
                with suppress(InputError):
                    self._finer[mammogram, spacing_mm] = image.breast(spacing_mm)

    def read(self, choice: ViewChoice, on_step: Callable[[str], object] = lambda _: None) -> StageOutput:
        """Run the stage. The output has an entry for both sides, and each reading names its images."""
        images, reasons = self._images(choice)
        # One suspicion score for the study would also clear a breast that the stage never saw.
        if self.stage.scope is Scope.STUDY and len(images) < (2 if self.stage.kind is Kind.SUSPICION else 1):
            return StageOutput.of_study(NotAssessable("; ".join(dict.fromkeys(reasons.values()))))
        if not images:
            return StageOutput({side: NotAssessable(reasons[side]) for side in Side})
        on_step(self.stage.first_step or self.stage.name)
        output = self.stage.run(StageInput(images, choice, self.models, self._prepared, self._finer, on_step))
        readings = {}
        for side in Side:
            reading = output.readings.get(side) or NotAssessable(reasons[side])
            if isinstance(reading, Reading):
                numbers = [reading.score, *reading.values.values()]
                check_unit_range(numbers, f"a number from the {self.stage.name} stage")
            if isinstance(reading, Reading) and reading.image_ids is None:
                sides = images if self.stage.scope is Scope.STUDY else [side]
                reading = replace(reading, image_ids=[choice.ids[m] for one in sides for m in images[one]])
            readings[side] = reading
        return replace(output, readings=readings)

    def _images(self, choice: ViewChoice) -> tuple[dict[Side, Sequence[Mammogram]], dict[Side, str]]:
        """Each side's images, or else the reason why it has none."""
        chosen, lacking = _chosen(self.stage.views, choice)
        images: dict[Side, Sequence[Mammogram]] = {}
        reasons = dict(lacking)
        for side, views in chosen.items():
            if fine := [mammogram for mammogram in views if self.stage.resolves(mammogram)]:
                images[side] = fine
            else:
                reasons[side] = (
                    f"its images are too coarse: pixels of {self.stage.coarsest_mm:g} mm are needed"
                )
        return images, reasons


def _chosen(
    views: Views, choice: ViewChoice
) -> tuple[Mapping[Side, Sequence[Mammogram]], Mapping[Side, str]]:
    if views is Views.TISSUE:
        return choice.tissue_views, choice.no_tissue_view
    if views is Views.AXILLA:
        return choice.axilla_views, choice.no_axilla_view
    if choice.pairs:
        return {side: [pair[side] for pair in choice.pairs.values()] for side in Side}, {}
    return {}, dict.fromkeys(Side, f"no left-right pair to compare: {'; '.join(choice.no_pair.values())}")
