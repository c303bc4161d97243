"""Counts the predictions that an inserted artifact switches, as Mikolajczyk et al. do."""

from dataclasses import dataclass

import numpy as np

from bilatera_training.audit.report import Row
from bilatera_training.evaluation.statistics import Array, Estimate, estimate, mean, share


@dataclass(frozen=True)
class Insertion:
    """The scores of some cases before and after one kind of artifact was inserted, with each of its masks."""

    before: Array
    after: Array
    """(masks, cases). NaN where the case has lost its score, which counts as a switch."""
    threshold: float
    subjects: Array
    positive: Array | None = None

    @property
    def switched(self) -> Estimate:
        changed = np.isnan(self.after) | ((self.after >= self.threshold) != (self.before >= self.threshold))
        return share(changed.ravel(), np.tile(self.subjects, len(changed)))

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

    def _f1(self, predictions: Array) -> Estimate | None:
        """The F1 score, averaged over the masks."""
        if (positive := self.positive) is None:
            return None
        hits, sizes = (predictions & positive).T, (predictions.astype(int) + positive).T
        return estimate(lambda weights: (2 * weights @ hits / (weights @ sizes)).mean(axis=1), self.subjects)
