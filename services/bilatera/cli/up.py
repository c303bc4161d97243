"""`bilatera up`"""

from pathlib import Path
from typing import Annotated

import typer

from bilatera import RESEARCH_NOTICE
from bilatera.cli import options
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.runner import Device
from bilatera.jobs.logs import log_as_json
from bilatera.standalone.programs import HOST
from bilatera.standalone.stack import run_stack

app = typer.Typer(add_completion=False)


@app.command()
def up(
    state: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for jobs, images, results and logs.")
    ],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The gateway's port, on loopback.")] = 50051,
    triton: Annotated[
        bool, typer.Option("--triton", help="Run the models in Triton and not in the worker.")
    ] = False,
    bundle: options.BundleFolder = SHIPPED_BUNDLE,
    device: Annotated[
        Device, typer.Option(envvar="BILATERA_DEVICE", help="Where the models run.")
    ] = Device.CPU,
) -> None:
    """Run the whole service on this machine until Ctrl-C. Other BILATERA_* settings reach its parts."""

    def announce(ports: dict[str, int]) -> None:
        metrics = ", ".join(
            f"http://{HOST}:{number}/metrics" for name, number in ports.items() if "metrics" in name
        )
        typer.echo(f"{RESEARCH_NOTICE}\nGateway: {HOST}:{port}\nMetrics: {metrics}\nLogs: {state / 'logs'}")
        typer.echo("Bilatera is ready")

    log_as_json()
    run_stack(state, port, bundle=Bundle.load(bundle), triton=triton, device=device, on_ready=announce)
