"""Compares a stage's class for each axilla with the reference, and with each reader."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from bilatera.stages.common.marks import PEAK
from bilatera_training.data.manifest import Nodes
from bilatera_training.evaluation.agreement import agreement, confusion, kappa, macro_f1, mcc
from bilatera_training.evaluation.scoring import ScoredBreast
from bilatera_training.evaluation.statistics import Array, Estimate, estimate, numbered


class NodeFigures(BaseModel):
    classes: list[Nodes]
    confusion: list[list[int]]
    """A row for each class of the reference, and a column for each of the stage."""
    macro_f1: Estimate
    mcc: Estimate
    axillae_with_readers: int
    kappa_by_reader: list[Estimate]
    icc: Estimate
    """The intraclass correlation of the stage and all readers."""


def node_figures(breasts: Sequence[ScoredBreast]) -> NodeFigures | None:
    if not (labelled := [breast for breast in breasts if breast.case]):
        return None
    rows = [(_predicted(b), b.image.nodes, *b.image.nodes_by_reader) for b in labelled]
    if any(Nodes.NOT_SUSPICIOUS in row for row in rows):
        classes = [Nodes.NOT_SUSPICIOUS, Nodes.SUSPICIOUS]
    else:
        classes = [Nodes.NONE, Nodes.BENIGN, Nodes.SUSPICIOUS]
    ranks = [[classes.index(label) if label in classes else 0 for label in row] for row in rows]
    women = numbered(breast.image.woman_key for breast in labelled)
    predicted, truth = np.array([row[:2] for row in ranks]).T
    read = [number for number, row in enumerate(ranks) if row[2:]]
    ratings = np.array([[ranks[number][0], *ranks[number][2:]] for number in read])
    return NodeFigures(
        classes=classes,
        confusion=confusion(truth, predicted, len(classes)),
        macro_f1=agreement(macro_f1, truth, predicted, women),
        mcc=agreement(mcc, truth, predicted, women),
        axillae_with_readers=len(read),
        kappa_by_reader=[agreement(kappa, one, ratings[:, 0], women[read]) for one in ratings.T[1:]],
        icc=estimate(partial(icc, ratings), women[read]),
    )


def icc(ratings: Array, weights: Array) -> Array:
    """ICC(2,1) of Shrout and Fleiss: absolute agreement of single raters. A row of `ratings` is a subject."""
    subjects, raters = weights.sum(axis=1), ratings.shape[1]
    by_rater = weights @ ratings / subjects[:, None]
    grand = by_rater.mean(axis=1)
    offset = subjects * raters * grand**2
    between_subjects = raters * weights @ ratings.mean(axis=1) ** 2 - offset
    between_raters = subjects * (by_rater**2).sum(axis=1) - offset
    rest = weights @ (ratings**2).sum(axis=1) - offset - between_subjects - between_raters
    rows, columns = between_subjects / (subjects - 1), between_raters / (raters - 1)
    error = rest / (subjects - 1) / (raters - 1)
    return np.asarray((rows - error) / (rows + (raters - 1) * error + raters * (columns - error) / subjects))


def _predicted(breast: ScoredBreast) -> Nodes:
    marks = [mark for mark in breast.result.marks if mark.label != PEAK]
    if not marks:
        return Nodes.NONE
    return Nodes.BENIGN if all(mark.benign for mark in marks) else Nodes.SUSPICIOUS
