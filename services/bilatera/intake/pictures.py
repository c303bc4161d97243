"""Mammograms kept as PNG, JPEG, TIFF or PGM."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import PIL.ExifTags
import PIL.Image

from bilatera.errors import InputError
from bilatera.imaging.types import Image


def picture_shape(file: IO[bytes]) -> tuple[int, int]:
    """Rows and columns, from the header alone."""
    with _opened(file) as picture:
        return picture.height, picture.width


def read_picture(file: IO[bytes]) -> Image:
    """The grey levels, at their full depth."""
    with _opened(file) as picture:
        if picture.format == "TIFF" and getattr(picture, "is_animated", False):
            raise InputError("the TIFF has several pages; save one view a file")
        if picture.getexif().get(PIL.ExifTags.Base.Orientation, 1) > 1:
            raise InputError(
                "its Orientation tag turns or mirrors it; save the pixels as they are to be seen"
            )
        is_grey = picture.mode in ("L", "F") or picture.mode.startswith("I")
        if not is_grey and np.mean(np.ptp(np.asarray(picture.convert("RGB"))[::4, ::4], axis=2) > 24) > 0.05:
            raise InputError("the image is in false colour; export it in grey")
        pixels = np.asarray(picture if is_grey else picture.convert("L"), dtype=np.float32)
    if not np.isfinite(pixels).all():
        raise InputError("some pixels are not finite numbers; export the image again")
    return pixels


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[PIL.Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(file, formats=["PNG", "JPEG", "TIFF", "PPM"]) as picture,
        ):
            yield picture
    except PIL.Image.DecompressionBombError as error:
        raise InputError("the image has over 100 megapixels; shrink it") from error
    except PIL.UnidentifiedImageError as error:
        raise InputError("not a PNG, JPEG, TIFF or PGM file; DICOM needs no manifest") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"the image is damaged ({error}); export it again") from error
