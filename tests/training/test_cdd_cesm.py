from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

from bilatera.errors import InputError
from bilatera.imaging.types import Side, View
from bilatera_training.data.cdd_cesm import import_cdd_cesm
from bilatera_training.data.manifest import Label, Split, by_woman, read_manifest, write_manifest
from bilatera_training.data.split import with_splits


@pytest.fixture
def tables(mammograms, tmp_path):
    for table in (mammograms / "tables/cdd-cesm").iterdir():
        (tmp_path / table.name).symlink_to(table)
    return tmp_path


def test_the_set_imports_as_it_ships(tables):
    for line in (tables / "listing.txt").read_text().splitlines():
        if line.endswith(".jpg"):
            (tables / line).parent.mkdir(exist_ok=True)
            (tables / line).touch()
    imported = import_cdd_cesm(tables)
    assert (len(imported.examples), +imported.skipped) == (1003, {})
    assert {example.path.parent.name for example in imported.examples} == {"Low energy images of CDD-CESM"}
    first = imported.examples[0]
    assert (first.woman, first.side, first.view, first.label) == ("P1", Side.LEFT, View.MLO, Label.CANCER)
    assert (first.density, first.outlines[0][0]) == ("C", (970, 353))
    assert {example.label for example in imported.examples if example.outlines} == {Label.CANCER}
    write_manifest(examples := with_splits(imported.examples), tables / "manifest.csv")
    assert [e.outlines for e in read_manifest(tables / "manifest.csv")] == [e.outlines for e in examples]


def test_resized_copies_keep_their_masks_and_hold_out_twenty_women(mammograms, tables):
    for part in (mammograms / "cdd-cesm").iterdir():
        (tables / part.name).symlink_to(part)
    examples = with_splits(import_cdd_cesm(tables).examples)
    assert Counter(images[0].split for images in by_woman(examples).values()) == {
        Split.TRAIN: 158,
        Split.TEST: 20,
    }
    example = next(e for e in examples if e.path.stem == "P102_R_DM_CC")
    mask = cv2.imread(tables / "outlines/P102_R_DM_CC.png", cv2.IMREAD_GRAYSCALE)
    drawn = cv2.fillPoly(np.zeros_like(mask), [np.int32(one)[:, ::-1] for one in example.outlines], 255)
    assert example.spacing_mm == (0.355, 0.355)
    assert np.array_equal(drawn, mask)


def test_a_missing_workbook_is_named(tmp_path):
    (tmp_path / "spacing.csv").write_text("Image_name,spacing_mm\n")
    with pytest.raises(InputError, match=r"annotations\.xlsx is no workbook"):
        import_cdd_cesm(tmp_path)


def test_calcifications_with_and_without_a_place_survive_the_manifest(manifest, tmp_path):
    first, second, third, *_ = read_manifest(manifest)
    examples = [replace(first, calcified=True), replace(second, calcified=True, clusters=((1, 2, 3),)), third]
    write_manifest(examples, tmp_path / "manifest.csv")
    read = read_manifest(tmp_path / "manifest.csv")
    assert [(e.calcified, e.clusters) for e in read] == [(True, ()), (True, ((1, 2, 3),)), (False, ())]
