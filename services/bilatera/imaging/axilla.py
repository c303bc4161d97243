"""Where the axilla is in the frame of an MLO view."""

import numpy as np

from bilatera.imaging.frame import Frame
from bilatera.imaging.nipple import front_of_breast
from bilatera.imaging.types import Mask, View

NIPPLE_CLEARANCE_MM = 40.0
"""It allows for the error in taking the front of the breast for the nipple."""


def axilla(frame: Frame) -> Mask:
    """The upper corner at the chest wall: over and just in front of the pectoral muscle.

    It is a bulging triangle at the top of the chest wall. It reaches 70% of the way down to the
    nipple and 80% of the way out to it, and keeps clear of the nipple.
    """
    nipple_row, nipple_column = front_of_breast(frame.mask, View.MLO)
    top = int(np.argmax(frame.mask.any(axis=1)))
    rows, columns = np.ogrid[: frame.canvas.rows, : frame.canvas.columns]
    down = np.abs(rows - top) / max(0.7 * (nipple_row - top), 1)
    out = columns / max(0.8 * nipple_column, 1)
    clearance = NIPPLE_CLEARANCE_MM / frame.canvas.spacing_mm
    clear = (rows - nipple_row) ** 2 > clearance**2 - (columns - nipple_column) ** 2
    return np.asarray(frame.mask & (down**1.4 < 1 - out**1.4) & clear)
