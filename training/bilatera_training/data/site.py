"""A site's own DICOM as manifest rows, with the labels from its table."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bilatera.dicom.header import ImageHeader
from bilatera.errors import InputError
from bilatera.imaging.types import Side
from bilatera.intake.discover import find_studies
from bilatera.intake.spacing import assumed_spacing
from bilatera.intake.table import Row, read_table
from bilatera.study.study import Study
from bilatera_training.data import cells
from bilatera_training.data.importers import Imported
from bilatera_training.data.manifest import Example, Label, node_labels

_ALIASES = {
    **dict.fromkeys(("study_instance_uid", "studyinstanceuid", "study_uid", "study_id"), "study"),
    **dict.fromkeys(("accession", "accession_number", "accessionnumber"), "study"),
    "laterality": "side",
}


@dataclass(frozen=True)
class Exam:
    header: ImageHeader
    images: list[Example]
    """The study's images as manifest rows, with no labels yet."""


def find_exams(folder: Path, dataset: str, imported: Imported) -> list[Exam]:
    """Counts in `imported` the studies that it leaves out."""
    exams, found = [], find_studies([folder])
    imported.skipped["damaged files"] += sum(file.damaged for file in found.skipped)
    for study in found.studies:
        if study.refusal:
            imported.skipped["studies that screening refuses"] += 1
        elif not study.candidates:
            imported.skipped["studies without a usable CC or MLO view"] += 1
        elif any(file.source.members for file in study.candidates):
            imported.skipped["studies in a zip, which must be unpacked"] += 1
        elif not study.header.patient_id:
            imported.skipped["studies without a PatientID, which the split by woman needs"] += 1
        else:
            exams.append(Exam(study.header, _unlabelled(study, dataset)))
            for exclusion in filter(None, (file.header.exclusion for file in study.files)):
                kind = "images that screening refuses" if exclusion.refused else "files that screening skips"
                imported.skipped[kind] += 1
    return exams


def import_site(folder: Path, table: Path, dataset: str) -> Imported:
    """A row a breast. It names its study by StudyInstanceUID or by accession number."""
    imported, rows = Imported(), read_table(table, ("study", "side", "label"), _ALIASES)
    exams = find_exams(folder, dataset, imported)
    named = defaultdict(list)
    for exam in exams:
        for key in {exam.header.study_uid, exam.header.accession_number}:
            named[key].append(exam.header)
    ids = cells.Ids(named)
    labels: dict[str, dict[Side, dict[str, Any]]] = defaultdict(dict)
    for row in rows:
        side, facts = cells.side(row, "side"), _facts(row)
        if (name := ids.match(row, "study")) is None:
            imported.skipped["rows that match no study"] += 1
            continue
        if len({header.patient_id for header in named[name]}) > 1:
            raise InputError(f"{row.place}: {name} is a study of several women; give the StudyInstanceUID")
        for header in named[name]:
            if labels[header.study_uid].setdefault(side, facts) != facts:
                raise InputError(f"{row.place}: an earlier row says otherwise of this breast; remove one")
    for exam in exams:
        if sides := labels.get(exam.header.study_uid):
            imported.examples += [replace(image, **sides.get(image.side, {})) for image in exam.images]
            imported.skipped["rows for a breast without an image"] += len(
                sides.keys() - {image.side for image in exam.images}
            )
        else:
            imported.skipped["studies without a row"] += 1
    return imported


def _facts(row: Row) -> dict[str, Any]:
    nodes, readers = node_labels(row)
    label, density = cells.choice(row, "label", Label), row["density"].upper()
    return {"label": label, "density": density, "nodes": nodes, "nodes_by_reader": readers}


def _unlabelled(study: Study, dataset: str) -> list[Example]:
    headers = [file.header for file in study.candidates]
    return [
        Example(
            dataset=dataset,
            woman=study.header.patient_id,
            study=study.uid,
            scanner=header.scanner,
            side=header.side,
            view=header.view,
            path=file.source.path,
            spacing_mm=header.spacing_mm or assumed_spacing(header, headers),
            label=Label.UNKNOWN,
            implant=header.implant or header.implant_displaced,
        )
        for file, header in zip(study.candidates, headers, strict=True)
        if header.side and header.view
    ]
