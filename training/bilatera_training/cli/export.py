"""`bilatera export`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.inference.bundle import Bundle, check_new_folder
from bilatera_training.recipes.export import export_bundle

app = typer.Typer(add_completion=False)


@app.command()
def export(
    stages: Annotated[
        list[str] | None,
        typer.Argument(help="The stages to export.", show_default="all that the run has trained"),
    ] = None,
    into: Annotated[
        Path | None,
        typer.Option(help="A bundle whose other stages are kept, with their validations. It is not changed."),
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="The bundle's folder.")] = Path("runs/bundle"),
    run: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder with the checkpoints.")
    ] = Path("runs"),
    name: Annotated[str, typer.Option(help="What results call the bundle.")] = "local",
    licence: Annotated[
        str, typer.Option(help="The weights' terms, which follow their data's.")
    ] = "Non-commercial research only",
) -> None:
    """Export a run's checkpoints to ONNX, check each against torch, and write the bundle."""
    if into:
        check_new_folder(out)
    names = [stage.replace("-", "_") for stage in stages or ()]
    base = Bundle.load(into) if into else None
    export_bundle(run, out, stages=names, base=base, name=name, licence=licence, report=typer.echo)
    typer.echo(f"Wrote {out}; use it with `bilatera screen --bundle {out}`")
