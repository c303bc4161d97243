"""Two-alternative forced-choice trials, which a person and the observer both answer."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from bilatera.errors import InputError
from bilatera_training.audit.observer import Observation
from bilatera_training.audit.report import PAGES, Row, png_uri, stretched
from bilatera_training.evaluation.statistics import Array, share

MOST_TRIALS = 200


class _Answers(BaseModel):
    trials: str
    answers: list[Literal["left", "right"]]


@dataclass(frozen=True)
class Trials:
    """The pairs of patches to show. They are seeded by the patches, so the page need hold no answer."""

    digest: str
    present: Array
    absent: Array
    signal_on_right: Array

    @classmethod
    def of(cls, present: Array, absent: Array) -> "Trials":
        digest = hashlib.sha256(present.tobytes() + absent.tobytes()).hexdigest()[:16]
        rng, count = np.random.default_rng(int(digest, 16)), min(len(present), len(absent)) // 2 * 2
        chosen = rng.permutation(count)[:MOST_TRIALS]
        # Another patch of the same half, since one with the same index may have the same background.
        return cls(digest, chosen, (chosen + 2) % count, rng.random(len(chosen)) < 0.5)

    def page(self, present: Array, absent: Array) -> bytes:
        pairs = np.stack([present[self.present], absent[self.absent]], axis=1).astype(np.float64)
        pairs[self.signal_on_right] = pairs[self.signal_on_right, ::-1]
        low, high = np.percentile(pairs, (0.1, 99.9))
        shown = [[png_uri((patch - low) / (high - low or 1)) for patch in pair] for pair in pairs]
        signal = png_uri(stretched(present.mean(axis=0) - absent.mean(axis=0)))
        return (
            PAGES.get_template("trials.html").render(trials=shown, signal=signal, digest=self.digest).encode()
        )

    def scored(self, file: Path, observation: Observation) -> Row:
        """Score a person's saved answers, and the observer on the same trials."""
        try:
            saved = _Answers.model_validate_json(file.read_bytes())
        except ValidationError as error:
            raise InputError(f"{file.name} holds no answers; give the file that the page saved") from error
        if saved.trials != self.digest or not 0 < len(saved.answers) <= len(self.present):
            raise InputError(f"{file.name} answers none of these trials; give the stacks of its page")
        done = np.arange(len(saved.answers))
        hers = (np.array(saved.answers) == "right") == self.signal_on_right[done]
        margins = observation.present[self.present[done]] - observation.absent[self.absent[done]]
        return {
            "answers": file.name,
            "trials": len(done),
            "person": share(hers, done),
            "observer": share((np.sign(margins) + 1) / 2, done),
        }
