"""`bilatera measure`"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bilatera.batch.machine import cores
from bilatera.cli.options import BundleFolder
from bilatera.cli.terminal import progress_bar
from bilatera.imaging.breast import DETAIL_MM
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.signatures import Model
from bilatera_training.cli import measuring, options
from bilatera_training.data.library import Library
from bilatera_training.data.manifest import Example, Split, read_manifest
from bilatera_training.data.record import record_selection, refuse_used
from bilatera_training.evaluation.statistics import Estimate
from bilatera_training.experiments.classifiers import classifier_variants
from bilatera_training.experiments.node_marks import node_mark_figures
from bilatera_training.experiments.projections import projection_variants
from bilatera_training.experiments.simulation import simulation_figures
from bilatera_training.experiments.variants import Variants, compare_variants

app = typer.Typer(add_completion=False, help="Measure one model closely, and print a Markdown table.")

Women = Annotated[Split, typer.Option(help="These women; validation is for choosing a model.")]


@app.command()
def simulator(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: Women = Split.TEST,
    run: options.Records = options.RUN,
) -> None:
    """The simulated breast against the real one and the mirrored one: L1, SSIM and power spectra."""
    examples, runner = _held_out(manifest, bundle, split, run)
    with _counting() as tick:
        figures = simulation_figures(_library(examples, runner, Model.SIMULATOR, run), runner, tick)
    _print_figures(figures)


@app.command()
def lymph_node(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: Women = Split.TEST,
    run: options.Records = options.RUN,
) -> None:
    """The share of boxed and of inserted nodes that get a mark, and the false marks."""
    examples, runner = _held_out(manifest, bundle, split, run)
    with _counting() as tick:
        figures = node_mark_figures(_library(examples, runner, Model.LYMPH_NODE, run), runner, tick)
    _print_figures(figures)


@app.command()
def anomaly(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: Women = Split.TEST,
    run: Annotated[Path, typer.Option(help="The folder that the bundle was exported from.")] = options.RUN,
    steps: Annotated[int, typer.Option(min=1, help="Of optimisation; the paper takes about 1,000.")] = 50,
) -> None:
    """AUC with 1, 9 and 16 seeds, with optimisation for the encoder, and without the generator."""
    examples, runner = _held_out(manifest, bundle, split, run)
    _print_comparison(examples, projection_variants(run, runner, steps=steps))


@app.command()
def occult(
    manifest: options.Labelled,
    runs: Annotated[list[Path], typer.Argument(help="Folders, each with a simulator and a classifier.")],
) -> None:
    """The AUC of each run's fused classifier on the test women, paired with the first run's."""
    examples = measuring.chosen(read_manifest(manifest), Split.TEST)
    _print_comparison(examples, classifier_variants(runs, examples, LocalRunner(Bundle.load())))


def _held_out(manifest: Path, folder: Path, split: Split, run: Path) -> tuple[list[Example], LocalRunner]:
    bundle, examples = Bundle.load(folder), measuring.chosen(read_manifest(manifest), split)
    refuse_used(
        examples, bundle, run, for_reporting=split is not Split.VALIDATION, remedy="give --split test"
    )
    if split is Split.VALIDATION:
        record_selection(examples, run)
    return examples, LocalRunner(bundle, threads=cores())


def _library(examples: list[Example], runner: LocalRunner, model: Model, run: Path) -> Library:
    detail_mm = min(DETAIL_MM, runner.bundle.canvas(model).spacing_mm)
    return Library(examples, run / "cache", detail_mm=detail_mm, processes=cores())


@contextmanager
def _counting() -> Iterator[Callable[[], None]]:
    with progress_bar() as progress:
        yield partial(progress.advance, progress.add_task("Measuring", total=None))


def _print_figures(figures: Mapping[str, Estimate]) -> None:
    _print_table(("Figure", "Value (95% interval)"), ((name, f"{one:.3f}") for name, one in figures.items()))


def _print_comparison(examples: list[Example], variants: Variants) -> None:
    with _counting() as tick:
        compared = compare_variants(examples, variants, tick)
    _print_table(
        ("Score", "Breasts with cancer", "Without", "AUC (95% interval)", "Less the first row's"),
        ((name, *one[:2], f"{one.auc:.3f}", f"{one.less_first:.3f}") for name, one in compared.items()),
    )


def _print_table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        typer.echo(f"| {' | '.join(map(str, row))} |")
