"""Another vendor's image processing, put onto a stored image."""

import cv2
import numpy as np

from bilatera.imaging.types import Image

OTHER_PROCESSING = "other processing"

_EDGE_MM, _EDGE_GAIN, _GAMMA = 1.85, 1.5, 1.6


def with_other_processing(stored: Image, spacing_mm: tuple[float, float]) -> Image:
    """Enhance the edges by unsharp masking, and darken all but the densest tissue. Air stays as it is."""
    air, span = float(stored.min()), float(np.ptp(stored))
    levels = (stored - air) / span
    lit = (levels > 0).astype(np.float32)
    down, across = (_EDGE_MM / spacing for spacing in spacing_mm)
    blurred, weight = (cv2.GaussianBlur(one, (0, 0), across, sigmaY=down) for one in (levels, lit))
    enhanced = levels + _EDGE_GAIN * (levels - blurred / np.maximum(weight, 1e-3)) * lit
    return np.asarray(air + span * np.clip(enhanced, 0, 1) ** _GAMMA, np.float32)
