"""The paper's table: each classifier's AUC among the women whose simulated images have an artifact."""

from collections.abc import Mapping, Sequence

import numpy as np

from bilatera.imaging.artifacts import ArtifactKind
from bilatera_training.audit.artifacts import Survey
from bilatera_training.audit.report import Row, Section
from bilatera_training.evaluation.statistics import Case, Sample


def impact(scored: Mapping[str, Sequence[Case]], found: Survey) -> Section:
    """Compare each classifier with the last, as the paper does with the simulated-only one."""
    rows, tested = list[Row](), dict[int, float]()
    for kind in (None, *ArtifactKind):
        women = {example.woman_key for example, kinds in found.kinds.items() if kind in (None, *kinds)}
        samples = {name: Sample([c for c in cases if c.woman in women]) for name, cases in scored.items()}
        *_, last = samples.values()
        for name, sample in samples.items():
            p = None if sample is last else sample.p_value_over(last)
            if kind and p is not None:
                tested[len(rows)] = p
            rows.append(
                {
                    "artifact": kind or "all women",
                    "classifier": name,
                    "with cancer": int(sample.positive.sum()),
                    "without": int((~sample.positive).sum()),
                    "AUC": sample.auc(),
                    "less the last": None if sample is last else sample.auc_over(last),
                    "p": p,
                    "p after Holm": None,
                }
            )
    for number, adjusted in zip(tested, holm(list(tested.values())), strict=True):
        rows[number]["p after Holm"] = adjusted
    method = "By breast, with a paired bootstrap over women. Holm-Bonferroni covers all the artifacts' tests."
    return Section(title="The classifiers within each artifact's cases", method=method, rows=rows)


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(p), 1) for p in stepped[np.argsort(order)]]
