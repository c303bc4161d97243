"""What the commands that measure a bundle share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import typer

from bilatera import RESEARCH_NOTICE
from bilatera.batch.machine import cores
from bilatera.batch.workers import Models, on_every_core
from bilatera.cli.terminal import printable, progress_bar, warn
from bilatera.errors import InputError
from bilatera.imaging.breast import DETAIL_MM
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device
from bilatera.pipeline.screen import screen_study
from bilatera.report import words
from bilatera.runtime.pool import Crash
from bilatera.stages.common.stage import Scope
from bilatera.study.study import Study
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Example, Split, read_manifest
from bilatera_training.data.record import record_selection, refuse_used
from bilatera_training.evaluation.figures import Evaluation
from bilatera_training.evaluation.report import PAGE_FILE, write_report
from bilatera_training.evaluation.scoring import ScoredExam, score_exams
from bilatera_training.evaluation.stored import LeftOut, by_reason

_MOST_NAMED = 5


def of_split(examples: Sequence[Example], split: Split | None) -> list[Example]:
    kept = [example for example in examples if split in (None, example.split)]
    if not kept:
        raise InputError(f"the manifest has no {split or 'labelled'} women; add some")
    return kept


def chosen(examples: Sequence[Example], split: Split | None) -> list[Example]:
    """The images of one split, which must all exist."""
    kept = of_split(examples, split)
    if missing := [example.path for example in kept if not example.path.is_file()]:
        raise InputError(
            f"{len(missing)} images are missing, such as {missing[0]}; give paths from the manifest's folder"
        )
    return kept


def held_out(manifest: Path, folder: Path, split: Split, run: Path) -> tuple[list[Example], LocalRunner]:
    examples, bundle = held_out_women(manifest, folder, split, run)
    return examples, LocalRunner(bundle, threads=cores())


def held_out_women(manifest: Path, folder: Path, split: Split, run: Path) -> tuple[list[Example], Bundle]:
    """As `held_out`, with no runner, whose threads would keep this process from forking."""
    bundle, examples = Bundle.load(folder), chosen(read_manifest(manifest), split)
    refuse_used(examples, bundle, run, for_reporting=split is not Split.VALIDATION, remedy="take them out")
    if split is Split.VALIDATION:
        record_selection(examples, run)
    return examples, bundle


def dataset(examples: Sequence[Example], bundle: Bundle, model: str, run: Path) -> CachedDataset:
    detail_mm = min(DETAIL_MM, bundle.canvas(model).spacing_mm)
    return CachedDataset(examples, run / "cache", detail_mm=detail_mm, processes=cores())


@contextmanager
def counting() -> Iterator[Callable[[], None]]:
    with progress_bar(threaded=False) as progress:
        yield partial(progress.update, progress.add_task("Measuring", total=None), advance=1, refresh=True)


def print_table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        typer.echo(printable(f"| {' | '.join(map(str, row))} |"))


def score(
    examples: Sequence[Example], bundle: Bundle, device: Device, title: str, reports: Path | None = None
) -> list[ScoredExam]:
    with progress_bar(threaded=False) as progress:
        task = progress.add_task(title, total=None)
        exams = score_exams(
            examples,
            bundle,
            device,
            lambda done, of: progress.update(task, completed=done, total=of, refresh=True),
            reports,
        )
    for exam in exams:
        if not exam.result.stages:
            warn(f"{exam.images[0].study or 'a study'} {words.status(exam.result)}: {exam.result.reason}")
    return exams


def raw_results(studies: Sequence[Study], bundle: Bundle, device: Device) -> list[pb.StudyResult]:
    """Screen unlabelled studies. One that is refused or fails is named, and left out."""
    results = []
    with progress_bar() as progress:
        answers = on_every_core(_screened, studies, bundle, device)
        for study, answer in progress.track(answers, total=len(studies), description="Screening"):
            if isinstance(answer, Crash) or not answer.stages:
                warn(f"{study.name or study.uid} is left out: {answer.reason}")
            else:
                results.append(answer)
    return results


def _screened(study: Study, models: Models) -> pb.StudyResult:
    return screen_study(study, models()).result


def warn_of_left_out(left_out: Iterable[LeftOut]) -> None:
    for reason, group in by_reason(left_out).items():
        names = [one.name for one in group[:_MOST_NAMED]] + (["..."] if len(group) > _MOST_NAMED else [])
        remedy = f"; {group[0].remedy}" if group[0].remedy else ""
        warn(f"Left out, since {reason}: {len(group)} ({', '.join(names)}){remedy}")


def report(
    evaluation: Evaluation,
    exams: Sequence[ScoredExam],
    bundle: Bundle,
    out: Path,
    left_out: Sequence[LeftOut] = (),
) -> None:
    write_report(evaluation, exams, bundle, out, left_out)
    for caution in evaluation.cautions:
        typer.echo(printable(caution))
    if together := evaluation.combined:
        for units, flags in (("breast", together.by_breast), ("study", together.by_study)):
            typer.echo(
                f"combined, by {units}: AUC {flags.auc}, sensitivity {flags.sensitivity} and specificity "
                f"{flags.specificity}, on {flags.positives} positive and {flags.negatives} negative"
            )
    for stage, gain in evaluation.combined_gains.items():
        typer.echo(f"combined: gain over {stage} alone {gain}")
    for title, cases, value in evaluation.findings.rows() if evaluation.findings else ():
        typer.echo(f"{title}: {value} on {cases}")
    for stage, figures in evaluation.stages.items():
        if figures:
            breasts = figures.by_breast
            units = "studies" if bundle.stages[stage].declared.scope is Scope.STUDY else "breasts"
            counts = f"{breasts.positives} positive and {breasts.negatives} negative {units}"
            typer.echo(f"{stage}: AUC {breasts.auc} on {counts}")
    for stage, classes in evaluation.categories.items():
        if classes:
            typer.echo(f"{stage}: quadratic kappa {classes.quadratic_kappa} on {classes.women} women")
    for one in evaluation.comparisons:
        typer.echo(f"{one.stage}: gain over {one.bundle_name} {one.gain}")
    for rival in evaluation.readers:
        typer.echo(
            f"{rival.stage} against {rival.column}, by {'study' if rival.by_study else 'breast'}: AUC "
            f"{rival.auc.ours} against {rival.auc.theirs}, a gain of {rival.auc.gain}, on {rival.positives} "
            f"positive and {rival.negatives} negative"
        )
    typer.echo(f"Report: {(out / PAGE_FILE).resolve()}\n{RESEARCH_NOTICE}")
