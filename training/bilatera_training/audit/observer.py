"""The channelised Hotelling observer with Laguerre-Gauss channels, for a signal in a patch's middle."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import eval_laguerre, ndtri

from bilatera.errors import InputError
from bilatera_training.evaluation.statistics import Array, Case, Estimate, Sample, no_narrower_than_wilson

CHANNELS = 8
FEWEST_PATCHES = 24


@dataclass(frozen=True)
class Observation:
    present: Array
    """Each signal-present patch's score, from the template that was fitted on the other half."""
    absent: Array
    halves: tuple[Array, Array]
    """The half, 0 or 1, of each present and each absent patch."""
    widths: list[float]
    """The channels' width that was fitted for each half, in pixels."""
    fraction_correct: Estimate

    @property
    def detectability(self) -> Estimate:
        """The index d'. Fractions are clipped half a trial from 0 and 1, to keep it finite."""
        edge = 0.5 / len(self.present)
        fractions = self.fraction_correct.model_dump(exclude_none=True)
        return Estimate(**{k: 2**0.5 * ndtri(np.clip(v, edge, 1 - edge)) for k, v in fractions.items()})


def laguerre_gauss(shape: tuple[int, ...], centre: Array, width: float, count: int) -> Array:
    """The Laguerre-Gauss channels as a matrix, with a row for each pixel and a column for each channel."""
    rows, columns = np.indices(shape)
    x = (2 * np.pi * ((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) / width**2).reshape(-1, 1)
    return np.asarray(2**0.5 / width * np.exp(-x / 2) * eval_laguerre(np.arange(count), x))


def observe(
    present: Array, absent: Array, *, groups: Array | None = None, channels: int = CHANNELS
) -> Observation:
    """Fit on each half and score the other. Patches with one index, or of one group, stay together."""
    _check(present, absent)
    units = [np.arange(len(stack)) if groups is None else groups for stack in (present, absent)]
    halves = units[0] % 2, units[1] % 2
    if min(np.bincount(half, minlength=2).min() for half in halves) < FEWEST_PATCHES // 2:
        raise InputError(f"the observer takes {FEWEST_PATCHES} patches of each kind or more; give it more")
    scores, widths = [np.zeros(len(present)), np.zeros(len(absent))], []
    for half in (0, 1):
        template, width = _fitted(present[halves[0] != half], absent[halves[1] != half], channels)
        for stack, scored, where in zip((present, absent), scores, halves, strict=True):
            scored[where == half] = np.tensordot(stack[where == half], template, 2)
        widths.append(width)
    cases = [
        Case(score, positive, ("", str(unit)), ("", str(unit % 2)))
        for positive, scored, numbers in zip((True, False), scores, units, strict=True)
        for score, unit in zip(scored, numbers, strict=True)
    ]
    correct = Sample(cases).auc()
    if correct.high == 1:
        correct = no_narrower_than_wilson(correct, min(len(present), len(absent)))
    return Observation(scores[0], scores[1], halves, widths, correct)


def _fitted(present: Array, absent: Array, channels: int) -> tuple[Array, float]:
    """Fit the template and the channels' width. An even patch's centre is tried on and between pixels."""
    shape, best = present.shape[1:], []
    centres = np.unique([np.subtract(shape, 1) / 2, np.floor_divide(shape, 2)], axis=0)
    flat = [stack.reshape(len(stack), -1).astype(np.float64) for stack in (present, absent)]
    for centre, width in product(centres, np.geomspace(2, max(min(shape) * 0.6, 3), 14)):
        bank = laguerre_gauss(shape, centre, width, channels)
        first, second = (stack @ bank for stack in flat)
        difference = first.mean(axis=0) - second.mean(axis=0)
        spread = np.atleast_2d(np.cov(first.T) + np.cov(second.T)) / 2
        # The ridge lets a patch without noise be scored too.
        ridge = 1e-9 * (np.trace(spread) + difference @ difference) + 1e-300
        weights = np.linalg.solve(spread + ridge * np.eye(channels), difference)
        best.append((weights @ difference, (bank @ weights).reshape(shape), float(width)))
    return max(best, key=lambda fit: fit[0])[1:]


def _check(present: Array, absent: Array) -> None:
    if present.ndim != 3 or present.shape[1:] != absent.shape[1:] or min(present.shape[1:]) < 3:
        raise InputError(
            f"the stacks are {present.shape} and {absent.shape}; give both as (patches, rows, columns), "
            "with patches of one size"
        )
    if not all(stack.dtype.kind in "fiu" and np.isfinite(stack).all() for stack in (present, absent)):
        raise InputError("the stacks must hold finite real numbers; save them again")
