"""How the commands that write a labelled manifest end."""

from collections import Counter
from pathlib import Path

import typer

from bilatera.errors import InputError
from bilatera_training.data.importers import Imported
from bilatera_training.data.manifest import Example, Label, Split, by_woman, write_manifest
from bilatera_training.data.split import with_pairs_held_out, with_splits


def account_for(folder: Path, imported: Imported) -> list[Example]:
    typer.echo(f"{folder}: {len(imported.examples)} images")
    for why, count in (+imported.skipped).items():
        typer.echo(f"  left out, {why}: {count}")
    if not imported.examples:
        raise InputError(f"{folder} holds no image with a label; check the folder and its table")
    return imported.examples


def write_with_splits(examples: list[Example], out: Path, *, hold_out_pairs: bool = False) -> None:
    examples = with_splits(examples)
    if hold_out_pairs:
        examples = with_pairs_held_out(examples)
    write_manifest(examples, out)
    women = by_woman(examples).values()
    counts = Counter((images[0].split, any(i.label is Label.CANCER for i in images)) for images in women)
    for split in Split:
        typer.echo(f"{split}: {counts[split, True]} women with cancer, {counts[split, False]} others")
    typer.echo(f"Wrote {out}")
