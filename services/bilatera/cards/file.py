"""Reads a card's TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from bilatera.errors import InputError
from bilatera.inference.bundle import first_fault
from bilatera.stages import declared_models, declared_names
from bilatera.stages.added.card import Card
from bilatera.study.combined import COMBINED

_MAX_BYTES = 1 << 16
_EVALUATION_COLUMNS = {"dataset", "study", "side", "scanner", "label", "nodes", "status", "reason", "notice"}
_METRIC_LABELS = {"intake", "report", COMBINED}


class Reference(BaseModel):
    """An image, or one for each of the card's views, with the output that the model's own code gives."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    image: Path | list[Path]
    score: float | None = None
    values: dict[str, float] = {}
    tolerance: Annotated[float, Field(gt=0)] | None = None
    spacing_mm: Annotated[float, Field(gt=0)] | None = None

    def tolerance_at(self, expected: float) -> float:
        """The default shrinks near 0 and 1, since a risk of 0.003 is within 0.01 under any preprocessing."""
        return self.tolerance or max(min(0.01, expected / 10, (1 - expected) / 10), 1e-4)


class _CardFile(Card):
    reference: Reference | None = None


def read_card(path: Path) -> tuple[Card, Reference | None]:
    """Return a card and its reference, or raise `InputError` with the key that is wrong."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is too large for a card; give the ONNX file first, then the card")
    try:
        found = _CardFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text; give the ONNX file, then a card saved as UTF-8"
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is no valid card: {first_fault(error)}") from error
    # Whether it clashes with the columns of summary.csv depends on the bundle, so `adding` checks that.
    if found.name in _EVALUATION_COLUMNS | _METRIC_LABELS | (
        declared_models().keys() - set(declared_names())
    ):
        raise InputError(f"the name {found.name} would clash with a column, step or model; choose another")
    return Card(**found.model_dump(exclude={"reference"})), found.reference
