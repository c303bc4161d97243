"""Reads a column of dates, however it is spelled, unless day and month could be swapped."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from enum import StrEnum

from bilatera.errors import InputError
from bilatera.intake.table import Row


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


_PLAIN = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%d%b%Y", "%b %d %Y", "%B %d %Y")
_ORDERED = {DateOrder.DAY_FIRST: ("%d %m %Y", "%d %m %y"), DateOrder.MONTH_FIRST: ("%m %d %Y", "%m %d %y")}


def read_dates(rows: Sequence[Row], column: str, order: DateOrder | None = None) -> list[date]:
    for row in () if order else rows:
        if re.match(r"(\d\d?[ /.-]+){2}\d\d\b", row.word(column)):
            raise InputError(
                f"{row.place}: {row[column]} has a year of two digits; write YYYY-MM-DD, or give --date-order"
            )
    readings = [[_date(row.word(column), one) for row in rows] for one in ([order] if order else DateOrder)]
    whole = [[day for day in days if day] for days in readings if all(days)]
    if not whole:
        row = rows[max(days.index(None) for days in readings)]
        raise InputError(f"{row.place}: {column} is {row[column]!r}; write dates as YYYY-MM-DD")
    for row, first, last in zip(rows, whole[0], whole[-1], strict=True):
        if first != last:
            raise InputError(f"{row.place}: {row[column]} may be {first} or {last}; give --date-order")
    return whole[0]


def _date(cell: str, order: DateOrder) -> date | None:
    words = re.sub(r"[\s/.,-]+", " ", re.sub(r"[ T]\d\d?:\d\d.*", "", cell)).strip()
    # strptime would read a spreadsheet's day count, or a month alone, as YYYYMD.
    if words.isdigit() and len(words) != 8:
        return None
    for spelling in (*_PLAIN, *_ORDERED[order]):
        with suppress(ValueError):
            if (day := datetime.strptime(words, spelling).date()).year >= 1900:
                return day
    return None
