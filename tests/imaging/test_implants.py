"""Implants and devices are seen in the pixels, and no dense tissue or cancer is taken for one."""

import csv

import cv2
import numpy as np
import pytest

from bilatera.imaging.breast import find_breast
from bilatera.imaging.phantom import phantom_view
from bilatera.imaging.types import Side, View
from tests.support import with_opacity

SPACING = (0.5, 0.5)
VIEWS = {view: phantom_view(Side.LEFT, view, (480, 384)) for view in View}
RSNA_SPACING = (290 / 640, 232 / 640)


@pytest.mark.parametrize("view", View)
@pytest.mark.parametrize(
    "shape",
    [
        {"radii_mm": (62, 70)},
        {"radii_mm": (45, 45)},
        {"radii_mm": (55, 50), "out_mm": 25},
        {"radii_mm": (55, 60), "level": 0.75, "see_through": 0.15},
    ],
    ids=["silicone", "small", "far out", "saline"],
)
def test_an_implant_is_seen_whichever_way_it_faces(view, shape):
    image = with_opacity(VIEWS[view], down_mm=125 if view is View.CC else 140, **shape)
    found = [find_breast(one, SPACING) for one in (image, image[:, ::-1], VIEWS[view])]
    assert [(breast.implant, breast.device) for breast in found] == [(True, ()), (True, ()), (False, ())]


def test_an_implant_that_fills_most_of_the_breast_is_no_burnt_out_image():
    assert find_breast(with_opacity(VIEWS[View.CC], down_mm=120, radii_mm=(72, 94)), SPACING).implant


@pytest.mark.parametrize(
    "shape",
    [
        {"radii_mm": (45, 45), "out_mm": 30, "fade_mm": 4},
        {"radii_mm": (25, 25), "out_mm": 20},
        {"radii_mm": (50, 18)},
    ],
    ids=["large dense cancer", "sharp cyst", "sliver in a displaced view"],
)
def test_what_is_as_bright_as_an_implant_is_none(shape):
    breast = find_breast(with_opacity(VIEWS[View.CC], down_mm=120, **shape), SPACING)
    assert (breast.implant, breast.device) == (False, ())


def test_a_pacemaker_is_placed_in_the_stored_image_and_does_not_dim_the_tissue():
    plain = VIEWS[View.MLO] * 0.6
    image = with_opacity(plain, down_mm=36, out_mm=15, radii_mm=(24, 20))
    breast, without = (find_breast(one[:, ::-1], SPACING) for one in (image, plain))
    assert not breast.implant
    assert breast.device == pytest.approx((72, 384 - 30, 25), abs=6)
    assert np.abs(breast.pixels - without.pixels)[160:].mean() < 0.04
    node = with_opacity(plain, down_mm=36, out_mm=15, radii_mm=(20, 18), fade_mm=2.5)
    assert find_breast(node, SPACING).device == ()


@pytest.mark.parametrize(
    ("down_mm", "out_mm"), [(85, 10), (85, -6), (60, 50)], ids=["low", "mostly behind the wall", "far out"]
)
def test_a_pacemaker_is_seen_anywhere_in_the_axilla(down_mm, out_mm):
    image = with_opacity(VIEWS[View.MLO] * 0.6, down_mm=down_mm, out_mm=out_mm, radii_mm=(22, 24))
    assert find_breast(image, SPACING).device


def read(path, spacing):
    return find_breast(cv2.imread(path, cv2.IMREAD_GRAYSCALE).astype(np.float32), spacing)


def test_real_implants_and_pacemakers_are_seen(mammograms):
    def rsna(image_id):
        return read(next(mammograms.glob(f"rsna/*/*/{image_id}.jpg")), RSNA_SPACING)

    full, displaced = (1161059674, 630693798, 413572602, 1714047622), (166083945, 1494555739, 515696698)
    assert [rsna(one).implant for one in (*full, *displaced)] == [True] * 4 + [False] * 3
    assert all(rsna(one).device for one in (1490758028, 355971526))


@pytest.fixture(scope="module")
def cdd_cesm(mammograms):
    with (mammograms / "cdd-cesm/spacing.csv").open() as file:
        spacings = {row[0].removesuffix(".jpg"): row[1] for row in csv.reader(file)}

    def load(name):
        name = "{}_{}_DM_{}".format(*name.split())
        return mammograms / f"cdd-cesm/images/{name}.jpg", (float(spacings[name]),) * 2

    return load


@pytest.mark.parametrize(
    "name", ["P308 L CC", "P308 L MLO", "P99 R CC", "P16 R MLO", "P180 R MLO", "P279 R MLO"]
)
def test_a_real_large_dense_cancer_is_no_implant(cdd_cesm, name):
    breast = read(*cdd_cesm(name))
    assert (breast.implant, breast.device) == (False, ())


@pytest.mark.parametrize(
    "name",
    [
        "P24 R CC",
        "P253 R CC",
        "P70 L CC",
        "P83 L CC",
        "P55 R MLO",
        "P26 L CC",
        "P26 L MLO",
        "P51 R CC",
        "P195 L MLO",
    ],
)
def test_a_real_breast_with_thick_skin_or_black_fat_is_the_right_way_round_and_whole(cdd_cesm, name):
    path, spacing = cdd_cesm(name)
    breast = read(path, spacing)
    assert breast.chest_wall_right == (" R " in name)
    rows, columns = np.nonzero(cv2.imread(path, cv2.IMREAD_GRAYSCALE) > 20)
    x, y, _ = np.rint(np.linalg.solve(breast.stored_from_pixels, [columns, rows, np.ones_like(rows)])).astype(
        int
    )
    assert np.pad(breast.mask, 200)[y + 200, x + 200].mean() > 0.985
