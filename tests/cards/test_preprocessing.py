"""A card's keys give the same input however an image is stored."""

import cv2
import numpy as np
import pytest

from bilatera.dicom.phantom import write_study
from bilatera.intake.discover import find_studies
from bilatera.intake.load import load_study
from bilatera.stages.added.card import Card
from bilatera.stages.added.preprocessing import fit_image
from tests.support import changed, phantom, with_pixels

LOW, HIGH = 400, 3000


def as_dicom(image, pixels, folder, low=LOW, high=HIGH, **attributes):
    window = {"WindowCenter": (low + high) / 2, "WindowWidth": high - low, "VOILUTFunction": "LINEAR_EXACT"}
    write_study({"image": changed(with_pixels(image, pixels), **window | attributes)}, folder)
    return folder


def as_monochrome1(image, pixels, folder):
    return as_dicom(
        image, 4095 - pixels, folder, 4095 - HIGH, 4095 - LOW, PhotometricInterpretation="MONOCHROME1"
    )


def as_picture(image, pixels, folder):
    cv2.imwrite(folder / "image.png", pixels.astype(np.uint16))
    row = f"one,{image.ImageLaterality},CC,image.png,1.6"
    (folder / "manifest.csv").write_text(f"study,side,view,path,spacing\n{row}\n")
    return folder / "manifest.csv"


@pytest.mark.parametrize("stored_as", [as_dicom, as_monochrome1, as_picture])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("name", ["L-CC", "R-CC"])
def test_intensity_and_chest_wall_are_what_the_card_says(tmp_path, stored_as, mirrored, name):
    image = phantom(spacing_mm=1.6)[name]
    pixels = image.pixel_array[:, ::-1] if mirrored else image.pixel_array
    (study,) = find_studies([stored_as(image, pixels, tmp_path)]).studies
    decoded = []
    load_study(study, on_decoded=[decoded.append])

    wall = "left" if (name == "L-CC") != mirrored else "right"
    shown = pixels if stored_as is as_picture else np.clip(pixels, LOW, HIGH)
    for intensity, levels in (("voi", shown), ("min-max", pixels)):
        scaled = (levels - levels.min()) / np.ptp(levels)
        for chest_wall in ("stored", "left", "right"):
            card = Card(
                name="m", licence="MIT", size=pixels.shape, intensity=intensity, chest_wall=chest_wall
            )
            expected = scaled if chest_wall in ("stored", wall) else scaled[:, ::-1]
            np.testing.assert_allclose(fit_image(card, decoded[0]).pixels, expected, atol=1e-5)
