"""Agreement between two sets of classes. Each metric takes a confusion matrix for every resample at once."""

from collections.abc import Callable

import numpy as np

from bilatera_training.evaluation.statistics import Array, Estimate, estimate


def agreement(metric: Callable[[Array], Array], truth: Array, predicted: Array, women: Array) -> Estimate:
    """Estimate a metric on two arrays of classes, numbered from 0, by resampling women."""
    classes = max(truth.max(), predicted.max()) + 1
    members = np.eye(classes**2)[truth * classes + predicted]
    return estimate(lambda weights: metric((weights @ members).reshape(-1, classes, classes)), women)


def confusion(truth: Array, predicted: Array, classes: int) -> list[list[int]]:
    """The count of each true class, by row, under each predicted one."""
    counts = np.bincount(truth * classes + predicted, minlength=classes**2)
    return [row.tolist() for row in counts.reshape(classes, classes)]


def kappa(confusions: Array, *, quadratic: bool = False) -> Array:
    """Cohen's kappa."""
    apart = np.subtract.outer(*[np.arange(confusions.shape[1])] * 2)
    penalties = apart**2 if quadratic else apart != 0
    by_chance = np.einsum("ri,rj,ij->r", confusions.sum(axis=2), confusions.sum(axis=1), penalties)
    return np.asarray(1 - (confusions * penalties).sum(axis=(1, 2)) * confusions.sum(axis=(1, 2)) / by_chance)


def macro_f1(confusions: Array) -> Array:
    """The mean over the classes that occur."""
    hits = np.diagonal(confusions, axis1=1, axis2=2)
    return np.asarray(np.nanmean(2 * hits / (confusions.sum(axis=1) + confusions.sum(axis=2)), axis=1))


def mcc(confusions: Array) -> Array:
    """Matthews' correlation coefficient, which is 0 where either side has one class alone."""
    truth, predicted, total = confusions.sum(axis=2), confusions.sum(axis=1), confusions.sum(axis=(1, 2))
    covariance = np.trace(confusions, axis1=1, axis2=2) * total - (truth * predicted).sum(axis=1)
    variances = (total**2 - (truth**2).sum(axis=1)) * (total**2 - (predicted**2).sum(axis=1))
    return np.where(variances > 0, covariance / np.sqrt(variances), 0)
