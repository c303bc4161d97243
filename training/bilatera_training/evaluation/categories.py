"""Compares a category stage's classes with the labelled ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from bilatera.stages.common.stage import Stage, Target
from bilatera_training.evaluation.agreement import agreement, confusion, kappa
from bilatera_training.evaluation.scoring import ScoredExam
from bilatera_training.evaluation.statistics import Estimate, numbered


class CategoryFigures(BaseModel):
    classes: list[str]
    women: int
    confusion: list[list[int]]
    """A row for each labelled class, and a column for each predicted one."""
    quadratic_kappa: Estimate


def category_figures(exams: Sequence[ScoredExam], stage: Stage) -> CategoryFigures | None:
    """Measure agreement with the manifest's `density`. Labels that are no class of the stage are left out."""
    classes = [name.lower() for name in stage.categories]
    units = [
        unit
        for exam in exams
        for unit in exam.units(stage)
        if unit.result.category and unit.image.density.lower() in classes
    ]
    if stage.target is not Target.DENSITY or not units:
        return None
    truth = np.array([classes.index(unit.image.density.lower()) for unit in units])
    predicted = np.array([stage.categories.index(unit.result.category) for unit in units])
    women = numbered(unit.image.woman_key for unit in units)
    return CategoryFigures(
        classes=list(stage.categories),
        women=len(set(women)),
        confusion=confusion(truth, predicted, len(classes)),
        quadratic_kappa=agreement(partial(kappa, quadratic=True), truth, predicted, women),
    )
