"""Breasts beside the woman's other breast, and cancers matched with controls, for the fused classifier."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from numpy.random import Generator

from bilatera.imaging.types import Side, View
from bilatera_training.data.augment import pick
from bilatera_training.data.manifest import Example, Label

Views = Mapping[View, Example]


@dataclass(frozen=True)
class Case:
    """One breast, and her other breast's matching views where the set has them."""

    views: Views
    other: Views

    @property
    def first(self) -> Example:
        return next(iter(self.views.values()))


class Cases:
    def __init__(self, exams: Iterable[Mapping[Side, Views]]) -> None:
        cases = []
        for exam in exams:
            for side, views in exam.items():
                other = {view: e for view, e in exam.get(side.other, {}).items() if view in views}
                cases.append(Case({view: views[view] for view in other} or views, other))
        self.normal = [case for case in cases if case.other and case.first.label is Label.NORMAL]
        self._controls = defaultdict(list)
        for case in cases:
            if case.other and case.first.label.clear:
                for view in case.views:
                    self._controls[case.first.stratum, view].append(case)
        self.cancers = [
            case
            for case in cases
            if case.first.label is Label.CANCER
            and all(self._controls[case.first.stratum, view] for view in case.views)
        ]

    def matched(self, case: Case, rng: Generator) -> tuple[Case, Case, list[View]]:
        """The case, a control that matches it in all else, and the views to show of both.

        They share the scanner, the views and the kind of comparison, so none of these tells the
        label. Many women with cancer come without their other breast: both are then compared with
        another woman's.
        """
        views = list(case.views) if rng.random() < 0.5 else [pick(list(case.views), rng)]
        controls = [c for c in self._controls[case.first.stratum, views[0]] if c.views.keys() >= set(views)]
        if not controls:
            views = views[:1]
            controls = self._controls[case.first.stratum, views[0]]
        control = pick(controls, rng)
        if not case.other:
            unrelated = [c for c in controls if c.first.woman_key != control.first.woman_key] or controls
            case, control = (Case(c.views, pick(unrelated, rng).other) for c in (case, control))
        return case, control, views
