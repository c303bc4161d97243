"""The anomaly stage's projection, as a reader gets it."""

import numpy as np

from bilatera.dicom.phantom import write_study
from bilatera.imaging.phantom import MASS_MM
from bilatera.imaging.types import View
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from tests.support import phantom


def test_the_blurred_projection_of_a_released_bundle_is_not_shown(released_bundle, tmp_path):
    write_study({"L-CC": phantom(spacing_mm=1.6)["L-CC"]}, tmp_path / "in")
    selected(Bundle.load(released_bundle), ["anomaly"]).write(tmp_path / "bundle")
    runner = LocalRunner(Bundle.load(tmp_path / "bundle"))
    screening = screen_study(find_studies([tmp_path / "in"]).studies[0], runner)
    assert [layer.name for layer in screening.layers] == ["anomaly"]


def test_the_projection_loses_the_mass_and_keeps_the_rest(clean):
    shown = {layer.image_id: layer for layer in clean.layers if layer.name == "projection"}
    assert shown.keys() == clean.breasts.keys()
    normal = shown["R-CC"].frame
    dimmed = (normal.pixels - shown["R-CC"].values)[normal.mask]
    # The phantom's round, dense gland is dimmed, and the rest of its breast is not.
    assert np.median(dimmed) < 0.005
    assert dimmed.mean() < 0.05
    frame, projection = shown["L-CC"].frame, shown["L-CC"].values
    centre = frame.point_from_stored(*np.divide(MASS_MM[View.CC], 0.4))
    away = np.hypot(*(np.indices(projection.shape) - np.reshape(centre, (2, 1, 1)))) * frame.canvas.spacing_mm
    ring = (away > 16) & (away < 22) & frame.mask
    before, after = (one[away < 6].mean() - one[ring].mean() for one in (frame.pixels, projection))
    assert abs(after) < 0.3 * before
