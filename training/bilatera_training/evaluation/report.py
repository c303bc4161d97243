"""Writes an evaluation's page, JSON and table of scores."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from bilatera import RESEARCH_NOTICE
from bilatera.atomic import write_atomically
from bilatera.inference.bundle import Bundle
from bilatera.report import words
from bilatera.report.pages import TEMPLATES
from bilatera.report.tables import csv_bytes
from bilatera.stages.common.stage import Stage
from bilatera_training.evaluation.figures import Evaluation
from bilatera_training.evaluation.scoring import TOGETHER, ScoredExam
from bilatera_training.evaluation.statistics import RESAMPLES

PAGE_FILE = "evaluation.html"

assert TEMPLATES.loader
_TEMPLATES = TEMPLATES.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("bilatera_training.evaluation"), TEMPLATES.loader])
)


def write_report(evaluation: Evaluation, exams: Sequence[ScoredExam], bundle: Bundle, out: Path) -> None:
    stages = {name: stage.declared for name, stage in bundle.stages.items()} | {TOGETHER.name: TOGETHER}
    page = _TEMPLATES.get_template(PAGE_FILE).render(
        evaluation=evaluation, stages=stages, resamples=RESAMPLES
    )
    write_atomically(out / "scores.csv", _scores(exams, list(stages.values())))
    write_atomically(out / "evaluation.json", evaluation.model_dump_json(indent=1).encode())
    write_atomically(out / PAGE_FILE, page.encode())


def _scores(exams: Sequence[ScoredExam], declared: Sequence[Stage]) -> bytes:
    rows = []
    for exam in exams:
        for stages in zip(*map(exam.breasts, declared), strict=True):
            image = stages[0].image
            scores = [f"{one.result.score:.6f}" if one.result.HasField("score") else "" for one in stages]
            facts = (image.dataset, image.study, image.side, image.scanner, image.label, image.nodes or "")
            rows.append((*facts, *scores, words.status(exam.result), exam.result.reason, RESEARCH_NOTICE))
    names = [stage.name for stage in declared]
    header = ("dataset", "study", "side", "scanner", "label", "nodes", *names, "status", "reason", "notice")
    return csv_bytes(header, rows)
