"""The AUC as this project counts it: over pairs of breasts from one data set and scanner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000


def stratified_auc(scores: NDArray[Any], cancer: NDArray[np.bool_], strata: NDArray[Any]) -> float:
    """Pooling sources would reward a model for telling scanners apart, since their cancer rates differ."""
    won = pairs = 0.0
    for stratum in np.unique(strata):
        here = strata == stratum
        margins = scores[here & cancer][:, None] - scores[here & ~cancer]
        won += (np.sign(margins).sum() + margins.size) / 2
        pairs += margins.size
    return won / pairs if pairs else float("nan")


def auc_interval(
    scores: NDArray[Any], cancer: NDArray[np.bool_], strata: NDArray[Any], women: NDArray[Any]
) -> tuple[float, float]:
    """The 95% percentile interval from resampling women, since a woman's breasts are not independent."""
    rng = np.random.default_rng(0)
    breasts = [np.flatnonzero(women == woman) for woman in np.unique(women)]
    aucs = []
    for _ in range(_RESAMPLES):
        drawn = np.concatenate([breasts[index] for index in rng.integers(len(breasts), size=len(breasts))])
        aucs.append(stratified_auc(scores[drawn], cancer[drawn], strata[drawn]))
    low, high = np.nanpercentile(aucs, (2.5, 97.5))
    return float(low), float(high)
