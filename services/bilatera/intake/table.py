"""Reads a UTF-8 table, whatever its separator, its letter case and the lines around it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from bilatera.errors import InputError

MAX_TABLE_BYTES = 64 << 20

_HOW_TO_SAVE = 'save the file as "CSV UTF-8"'


class NotText(InputError):
    """The file is not UTF-8 text."""


class NoHeader(InputError):
    """The file is not the table that was looked for."""


@dataclass(frozen=True)
class Row:
    """One line of a table, with its cells trimmed and keyed by column."""

    place: str
    """The file and line, to start a message with."""
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def word(self, column: str) -> str:
        """The cell as a keyword: in capitals, with full-width letters and digits made plain."""
        return unicodedata.normalize("NFKC", self[column]).upper()

    def number(self, column: str) -> float | None:
        """The cell as a number with a decimal point or comma; None if it is empty."""
        if not self[column]:
            return None
        try:
            return float(self.word(column).replace(",", "."))
        except ValueError:
            raise InputError(f"{self.place}: {column} is {self[column]!r}; write a plain number") from None


def read_table(path: Path, required: Collection[str], aliases: Mapping[str, str] | None = None) -> list[Row]:
    """The rows under the first line that names all required columns.

    Column names are compared in lower case with `_` between words; `aliases` gives other names.
    """
    text = _text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                columns = _columns(cells, aliases or {})
                if set(required) <= set(columns):
                    lines = [(f"{path.name} line {reader.line_num}", line) for line in reader]
                    return _rows(path, columns, delimiter, [line for line in lines if line[1] != cells])
        except csv.Error as error:
            raise InputError(f"{path.name} line {reader.line_num}: {error}; check its quotes") from error
    raise NoHeader(f"{path.name}: no header line with the columns {', '.join(required)}; add one")


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path.name}: a table may be {MAX_TABLE_BYTES >> 20} MiB at most; split it")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise NotText(f"{path.name} line {line}: the text is not UTF-8; {_HOW_TO_SAVE}") from error
    if "\0" in text:
        line = len(text[: text.index("\0") + 1].splitlines())
        raise NotText(f"{path.name} line {line}: the text holds a NUL; remove it, or {_HOW_TO_SAVE}")
    return text


def _columns(cells: list[str], aliases: Mapping[str, str]) -> list[str]:
    names = ["_".join(re.findall(r"[^\W_]+", cell.casefold())) for cell in cells]
    return [aliases.get(name, name) for name in names]


def _rows(path: Path, columns: list[str], delimiter: str, lines: list[tuple[str, list[str]]]) -> list[Row]:
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise InputError(f"{path.name}: two columns are called {column}; remove one")
    rows = []
    for place, line in lines:
        cells = [unicodedata.normalize("NFC", cell).strip() for cell in line]
        if any(re.search(r"[\r\n]", cell) and cell.count(delimiter) >= len(columns) - 1 for cell in line):
            raise InputError(f"{place}: a quote that opens above here swallows whole rows; close it")
        if any(cells[len(columns) :]):
            raise InputError(f"{place}: more cells than columns; quote any value that holds the separator")
        if any(cells):
            rows.append(Row(place, dict(zip(columns, cells, strict=False))))
    return rows
