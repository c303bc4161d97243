"""What `evaluate` and `calibrate` share."""

from collections.abc import Sequence
from pathlib import Path

import typer

from bilatera import RESEARCH_NOTICE
from bilatera.cli.terminal import progress_bar, warn
from bilatera.errors import InputError
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.report import words
from bilatera_training.data.manifest import Example, Split
from bilatera_training.evaluation.figures import Evaluation
from bilatera_training.evaluation.report import PAGE_FILE, write_report
from bilatera_training.evaluation.scoring import ScoredExam, score_exams


def chosen(examples: Sequence[Example], split: Split | None) -> list[Example]:
    kept = [example for example in examples if split in (None, example.split)]
    if not kept:
        raise InputError(f"the manifest has no {split or 'labelled'} women; add some")
    if missing := [example.path for example in kept if not example.path.is_file()]:
        raise InputError(
            f"{len(missing)} images are missing, such as {missing[0]}; give paths from the manifest's folder"
        )
    return kept


def score(examples: Sequence[Example], bundle: Bundle, device: Device, title: str) -> list[ScoredExam]:
    with progress_bar() as progress:
        task = progress.add_task(title, total=None)
        exams = score_exams(
            examples, bundle, device, lambda done, of: progress.update(task, completed=done, total=of)
        )
    for exam in exams:
        if not exam.result.stages:
            warn(f"{exam.images[0].study or 'a study'} {words.status(exam.result)}: {exam.result.reason}")
    return exams


def report(evaluation: Evaluation, exams: Sequence[ScoredExam], out: Path) -> None:
    write_report(evaluation, exams, out)
    for stage, figures in evaluation.stages.items():
        if figures:
            breasts = figures.by_breast
            counts = f"{breasts.positives} positive and {breasts.negatives} negative breasts"
            typer.echo(f"{stage}: AUC {breasts.auc} on {counts}")
    for one in evaluation.comparisons:
        typer.echo(f"{one.stage}: gain over {one.bundle_name} {one.gain}")
    typer.echo(f"Report: {(out / PAGE_FILE).resolve()}\n{RESEARCH_NOTICE}")
