"""`bilatera calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.batch.machine import check_device
from bilatera.cli.options import BundleFolder
from bilatera.errors import InputError
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle, check_new_folder
from bilatera.inference.runner import Device
from bilatera_training.cli import measuring, options
from bilatera_training.data.manifest import Split, by_woman, read_manifest
from bilatera_training.data.record import record_of, refuse_used
from bilatera_training.evaluation import calibration
from bilatera_training.evaluation.calibration import Cancers, NotFitted, refitted
from bilatera_training.evaluation.figures import DEFAULT_SPECIFICITY, evaluation_of
from bilatera_training.evaluation.scoring import breast_cases

app = typer.Typer(add_completion=False)


@app.command()
def calibrate(
    manifest: options.Labelled,
    out: Annotated[Path, typer.Option(file_okay=False, help="A new folder for the bundle.")],
    population: Annotated[str, typer.Option(help="Who the women are. Every result repeats it.")],
    bundle: BundleFolder = SHIPPED_BUNDLE,
    name: Annotated[str, typer.Option(help="What results call the new bundle.")] = "calibrated",
    specificity: Annotated[float, typer.Option(min=0.5, max=0.999)] = DEFAULT_SPECIFICITY,
    cancers: Annotated[
        Cancers, typer.Option(help="Whether readers saw them on these exams. It names the flag.")
    ] = Cancers.VISIBLE,
    by_split: Annotated[
        bool,
        typer.Option("--by-split", help="Fit on the validation women and validate on the test women."),
    ] = False,
    run: options.Records = options.RUN,
    device: options.Where = Device.CPU,
) -> None:
    """Fit a bundle's scores and thresholds to half of your women, and validate them on the other half.

    Exits with 1 if no stage passes validation, and with 2 for a wrong call.
    """
    check_new_folder(out)
    source, examples = Bundle.load(bundle), read_manifest(manifest)
    if by_split:
        to_fit, to_validate = (measuring.chosen(examples, split) for split in (Split.VALIDATION, Split.TEST))
    else:
        to_fit, to_validate = calibration.halves(measuring.chosen(examples, None))
    remedy = "take them out, or give --by-split"
    refuse_used(to_fit, source, run, for_reporting=False, remedy=remedy)
    refuse_used(to_validate, source, run, for_reporting=True, remedy=remedy)
    check_device(source, device)

    exams, fits = measuring.score(to_fit, refitted(source, {}, {}), device, "Fitting"), {}
    for stage in source.stages.values():
        try:
            if stage.can_flag:
                fits[stage.name] = calibration.fit(breast_cases(exams, stage.declared), specificity)
        except NotFitted as why:
            typer.echo(f"{stage.name} stays unvalidated: {why}")
    if not fits:
        raise InputError("no stage could be fitted, so no bundle was written")
    scalings, validations = {fitted: scaling for fitted, (scaling, _) in fits.items()}, {}
    exams = measuring.score(to_validate, refitted(source, scalings, {}), device, "Validating")
    for fitted, (_, threshold) in fits.items():
        stage = source.stages[fitted]
        cases, finding = breast_cases(exams, stage.declared), calibration.finding_of(stage, cancers)
        try:
            validations[fitted] = calibration.validate(
                cases, threshold, finding=finding, population=population, scope=stage.declared.scope
            )
        except NotFitted as why:
            typer.echo(f"{fitted} stays unvalidated: {why}")
            continue
        if validations[fitted].passes:
            typer.echo(f"{fitted} flags {finding} from {threshold:.4g}")
        else:
            typer.echo(f"{fitted} stays unvalidated: its AUC's interval reaches 0.5")

    counts = source.manifest.calibrated_on | calibration.women_by_dataset(to_fit)
    made = refitted(source, scalings, validations, name=name, calibrated_on=counts, derived_from=None)
    record_of(source, run).with_women(by_woman(to_fit)).save(run, made.sha256)
    made.write(out)
    typer.echo(f"Wrote {out}; use it with `--bundle {out}`")
    measuring.report(evaluation_of(exams, made), exams, made, run / "validations" / made.sha256[:12])
    if not any(validation.passes for validation in validations.values()):
        raise typer.Exit(1)
