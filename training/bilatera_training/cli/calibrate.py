"""`bilatera calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.batch.machine import check_device
from bilatera.cli.options import BundleFolder
from bilatera.errors import InputError
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle, StageEntry
from bilatera.inference.runner import Device
from bilatera.inference.signatures import Stage
from bilatera_training.cli import measuring, options
from bilatera_training.data.manifest import Split, by_woman, read_manifest
from bilatera_training.data.record import record_of, refuse_used
from bilatera_training.evaluation import calibration
from bilatera_training.evaluation.calibration import Cancers, NotFitted, with_stages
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

    Exits with 1 if no stage has earned a flag, and with 2 for a wrong call.
    """
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; name a new folder, since a bundle may be in use")
    source, examples = Bundle.load(bundle), read_manifest(manifest)
    if by_split:
        to_fit, to_validate = (measuring.chosen(examples, split) for split in (Split.VALIDATION, Split.TEST))
    else:
        to_fit, to_validate = calibration.halves(measuring.chosen(examples, None))
    remedy = "take them out, or give --by-split"
    refuse_used(to_fit, source, run, for_reporting=False, remedy=remedy)
    refuse_used(to_validate, source, run, for_reporting=True, remedy=remedy)
    check_device(source, device)

    exams, fits = measuring.score(to_fit, with_stages(source, {}), device, "Fitting"), {}
    for stage in Stage:
        try:
            fits[stage] = calibration.fit(breast_cases(exams, stage), specificity)
        except NotFitted as why:
            typer.echo(f"{stage} stays unvalidated: {why}")
    if not fits:
        raise InputError("no stage could be fitted, so no bundle was written")
    entries = {stage: StageEntry(calibration=scaling) for stage, (scaling, _) in fits.items()}
    exams = measuring.score(to_validate, with_stages(source, entries), device, "Validating")
    for stage, (scaling, threshold) in fits.items():
        cases, finding = breast_cases(exams, stage), calibration.finding_of(stage, cancers)
        try:
            validation = calibration.validate(cases, threshold, finding=finding, population=population)
        except NotFitted as why:
            typer.echo(f"{stage} stays unvalidated: {why}")
            continue
        entries[stage] = StageEntry(calibration=scaling, validation=validation)
        if entries[stage].passed_validation:
            typer.echo(f"{stage} flags {finding} from {threshold:.4g}")
        else:
            typer.echo(f"{stage} stays unvalidated: its AUC's interval reaches 0.5")

    counts = source.manifest.calibrated_on | calibration.women_by_dataset(to_fit)
    made = with_stages(source, entries, name=name, calibrated_on=counts)
    record_of(source, run).with_women(by_woman(to_fit)).save(run, made.sha256)
    calibration.write_bundle(made, out)
    typer.echo(f"Wrote {out}; use it with `--bundle {out}`")
    measuring.report(evaluation_of(exams, made), exams, run / "validations" / made.sha256[:12])
    if not any(entry.passed_validation for entry in entries.values()):
        raise typer.Exit(1)
