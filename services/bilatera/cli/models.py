"""`bilatera models`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from bilatera.cli import options
from bilatera.cli.terminal import printable
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle, check_new_folder
from bilatera.inference.bundled_stage import BundledStage
from bilatera.inference.editing import selected
from bilatera.inference.runner import Device

app = typer.Typer(add_completion=False)

NewFolder = Annotated[Path, typer.Option(file_okay=False, help="A new folder for the bundle.")]
Name = Annotated[
    str | None, typer.Option(help="What results call the new bundle.", show_default="the old name")
]


@app.callback()
def models() -> None:
    """Work with a model bundle."""


@app.command("list")
def list_stages(bundle: options.BundleFolder = SHIPPED_BUNDLE) -> None:
    """Say what a bundle holds: each stage, whether it may flag, its models, training data and licence."""
    loaded = Bundle.load(bundle)
    typer.echo(printable(f"{loaded.manifest.name}@{loaded.sha256[:12]}"))
    for stage in loaded.stages.values():
        typer.echo()
        typer.echo(printable(f"{stage.name}: {stage.declared.title}. {stage.declared.description}"))
        for label, fact in _facts(stage):
            typer.echo(printable(f"  {label:15}{fact}"))


@app.command()
def select(
    stages: Annotated[list[str], typer.Argument(help="The stages to keep.")],
    out: NewFolder,
    bundle: options.BundleFolder = SHIPPED_BUNDLE,
    name: Name = None,
) -> None:
    """Write a bundle with only some of another's stages. Their scores and validations stay the same."""
    check_new_folder(out)
    selected(Bundle.load(bundle), [stage.replace("-", "_") for stage in stages], name=name).write(out)
    typer.echo(f"Wrote {out}; use it with `--bundle {out}`")


@app.command()
def add(
    model: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An ONNX file.")],
    card: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Its card, in TOML.")],
    out: NewFolder,
    bundle: options.BundleFolder = SHIPPED_BUNDLE,
    name: Name = None,
) -> None:
    """Write a bundle with one more stage, made of any ONNX model. It flags once `calibrate` validates it."""
    from bilatera.cards.adding import add_model

    check_new_folder(out)
    add_model(Bundle.load(bundle), model, card, out, name=name, report=typer.echo)
    typer.echo(f"Wrote {out}; use it with `--bundle {out}`")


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
    from bilatera.inference.triton_repository import Form, write_repository

    write_repository(Bundle.load(bundle), out, device=device, instances=instances, threads=threads)
    for form in Form:
        typer.echo(f"For the {form} backend: --model-repository={out / form}")


def _facts(stage: BundledStage) -> Iterator[tuple[str, str]]:
    if not stage.can_flag:
        yield "Flags", f"never; it gives one of {', '.join(stage.declared.categories)}"
    elif found := stage.passed_validation:
        yield "Flags", f"{found.finding}, from {found.threshold:.3g}"
        yield "Combined", f"supports, with a weight of {found.weight:.2g}" if found.weight else "leads"
        yield (
            "Validated",
            f"AUC {found.auc:.2f} ({found.auc_low:.2f} to {found.auc_high:.2f}) on {found.population}",
        )
    else:
        yield "Flags", f"nothing: {'its validation has lapsed' if stage.lapse else 'it is unvalidated'}"
    yield "Models", ", ".join(f"{name}.onnx ({model.sha256[:12]})" for name, model in stage.models.items())
    yield "Preprocessing", stage.declared.preprocessing
    yield "Trained on", stage.entry.training_data or "not stated"
    yield "Licence", stage.entry.licence
