"""Measures the artifact detectors, and how often each simulator's images trigger them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from bilatera.imaging.artifacts import Artifact, ArtifactKind, find_artifacts
from bilatera.imaging.frame import Canvas
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner
from bilatera.report.tables import csv_bytes
from bilatera_training.audit.faults import with_artifact
from bilatera_training.audit.report import Picture, Row, Section
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Example, Label
from bilatera_training.evaluation.statistics import Array, Estimate, numbered, share

_LEEWAY_MM = 15
_SHOWN = 2
_COLOURS = dict(zip(ArtifactKind, ((0, 1, 0), (0, 0.6, 1), (1, 0.6, 0), (1, 0, 1)), strict=True))


@dataclass(frozen=True)
class Survey:
    """For each source image, the kinds of artifact in the simulation that was drawn from it."""

    kinds: Mapping[Example, set[ArtifactKind]]
    pictures: list[Picture]

    def incidence(self, *kinds: ArtifactKind) -> Estimate:
        hits = np.array([bool(found & {*kinds}) for found in self.kinds.values()])
        return share(hits, numbered(example.woman_key for example in self.kinds))


def detector_checks(
    dataset: CachedDataset, canvas: Canvas, tick: Callable[[], object]
) -> tuple[Section, Survey]:
    """Run the detectors on real images, as they are and with inserted artifacts.

    Return their table, and what they found in the unchanged images.
    """
    rng, found, fired, pictures = np.random.default_rng(0), defaultdict(list), {}, []
    for number, example in enumerate(dataset.examples):
        frame = dataset.frame(example, canvas)
        spacing_mm = frame.canvas.spacing_mm
        fired[example] = {artifact.kind for artifact in find_artifacts(frame.pixels, spacing_mm)}
        for kind in ArtifactKind:
            pixels, at = with_artifact(frame, kind, rng)
            own = [artifact for artifact in find_artifacts(pixels, spacing_mm) if artifact.kind is kind]
            depths = [cv2.pointPolygonTest(one.outline.astype(np.float32), at, True) for one in own]
            found[kind].append(any(depth * spacing_mm > -_LEEWAY_MM for depth in depths))
            if number < _SHOWN:
                pictures.append(Picture.of(f"Inserted: {kind}", _outlined(pixels, own)))
        tick()
    women, real = numbered(example.woman_key for example in dataset.examples), Survey(fired, [])
    rows: list[Row] = [
        {
            "artifact": kind,
            "images": len(women),
            "inserted ones found": share(np.array(found[kind]), women),
            "real images that set it off": real.incidence(kind),
        }
        for kind in ArtifactKind
    ]
    method = (
        f"One example is drawn into each real image. An outline finds it if it comes within {_LEEWAY_MM} mm."
    )
    return Section(title="The detectors", method=method, rows=rows, pictures=pictures), real


def survey(dataset: CachedDataset, runner: Runner, tick: Callable[[], object]) -> Survey:
    kinds, pictures = {}, defaultdict[ArtifactKind, list[Picture]](list)
    for example in dataset.examples:
        frame = dataset.frame(example, runner.bundle.canvas("simulator"))
        simulated = runner.run("simulator", [{"image": frame.pixels[None]}])[0]["simulated"][0]
        found = find_artifacts(simulated, frame.canvas.spacing_mm)
        kinds[example] = {artifact.kind for artifact in found}
        for kind in kinds[example]:
            if len(pictures[kind]) < _SHOWN:
                both = np.hstack([_outlined(frame.pixels, []), _outlined(simulated, found)])
                pictures[kind].append(Picture.of(f"{kind}: the source, and the SIMULATED image", both))
        tick()
    return Survey(kinds, [picture for kind in ArtifactKind for picture in pictures[kind]])


def incidence(surveys: Mapping[str, Survey]) -> Section:
    rows: list[Row] = [
        Row(simulator=name, images=len(one.kinds))
        | {str(kind): one.incidence(kind) for kind in ArtifactKind}
        | {"any": one.incidence(*ArtifactKind)}
        for name, one in surveys.items()
    ]
    pictures = [
        picture.model_copy(update={"caption": f"{name}, {picture.caption}"})
        for name, one in surveys.items()
        for picture in one.pictures
    ]
    method = "The share of simulated images with each artifact. What the source itself sets off counts too."
    return Section(title="Incidence", method=method, rows=rows, pictures=pictures)


def findings_table(surveys: Mapping[str, Survey]) -> bytes:
    """Make the CSV for `audit bias-table`. A simulated image has the class of its source breast."""
    rows = [
        [str(number), source, "cancer" if example.label is Label.CANCER else "no cancer"]
        + ["yes" if kind in kinds else "no" for kind in ArtifactKind]
        for source, one in surveys.items()
        for number, (example, kinds) in enumerate(one.kinds.items(), 1)
        if example.label is not Label.UNKNOWN
    ]
    return csv_bytes(("image", "source", "class", *ArtifactKind), rows)


def _outlined(pixels: Image, artifacts: Sequence[Artifact]) -> Array:
    picture = np.dstack([pixels] * 3)
    for kind, outline in artifacts:
        cv2.polylines(picture, [np.rint(outline[:, ::-1]).astype(np.int32)], True, _COLOURS[kind])
    return picture
