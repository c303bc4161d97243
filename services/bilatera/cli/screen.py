"""`bilatera screen`"""

from typing import Annotated

import typer

from bilatera.batch.machine import check_device
from bilatera.batch.run import screen_batch
from bilatera.cli import options
from bilatera.cli.terminal import conclude_batch, progress_bar, warn
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.runner import Device
from bilatera.intake.discover import find_studies
from bilatera.report.folder import OutputFolder

app = typer.Typer(add_completion=False)


@app.command()
def screen(
    paths: options.Paths,
    out: options.Out,
    bundle: options.BundleFolder = SHIPPED_BUNDLE,
    identifiers: options.Identifiers = False,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="Also write DICOM result objects, which name the patient.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Studies at a time.", show_default="one a core")
    ] = None,
    device: Annotated[
        Device, typer.Option(help="Where the models run; cuda takes one study at a time.")
    ] = Device.CPU,
) -> None:
    """Screen mammogram studies in this process. For research only; no medical device.

    Exits with 0 if every study has scores, with 1 if any was refused or failed or none was found,
    and with 2 for a wrong call.
    """
    models, folder = Bundle.load(bundle), OutputFolder(out)
    check_device(models, device)
    with progress_bar() as progress:
        task = progress.add_task("Finding studies", total=None)
        found = find_studies(paths)
        folder.begin()
        progress.update(task, description="Screening", total=len(found.studies))
        finished = []
        for one in screen_batch(
            found.studies, models, folder, identifiers=identifiers, dicom=dicom, jobs=jobs, device=device
        ):
            finished.append(one)
            progress.advance(task)
    if dicom and any(file.picture for study in found.studies for file in study.files):
        warn("Studies from a manifest get no DICOM objects, since there is no DICOM study to add them to.")
    if unchanged := sum(one.unchanged for one in finished):
        typer.echo(f"Unchanged since the last run: {unchanged}")
    conclude_batch([one.result for one in finished], found.skipped, folder, identifiers=identifiers)
