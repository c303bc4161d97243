"""`bilatera measure`"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from bilatera.cli.options import BundleFolder
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.local import LocalRunner
from bilatera_training.cli import measuring, options
from bilatera_training.data.manifest import Example, Split, read_manifest
from bilatera_training.evaluation.statistics import Estimate
from bilatera_training.experiments.classifiers import classifier_variants
from bilatera_training.experiments.node_marks import node_mark_figures
from bilatera_training.experiments.projections import projection_variants
from bilatera_training.experiments.simulation import simulation_figures
from bilatera_training.experiments.variants import Variants, compared, score_variants

app = typer.Typer(add_completion=False, help="Measure one model closely, and print a Markdown table.")


@app.command()
def simulator(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: options.Women = Split.TEST,
    run: options.Records = options.RUN,
) -> None:
    """The simulated breast against the real one and the mirrored one: L1, SSIM and power spectra."""
    examples, runner = measuring.held_out(manifest, bundle, split, run)
    with measuring.counting() as tick:
        figures = simulation_figures(
            measuring.dataset(examples, runner.bundle, "simulator", run), runner, tick
        )
    _print_figures(figures)


@app.command()
def lymph_node(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: options.Women = Split.TEST,
    run: options.Records = options.RUN,
) -> None:
    """The share of boxed and of inserted nodes that get a mark, and the false marks."""
    examples, runner = measuring.held_out(manifest, bundle, split, run)
    with measuring.counting() as tick:
        figures = node_mark_figures(
            measuring.dataset(examples, runner.bundle, "lymph_node", run), runner, tick
        )
    _print_figures(figures)


@app.command()
def anomaly(
    manifest: options.Labelled,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: options.Women = Split.TEST,
    run: Annotated[Path, typer.Option(help="The folder that the bundle was exported from.")] = options.RUN,
    steps: Annotated[int, typer.Option(min=1, help="Of optimisation; the paper takes about 1,000.")] = 50,
) -> None:
    """AUC with 1, 9 and 16 seeds, with optimisation for the encoder, and without the generator."""
    examples, runner = measuring.held_out(manifest, bundle, split, run)
    _print_comparison(examples, projection_variants(run, runner, steps=steps))


@app.command()
def occult(
    manifest: options.Labelled,
    runs: Annotated[list[Path], typer.Argument(help="Folders, each with a simulator and a classifier.")],
) -> None:
    """The AUC of each run's fused classifier on the test women, paired with the first run's."""
    examples = measuring.chosen(read_manifest(manifest), Split.TEST)
    _print_comparison(examples, classifier_variants(runs, examples, LocalRunner(Bundle.load())))


def _print_figures(figures: Mapping[str, Estimate]) -> None:
    measuring.print_table(
        ("Figure", "Value (95% interval)"), ((name, f"{one:.3f}") for name, one in figures.items())
    )


def _print_comparison(examples: list[Example], variants: Variants) -> None:
    with measuring.counting() as tick:
        rows = compared(score_variants(examples, variants, tick))
    measuring.print_table(
        ("Score", "Breasts with cancer", "Without", "AUC (95% interval)", "Less the first row's"),
        ((name, *one[:2], f"{one.auc:.3f}", f"{one.less_first:.3f}") for name, one in rows.items()),
    )
