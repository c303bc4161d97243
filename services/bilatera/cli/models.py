"""`bilatera models`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera.cli import options
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.runner import Device
from bilatera.inference.triton_repository import Form, write_repository

app = typer.Typer(add_completion=False)


@app.callback()
def models() -> None:
    """Work with a model bundle."""


@app.command()
def triton_repository(
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Gets one repository for each of Triton's backends.")
    ],
    bundle: options.BundleFolder = SHIPPED_BUNDLE,
    device: Annotated[Device, typer.Option(help="The kind of Triton's model instances.")] = Device.CPU,
    instances: Annotated[int, typer.Option(min=1, help="Instances of each model, on each GPU if any.")] = 1,
    threads: Annotated[int, typer.Option(min=0, help="CPU threads of an instance; 0 for all cores.")] = 0,
) -> None:
    """Write a bundle as a Triton model repository, for the onnxruntime and the Python backend."""
    write_repository(Bundle.load(bundle), out, device=device, instances=instances, threads=threads)
    for form in Form:
        typer.echo(f"For the {form} backend: --model-repository={out / form}")
