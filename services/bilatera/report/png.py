"""Encodes maps as PNG with ISA-L. They have up to 100 megapixels, and libpng takes several times as long."""

import struct

import numpy as np
from cv2.typing import MatLike
from isal import isal_zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_UP_FILTER = 2


def grey_png(pixels: MatLike) -> bytes:
    """Encode 8-bit grey pixels."""
    rows = np.empty((len(pixels), pixels.shape[1] + 1), np.uint8)
    rows[:, 0], rows[0, 1:] = _UP_FILTER, pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
    header = struct.pack(">IIB4x", pixels.shape[1], pixels.shape[0], 8)
    chunks = (b"IHDR" + header, b"IDAT" + isal_zlib.compress(rows.data, 1), b"IEND")
    return _SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
