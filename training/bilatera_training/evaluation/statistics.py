"""Estimates with 95% intervals from resampling women, since a woman's breasts are not independent.

A statistic takes weights, a row for each resample and a column for each unit, and gives a value a row.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

Array = NDArray[Any]
Statistic = Callable[[Array], Array]

RESAMPLES = 2000
_AT_A_TIME = 100
_FEWEST_WOMEN = 5
"""With fewer women, resampling gives an interval that is far too narrow."""


class Estimate(BaseModel):
    value: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        if self.value is None:
            return "no cases"
        spec = spec or ".2f"
        bounds = "too few" if self.low is None else f"{self.low:{spec}} to {self.high:{spec}}"
        return f"{self.value:{spec}} ({bounds})"


@dataclass(frozen=True)
class Case:
    """One scored breast or study."""

    score: float
    positive: bool
    woman: tuple[str, str]
    stratum: tuple[str, str]
    density: str = ""


class Sample:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.scores = np.array([case.score for case in cases], float)
        self.positive = np.array([case.positive for case in cases], bool)
        self.women = numbered(case.woman for case in cases)
        strata = numbered(case.stratum for case in cases)
        groups = [
            (here & self.positive, here & ~self.positive) for here in strata == np.unique(strata)[:, None]
        ]
        self._groups = [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in groups if a.any() and b.any()]

    @property
    def fewest_women(self) -> int:
        """The number of women in the smaller class, counting only sources that have both classes."""
        classes = zip(*self._groups, strict=True)
        return min((len(set(self.women[np.concatenate(units)])) for units in classes), default=0)

    def auc(self) -> Estimate:
        """The AUC over pairs from one source. Pooling would reward a model for telling scanners apart."""
        return self._estimate(self._auc)

    def auc_over(self, other: "Sample") -> Estimate:
        """The gain in AUC over other scores of the same cases, by paired resampling."""
        return self._estimate(lambda weights: self._auc(weights) - other._auc(weights))

    def p_value_over(self, other: "Sample") -> float | None:
        """The two-sided p-value of `auc_over`, from the same resamples."""
        if self.fewest_women < _FEWEST_WOMEN:
            return None
        gains = _resampled(lambda weights: self._auc(weights) - other._auc(weights), self.women)
        tail = min((gains <= 0).sum(), (gains >= 0).sum())
        return min(2 * float(tail + 1) / float(np.isfinite(gains).sum() + 1), 1.0)

    def roc(self) -> list[tuple[float, float]]:
        """Average the sources' ROC curves, so that the area under the result is `auc`."""
        if not self._groups:
            return []
        rates, curves = np.linspace(0, 1, 201), []
        for units in map(np.concatenate, self._groups):
            curves.append(np.interp(rates, *roc_curve(self.positive[units], self.scores[units])[:2]))
        mean = np.average(curves, axis=0, weights=[len(a) * len(b) for a, b in self._groups])
        return [(0, 0), *zip(rates.round(4).tolist(), mean.round(4).tolist(), strict=True)]

    def threshold(self, specificity: float) -> float:
        """The lowest threshold with this specificity."""
        return lowest_threshold(self.scores[~self.positive], specificity)

    def _estimate(self, statistic: Statistic) -> Estimate:
        found = estimate(statistic, self.women)
        return found if self.fewest_women >= _FEWEST_WOMEN else Estimate(value=found.value)

    def _auc(self, weights: Array) -> Array:
        won, pairs = np.zeros((2, len(weights)))
        for positives, negatives in self._groups:
            negatives = negatives[np.argsort(self.scores[negatives])]
            below = np.pad(weights[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
            ours, theirs = self.scores[positives], self.scores[negatives]
            beaten = (
                below[:, theirs.searchsorted(ours, "left")] + below[:, theirs.searchsorted(ours, "right")]
            )
            won += (weights[:, positives] * beaten).sum(axis=1) / 2
            pairs += weights[:, positives].sum(axis=1) * below[:, -1]
        return np.asarray(won / pairs)


def lowest_threshold(scores: Array, unflagged: float) -> float:
    """The lowest that leaves this share unflagged. Scores have six decimals, and flag from it upwards."""
    highest_unflagged = np.quantile(scores, unflagged, method="inverted_cdf")
    return min(round(float(highest_unflagged) + 1e-6, 6), 1)


def numbered(keys: Iterable[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def estimate(statistic: Statistic, women: Array) -> Estimate:
    """A percentile interval over the resamples in which the statistic is defined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if not len(women) or np.isnan(value := statistic(np.ones((1, len(women))))[0]):
            return Estimate()
    if len(np.unique(women)) < _FEWEST_WOMEN:
        return Estimate(value=value)
    low, high = np.nanpercentile(_resampled(statistic, women), (2.5, 97.5))
    return Estimate(value=value, low=low, high=high)


def _resampled(statistic: Statistic, women: Array) -> Array:
    rng, (names, women) = np.random.default_rng(0), np.unique(women, return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    drawn = (rng.multinomial(len(names), chances, _AT_A_TIME) for _ in range(RESAMPLES // _AT_A_TIME))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.concatenate([statistic(counts[:, women]) for counts in drawn])


def mean(values: Array, women: Array) -> Estimate:
    return estimate(lambda weights: weights @ values / weights.sum(axis=1), women)


def share(hits: Array, women: Array) -> Estimate:
    return no_narrower_than_wilson(mean(hits, women), len(hits))


def no_narrower_than_wilson(found: Estimate, count: int) -> Estimate:
    """Widen a share's interval to Wilson's, since resampling ten hits out of ten would claim certainty."""
    if found.value is None or found.low is None or found.high is None:
        return found
    low, high = binomtest(round(found.value * count), count).proportion_ci(method="wilson")
    return Estimate(value=found.value, low=min(found.low, low), high=max(found.high, high))
