"""The HTML pages: a study's report, and the index of a batch. Each is one self-contained file."""

import re
from collections.abc import Sequence

import jinja2

from bilatera import RESEARCH_NOTICE
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.report.panels import OVERLAY_COLOURS, field_mm, panels
from bilatera.stages.screening import Screening
from bilatera.v1 import result_pb2 as pb

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bilatera.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(words=words, notice=RESEARCH_NOTICE)

_WARNINGS = re.compile(rb'<main>(<div id="warnings".*?</div>)?', re.DOTALL)


def report_page(screening: Screening) -> bytes:
    return (
        TEMPLATES.get_template("report.html")
        .render(
            result=screening.result,
            panels=panels(screening),
            field_mm=field_mm(screening) if screening.breasts else None,
            colours=OVERLAY_COLOURS,
        )
        .encode()
    )


def with_warnings(report: bytes, warnings: Sequence[str]) -> bytes:
    """Put a result's warnings at the top of its finished report, in place of any that it had."""
    block = TEMPLATES.get_template("warnings.html").render(warnings=warnings) if warnings else ""
    return _WARNINGS.sub(lambda _: f"<main>{block}".encode(), report, count=1)


def index_page(results: Sequence[pb.StudyResult], skipped: Sequence[SkippedFile]) -> bytes:
    """By priority, then by the highest score. Studies without scores stand above them all."""
    return (
        TEMPLATES.get_template("index.html")
        .render(
            unscreened=[result for result in results if not result.stages],
            ranked=sorted((result for result in results if result.stages), key=_urgency, reverse=True),
            skipped=skipped,
        )
        .encode()
    )


def _urgency(result: pb.StudyResult) -> tuple[float, float]:
    """A study that no validated stage has read is not cleared, so it stands just below the flagged ones."""
    highest = max(breast.score for stage in result.stages for breast in (stage.left, stage.right))
    return result.priority if result.HasField("priority") else 0.5 - 1e-9, highest
