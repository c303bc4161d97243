"""Writes summary.csv and skipped.csv."""

import csv
import io
from collections.abc import Iterable, Sequence

from bilatera import RESEARCH_NOTICE
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.study.combined import combined, findings
from bilatera.study.stages import by_side, descriptions
from bilatera.v1 import result_pb2 as pb

_NOT_RUN = pb.BreastResult(standing=pb.STANDING_NOT_ASSESSABLE)

Row = dict[str, str | int | float | None]


def summary_rows(results: Iterable[pb.StudyResult], *, identifiers: bool) -> list[Row]:
    """A row for each result, with the columns of every stage that any of their bundles holds."""
    parts = [(_summary_cells(result), *_stage_cells(result)) for result in results]
    header = _header([scores for _, scores, _ in parts] + [details for *_, details in parts], identifiers)
    merged = (study | scores | details for study, scores, details in parts)
    return [{column: cells.get(column) for column in header} for cells in merged]


def summary_csv(results: Iterable[pb.StudyResult], *, identifiers: bool) -> bytes:
    rows = summary_rows(results, identifiers=identifiers)
    cells = (map(_cell, row.values()) for row in rows)
    return csv_bytes(list(rows[0]) if rows else _header([], identifiers), cells)


def _cell(value: str | int | float | None) -> str:
    if value is None:
        return ""
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def clashing_columns(bundle: pb.BundleReference, stage: pb.StageDescription) -> set[str]:
    """The columns that a further stage would need, and that the bundle's summary.csv already has."""
    (row,) = summary_rows([pb.StudyResult(bundle=bundle)], identifiers=True)
    scores, details = _stage_cells(pb.StudyResult(bundle=pb.BundleReference(stages=[stage])))
    return row.keys() & (scores | details).keys()


def _header(stage_cells: Iterable[Row], identifiers: bool) -> list[str]:
    return [
        *("study_instance_uid", "status", "reason"),
        *dict.fromkeys(column for cells in stage_cells for column in cells),
        *("score_left", "score_right", "flag_left", "flag_right", "findings"),
        *("priority", "study_name", "study_date", "scanner", "bundle", "folder"),
        *(("patient_id", "accession_number") if identifiers else ()),
        "notice",
    ]


def skipped_csv(files: Iterable[SkippedFile], *, identifiers: bool) -> bytes:
    rows = ((file.path if identifiers else "", file.reason, RESEARCH_NOTICE) for file in files)
    return csv_bytes(("path", "reason", "notice"), rows)


def _combined_cells(result: pb.StudyResult) -> Row:
    """A count of no findings would read as normal, so it is left empty where neither breast has a flag."""
    cells: Row = {}
    for side, breast in combined(result).items():
        cells[f"score_{words.SIDE_NAMES[side]}"] = breast.score if breast.HasField("score") else None
        cells[f"flag_{words.SIDE_NAMES[side]}"] = words.combined_flag(breast)
    return cells | {"findings": len(findings(result)) if cells["flag_left"] or cells["flag_right"] else None}


def _summary_cells(result: pb.StudyResult) -> Row:
    return _combined_cells(result) | {
        "study_instance_uid": result.study_instance_uid,
        "status": words.status(result),
        "reason": "; ".join(filter(None, [result.reason, *result.warnings])),
        "folder": words.folder(result),
        "priority": result.priority if result.HasField("priority") else None,
        "study_name": result.study_name,
        "study_date": result.study_date,
        "scanner": result.scanner,
        "bundle": words.bundle(result.bundle),
        "patient_id": result.identifiers.patient_id,
        "accession_number": result.identifiers.accession_number,
        "notice": result.notice,
    }


def _stage_cells(result: pb.StudyResult) -> tuple[Row, Row]:
    """Return the stages' cells in two groups: scores and classes, then flags, standings and values."""
    scores: Row = {}
    details: Row = {}
    stages = {stage.name: stage for stage in result.stages}
    for name, description in descriptions(result).items():
        stage = stages.get(name, pb.StageResult(left=_NOT_RUN, right=_NOT_RUN))
        is_category = description.kind == pb.STAGE_KIND_CATEGORY
        for side, breast in by_side(description, stage):
            score = breast.score if breast.HasField("score") else None
            prefix = f"{name}_{words.SIDE_NAMES[side]}" if side else name
            if is_category and not side:
                scores |= {name: breast.category, f"{name}_score": score}
            elif is_category:
                scores[prefix] = score
            else:
                # A score for the whole study stands under both sides.
                for column in [prefix] if side else [f"{name}_left", f"{name}_right"]:
                    scores[column] = score
                    details[f"{column}_flag"] = words.flag(stage, breast)
                    details[f"{column}_standing"] = words.standing(breast)
            if description.categories and (side or not is_category):
                details[f"{prefix}_category"] = breast.category
            values = {value.name: value.value for value in breast.values}
            details |= {f"{prefix}_{value}": values.get(value) for value in description.values}
    return scores, details


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[str]]) -> bytes:
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(header)
    writer.writerows(map(_as_text, row) for row in rows)
    return content.getvalue().encode()


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
