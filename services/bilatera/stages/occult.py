"""Scores each breast by how it differs from the other, and from a simulation drawn from the other."""

from collections.abc import Mapping

import numpy as np

from bilatera.imaging.artifacts import ArtifactKind, find_artifacts
from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Side, View
from bilatera.stages.common.models import Tensors
from bilatera.stages.common.reading import Reading, StageOutput, on_breast
from bilatera.stages.common.stage import Signature, Stage, StageInput, Views
from bilatera.study.screening import Layer, Picture
from bilatera.study.views import Mammogram
from bilatera.v1 import result_pb2 as pb

_MOST_ARTIFACTS_OF_A_KIND = 3

_SIMULATED = Picture(
    "Simulated breast",
    "SIMULATED: not this woman's image. A model drew how this breast might look, from the other one alone. "
    "Nothing in it is a finding.",
    simulated=True,
)
_AGAINST_OTHER = Picture(
    "Against the other breast (RCDT)",
    "A map of left-right difference, and no X-ray. Bright: denser than the same place in the other breast. "
    "Dark: less dense. Grey: alike. Positioning also causes differences.",
    signed=True,
)
_AGAINST_SIMULATED = Picture(
    "Against the simulation (RCDT)",
    "A map of difference from the SIMULATED breast, and no X-ray. Bright: denser than the model expected. "
    "Dark: less dense. Grey: as expected. Faults of the simulation also cause differences.",
    signed=True,
    simulated=True,
)


def run(study: StageInput) -> StageOutput:
    """Each side is the target in turn, so that swapping the sides swaps the scores."""
    # numba is slow to import, and a process that only loads the bundle has no use for it.
    from bilatera.imaging import rcdt

    ids = study.choice.ids
    others = {own: pair[side.other] for pair in study.choice.pairs.values() for side, own in pair.items()}
    simulated, records = _simulate(study, others)

    study.on_step("rcdt")
    frames = study.frames("occult", others)
    projections = {m: rcdt.Projections.of(frame.pixels) for m, frame in frames.items()}
    channels = {
        own: rcdt.fused_channels(frames[own], projections[own], projections[other], simulated[own])
        for own, other in others.items()
    }
    pictures = [
        Layer(name, ids[m], values, frame, picture)
        for m, frame in frames.items()
        for name, values, picture in (
            ("simulated", simulated[m], _SIMULATED),
            ("rcdt_real", channels[m][rcdt.AGAINST_OTHER], _AGAINST_OTHER),
            ("rcdt_simulated", channels[m][rcdt.AGAINST_SIMULATED], _AGAINST_SIMULATED),
        )
    ]

    study.on_step(STAGE.name)
    return StageOutput(_classify(study, frames, channels), pictures, records)


def _simulate(
    study: StageInput, others: Mapping[Mammogram, Mammogram]
) -> tuple[dict[Mammogram, Image], dict[str, pb.Simulation]]:
    """Draw each image from the other breast, on the classifier's canvas, and record its artifacts."""
    frames = study.frames("simulator", others)
    outputs = study.models.run("simulator", [{"image": frames[m].pixels[None]} for m in others.values()])
    drawn = {own: output["simulated"][0] for own, output in zip(others, outputs, strict=True)}
    checked = {} if study.scores_only else drawn
    return (
        {own: frames[own].canvas.carry(image, study.canvas("occult")) for own, image in drawn.items()},
        {study.choice.ids[own]: _artifacts(image, frames[own]) for own, image in checked.items()},
    )


def _artifacts(simulated: Image, frame: Frame) -> pb.Simulation:
    found, record = find_artifacts(simulated, frame.canvas.spacing_mm), pb.Simulation()
    for kind in ArtifactKind:
        for artifact in [one for one in found if one.kind is kind][:_MOST_ARTIFACTS_OF_A_KIND]:
            corners = np.rint([frame.point_to_stored(*corner) for corner in artifact.outline]).astype(int)
            (top, left), (bottom, right) = corners.min(axis=0), corners.max(axis=0)
            record.artifacts.add(kind=kind, top=top, left=left, bottom=bottom, right=right)
    return record


def _classify(
    study: StageInput, frames: Mapping[Mammogram, Frame], channels: Mapping[Mammogram, Image]
) -> dict[Side, Reading]:
    pairs = study.choice.pairs
    absent = np.zeros((3, *study.canvas("occult").shape), np.float32)
    present = np.array([view in pairs for view in View], np.float32)
    examples: list[Tensors] = [
        {view.lower(): channels[pairs[view][side]] if view in pairs else absent for view in View}
        | {"present": present}
        for side in Side
    ]
    outputs, readings = (
        study.models.run_cropped("occult", examples, lambda name: name.removesuffix("_map")),
        {},
    )
    for side, output in zip(Side, outputs, strict=True):
        layers = []
        for view, pair in pairs.items():
            frame = frames[pair[side]]
            values = on_breast(output[f"{view.lower()}_map"][0], frame)
            layers.append(Layer(STAGE.name, study.choice.ids[pair[side]], values, frame))
        readings[side] = Reading(output["score"].item(), layers)
    return readings


STAGE = Stage(
    name="occult",
    title="Left-right asymmetry",
    description="Occult-cancer score, against the other breast and a simulation.",
    finding="asymmetry",
    occult_finding="occult cancer",
    models={
        "simulator": Signature(("image",), ("simulated",)),
        "occult": Signature(("cc", "mlo", "present"), ("score", "cc_map", "mlo_map")),
    },
    views=Views.PAIRS,
    first_step="simulate",
    run=run,
)
