"""Public data sets, in the layouts that they ship in, as manifest rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bilatera.dicom.header import read_header
from bilatera.errors import InputError
from bilatera.imaging.types import Side, View
from bilatera.intake.pictures import picture_shape
from bilatera.intake.spacing import assumed_spacing
from bilatera.intake.table import Row, read_table
from bilatera_training.data.cells import flag, name, side
from bilatera_training.data.manifest import BoxKind, Circle, Example, Label, NodeBox

_RSNA_COLUMNS = (
    *("patient_id", "image_id", "laterality", "view", "cancer", "biopsy"),
    *("birads", "implant", "machine_id", "difficult_negative_case"),
)
# Resized copies of the RSNA images keep no spacing; this is the common large detector.
_RSNA_FIELD_MM = (290.0, 232.0)
_MIAS_SPACING_MM, _MIAS_ROWS = 0.2, 1024
_MIAS_TISSUES = {"F": "FATTY", "G": "FATTY-GLANDULAR", "D": "DENSE-GLANDULAR"}


@dataclass
class Imported:
    examples: list[Example] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """What was left out, by kind."""


def import_rsna(folder: Path) -> Imported:
    """`train.csv` and `train_images/<patient>/<image>`, as DICOM or as resized JPEG or PNG copies."""
    imported, node_boxes = Imported(), _rsna_node_boxes()
    rows = read_table(folder / "train.csv", _RSNA_COLUMNS)
    for (woman, image), row in {
        (name(row, "patient_id"), name(row, "image_id")): row for row in rows
    }.items():
        label = _rsna_label(row)
        path = _existing(folder / "train_images" / woman, image, ("dcm", "png", "jpg"))
        if path is None:
            imported.skipped["rows without an image file"] += 1
        elif row["view"].upper() not in tuple(View):
            imported.skipped["views other than CC and MLO"] += 1
        elif (spacing_mm := _rsna_spacing(path)) is None:
            imported.skipped["unreadable image files"] += 1
        else:
            imported.examples.append(
                Example(
                    dataset="rsna",
                    woman=woman,
                    study=woman,
                    density=row["density"].upper(),
                    scanner=name(row, "machine_id"),
                    side=side(row, "laterality"),
                    view=View(row["view"].upper()),
                    path=path,
                    spacing_mm=spacing_mm,
                    label=label,
                    implant=flag(row, "implant"),
                    node_boxes=node_boxes.get(image),
                )
            )
    return imported


def import_mini_mias(folder: Path) -> Imported:
    """`Info.txt` and `mdbNNN` as PGM or PNG. An odd number is a right breast; the next is her left."""
    findings, tissues = defaultdict(list), {}
    for line in (folder / "Info.txt").read_text(encoding="utf-8-sig").upper().splitlines():
        if found := re.match(r"\s*MDB(\d{3})\s+([FGD])\s+(\w+.*)", line):
            tissues[int(found[1])] = _MIAS_TISSUES[found[2]]
            findings[int(found[1])].append(found[3].split())
    if not findings:
        raise InputError("Info.txt: no line like 'mdb001 G CIRC B 535 425 197'; use the set's own file")
    imported = Imported()
    for number, lines in sorted(findings.items()):
        path = _existing(folder, f"mdb{number:03}", ("pgm", "png"))
        if path is None:
            imported.skipped["rows without an image file"] += 1
            continue
        malignant = [line for line in lines if line[1:2] == ["M"]]
        normal = all(line[0] == "NORM" for line in lines)
        calcified = [line for line in lines if line[0] == "CALC"]
        imported.examples.append(
            Example(
                dataset="mini-mias",
                woman=(woman := str((number + 1) // 2)),
                study=woman,
                density=tissues[number],
                scanner="film",
                side=Side.RIGHT if number % 2 else Side.LEFT,
                view=View.MLO,
                path=path,
                spacing_mm=(_MIAS_SPACING_MM, _MIAS_SPACING_MM),
                label=Label.CANCER if malignant else Label.NORMAL if normal else Label.BENIGN,
                masses=_mias_circles(line for line in malignant if line not in calcified),
                calcified=bool(calcified),
                clusters=_mias_circles(calcified),
            )
        )
    return imported


def _mias_circles(lines: Iterable[list[str]]) -> tuple[Circle, ...]:
    """The places of those findings that have one. The set counts rows from the bottom."""
    placed = [line[2:5] for line in lines if "".join(line[2:5]).isdigit()]
    return tuple((_MIAS_ROWS - 1.0 - int(y), float(x), float(radius)) for x, y, radius in placed)


def _existing(folder: Path, stem: str, suffixes: Iterable[str]) -> Path | None:
    return next(filter(Path.is_file, (folder / f"{stem}.{suffix}" for suffix in suffixes)), None)


def _rsna_node_boxes() -> dict[str, tuple[NodeBox, ...]]:
    """Model-labelled, with no radiologist: so they give no axilla a `nodes` label, and validate nothing."""
    boxes: dict[str, tuple[NodeBox, ...]] = defaultdict(tuple)
    for row in read_table(Path(__file__).with_name("rsna_nodes.csv"), ("image_id", *NodeBox._fields)):
        edges = [float(row[edge]) for edge in NodeBox._fields[1:] if row[edge]]
        boxes[row["image_id"]] += (NodeBox(BoxKind(row["kind"]), *edges),) if edges else ()
    return boxes


def _rsna_label(row: Row) -> Label:
    if flag(row, "cancer"):
        return Label.CANCER
    # BI-RADS 0 is a recall and 2 a benign finding; one site gives no rating.
    clear = row.number("birads") in (None, 1)
    return (
        Label.NORMAL
        if clear and not flag(row, "biopsy") and not flag(row, "difficult_negative_case")
        else Label.BENIGN
    )


def _rsna_spacing(path: Path) -> tuple[float, float] | None:
    if path.suffix == ".dcm":
        facts = dicom_facts(path)
        return facts[1] if facts else None
    try:
        with path.open("rb") as file:
            rows, columns = picture_shape(file)
    except InputError:
        return None
    return _RSNA_FIELD_MM[0] / rows, _RSNA_FIELD_MM[1] / columns


def dicom_facts(path: Path) -> tuple[str, tuple[float, float]] | None:
    """The scanner and the spacing of a file that can be read."""
    try:
        with path.open("rb") as file:
            header = read_header(file)
    except InputError:
        return None
    return (header.scanner, header.spacing_mm or assumed_spacing(header, [])) if header.rows else None
