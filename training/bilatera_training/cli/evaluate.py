"""`bilatera evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.batch.machine import check_device
from bilatera.cli.options import BundleFolder, Out
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.runner import Device
from bilatera_training.cli import measuring, options
from bilatera_training.data.manifest import Split, read_manifest
from bilatera_training.data.record import record_selection, refuse_used
from bilatera_training.evaluation.figures import compared, evaluation_of
from bilatera_training.evaluation.findings import finding_figures

app = typer.Typer(add_completion=False)


@app.command()
def evaluate(
    manifest: options.Labelled,
    out: Out,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: Annotated[
        Split | None,
        typer.Option(help="Only these women; validation is for choosing a model.", show_default="all"),
    ] = None,
    against: Annotated[
        list[Path] | None, typer.Option(help="Another bundle to compare with; repeat it for more.")
    ] = None,
    run: options.Records = options.RUN,
    device: options.Where = Device.CPU,
) -> None:
    """Measure a bundle on labelled women who took no part in making it.

    Exits with 1 if a study was refused or failed, which the report counts, and with 2 for a wrong call.
    """
    models, examples = Bundle.load(bundle), measuring.chosen(read_manifest(manifest), split)
    for_selection, remedy = split is Split.VALIDATION, "take them out, or give --split test"
    others = [Bundle.load(folder) for folder in against or ()]
    for one in (models, *others):
        refuse_used(examples, one, run, for_reporting=not for_selection, remedy=remedy)
    check_device(models, device)
    if for_selection:
        record_selection(examples, run)
    exams = measuring.score(examples, models, device, "Screening")
    evaluation = evaluation_of(exams, models, for_selection=for_selection)
    evaluation.findings = finding_figures(exams) if evaluation.combined else None
    for other in others:
        evaluation.comparisons += compared(
            exams, measuring.score(examples, other, device, "Comparing"), other
        )
    measuring.report(evaluation, exams, models, out)
    if not all(exam.result.stages for exam in exams):
        raise typer.Exit(1)
