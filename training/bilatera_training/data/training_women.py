"""The table that goes with a safetensors checkpoint: the women who trained it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bilatera.atomic import write_atomically
from bilatera.intake.table import read_table
from bilatera.report.tables import csv_bytes
from bilatera_training.data import cells

_COLUMNS = ("dataset", "woman")


def read_training_women(path: Path) -> list[tuple[str, ...]]:
    """Each woman's key. One whose `use` is `selection` only helped to choose it, and is left out."""
    return [
        tuple(cells.bare(cells.name(row, column)) for column in _COLUMNS)
        for row in read_table(path, _COLUMNS)
        if row["use"].casefold() != "selection"
    ]


def write_training_women(women: Iterable[Sequence[str]], path: Path) -> None:
    write_atomically(path, csv_bytes(_COLUMNS, women))
