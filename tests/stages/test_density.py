"""The density stage around its model, which here gives set scores."""

import numpy as np
import pytest

from bilatera.dicom.phantom import write_study
from bilatera.imaging.frame import Canvas
from bilatera.imaging.types import Side
from bilatera.intake.discover import find_studies
from bilatera.intake.load import load_study
from bilatera.pipeline.running import StageRun
from bilatera.stages import density
from bilatera.stages.common.models import ModelLayout, ModelSet
from tests.support import phantom

LAYOUT = ModelLayout(canvas=Canvas(5, 64, 48), inputs={"image": (1, 64, 48)}, outputs={"score": (1,)})


@pytest.fixture(scope="module")
def choice(tmp_path_factory):
    """Two views of the left breast, and one of the right."""
    folder = tmp_path_factory.mktemp("study")
    write_study({name: image for name, image in phantom().items() if name != "R-MLO"}, folder)
    return load_study(find_studies([folder]).studies[0]).choice


@pytest.mark.parametrize(
    ("left", "right", "category"),
    [(0, 0.3, "a"), (0.2, 0.7, "b"), (0.3, 0.8, "c"), (0.8, 0.9, "d"), (1, 1, "d")],
)
def test_each_breast_counts_alike_and_dense_ones_get_a_note(choice, left, right, category):
    scores = [{Side.LEFT: left, Side.RIGHT: right}[m.side] for ms in choice.tissue_views.values() for m in ms]
    models = ModelSet({"density": LAYOUT}, lambda *_: [{"score": np.array([score])} for score in scores])
    output = StageRun(density.STAGE, models).read(choice)
    for reading in output.readings.values():
        assert (reading.category, reading.score) == (category, pytest.approx((left + right) / 2))
    assert ["can hide cancer" in note for note in output.notes] == [True] * (category in "cd")
