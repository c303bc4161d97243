"""The shipped calcification, density and occult models, through the whole pipeline."""

import numpy as np
import pytest

from bilatera.dicom.phantom import write_study
from tests.support import phantom, with_pixels


def test_a_drawn_cluster_is_outlined_on_its_side_and_the_study_gets_a_density(screen, tmp_path):
    study, rng = phantom(spacing_mm=0.15), np.random.default_rng(0)
    specks = np.add((800, 300), rng.integers(-25, 26, (14, 2)))
    for name in ("L-CC", "R-CC"):
        pixels = study[name].pixel_array.astype(np.float32)
        pixels += rng.normal(0, 25, pixels.shape) * (pixels > 100)
        for row, column in specks if name == "L-CC" else ():
            pixels[row : row + 2, column : column + 2] += rng.uniform(250, 500)
        write_study({name: with_pixels(study[name], pixels.clip(0, 4095))}, tmp_path)
    stages = {stage.name: stage for stage in screen(tmp_path).result.stages}
    mark = stages["calcification"].left.marks[0]
    assert np.hypot(mark.row - 800, mark.column - 300) < 15
    assert len(mark.outline) > 3
    assert not stages["calcification"].right.marks
    assert stages["density"].left.category in tuple("abcd")
    assert not stages["density"].left.HasField("flagged")


@pytest.mark.parametrize(("side", "views"), [("L", ("CC", "MLO")), ("R", ("MLO",))])
def test_a_plain_asymmetry_raises_its_own_side(screen, tmp_path, side, views):
    study = phantom(spacing_mm=0.8, findings=False)
    for name in (f"{one}-{view}" for one in "LR" for view in views):
        pixels = study[name].pixel_array.astype(np.float32)
        down, out = np.indices(pixels.shape) * 0.8
        disc = np.exp2(-((np.hypot(down - 135, out - 55) / 25) ** 6))[:, :: 1 if side == "L" else -1]
        fat, gland = np.percentile(pixels[pixels > 100], (10, 99))
        added = 0.4 * (gland - fat) * disc * (name[0] == side)
        write_study({name: with_pixels(study[name], (pixels + added).clip(0, 4095))}, tmp_path)
    (occult,) = [stage for stage in screen(tmp_path).result.stages if stage.name == "occult"]
    own, other = (occult.left, occult.right) if side == "L" else (occult.right, occult.left)
    assert own.score > other.score + 0.05
