"""`bilatera audit bias`, `bias-classifier`, `bias-table` and `bias-training`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from bilatera.batch.machine import check_device, cores
from bilatera.cli.options import BundleFolder
from bilatera.inference.bundle import SHIPPED_BUNDLE
from bilatera.inference.runner import Device
from bilatera_training.audit.classifier_bias import Classifier, Output, Scale, classifier_bias
from bilatera_training.audit.remembering import scores_only
from bilatera_training.audit.stage_bias import insert_into_stages, some_women, stage_bias
from bilatera_training.cli import measuring, options
from bilatera_training.cli.audit.common import Report, WomenCount, about, conclude
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Split, by_woman, read_manifest

app = typer.Typer()

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]


def _folder(holding: str) -> Any:
    return typer.Option(exists=True, file_okay=False, help=f"A folder of {holding}.")


@app.command()
def bias(
    manifest: options.Labelled,
    out: Report,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: options.Women = Split.TEST,
    women: WomenCount = 40,
    run: options.Records = options.RUN,
    device: options.Where = Device.CPU,
) -> None:
    """Put labels, frames, markers, clips and paddle edges into real studies, and see what each stage does."""
    examples, models = measuring.held_out_women(manifest, bundle, split, run)
    check_device(models, device)
    plain = measuring.score(chosen := some_women(examples, women), scores_only(models), device, "Screening")
    with measuring.counting() as tick:
        insertions = insert_into_stages(plain, models, device, tick)
    conclude("bias", about(models, len(by_woman(chosen))), [stage_bias(insertions, plain)], out)


@app.command()
def bias_classifier(
    model: File,
    out: Report,
    negatives: Annotated[Path, _folder("pictures of the model's first class")],
    positives: Annotated[Path, _folder("pictures of its last class")],
    masks: Annotated[Path, _folder("masks, with a sub-folder for each kind of artifact")],
    scale: Annotated[Scale, typer.Option(help="Its input: 0 to 1, ImageNet's mean and SD, or 0 to 255.")],
    output: Annotated[Output, typer.Option(help="What its first output holds.")],
    size: Annotated[int | None, typer.Option(min=1, help="The side of its input, if that is free.")] = None,
) -> None:
    """Put your own artifacts into your own pictures, and see what an ONNX classifier does."""
    classifier = Classifier(model, scale, output, size)
    with measuring.counting() as tick:
        section = classifier_bias(
            classifier, negatives=negatives, positives=positives, masks=masks, tick=tick
        )
    conclude("bias-classifier", f"The model {model.name}.", [section], out)


@app.command()
def bias_table(table: File, out: Report) -> None:
    """Prevalence, correlation and predictive power of the artifacts in real and generated images."""
    from bilatera_training.audit.prevalence import prevalence, read_annotations

    conclude("bias-table", f"The table {table.name}.", prevalence(read_annotations(table)), out)


@app.command()
def bias_training(
    manifest: options.Labelled,
    out: Report,
    preset: options.Preset = options.Size.COMPACT,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps of each GAN.", show_default="the preset's")
    ] = None,
    run: Annotated[Path, typer.Option(file_okay=False, help="The folder for checkpoints.")] = options.RUN,
) -> None:
    """Train classifiers on real, augmented and synthetic images with a planted shortcut, and compare them."""
    from bilatera_training.audit.inheritance import PRESETS, inheritance

    examples, sizes = read_manifest(manifest), replace(PRESETS[preset], steps=steps or PRESETS[preset].steps)
    datasets = {
        split: CachedDataset(measuring.chosen(examples, split), run / "cache", processes=cores())
        for split in (Split.TRAIN, Split.VALIDATION, Split.TEST)
    }
    with measuring.counting() as tick:
        sections = inheritance(datasets, preset.value, sizes, run / "bias-training", tick)
    conclude("bias-training", f"Preset {preset}, with {sizes.steps} steps for each GAN.", sections, out)
