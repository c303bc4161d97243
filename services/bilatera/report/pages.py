"""The HTML pages: a study's report, and the index of a batch. Each is one self-contained file."""

import re
from collections.abc import Sequence

import jinja2

from bilatera import RESEARCH_NOTICE
from bilatera.intake.discover import SkippedFile
from bilatera.report import words
from bilatera.report.panels import field_mm, panels, stage_colours
from bilatera.study.combined import combined, findings, reads_both_breasts
from bilatera.study.screening import Screening
from bilatera.study.stages import by_side, descriptions, images_read
from bilatera.v1 import result_pb2 as pb

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bilatera.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    words=words,
    notice=RESEARCH_NOTICE,
    pb=pb,
    descriptions=descriptions,
    by_side=by_side,
    combined=combined,
    findings=findings,
    images_read=images_read,
)

_WARNINGS = re.compile(rb'<main>(<div id="warnings".*?</div>)?', re.DOTALL)


def report_page(screening: Screening) -> bytes:
    return (
        TEMPLATES.get_template("report.html")
        .render(
            result=screening.result,
            panels=panels(screening),
            field_mm=field_mm(screening) if screening.breasts else None,
            colours=stage_colours(screening.result),
            pictures={layer.name: layer.picture for layer in screening.layers if layer.picture},
        )
        .encode()
    )


def with_warnings(report: bytes, warnings: Sequence[str]) -> bytes:
    """Put a result's warnings at the top of its finished report, in place of any that it had."""
    block = TEMPLATES.get_template("warnings.html").render(warnings=warnings) if warnings else ""
    return _WARNINGS.sub(lambda _: f"<main>{block}".encode(), report, count=1)


def index_page(results: Sequence[pb.StudyResult], skipped: Sequence[SkippedFile]) -> bytes:
    """List the studies without scores, then rank the rest. Each bundle's scores are ranked apart."""
    by_bundle: dict[str, list[pb.StudyResult]] = {}
    for result in sorted((result for result in results if result.stages), key=_urgency, reverse=True):
        by_bundle.setdefault(result.bundle.sha256, []).append(result)
    return (
        TEMPLATES.get_template("index.html")
        .render(
            unscreened=[result for result in results if not result.stages],
            rankings=list(by_bundle.values()),
            skipped=skipped,
        )
        .encode()
    )


def _urgency(result: pb.StudyResult) -> tuple[float, float]:
    """Sort by priority, then highest score. A study with an unread breast comes just below the flagged."""
    described = descriptions(result)
    suspicions = [stage for stage in result.stages if described[stage.name].kind != pb.STAGE_KIND_CATEGORY]
    highest = max((breast.score for stage in suspicions for breast in (stage.left, stage.right)), default=0)
    return result.priority if reads_both_breasts(result) else max(result.priority, 0.5 - 1e-9), highest
