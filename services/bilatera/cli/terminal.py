"""What the commands that produce a batch of results show, and how they end."""

from collections import Counter
from collections.abc import Sequence

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bilatera import RESEARCH_NOTICE
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.report.files import REPORT_FILE
from bilatera.report.folder import INDEX_FILE, SKIPPED_FILE, SUMMARY_FILE, OutputFolder
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import result_pb2 as pb

_GOOD = (pb.STUDY_STATUS_SCREENED, pb.STUDY_STATUS_PARTIAL)


def progress_bar() -> Progress:
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))


def printable(text: str) -> str:
    """Text from files goes out without control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def warn(message: str) -> None:
    typer.echo(printable(message), err=True)


def pull_line(pull: pacs.Pull) -> str:
    state, progress = pacs.PullState.Name(pull.state).removeprefix("PULL_STATE_").lower(), pull.progress
    counts = (
        f"{progress.submitted} submitted, {progress.skipped} without a mammogram, {progress.failed} missed"
    )
    hindrance = f"; {progress.hindrance}" if progress.hindrance else ""
    return printable(f"Pull {pull.id} (batch {pull.order.batch}) {state}: {counts}{hindrance}")


def warn_of_damaged(skipped: Sequence[SkippedFile]) -> None:
    for file in skipped:
        if file.damaged:
            warn(f"{file.path.rpartition('/')[2]}: {file.reason}")


def conclude_batch(
    results: Sequence[pb.StudyResult], skipped: Sequence[SkippedFile], out: OutputFolder, *, identifiers: bool
) -> None:
    """Write the overview, say what happened, and exit with 1 unless every study has scores."""
    results = sorted(results, key=lambda result: (result.study_name, result.study_instance_uid))
    out.finish(results, skipped, identifiers=identifiers)
    for result in results:
        if result.status not in _GOOD:
            warn(f"{result.study_instance_uid or 'input'} {words.status(result)}: {result.reason}")
    warn_of_damaged(skipped)
    counts = Counter(map(words.status, results))
    if results:
        typer.echo("Studies: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()))
    else:
        warn("No mammogram study was found. For PNG, JPEG, TIFF or PGM files, pass a CSV manifest.")
    if skipped:
        typer.echo(f"Other files skipped: {len(skipped)} ({out.path / SKIPPED_FILE})")
    typer.echo(f"Summary: {out.path / SUMMARY_FILE}")
    if len(results) == 1 and results[0].study_instance_uid:
        typer.echo(f"Report: {(out.path / results[0].study_instance_uid / REPORT_FILE).resolve()}")
    else:
        typer.echo(f"Index: {(out.path / INDEX_FILE).resolve()}")
    typer.echo(RESEARCH_NOTICE)
    if not results or any(result.status not in _GOOD for result in results):
        raise typer.Exit(1)
