"""`bilatera import`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from bilatera_training.cli import options
from bilatera_training.cli.listing import account_for, write_with_splits
from bilatera_training.data.cdd_cesm import import_cdd_cesm
from bilatera_training.data.importers import import_mini_mias, import_rsna
from bilatera_training.data.site import import_site
from bilatera_training.data.vindr import import_vindr

app = typer.Typer(add_completion=False)


def _folder(holding: str) -> Any:
    return typer.Option(exists=True, file_okay=False, help=f"The folder with {holding}.")


@app.command("import")
def import_data(
    rsna: Annotated[Path | None, _folder("train.csv")] = None,
    mini_mias: Annotated[Path | None, _folder("Info.txt")] = None,
    vindr: Annotated[Path | None, _folder("finding_annotations.csv")] = None,
    cdd_cesm: Annotated[Path | None, _folder("Radiology manual annotations.xlsx")] = None,
    dicom: Annotated[Path | None, _folder("your own studies")] = None,
    labels: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Their table: study, side, label.")
    ] = None,
    dataset: options.Dataset = "site",
    hold_out_pairs: Annotated[
        bool,
        typer.Option(
            "--hold-out-pairs", help="Test occult on the training women with cancer and both sides too."
        ),
    ] = False,
    out: options.NewManifest = options.MANIFEST,
) -> None:
    """List labelled mammograms in one manifest, split by woman."""
    if bool(dicom) != bool(labels):
        raise typer.BadParameter("--dicom and --labels go together")
    public = {import_rsna: rsna, import_mini_mias: mini_mias, import_vindr: vindr, import_cdd_cesm: cdd_cesm}
    if not (dicom or any(public.values())):
        raise typer.BadParameter("give --rsna, --mini-mias, --vindr, --cdd-cesm or --dicom")
    examples = []
    for importer, folder in public.items():
        if folder:
            examples += account_for(folder, importer(folder))
    if dicom and labels:
        examples += account_for(dicom, import_site(dicom, labels, dataset))
    write_with_splits(examples, out, hold_out_pairs=hold_out_pairs)
