"""Estimates with 95% intervals from resampling women, since a woman's breasts are not independent.

A statistic takes weights, a row for each resample and a column for each unit, and gives a value a row.
Nothing here imports scipy.stats or scikit-learn, which take as long to load as a study does to screen.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.sparse import csr_array

Array = NDArray[Any]
Statistic = Callable[[Array], Array]

RESAMPLES = 2000
_AT_A_TIME = 100
_FEWEST_WOMEN = 5
"""With fewer women, resampling gives an interval that is far too narrow."""
_MANY_WOMEN = 1000
"""Above this, resamples are drawn in quicker ways that have the same distribution."""
_MOST_WOMEN_CACHED = 20_000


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
        self._women_count = self.women.max(initial=-1) + 1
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
        return self._estimate(lambda counts: self._auc(counts) - other._auc(counts))

    def p_value_over(self, other: "Sample") -> float | None:
        """The two-sided p-value of `auc_over`, from the same resamples."""
        if self.fewest_women < _FEWEST_WOMEN:
            return None
        gains = _resampled(lambda counts: self._auc(counts) - other._auc(counts), _draws(self._women_count))
        tail = min((gains <= 0).sum(), (gains >= 0).sum())
        return min(2 * float(tail + 1) / float(np.isfinite(gains).sum() + 1), 1.0)

    def roc(self) -> list[tuple[float, float]]:
        """Average the sources' ROC curves, so that the area under the result is `auc`."""
        if not self._groups:
            return []
        rates, curves = np.linspace(0, 1, 201), []
        for positives, negatives in self._groups:
            cuts = [np.inf, *np.unique(self.scores[np.concatenate([positives, negatives])])[::-1]]
            false, true = (
                (len(units) - np.sort(self.scores[units]).searchsorted(cuts)) / len(units)
                for units in (negatives, positives)
            )
            curves.append(np.interp(rates, false, true))
        mean = np.average(curves, axis=0, weights=[len(a) * len(b) for a, b in self._groups])
        return [(0, 0), *zip(rates.round(4).tolist(), mean.round(4).tolist(), strict=True)]

    def threshold(self, specificity: float) -> float:
        """The lowest threshold with this specificity."""
        return lowest_threshold(self.scores[~self.positive], specificity)

    def _estimate(self, statistic: Statistic) -> Estimate:
        found = _estimate(statistic, np.ones(self._women_count, int))
        return found if self.fewest_women >= _FEWEST_WOMEN else Estimate(value=found.value)

    @cached_property
    def _ranks(self) -> list[tuple[csr_array, csr_array]]:
        """By source, a woman's positives at each positive score, and her negatives below and at each."""

        def by_woman(ranks: Array, units: Array, count: int) -> csr_array:
            return csr_array((np.ones(len(units)), (ranks, self.women[units])), (count, self._women_count))

        found = []
        for positives, negatives in self._groups:
            steps, ranks = np.unique(self.scores[positives], return_inverse=True)
            theirs = self.scores[negatives]
            between = steps.searchsorted(theirs, "left") + steps.searchsorted(theirs, "right")
            found.append(
                (by_woman(ranks, positives, len(steps)), by_woman(between, negatives, 2 * len(steps) + 1))
            )
        return found

    def _auc(self, counts: Array) -> Array:
        won, pairs = np.zeros((2, counts.shape[1]))
        for positives, negatives in self._ranks:
            ours, below = positives @ counts, (negatives @ counts).cumsum(axis=0)
            won += (ours * (below[:-1:2] + below[1::2])).sum(axis=0) / 2
            pairs += ours.sum(axis=0) * below[-1]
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
    names, women = np.unique(women, return_inverse=True)
    return _estimate(lambda counts: statistic(counts.T.astype(int)[:, women]), np.ones(len(names), int))


def _estimate(statistic: Statistic, sizes: Array) -> Estimate:
    """Estimate a statistic of counts, which have a row for each kind of woman and a column a resample.

    `sizes` says how many women there are of each kind.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        if not len(sizes) or np.isnan(value := statistic(sizes[:, None].astype(float))[0]):
            return Estimate()
    if (women := sizes.sum()) < _FEWEST_WOMEN:
        return Estimate(value=value)
    if len(sizes) == women:
        draws = _draws(women)
    else:
        draws = [np.random.default_rng(0).multinomial(women, sizes / women, RESAMPLES).T]
    low, high = np.nanpercentile(_resampled(statistic, draws), (2.5, 97.5))
    return Estimate(value=value, low=low, high=high)


def _resampled(statistic: Statistic, draws: Iterable[Array]) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.concatenate([statistic(counts.astype(float)) for counts in draws])


def _draws(women: int) -> list[Array]:
    """How often each woman is in each resample. Every stage asks for the same draws, so they are cached."""
    return _cached_draws(women) if women <= _MOST_WOMEN_CACHED else _new_draws(women)


def _new_draws(women: int) -> list[Array]:
    rng = np.random.default_rng(0)

    def draw() -> Array:
        if women <= _MANY_WOMEN:
            return rng.multinomial(women, np.full(women, 1 / women), _AT_A_TIME)
        picks = rng.integers(women, size=(_AT_A_TIME, women))
        return np.array([np.bincount(row, minlength=women) for row in picks], np.uint8)

    return [draw().T.astype(np.uint8, order="C") for _ in range(RESAMPLES // _AT_A_TIME)]


_cached_draws = lru_cache(48)(_new_draws)


def mean(values: Array, women: Array) -> Estimate:
    women = np.unique(women, return_inverse=True)[1]
    kinds = np.column_stack([np.bincount(women, values), np.bincount(women)])
    sizes = np.ones(len(kinds), int)
    # Women with the same total over as many units are interchangeable, and a share has few such kinds.
    if len(kinds) > _MANY_WOMEN and len(alike := Counter(map(tuple, kinds.tolist()))) < _AT_A_TIME:
        kinds, sizes = np.array(list(alike)), np.array(list(alike.values()))
    return _estimate(lambda counts: np.divide(*kinds.T @ counts), sizes)


def share(hits: Array, women: Array) -> Estimate:
    return no_narrower_than_wilson(mean(hits, women), len(hits))


def no_narrower_than_wilson(found: Estimate, count: int) -> Estimate:
    """Widen a share's interval to Wilson's, since resampling ten hits out of ten would claim certainty."""
    if found.value is None or found.low is None or found.high is None:
        return found
    low, high = wilson(round(found.value * count), count)
    return Estimate(value=found.value, low=min(found.low, low), high=max(found.high, high))


def wilson(hits: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval of a share."""
    z = NormalDist().inv_cdf(0.975)
    middle, reach = hits + z**2 / 2, z * (hits * (count - hits) / count + z**2 / 4) ** 0.5
    low, high = (middle - reach) / (count + z**2), (middle + reach) / (count + z**2)
    return low if hits else 0.0, high if hits < count else 1.0
