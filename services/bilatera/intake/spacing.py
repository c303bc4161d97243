"""The pixel spacing of an image that states none."""

import math
from collections.abc import Sequence

from bilatera.dicom.header import MAX_FIELD_MM, MIN_FIELD_MM, ImageHeader

ASSUMED_FIELD_MM = 290.0


def assumed_spacing(header: ImageHeader, study: Sequence[ImageHeader]) -> tuple[float, float]:
    """Infer an image's spacing from the study's other images, so that both sides get one scale.

    The reference is an image that states its spacing, else the largest, whose long side is taken
    as `ASSUMED_FIELD_MM`. An image with the reference's proportions covers the same field; one
    with others was cropped or made on another detector size, and has the same spacing.
    """
    shape = header.rows, header.columns

    def preference(other: ImageHeader) -> tuple[bool, bool, int, int]:
        stated = other.spacing_mm is not None
        return stated, stated and (other.rows, other.columns) == shape, other.rows, other.columns

    reference = max([header, *study], key=preference)
    down, across = reference.spacing_mm or (ASSUMED_FIELD_MM / max(reference.rows, reference.columns),) * 2
    scale = reference.rows / header.rows
    if math.isclose(scale, reference.columns / header.columns, rel_tol=0.01):
        return down * scale, across * scale
    if MIN_FIELD_MM <= max(header.rows * down, header.columns * across) <= MAX_FIELD_MM:
        return down, across
    return (ASSUMED_FIELD_MM / max(shape),) * 2
