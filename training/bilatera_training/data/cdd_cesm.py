"""CDD-CESM's low-energy images as manifest rows, with the radiologists' outlines (Khaled et al., 2021)."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import cv2
import numpy as np
import openpyxl

from bilatera.errors import InputError
from bilatera.imaging.types import Side, View
from bilatera.intake.pictures import read_picture
from bilatera.intake.table import Row, read_table
from bilatera_training.data import cells
from bilatera_training.data.importers import Imported
from bilatera_training.data.manifest import Example, Label, Outline

_WORKBOOK, _OUTLINES = "Radiology manual annotations.xlsx", "Radiology_hand_drawn_segmentations_v2.csv"
_NAME, _DENSITY, _PATHOLOGY = "Image_name", "Breast density (ACR)", "Pathology Classification/ Follow up"
_LOW_ENERGY = re.compile(r"(P\d+)_([LR])_DM_(CC|MLO)[_\d]*")
_LABELS = {"normal": Label.NORMAL, "benign": Label.BENIGN, "malignant": Label.CANCER}
# The set's JPEG files state no spacing.
_SPACING_MM = 0.1
_POINT_RADIUS = 25


def import_cdd_cesm(folder: Path) -> Imported:
    """Read the set as it ships, or resized copies in `images/` with `spacing.csv` and masks in `outlines/`.

    A breast takes the worst label of its views, since the set may call a view that hides a cancer normal.
    """
    resized = (folder / "spacing.csv").is_file()
    images = folder / ("images" if resized else "Low energy images of CDD-CESM")
    paths = {_bare(path.stem): path for path in images.glob("*.jpg")}
    spacings = _spacings(folder / "spacing.csv") if resized else {}
    drawn = {} if resized else _via_outlines(folder / _OUTLINES)
    views = [
        (found, row)
        for row in _sheet(folder / _WORKBOOK)
        if (found := _LOW_ENERGY.fullmatch(_bare(row[_NAME])))
    ]
    labels = defaultdict(list)
    for found, row in views:
        labels[found[1], found[2]].append(_label(row))
    imported = Imported()
    for name, (woman, side, view), row in ((found[0], found.groups(), row) for found, row in views):
        if (path := paths.pop(name, None)) is None:
            imported.skipped["rows without an image file"] += 1
            continue
        if resized and name not in spacings:
            raise InputError(f"spacing.csv has no spacing for {name}; add it")
        outlines = (
            _mask_outlines(folder / "outlines" / f"{path.stem}.png") if resized else drawn.get(name, [])
        )
        imported.examples.append(
            Example(
                dataset="cdd-cesm",
                woman=woman,
                study=woman,
                scanner=row["Machine"],
                side=Side(side),
                view=View(view),
                path=path,
                spacing_mm=(spacings.get(name, _SPACING_MM),) * 2,
                label=max(labels[woman, side], key=list(_LABELS.values()).index),
                density=row[_DENSITY].strip("_").upper(),
                outlines=tuple(outlines) if _label(row) is Label.CANCER else (),
                calcified="calcification" in row["Findings"].casefold(),
            )
        )
    imported.skipped["images without a row"] += len(paths)
    return imported


def _bare(name: str) -> str:
    return "".join(name.split()).upper()


def _label(row: Row) -> Label:
    if (label := _LABELS.get(row[_PATHOLOGY].casefold())) is None:
        raise InputError(
            f"{row.place}: the pathology is {row[_PATHOLOGY]!r}; write one of {', '.join(_LABELS)}"
        )
    return label


def _sheet(path: Path) -> list[Row]:
    try:
        sheet = openpyxl.load_workbook(path, data_only=True)["all"]
    except (OSError, KeyError, BadZipFile) as error:
        raise InputError(f"{path} is no workbook with the sheet 'all'; use the set's own file") from error
    header, *lines = [["" if cell is None else str(cell).strip() for cell in line] for line in sheet.values]
    if not {_NAME, _DENSITY, _PATHOLOGY} <= set(header):
        raise InputError(f"{path.name} lacks the set's columns in its first row; use the set's own file")
    return [
        Row(f"{path.name} row {number}", dict(zip(header, line, strict=True)))
        for number, line in enumerate(lines, 2)
    ]


def _spacings(path: Path) -> dict[str, float]:
    rows = read_table(path, ("image_name", "spacing_mm"))
    return {_bare(cells.name(row, "image_name")): mm for row in rows if (mm := row.number("spacing_mm"))}


def _mask_outlines(path: Path) -> list[Outline]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        mask = (read_picture(file) > 0).astype(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [_outline(contour[:, 0]) for contour in contours if len(contour) > 2]


def _via_outlines(path: Path) -> dict[str, list[Outline]]:
    """The shapes of each image, from a table as the VGG Image Annotator saves it."""
    outlines = defaultdict(list)
    for row in read_table(path, ("filename", "region_shape_attributes")):
        try:
            if shape := json.loads(row["region_shape_attributes"]):
                outlines[_bare(Path(row["filename"]).stem)].append(_outline(_corners(shape)))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{row.place}: the shape cannot be read; use the set's own file") from error
    return outlines


def _corners(shape: Mapping[str, Any]) -> Any:
    """The (x, y) of a polygon's or polyline's points, or of points around an ellipse, circle or point."""
    if "all_points_x" in shape:
        return np.column_stack([shape["all_points_x"], shape["all_points_y"]])
    centre = round(shape["cx"]), round(shape["cy"])
    axes = [round(shape.get(axis, shape.get("r", _POINT_RADIUS))) for axis in ("rx", "ry")]
    return cv2.ellipse2Poly(centre, axes, round(np.degrees(shape.get("theta", 0))), 0, 360, 10)


def _outline(corners: Any) -> Outline:
    return tuple((float(y), float(x)) for x, y in corners)
