"""What counterfactual insertion does to a model's answers, as Mikolajczyk et al. count it."""

from dataclasses import dataclass

import numpy as np

from bilatera_training.audit.report import Row
from bilatera_training.evaluation.statistics import Array, Estimate, estimate, mean, share


@dataclass(frozen=True)
class Insertion:
    """One kind of artifact, in the same cases under each of its masks."""

    before: Array
    after: Array
    """(masks, cases). NaN where the case has lost its score, which counts as a switch."""
    threshold: float
    subjects: Array
    positive: Array | None = None

    @property
    def switched(self) -> Estimate:
        calls = np.isnan(self.after) | ((self.after >= self.threshold) != (self.before >= self.threshold))
        return share(calls.ravel(), np.tile(self.subjects, len(calls)))

    def row(self) -> Row:
        was, now, scored = self.before >= self.threshold, self.after >= self.threshold, ~np.isnan(self.after)
        shifts, subjects = np.abs(self.after - self.before)[scored], np.broadcast_to(self.subjects, now.shape)
        return {
            "insertions": self.after.size,
            "mean shift": mean(shifts, subjects[scored]),
            "median shift": float(np.median(shifts)) if shifts.size else None,
            "largest shift": float(shifts.max()) if shifts.size else None,
            "to positive": int((now & ~was).sum()),
            "to negative": int((was & ~now & scored).sum()),
            "score lost": int((~scored).sum()),
            "switched": self.switched,
            "F1 before": self._f1(was[None]),
            "F1 after": self._f1(now),
        }

    def _f1(self, calls: Array) -> Estimate | None:
        """The mean over the masks."""
        if (positive := self.positive) is None:
            return None
        hits, sizes = (calls & positive).T, (calls.astype(int) + positive).T
        return estimate(lambda weights: (2 * weights @ hits / (weights @ sizes)).mean(axis=1), self.subjects)
