"""`bilatera import`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from bilatera.errors import InputError
from bilatera_training.data.importers import import_mini_mias, import_rsna
from bilatera_training.data.manifest import Label, Split, by_woman, write_manifest
from bilatera_training.data.split import with_splits

app = typer.Typer(add_completion=False)


@app.command("import")
def import_data(
    rsna: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The folder with train.csv.")
    ] = None,
    mini_mias: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The folder with Info.txt.")
    ] = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The manifest to write.")] = Path(
        "runs/manifest.csv"
    ),
) -> None:
    """List public data sets in one training manifest, split by woman."""
    if not rsna and not mini_mias:
        raise typer.BadParameter("give --rsna, --mini-mias or both")
    examples = []
    for folder, importer in ((rsna, import_rsna), (mini_mias, import_mini_mias)):
        if folder:
            imported = importer(folder)
            skipped = "".join(f"; {count} rows skipped: {why}" for why, count in imported.skipped.items())
            typer.echo(f"{folder}: {len(imported.examples)} images{skipped}")
            if not imported.examples:
                raise InputError(f"{folder} holds none of the images that its table lists; check the folder")
            examples += with_splits(imported.examples)
    write_manifest(examples, out)
    women = by_woman(examples).values()
    counts = Counter((images[0].split, any(i.label is Label.CANCER for i in images)) for images in women)
    for split in Split:
        typer.echo(f"{split}: {counts[split, False]} women without cancer, {counts[split, True]} with")
    typer.echo(f"Wrote {out}")
