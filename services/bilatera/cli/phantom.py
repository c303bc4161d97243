"""`bilatera phantom`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.dicom.phantom import phantom_study, write_study

app = typer.Typer(add_completion=False)


@app.command()
def phantom(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where the four files go.")],
    seed: Annotated[int, typer.Option(min=0, help="Each seed gives another study.")] = 0,
    spacing_mm: Annotated[float, typer.Option(min=0.05, max=1, help="The size of a pixel.")] = 0.1,
) -> None:
    """Write a generated four-view study, with a mass and an enlarged node on the left, as DICOM."""
    write_study(phantom_study(seed=seed, spacing_mm=spacing_mm), folder)
    typer.echo(f"Wrote four views to {folder}")
