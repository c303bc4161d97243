"""Simulates each breast from the other, and checks what was drawn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bilatera.imaging.artifacts import ArtifactKind, find_artifacts
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model
from bilatera.stages.reading import fitted, frames_of
from bilatera.study.views import Mammogram, ViewChoice
from bilatera.v1 import result_pb2 as pb

_MOST_OF_A_KIND = 3


@dataclass(frozen=True)
class Simulation:
    """What a paired image should look like, going by the other breast."""

    pixels: Image
    """On the classifier's canvas."""
    record: pb.Simulation


def simulate(choice: ViewChoice, runner: Runner) -> Mapping[Mammogram, Simulation]:
    canvas = runner.bundle.canvas(Model.SIMULATOR)
    sources = {own: pair[side.other] for pair in choice.pairs.values() for side, own in pair.items()}
    frames = frames_of(sources.values(), canvas, choice)
    outputs = runner.run(
        Model.SIMULATOR, [{"image": frames[other].pixels[None]} for other in sources.values()]
    )
    onto = fitted(runner.bundle.canvas(Model.OCCULT), choice)
    drawn = {own: output["simulated"][0] for own, output in zip(sources, outputs, strict=True)}
    return {
        own: Simulation(frames[own].canvas.carry(image, onto), _checked(image, frames[own]))
        for own, image in drawn.items()
    }


def _checked(simulated: Image, frame: Frame) -> pb.Simulation:
    found, record = find_artifacts(simulated, frame.canvas.spacing_mm), pb.Simulation()
    for kind in ArtifactKind:
        for artifact in [one for one in found if one.kind is kind][:_MOST_OF_A_KIND]:
            corners = np.rint([frame.point_to_stored(*corner) for corner in artifact.outline]).astype(int)
            (top, left), (bottom, right) = corners.min(axis=0), corners.max(axis=0)
            record.artifacts.add(kind=kind, top=top, left=left, bottom=bottom, right=right)
    return record
