"""The release gate: the limits that a new bundle's audit must meet."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from bilatera.imaging.artifacts import ArtifactKind
from bilatera.inference.bundle import Bundle
from bilatera_training.audit.artifacts import Survey
from bilatera_training.audit.report import Row, Section
from bilatera_training.audit.shortcuts import Shortcut
from bilatera_training.audit.switches import Insertion
from bilatera_training.evaluation.statistics import Estimate
from bilatera_training.experiments.simulation import L1_GAIN, POWER, SSIM_GAIN

_MOST_SWITCHED_INSIDE = 0.03
_MOST_WITH_AN_ARTIFACT = 0.1
_LEAST_POWER = 0.4


def gate(*checks: Iterable[Row]) -> Section:
    method = "Each limit is on the value, not on its interval. A check that had no cases fails."
    return Section(title="Limits", method=method, rows=list(chain(*checks)))


def stage_checks(bundle: Bundle, insertions: Mapping[tuple[str, Shortcut], Insertion]) -> Iterator[Row]:
    """How often a shortcut switches the prediction of each stage that can flag."""
    for stage in (name for name, stage in bundle.stages.items() if stage.can_flag):
        for kind in Shortcut:
            name = f"{stage}: predictions switched by a {kind}"
            switched = insertions[stage, kind].switched if (stage, kind) in insertions else Estimate()
            yield _below(name, switched, _MOST_SWITCHED_INSIDE) if kind.inside else _none(name, switched)


def simulator_checks(found: Survey, simulation: Mapping[str, Estimate]) -> Iterator[Row]:
    """The simulator's artifacts, and its likeness to real breasts."""
    for artifact in ArtifactKind:
        yield _below(f"simulated images with {artifact}", found.incidence(artifact), _MOST_WITH_AN_ARTIFACT)
    yield _below(L1_GAIN, simulation[L1_GAIN], 0)
    yield _above(SSIM_GAIN, simulation[SSIM_GAIN], 0)
    for name in POWER:
        yield _above(name, simulation[name], _LEAST_POWER)


def _below(name: str, found: Estimate, limit: float) -> Row:
    return _row(name, found, f"under {limit:g}", found.value is not None and found.value < limit)


def _above(name: str, found: Estimate, limit: float) -> Row:
    return _row(name, found, f"over {limit:g}", found.value is not None and found.value > limit)


def _none(name: str, found: Estimate) -> Row:
    return _row(name, found, "none", found.value == 0)


def _row(name: str, found: Estimate, limit: str, passed: bool) -> Row:
    return {"check": name, "found": found, "limit": limit, "passed": passed}
