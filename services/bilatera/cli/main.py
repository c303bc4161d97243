"""Finds the command that was asked for, and imports no other."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

import typer

from bilatera import RESEARCH_NOTICE, __version__
from bilatera.errors import BilateraError
from bilatera.runtime.imports import hidden

_GROUP = "bilatera.commands"

_SUMMARIES = {
    "screen": "Screen folders, zips or CSV manifests of mammograms, with no server.",
    "phantom": "Write a generated four-view study as DICOM.",
    "up": "Run the whole service on this machine.",
    "submit": "Upload studies to the service.",
    "results": "Fetch the service's results.",
    "status": "Show where a patient's study is, or how the service is doing.",
    "retry": "Queue failed or cancelled jobs again.",
    "cancel": "Stop queued or running jobs.",
    "rescreen": "Screen studies again with the service's present bundle.",
    "pull": "Have the service fetch and screen studies from a PACS.",
    "delete": "Delete all of a study from the service and the bridge.",
    "gateway": "Run the service's gRPC gateway alone.",
    "worker": "Run one of the service's workers alone.",
    "pacs": "Run the service's DICOM bridge alone.",
    "models": "List, select or add a bundle's stages, or write it for Triton.",
    "import": "List labelled mammograms in one manifest.",
    "cohort": "List cases and controls from DICOM and a cancer registry.",
    "evaluate": "Measure a bundle on labelled women.",
    "calibrate": "Fit a bundle to your own women, so that it may flag.",
    "audit": "Audit the GANs, and the shortcuts that a model takes.",
    "measure": "Measure one model closely, as its paper does.",
    "train": "Train one model.",
    "export": "Turn a run's checkpoints into a model bundle.",
}


def main() -> None:
    """Exit with 2 for a wrong call, which includes a bundle, table or folder that cannot be used."""
    # Nothing here multiplies large matrices, and each OpenBLAS that loads would spin a thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # No child process is to import from the working folder, which may hold anyone's files.
    os.environ["PYTHONSAFEPATH"] = "1"
    # Looking for cycles among the modules would take a fifth of the start, and most of the exit.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    commands = {point.name: point for point in entry_points(group=_GROUP)}
    name, *arguments = sys.argv[1:] or [""]
    if name == "--version":
        typer.echo(f"bilatera {__version__}")
    elif name in ("--help", "-h"):
        typer.echo(_usage(commands))
    elif name not in commands:
        _stop(
            f"{_usage(commands)}\n\nError: "
            + (f"no command is called {name!r}." if name else "name a command.")
        )
    else:
        try:
            _run(commands[name], arguments)
        except (BilateraError, OSError) as error:
            _stop(f"Error: {error}")


def _run(command: EntryPoint, arguments: list[str]) -> None:
    try:
        # pydicom would load these for decoders and downloads that no command uses.
        with hidden("gdcm", "requests", "tqdm"):
            import pydicom  # noqa: F401
        app: Callable[..., object] = command.load()
        gc.freeze()
        # Local variables in a traceback could show a patient's details.
        if isinstance(app, typer.Typer):
            app.pretty_exceptions_enable = False
        app(arguments, prog_name=f"bilatera {command.name}")
    except ModuleNotFoundError as error:
        if not command.module.startswith("bilatera_training."):
            raise
        raise BilateraError(
            f"`bilatera {command.name}` needs {error.name}; install the extra `train`"
        ) from error


def _usage(commands: dict[str, EntryPoint]) -> str:
    names = [*_SUMMARIES, *sorted(commands.keys() - _SUMMARIES.keys())]
    listed = "\n".join(f"  {name:11}{_SUMMARIES.get(name, '')}" for name in names)
    return f"Usage: bilatera COMMAND [--help]\n\n{listed}\n\n{RESEARCH_NOTICE}"


def _stop(message: str) -> None:
    typer.echo(message, err=True)
    sys.exit(2)
