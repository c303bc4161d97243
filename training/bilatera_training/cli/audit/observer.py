"""`bilatera audit observer`, `observer-pipeline` and `observer-kspace`"""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bilatera import RESEARCH_NOTICE
from bilatera.atomic import write_atomically
from bilatera.batch.machine import cores
from bilatera.cli.options import BundleFolder
from bilatera.errors import InputError
from bilatera.inference.bundle import SHIPPED_BUNDLE
from bilatera_training.audit.observer import CHANNELS, observe
from bilatera_training.audit.report import Audit, Picture, Row, Section, stretched, tiled, write_audit
from bilatera_training.audit.trials import Trials
from bilatera_training.cli import measuring, options
from bilatera_training.cli.audit.common import Report, about, conclude, print_rows
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Split, by_woman
from bilatera_training.evaluation.statistics import Array

app = typer.Typer()

Stack = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="(patches, rows, columns) as .npy")]


@app.command()
def observer(
    present: Stack,
    absent: Stack,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Gets a report and trials.html.")] = None,
    answers: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="What trials.html saved.")
    ] = None,
    channels: Annotated[int, typer.Option(min=1, max=10)] = CHANNELS,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """How often the Laguerre-Gauss Hotelling observer picks the patch with the signal in its middle."""
    stacks = _stack(present), _stack(absent)
    seen, trials = observe(*stacks, channels=channels), Trials.of(*stacks)
    people = [trials.scored(file, seen) for file in answers or ()]
    correct, counts = seen.fraction_correct, {"present": len(stacks[0]), "absent": len(stacks[1])}
    row: Row = {"fraction correct": correct, "d'": seen.detectability, **counts, "channels": channels}
    pictures = [
        Picture.of(
            "With the signal, above without", stretched(tiled([*stacks[0][:8], *stacks[1][:8]]) * 1.0)
        ),
        Picture.of("The mean signal", stretched(stacks[0].mean(axis=0) - stacks[1].mean(axis=0))),
    ]
    sections = [Section(title="The observer", rows=[row], pictures=pictures)]
    if people:
        sections.append(Section(title="People, on the same trials", rows=people))
    if out:
        write_audit(
            Audit(name="observer", subject=f"{present.name} against {absent.name}.", sections=sections), out
        )
        write_atomically(out / "trials.html", trials.page(*stacks))
    if as_json:
        figures = {"fraction_correct": correct.value, "low": correct.low, "high": correct.high}
        more = {"d_prime": seen.detectability.value, "channels": channels, "widths": seen.widths}
        rest = {"people": sections[-1].model_dump()["rows"] if people else [], "notice": RESEARCH_NOTICE}
        typer.echo(json.dumps(figures | more | counts | rest, indent=1))
    else:
        for section in sections:
            print_rows(section)


@app.command()
def observer_pipeline(
    manifest: options.Labelled,
    out: Report,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    sigma_mm: Annotated[float, typer.Option(min=0.1, max=5, help="The Gaussian signal's sigma.")] = 1.0,
    contrast: Annotated[float, typer.Option(min=0, max=1, help="Its height; fat to gland is 0.68.")] = 0.12,
    run: options.Records = options.RUN,
) -> None:
    """How much of a small signal survives each model's downsampling, and shows in each stage's map."""
    from bilatera_training.audit.survival import survival

    examples, runner = measuring.held_out(manifest, bundle, Split.TEST, run)
    dataset = CachedDataset(examples, run / "cache", processes=cores())
    with measuring.counting() as tick:
        section = survival(dataset, runner, sigma_mm=sigma_mm, contrast=contrast, tick=tick)
    conclude("observer-pipeline", about(runner.bundle, len(by_woman(examples))), [section], out)


@app.command()
def observer_kspace(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A sub-folder is a subject.")],
    out: Report,
    preset: options.Preset = options.Size.COMPACT,
    epochs: Annotated[int | None, typer.Option(min=1, show_default="the preset's")] = None,
    contrast: Annotated[float, typer.Option(min=0, max=0.2, help="The signal's height, of 0.8.")] = 0.08,
) -> None:
    """Train U-Nets on undersampled k-space of any grey pictures, and set likeness beside detection."""
    from bilatera_training.audit.kspace import PRESETS, kspace_study

    sizes = replace(PRESETS[preset], epochs=epochs or PRESETS[preset].epochs)
    with measuring.counting() as tick:
        section, stacks = kspace_study(folder, sizes, contrast=contrast, tick=tick)
    for name, pair in stacks.items():
        for kind, stack in zip(("present", "absent"), pair, strict=True):
            np.save(content := io.BytesIO(), stack)
            write_atomically(
                out / name.replace(",", "").replace(" ", "-") / f"{kind}.npy", content.getvalue()
            )
    conclude("observer-kspace", f"Preset {preset}, with {sizes.epochs} epochs.", [section], out)


def _stack(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"{path.name} is no array of numbers; save it with numpy.save") from error
