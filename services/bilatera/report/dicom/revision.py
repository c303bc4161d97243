"""What tells one sending of a study's result from another."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from bilatera.study.study import derived_uid


class Kind(StrEnum):
    """The types of result object. Each is a series of its own."""

    CAD_SR = "cad-sr"
    TID1500 = "tid1500"
    CAPTURES = "captures"


@dataclass(frozen=True)
class Revision:
    seed: str
    """Every UID follows from it, so the same revision is always the same objects to a PACS."""
    created: datetime
    number: int = 1
    earlier: "Revision | None" = None
    """The revision that stood for the study until now."""
    replaces: bool = True
    """False where this one lacks views that the earlier one assessed."""

    def uid(self, *parts: object) -> str:
        return derived_uid(" ".join(map(str, ("bilatera", self.seed, *parts))))

    def series_number(self, kind: Kind) -> int:
        return 9000 + 10 * self.number + list(Kind).index(kind)
