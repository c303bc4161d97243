"""The fused classifier: a score and a map for each side, from its differences to the other."""

from collections.abc import Mapping

import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.types import Image, Side, View
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model, Stage
from bilatera.stages.reading import NotAssessable, Reading, on_breast
from bilatera.stages.screening import Layer
from bilatera.study.views import Mammogram, ViewChoice


def read_occult(
    choice: ViewChoice,
    runner: Runner,
    *,
    frames: Mapping[Mammogram, Frame],
    channels: Mapping[Mammogram, Image],
) -> dict[Side, Reading | NotAssessable]:
    if not choice.pairs:
        reason = f"no left-right pair to compare: {'; '.join(choice.no_pair.values())}"
        return dict.fromkeys(Side, NotAssessable(reason))
    absent = np.zeros((3, *runner.bundle.canvas(Model.OCCULT).shape), np.float32)
    present = np.array([view in choice.pairs for view in View], np.float32)
    examples: list[Tensors] = [
        {
            view.lower(): channels[choice.pairs[view][side]] if view in choice.pairs else absent
            for view in View
        }
        | {"present": present}
        for side in Side
    ]
    readings: dict[Side, Reading | NotAssessable] = {}
    for side, output in zip(Side, runner.run(Model.OCCULT, examples), strict=True):
        layers = []
        for view, pair in choice.pairs.items():
            frame = frames[pair[side]]
            values = on_breast(output[f"{view.lower()}_map"][0], frame)
            layers.append(Layer(Stage.OCCULT, choice.ids[pair[side]], values, frame))
        readings[side] = Reading(output["score"].item(), layers)
    return readings
