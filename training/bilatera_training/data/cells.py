"""The cells of a table of labels. What cannot be read is refused, since a guess would be a wrong label."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from bilatera.errors import InputError
from bilatera.imaging.types import Side
from bilatera.intake.manifest import ROUNDED_NUMBER, SIDES
from bilatera.intake.table import Row

Choice = TypeVar("Choice", bound=StrEnum)


def text(row: Row, column: str) -> str:
    """Less the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[=+\-@])", "", row[column])


def name(row: Row, column: str) -> str:
    if not row[column]:
        raise InputError(f"{row.place}: {column} is empty; fill it in on every row")
    if ROUNDED_NUMBER.fullmatch(row[column]):
        raise InputError(f"{row.place}: a spreadsheet rounded {column} to {row[column]}; format it as text")
    # pandas writes a column of whole numbers as 10130.0 once a cell is empty.
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text(row, column))


def choice(row: Row, column: str, kind: type[Choice]) -> Choice:
    for member in kind:
        if member.casefold() == row[column].casefold():
            return member
    raise InputError(f"{row.place}: {column} is {row[column]!r}; write one of {', '.join(kind)}")


def side(row: Row, column: str) -> Side:
    if (found := SIDES.get(row[column].upper())) is None:
        raise InputError(f"{row.place}: {column} is {row[column]!r}; write L or R")
    return found


def flag(row: Row, column: str) -> bool:
    """An empty cell is refused: an unknown cancer label is no negative."""
    word = row[column].casefold().replace(",", ".").removesuffix(".00").removesuffix(".0")
    if word not in ("0", "1", "false", "true", "no", "yes"):
        raise InputError(f"{row.place}: {column} is {row[column]!r}; write 0 or 1")
    return word in ("1", "true", "yes")


def bare(identifier: str) -> str:
    """An id less what spreadsheets and typists change: letter case, leading zeros and spaces."""
    return "".join(identifier.casefold().split()).lstrip("0") or identifier


class Ids:
    """Finds a table's ids among those of the images."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = defaultdict(set)
        for identifier in filter(None, known):
            self._known[bare(identifier)].add(identifier)

    def match(self, row: Row, column: str) -> str | None:
        alike = self._known.get(bare(name(row, column)), set())
        if not alike and re.fullmatch(r"\d{1,3}([.,' \xa0]\d{3})+", row[column]):
            raise InputError(f"{row.place}: {row[column]} has a thousands separator; format {column} as text")
        if len(alike) > 1:
            raise InputError(
                f"{row.place}: {row[column]} may be {' or '.join(sorted(alike))} in the images; "
                "give those one id, or ids that differ in more than zeros and letter case"
            )
        return next(iter(alike), None)
