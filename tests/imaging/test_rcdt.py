import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bilatera.imaging.phantom import phantom_view
from bilatera.imaging.radon import inverse_radon, radon
from bilatera.imaging.rcdt import Projections, inverse_transform, rcdt_image, transform, transport_map
from bilatera.imaging.types import Side, View


def blob(row, column, sigma=6.0, shape=(120, 90)):
    rows, columns = np.indices(shape)
    return np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * sigma**2)).astype(np.float32)


def weighted_rms(values, template):
    return np.sqrt((Projections.of(template).density * values**2).sum(axis=1).mean())


@pytest.fixture(scope="module")
def breasts():
    return [phantom_view(Side.LEFT, view, (200, 160), findings=False) for view in View]


@given(dx=st.floats(-12, 12), dy=st.floats(-20, 20))
def test_a_shift_gives_the_known_displacement(dx, dy):
    template = blob(60, 45)
    f = transport_map(template, blob(60 + dy, 45 + dx))
    angle = np.deg2rad(np.arange(180))[:, None]
    assert (
        weighted_rms(f - np.arange(f.shape[1]) - (dx * np.cos(angle) - dy * np.sin(angle)), template) < 0.05
    )


@given(rows=st.integers(1, 40), columns=st.integers(1, 40), angles=st.integers(1, 50))
def test_every_projection_keeps_all_the_mass(rows, columns, angles):
    image = np.random.default_rng(0).random((rows, columns), dtype=np.float32)
    assert radon(image, angles).sum(axis=1) == pytest.approx(np.full(angles, image.sum()), rel=1e-5)


def test_the_map_matches_pytranskit(breasts):
    radon_cdt = pytest.importorskip("pytranskit.optrans.continuous.radoncdt")
    ours = transport_map(*breasts)
    ends = [0, ours.shape[1] - 1]
    theirs = radon_cdt.RadonCDT().forward(ends, breasts[0].astype(float), ends, breasts[1].astype(float))
    assert weighted_rms(ours - theirs.T, breasts[0]) < 0.5


def test_back_projection_inverts_projection():
    image = blob(40, 30) + 0.5 * blob(80, 60, 10)
    assert np.abs(inverse_radon(radon(image, 180), image.shape) - image).max() < 0.03


def test_the_inverse_gives_the_target_back(breasts):
    template, target = map(Projections.of, breasts)
    rebuilt = inverse_transform(template, transform(template, target)) * target.mass
    assert np.linalg.norm(rebuilt - breasts[1]) < 0.1 * np.linalg.norm(breasts[1])


def test_a_lesion_shows_where_it_is_in_the_target_though_the_template_lies_elsewhere():
    template, target = blob(50, 40, 14), blob(68, 46, 14) + 0.3 * blob(72, 50, 2)
    image = rcdt_image(Projections.of(template), Projections.of(target))
    assert np.unravel_index(image.argmax(), image.shape) == pytest.approx((72, 50), abs=1)


def test_equal_images_have_no_difference(breasts):
    same = Projections.of(breasts[0])
    assert np.abs(rcdt_image(same, same)).max() < 1e-3


@pytest.mark.parametrize("target", [np.zeros((120, 90)), -blob(9, 9), blob(9, 9) * np.nan, np.ones((9, 9))])
def test_images_without_a_transform_are_refused(target):
    with pytest.raises(ValueError, match="the RCDT takes"):
        transport_map(blob(60, 45), target)


def test_a_second_process_compiles_nothing():
    script = (
        "import numpy as np; from bilatera.imaging import radon, rcdt;"
        "p = rcdt.Projections.of(np.ones((9, 7))); rcdt.rcdt_image(p, p);"
        "kernels = radon._project, radon._back_project, rcdt._match_quantiles;"
        "print(sum(len(kernel.stats.cache_misses) for kernel in kernels))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True) for _ in range(2)
    ]
    assert runs[1].strip() == "0"
