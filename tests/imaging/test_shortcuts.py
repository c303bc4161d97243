"""The fast forms of library calls give what those would."""

import cv2
import numpy as np
import pytest

from bilatera.imaging.frame import warp
from bilatera.imaging.percentiles import percentile

IMAGE = np.random.default_rng(0).random((61, 47), np.float32)


@pytest.mark.parametrize("values", [IMAGE, IMAGE[::3, ::-2], IMAGE.round(1), IMAGE[0, :1]])
@pytest.mark.parametrize("percents", [15, (0, 0.5, 50, 99.9, 100)])
def test_percentiles_are_those_of_numpy(values, percents):
    assert percentile(values, percents) == pytest.approx(np.percentile(values, percents), abs=1e-7)


@pytest.mark.parametrize("scale", [(0.4, 0.37), (0.9, 1.3), (-0.2, 0.5), (0.04, -0.03)])
@pytest.mark.parametrize("shift", [(-0.3, 4.2), (9.1, -2.6)])
def test_shrinking_blurs_and_fades_out_as_opencv_does(scale, shift):
    """A transposing transform takes OpenCV's way."""
    transform = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    theirs = warp(np.asarray(cv2.transpose(IMAGE)), transform[:, [1, 0, 2]], (30, 50))
    assert np.allclose(warp(IMAGE, transform, (30, 50)), theirs, atol=1e-5)
