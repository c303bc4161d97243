"""Simulates each breast from the other."""

from bilatera.dicom.views import Mammogram, ViewChoice
from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner
from bilatera.inference.signatures import Model
from bilatera.stages.reading import fitted, frames_of


def simulate(choice: ViewChoice, runner: Runner) -> dict[Mammogram, Image]:
    """What each paired image should look like, going by the other breast; on the classifier's canvas."""
    canvas = runner.bundle.canvas(Model.SIMULATOR)
    sources = {own: pair[side.other] for pair in choice.pairs.values() for side, own in pair.items()}
    frames = frames_of(sources.values(), canvas, choice)
    outputs = runner.run(
        Model.SIMULATOR, [{"image": frames[other].pixels[None]} for other in sources.values()]
    )
    onto = fitted(runner.bundle.canvas(Model.OCCULT), choice)
    return {
        own: fitted(canvas, choice).carry(output["simulated"][0], onto)
        for own, output in zip(sources, outputs, strict=True)
    }
