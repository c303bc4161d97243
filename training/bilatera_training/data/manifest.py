"""The training manifest: a row an image, whatever set it came from."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from bilatera.atomic import write_atomically
from bilatera.errors import InputError
from bilatera.imaging.types import Side, View
from bilatera.intake.table import Row, read_table


class Label(StrEnum):
    """What is known of one breast."""

    NORMAL = "normal"
    """Not recalled, not biopsied and with no finding."""
    BENIGN = "benign"
    """No cancer, but recalled, biopsied or with a finding."""
    CANCER = "cancer"


class Split(StrEnum):
    GENERATOR = "generator"
    """Normal women for the simulator and StyleGAN2. No later model is fitted or scored on them."""
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True)
class Example:
    dataset: str
    woman: str
    scanner: str
    side: Side
    view: View
    path: Path
    spacing_mm: tuple[float, float]
    label: Label
    implant: bool = False
    masses: tuple[tuple[float, float, float], ...] = ()
    """The (row, column, radius) in stored pixels of each malignant mass whose place is known."""
    split: Split = Split.TRAIN

    @property
    def woman_key(self) -> tuple[str, str]:
        return self.dataset, self.woman

    @property
    def stratum(self) -> tuple[str, str]:
        """Cancer rates differ between sources, so breasts are only ever compared within one."""
        return self.dataset, self.scanner


_COLUMNS = (
    *("dataset", "woman", "scanner", "side", "view", "path"),
    *("row_spacing", "column_spacing", "label", "implant", "masses", "split"),
)


def by_woman(examples: Iterable[Example]) -> dict[tuple[str, str], list[Example]]:
    women = defaultdict(list)
    for example in examples:
        women[example.woman_key].append(example)
    return dict(women)


def write_manifest(examples: Iterable[Example], path: Path) -> None:
    """Image paths are written relative to the manifest, so that the two can move together."""
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(_COLUMNS)
    for e in examples:
        image = os.path.relpath(e.path.resolve(), path.resolve().parent)
        masses = "/".join(" ".join(f"{number:g}" for number in mass) for mass in e.masses)
        facts = (*e.spacing_mm, e.label, int(e.implant), masses, e.split)
        writer.writerow((e.dataset, e.woman, e.scanner, e.side, e.view, image, *facts))
    write_atomically(path, content.getvalue().encode())


def read_manifest(path: Path) -> list[Example]:
    examples = [_example(row, path.resolve().parent) for row in read_table(path, _COLUMNS)]
    for (dataset, woman), images in by_woman(examples).items():
        if len({image.split for image in images}) > 1:
            raise InputError(f"{path.name}: woman {woman} of {dataset} is in two splits; give her one")
        if any(image.split is Split.GENERATOR and image.label is not Label.NORMAL for image in images):
            raise InputError(
                f"{path.name}: woman {woman} of {dataset} is not normal; take her out of generator"
            )
    return examples


def flag(row: Row, column: str) -> bool:
    """A yes-or-no cell. An empty one is refused: an unknown cancer label is no negative."""
    word = row[column].casefold().replace(",", ".").removesuffix(".00").removesuffix(".0")
    if word not in ("0", "1", "false", "true", "no", "yes"):
        raise InputError(f"{row.place}: {column} is {row[column]!r}; write 0 or 1")
    return word in ("1", "true", "yes")


def _example(row: Row, folder: Path) -> Example:
    try:
        masses = [map(float, mass.split()) for mass in row["masses"].split("/") if mass]
        return Example(
            dataset=row["dataset"],
            woman=row["woman"],
            scanner=row["scanner"],
            side=Side(row["side"].upper()),
            view=View(row["view"].upper()),
            path=folder / row["path"],
            spacing_mm=(_spacing(row, "row_spacing"), _spacing(row, "column_spacing")),
            label=Label(row["label"].lower()),
            implant=flag(row, "implant"),
            masses=tuple((y, x, radius) for y, x, radius in masses),
            split=Split(row["split"].lower()),
        )
    except ValueError as error:
        raise InputError(f"{row.place}: {error}; correct the cell") from error


def _spacing(row: Row, column: str) -> float:
    spacing = row.number(column)
    if spacing is None or not 0 < spacing < 5:
        raise ValueError(f"{column} is {row[column]!r}, which is no spacing in millimetres")
    return spacing
