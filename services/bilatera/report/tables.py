"""summary.csv and skipped.csv."""

import csv
import io
from collections.abc import Iterable, Sequence

from bilatera import RESEARCH_NOTICE
from bilatera.inference.signatures import Stage
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.v1 import result_pb2 as pb

_SIDES = ("left", "right")


def summary_csv(results: Iterable[pb.StudyResult], *, identifiers: bool) -> bytes:
    scores = [f"{stage}_{side}" for stage in Stage for side in _SIDES]
    header = [
        *("study_instance_uid", "status", "reason", *scores),
        *(f"{score}_{fact}" for score in scores for fact in ("flag", "standing")),
        *("priority", "study_name", "study_date", "scanner", "bundle", "folder"),
        *(("patient_id", "accession_number") if identifiers else ()),
        "notice",
    ]
    return csv_bytes(header, ([cells[column] for column in header] for cells in map(_summary_cells, results)))


def skipped_csv(files: Iterable[SkippedFile], *, identifiers: bool) -> bytes:
    rows = ((file.path if identifiers else "", file.reason, RESEARCH_NOTICE) for file in files)
    return csv_bytes(("path", "reason", "notice"), rows)


def _summary_cells(result: pb.StudyResult) -> dict[str, str]:
    cells = {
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
    not_run = pb.BreastResult(standing=pb.STANDING_NOT_ASSESSABLE)
    stages = {stage.name: stage for stage in result.stages}
    for name in Stage:
        stage = stages.get(name, pb.StageResult(left=not_run, right=not_run))
        for side, breast in zip(_SIDES, (stage.left, stage.right), strict=True):
            cells[f"{name}_{side}"] = f"{breast.score:.6f}" if breast.HasField("score") else ""
            cells[f"{name}_{side}_flag"] = words.flag(stage, breast)
            cells[f"{name}_{side}_standing"] = words.standing(breast)
    return cells


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[str]]) -> bytes:
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(header)
    writer.writerows(map(_as_text, row) for row in rows)
    return content.getvalue().encode()


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
