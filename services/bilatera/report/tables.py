"""summary.csv and skipped.csv."""

import csv
import io
from collections.abc import Iterable, Sequence

from bilatera import RESEARCH_NOTICE
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.study.stages import by_side, descriptions
from bilatera.v1 import result_pb2 as pb

_NOT_RUN = pb.BreastResult(standing=pb.STANDING_NOT_ASSESSABLE)


def summary_csv(results: Iterable[pb.StudyResult], *, identifiers: bool) -> bytes:
    """A row for each result, with the columns of every stage that any of their bundles holds."""
    rows = [(_summary_cells(result), *_stage_cells(result)) for result in results]
    header = [
        *("study_instance_uid", "status", "reason"),
        *dict.fromkeys(column for _, scores, _ in rows for column in scores),
        *dict.fromkeys(column for _, _, details in rows for column in details),
        *("priority", "study_name", "study_date", "scanner", "bundle", "folder"),
        *(("patient_id", "accession_number") if identifiers else ()),
        "notice",
    ]
    merged = (study | scores | details for study, scores, details in rows)
    return csv_bytes(header, ([cells.get(column, "") for column in header] for cells in merged))


def skipped_csv(files: Iterable[SkippedFile], *, identifiers: bool) -> bytes:
    rows = ((file.path if identifiers else "", file.reason, RESEARCH_NOTICE) for file in files)
    return csv_bytes(("path", "reason", "notice"), rows)


def _summary_cells(result: pb.StudyResult) -> dict[str, str]:
    return {
        "study_instance_uid": result.study_instance_uid,
        "status": words.status(result),
        "reason": "; ".join(filter(None, [result.reason, *result.warnings])),
        "folder": words.folder(result),
        "priority": f"{result.priority:.6f}" if result.HasField("priority") else "",
        "study_name": result.study_name,
        "study_date": result.study_date,
        "scanner": result.scanner,
        "bundle": words.bundle(result.bundle),
        "patient_id": result.identifiers.patient_id,
        "accession_number": result.identifiers.accession_number,
        "notice": result.notice,
    }


def _stage_cells(result: pb.StudyResult) -> tuple[dict[str, str], dict[str, str]]:
    """The cells of the stages' scores and classes, and those of all else that the stages say."""
    scores: dict[str, str] = {}
    details: dict[str, str] = {}
    stages = {stage.name: stage for stage in result.stages}
    for name, description in descriptions(result).items():
        stage = stages.get(name, pb.StageResult(left=_NOT_RUN, right=_NOT_RUN))
        is_category = description.kind == pb.STAGE_KIND_CATEGORY
        for side, breast in by_side(description, stage):
            score = f"{breast.score:.6f}" if breast.HasField("score") else ""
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
            values = {value.name: f"{value.value:.6f}" for value in breast.values}
            details |= {f"{prefix}_{value}": values.get(value, "") for value in description.values}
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
