"""VinDr-Mammo as manifest rows. It has radiologists' ratings and boxes, and no pathology."""

from collections import defaultdict
from pathlib import Path

from bilatera.errors import InputError
from bilatera.imaging.types import View
from bilatera.intake.table import Row, read_table
from bilatera_training.data import cells
from bilatera_training.data.importers import Imported, dicom_facts
from bilatera_training.data.manifest import Example, Label, Nodes

_BOX = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = (
    *("study_id", "image_id", "laterality", "view_position", "breast_birads", "breast_density"),
    *("finding_categories", "finding_birads", *_BOX),
)
# Category 5 means a likelihood of cancer of 95% or more, and 4 anything from 2% to 95%.
_LABELS = {"1": Label.NORMAL, "2": Label.BENIGN, "3": Label.BENIGN, "4": Label.UNKNOWN, "5": Label.CANCER}


def import_vindr(folder: Path) -> Imported:
    """`finding_annotations.csv` and `images/<study>/<image>.dicom`. A study stands for a woman."""
    imported, findings, with_node = Imported(), defaultdict(list), set()
    for row in read_table(folder / "finding_annotations.csv", _COLUMNS):
        study = cells.name(row, "study_id")
        findings[study, cells.name(row, "image_id")].append(row)
        if "suspicious lymph node" in row["finding_categories"].casefold():
            with_node.add((study, cells.side(row, "laterality")))
    for (study, image), rows in findings.items():
        row, path = rows[0], folder / "images" / study / f"{image}.dicom"
        side, label = cells.side(row, "laterality"), _LABELS.get(row["breast_birads"][-1:])
        if label is None:
            raise InputError(f"{row.place}: breast_birads is {row['breast_birads']!r}; write BI-RADS 1 to 5")
        if not path.is_file():
            imported.skipped["rows without an image file"] += 1
        elif (facts := dicom_facts(path)) is None:
            imported.skipped["unreadable image files"] += 1
        else:
            imported.examples.append(
                Example(
                    dataset="vindr",
                    woman=study,
                    study=study,
                    scanner=facts[0],
                    side=side,
                    view=cells.choice(row, "view_position", View),
                    path=path,
                    spacing_mm=facts[1],
                    label=label,
                    masses=tuple(_circle(one) for one in rows if _is_malignant_mass(one)),
                    density=row["breast_density"].upper().removeprefix("DENSITY "),
                    nodes=Nodes.SUSPICIOUS if (study, side) in with_node else Nodes.NOT_SUSPICIOUS,
                )
            )
    return imported


def _is_malignant_mass(row: Row) -> bool:
    return "mass" in row["finding_categories"].casefold() and row["finding_birads"].endswith("5")


def _circle(row: Row) -> tuple[float, float, float]:
    box = [number for column in _BOX if (number := row.number(column)) is not None]
    if len(box) < len(_BOX):
        raise InputError(f"{row.place}: the mass has no box; fill in {', '.join(_BOX)}")
    left, top, right, bottom = box
    return (top + bottom) / 2, (left + right) / 2, max(bottom - top, right - left) / 2
