"""`bilatera audit artifacts`, `generator` and `bundle`"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import cv2
import typer

from bilatera.atomic import write_atomically
from bilatera.batch.machine import check_device
from bilatera.cli.options import BundleFolder
from bilatera.errors import InputError
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device, Runner
from bilatera.pipeline.preload import preload
from bilatera_training.audit.artifacts import Survey, detector_checks, findings_table, incidence, survey
from bilatera_training.audit.impact import impact
from bilatera_training.audit.remembering import scores_only
from bilatera_training.audit.report import Section
from bilatera_training.audit.stage_bias import processing_bias, reprocess_and_insert, stage_bias
from bilatera_training.cli import measuring, options
from bilatera_training.cli.audit.common import Report, WomenCount, about, conclude
from bilatera_training.data.manifest import Example, Split, by_woman, read_manifest
from bilatera_training.evaluation.statistics import Estimate
from bilatera_training.experiments.variants import score_variants

app = typer.Typer()


@app.command()
def artifacts(
    manifest: options.Labelled,
    out: Report,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    simulator: Annotated[
        list[Path] | None, typer.Option(help="A run whose simulator to compare; repeat it for more.")
    ] = None,
    classifier: Annotated[
        list[Path] | None,
        typer.Option(help="A run with a classifier. The last is the reference: fused, real, simulated."),
    ] = None,
    run: options.Records = options.RUN,
) -> None:
    """Find the four kinds of artifact in the simulated images of the test women."""
    if classifier and simulator:
        raise typer.BadParameter("give --simulator and --classifier in separate calls")
    if classifier:
        examples = measuring.chosen(read_manifest(manifest), Split.TEST)
        sections = _within_artifacts(examples, classifier, run)
        subject = f"The simulator in {classifier[-1]}, on {len(by_woman(examples))} women."
    else:
        examples, runner = measuring.held_out(manifest, bundle, Split.TEST, run)
        runners: dict[str, Runner] = {"the bundle's": runner}
        if simulator:
            from bilatera_training.experiments.classifiers import simulator_runners

            runners |= simulator_runners(simulator, examples, runner)
        dataset = measuring.dataset(examples, runner.bundle, "simulator", run)
        with measuring.counting() as tick:
            surveys = {name: survey(dataset, one, tick) for name, one in runners.items()}
            checks, real = detector_checks(dataset, runner.bundle.canvas("simulator"), tick)
        sections = [checks, incidence(surveys)]
        write_atomically(out / "artifacts.csv", findings_table({"real": real} | surveys))
        subject = about(runner.bundle, len(by_woman(examples)))
    conclude("artifacts", subject, sections, out)


def _within_artifacts(examples: list[Example], runs: list[Path], run: Path) -> list[Section]:
    from bilatera_training.experiments.classifiers import classifier_variants, simulator_runners

    base = LocalRunner(Bundle.load())
    ((name, runner),) = simulator_runners(runs[-1:], examples, base).items()
    variants = classifier_variants(runs, examples, base)
    with measuring.counting() as tick:
        found = survey(measuring.dataset(examples, runner.bundle, "simulator", run), runner, tick)
        return [incidence({name: found}), impact(score_variants(examples, variants, tick), found)]


@app.command()
def generator(
    manifest: options.Labelled,
    out: Report,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    features: Annotated[str, typer.Option(help="A timm classifier.")] = "inception_v3.tv_in1k",
    checkpoints: Annotated[
        Path | None,
        typer.Option(
            help="The bundle's run, for the free samples and path length of anomaly's paper preset."
        ),
    ] = None,
    run: options.Records = options.RUN,
) -> None:
    """FID, KID, precision and recall, inception score, path length, MS-SSIM and PSNR."""
    from bilatera_training.audit.generators import generator_sections, generators_of
    from bilatera_training.audit.likeness import Features
    from bilatera_training.experiments.projections import recipe_behind

    examples, runner = measuring.held_out(manifest, bundle, Split.TEST, run)
    recipe = recipe_behind(runner, checkpoints) if checkpoints else None
    dataset = measuring.dataset(examples, runner.bundle, generators_of(runner.bundle)[0], run)
    with measuring.counting() as tick:
        sections = generator_sections(dataset, runner, Features(features), recipe, tick)
    conclude("generator", about(runner.bundle, len(by_woman(examples))), sections, out)


@app.command("bundle")
def whole_bundle(
    manifest: options.Labelled,
    out: Report,
    bundle: BundleFolder = SHIPPED_BUNDLE,
    split: options.Women = Split.TEST,
    women: WomenCount = 40,
    run: options.Records = options.RUN,
    device: options.Where = Device.CPU,
) -> None:
    """The gate for a new bundle. Exits with 1 if it is past a limit, and with 2 for a wrong call."""
    from bilatera_training.audit.gate import gate, processing_checks, simulator_checks, stage_checks

    examples, models = measuring.held_out_women(manifest, bundle, split, run)
    check_device(models, device)
    # Every core has work of its own, and a process with OpenCV's threads cannot fork.
    cv2.setNumThreads(1)
    preload()
    of_simulator, incidences = [], []
    if "simulator" in models.manifest.models:
        found, figures = _of_simulator(examples, models, run)
        of_simulator = list(simulator_checks(found, figures))
        incidences = [incidence({"the bundle's": found})]
    everyone = measuring.score(examples, scores_only(models), device, "Screening")
    with measuring.counting() as tick:
        processed, insertions, plain = reprocess_and_insert(everyone, women, models, device, tick)
    limits = gate(processing_checks(models, processed), stage_checks(models, insertions), of_simulator)
    sections = [limits, processing_bias(processed, everyone), stage_bias(insertions, plain), *incidences]
    subject = about(models, len(by_woman(examples)))
    inserted = len({exam.images[0].woman_key for exam in plain})
    conclude("bundle", f"{subject} Artifacts were inserted into {inserted} of them.", sections, out)
    if failed := [row["check"] for row in limits.rows if not row["passed"]]:
        typer.echo(f"Past its limit, or without cases: {'; '.join(map(str, failed))}", err=True)
        raise typer.Exit(1)


def _of_simulator(examples: list[Example], bundle: Bundle, run: Path) -> tuple[Survey, dict[str, Estimate]]:
    """The simulator's artifacts, and its figures for likeness and survival, measured side by side."""
    from bilatera_training.experiments.mass_survival import survival_figures
    from bilatera_training.experiments.simulation import simulation_figures

    dataset = measuring.dataset(examples, bundle, "simulator", run)
    if not dataset.examples:
        raise InputError("no image shows a breast; check the manifest")
    runner = LocalRunner(selected(bundle, ["occult"]))
    with measuring.counting() as tick, ThreadPoolExecutor() as pool:
        found = pool.submit(survey, dataset, runner, tick)
        likeness = pool.submit(simulation_figures, dataset, runner, tick)
        survival = pool.submit(survival_figures, dataset, runner, tick)
        return found.result(), likeness.result() | survival.result()
