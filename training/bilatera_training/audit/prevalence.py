"""Whether a generator has amplified its data's artifacts: prevalence, correlation and predictive power."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from bilatera.errors import InputError
from bilatera.intake.table import read_table
from bilatera_training.audit.report import Row, Section
from bilatera_training.data import cells
from bilatera_training.evaluation.statistics import Array, Estimate, wilson

_FOLDS = 4
_KEYS = ("image", "source", "class")


@dataclass(frozen=True)
class Annotated:
    """A table of images: each array has an entry for each image."""

    sources: Array
    classes: Array
    artifacts: Mapping[str, Array]


def read_annotations(path: Path) -> Annotated:
    rows = read_table(path, _KEYS)
    names = [
        name for name in dict.fromkeys(name for row in rows for name in row.cells) if name not in ("", *_KEYS)
    ]
    if not names:
        raise InputError(f"{path.name} needs rows, and a column of yes and no for each artifact; add them")
    images: dict[tuple[str, str, str], tuple[object, ...]] = {}
    for row in rows:
        if empty := [column for column in (*_KEYS, *names) if not row[column]]:
            raise InputError(f"{row.place}: {empty[0]} is empty; fill in every cell")
        facts = row["class"].casefold(), *(cells.flag(row, name) for name in names)
        if (
            images.setdefault((row["source"].casefold(), row["class"].casefold(), row["image"]), facts)
            != facts
        ):
            raise InputError(f"{row.place}: image {row['image']} is listed twice, differently; keep one row")
    keys = sorted(images)
    classes, *flags = map(np.array, zip(*(images[key] for key in keys), strict=True))
    if len(kinds := np.unique(classes)) != 2:
        raise InputError(f"{path.name} has the classes {', '.join(kinds[:5])}; give it exactly two")
    return Annotated(
        np.array([key[0] for key in keys]), classes, dict(sorted(zip(names, flags, strict=True)))
    )


def predictive_power(feature: Array, labels: Array) -> float | None:
    """The predictive power score: a one-feature tree's cross-validated F1, scaled from a naive guess to 1."""
    if len(labels) < _FOLDS:
        return None
    # Sorting first keeps the folds from depending on the order of a table's rows.
    order, rng = np.lexsort((feature, labels)), np.random.default_rng(0)
    feature, labels, folds = feature[order], labels[order], KFold(_FOLDS, shuffle=True, random_state=0)
    kinds, counts = np.unique(labels, return_counts=True)
    ours, *naive = (
        f1_score(labels, guesses, average="weighted")
        for guesses in (
            cross_val_predict(DecisionTreeClassifier(), feature[:, None], labels, cv=folds),
            np.full(len(labels), kinds[counts.argmax()]),
            rng.permutation(labels),
        )
    )
    return normalised_power(ours, max(naive))


def normalised_power(f1: float, baseline: float) -> float:
    return max(0.0, (f1 - baseline) / (1 - baseline)) if baseline < 1 else 0.0


def prevalence(table: Annotated) -> list[Section]:
    second = np.unique(table.classes)[-1]
    pairs: list[Row] = [
        {
            "source": source,
            "artifact": a,
            "with": b,
            "correlation": _correlation(*(table.artifacts[n][here] for n in (a, b))),
        }
        for source, here in _sources(table)
        for a, b in combinations(table.artifacts, 2)
    ]
    by_class: list[Row] = [
        {"source": source, "artifact": name}
        | {
            f"share in {kind}": _share(found[here & (table.classes == kind)])
            for kind in np.unique(table.classes)
        }
        | {
            f"correlation with {second}": _correlation(found[here], table.classes[here] == second),
            "predictive power": predictive_power(found[here], table.classes[here]),
            "images": int(here.sum()),
        }
        for source, here in _sources(table)
        for name, found in table.artifacts.items()
    ]
    method = "Intervals are Wilson's and Fisher's, and take the images to be independent."
    sections = [Section(title="Artifacts by class", method=method, rows=by_class)]
    if pairs:
        sections.append(Section(title="Artifacts with each other", rows=pairs))
    return sections


def _sources(table: Annotated) -> Iterator[tuple[str, Array]]:
    return ((str(source), table.sources == source) for source in np.unique(table.sources))


def _share(found: Array) -> Estimate:
    if not len(found):
        return Estimate()
    low, high = wilson(int(found.sum()), len(found))
    return Estimate(value=found.mean(), low=low, high=high)


def _correlation(first: Array, second: Array) -> Estimate | None:
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    found = pearsonr(first.astype(float), second.astype(float))
    low, high = found.confidence_interval()
    return Estimate(value=found.statistic, low=low, high=high)
