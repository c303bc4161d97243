"""Finds and reads the pictures in a user's folder."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from bilatera.errors import InputError
from bilatera.imaging.types import Image

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm", ".bmp"}


def pictures_in(folder: Path) -> list[Path]:
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no PNG, JPEG, TIFF, PGM or BMP picture; name another folder")
    return found


def read_rgba(path: Path) -> Image:
    """Read a picture as (rows, columns, 4) in 0..1. Grey of over 8 bits is scaled to its own maximum."""
    try:
        with PIL.Image.open(path) as opened:
            picture = PIL.ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a picture ({error}); take it out") from error
    if picture.mode[0] not in "IF":
        return np.asarray(picture.convert("RGBA"), np.float32) / np.float32(255)
    grey = np.asarray(picture, np.float32)
    return np.dstack([grey / (grey.max() or 1)] * 3 + [np.ones_like(grey)])
