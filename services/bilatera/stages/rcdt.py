"""The RCDT images of each breast, as the fused classifier takes them."""

from collections.abc import Mapping

import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.rcdt import Projections, rcdt_image
from bilatera.imaging.types import Image
from bilatera.stages.simulate import Simulation
from bilatera.study.views import Mammogram, ViewChoice

IMAGE, AGAINST_OTHER, AGAINST_SIMULATED = range(3)
"""The channels of `fused_channels`."""


def compare(
    choice: ViewChoice, frames: Mapping[Mammogram, Frame], simulations: Mapping[Mammogram, Simulation]
) -> dict[Mammogram, Image]:
    """Each side is the target in turn, so that swapping the sides swaps the scores."""
    projections = {mammogram: Projections.of(frame.pixels) for mammogram, frame in frames.items()}
    return {
        own: fused_channels(
            frames[own], projections[own], projections[pair[side.other]], simulations[own].pixels
        )
        for pair in choice.pairs.values()
        for side, own in pair.items()
    }


def fused_channels(frame: Frame, own: Projections, other: Projections, simulated: Image) -> Image:
    """The breast, then its RCDT images against the other breast and against its own simulation."""
    # The trace of mass gives even an empty simulation projections.
    templates = other, Projections.of(simulated + 1e-6)
    return np.stack(
        [frame.pixels, *(np.tanh(rcdt_image(template, own)) * frame.mask for template in templates)]
    )
