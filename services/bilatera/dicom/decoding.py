"""Decodes PixelData into stored values, and refuses whatever a decoder can tell is damaged.

Each transfer syntax has one decoder. Left to itself, pydicom would try one after another until the most
lenient made an image of the damage.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from openjpeg.utils import get_parameters
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options, get_expected_length, pixel_array

from bilatera.dicom.dataset import named, values
from bilatera.dicom.jpeg_stream import LOSSLESS, read_frame_header
from bilatera.errors import DamagedStream, InputError

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
DECODED_SYNTAXES = frozenset(
    [*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_JPEG, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000]
)

_OVERLAY_BIT_POSITIONS = range(0x6000_0102, 0x6020_0102, 0x2_0000)
_UNCOMPRESSED: dict[tuple[bool | None, bool | None], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_DESCRIBING = (
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
)
_NOT_GREY = "PixelData (7FE0,0010) is not one grey frame of 8 to 16 bits; send a 2D view"


def stored_values(dataset: Dataset) -> NDArray[np.integer[Any]]:
    """Decode a dataset's one grey frame."""
    if not dataset.get("PixelData"):
        raise InputError("no PixelData (7FE0,0010): the file is truncated or a header alone; send it again")
    if lacking := [named(keyword) for keyword in _DESCRIBING if not values(dataset, keyword)]:
        raise InputError(f"no {' or '.join(lacking)} describes the pixels; export the image again")
    if dataset.SamplesPerPixel != 1 or dataset.BitsAllocated not in (8, 16):
        raise InputError(_NOT_GREY)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = _UNCOMPRESSED[dataset.original_encoding]
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in DECODED_SYNTAXES:
        raise InputError(f"the transfer syntax {syntax.name} is not decoded; send the file uncompressed")
    stored = _decompressed(dataset, syntax) if syntax.is_compressed else _uncompressed(dataset)
    if stored.ndim != 2 or stored.itemsize > 2:
        raise InputError(_NOT_GREY)
    return stored


def _uncompressed(dataset: Dataset) -> NDArray[np.integer[Any]]:
    # Some writers pad the pixels. An excess of whole rows or columns means that Rows or Columns is wrong.
    excess = (len(dataset.PixelData) - get_expected_length(dataset)) // (dataset.BitsAllocated // 8)
    if excess < 0:
        raise DamagedStream("there are fewer pixels than Rows x Columns")
    odd_byte = 1 if dataset.BitsAllocated == 8 else 0
    if excess > odd_byte and min(excess % dataset.Rows, excess % dataset.Columns) <= odd_byte:
        raise DamagedStream("there are more pixels than Rows x Columns")
    # Most images have no unused bit to clear, and so need no copy.
    plain = pixel_array(dataset, view_only=True, correct_unused_bits=False)
    fits = plain.dtype.kind == "u" and not int(plain.max()) >> dataset.BitsStored
    return plain if fits else pixel_array(dataset)


def _decompressed(dataset: Dataset, syntax: uid.UID) -> NDArray[np.integer[Any]]:
    # numba is slow to import, so its decoders are imported only when a file needs one.
    stream, *more = generate_frames(dataset.PixelData, number_of_frames=1)
    if more:
        raise InputError(_NOT_GREY)
    shape = (dataset.Rows, dataset.Columns)
    if syntax == uid.RLELossless:
        from bilatera.dicom.rle import decode_rle

        return _as_stored(decode_rle(stream, shape, dataset.BitsAllocated // 8), dataset)
    # Some decoders fill in what is missing from a codestream and report no error.
    if b"\xff\xd9" not in stream.rstrip(b"\0")[-16:]:
        raise InputError("the compressed PixelData (7FE0,0010) is truncated; send the file again")
    if syntax in _JPEG_2000:
        found = get_parameters(stream)
        _check_shape((found["rows"], found["columns"], found["samples_per_pixel"]), shape)
        signed = found["is_signed"] or dataset.PixelRepresentation
        if signed or found["precision"] not in range(8, dataset.BitsAllocated + 1):
            return pixel_array(dataset, decoding_plugin="pylibjpeg")
        # The same OpenJPEG. OpenCV takes only such plain streams, but lets other threads run meanwhile.
        # It would print a warning for each, since a bare stream names no colour space.
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        if (plain := cv2.imdecode(np.frombuffer(stream, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise DamagedStream("the JPEG 2000 stream is damaged")
        # As in pydicom, the stream's precision holds even where BitsStored differs, as it often does.
        return np.asarray(plain, f"u{dataset.BitsAllocated // 8}")
    frame = read_frame_header(stream)
    _check_shape((frame.rows, frame.columns, frame.components), shape)
    if syntax in uid.JPEGLSTransferSyntaxes:
        return pixel_array(dataset, decoding_plugin="pyjpegls")
    if frame.process == LOSSLESS:
        from bilatera.dicom.lossless import decode_lossless

        # One wrong bit offsets every sample after it.
        return _as_stored(decode_lossless(stream, shape), dataset, must_fit=True)
    from bilatera.dicom.lossy import decode_lossy

    # Ringing can overshoot BitsStored, and would wrap to black.
    most = (1 << (dataset.BitsAllocated if dataset.PixelRepresentation else dataset.BitsStored)) - 1
    return _as_stored(decode_lossy(stream, frame).clip(max=min(most, (1 << frame.precision) - 1)), dataset)


def _check_shape(found: tuple[object, object, object], shape: tuple[int, int]) -> None:
    if found != (*shape, 1):
        raise DamagedStream("the JPEG is no grey image of Rows x Columns")


def _as_stored(
    samples: NDArray[np.unsignedinteger[Any]], dataset: Dataset, *, must_fit: bool = False
) -> NDArray[np.integer[Any]]:
    """Let pydicom give decoded samples their sign, and clear their unused bits.

    `must_fit` refuses samples above BitsStored, unless those bits hold a sign or an embedded overlay.
    """
    signed, over = bool(dataset.PixelRepresentation), bool(int(samples.max()) >> dataset.BitsStored)
    if must_fit and over and not signed and not _has_embedded_overlay(dataset):
        raise DamagedStream("the JPEG's samples do not fit in BitsStored")
    data = np.ascontiguousarray(samples, f"<u{dataset.BitsAllocated // 8}").data.cast("B")
    options = as_pixel_options(
        dataset, pixel_keyword="PixelData", view_only=True, correct_unused_bits=signed or over
    )
    return get_decoder(uid.ExplicitVRLittleEndian).as_array(data, **options)[0]


def _has_embedded_overlay(dataset: Dataset) -> bool:
    return any(dataset[tag].value for tag in _OVERLAY_BIT_POSITIONS if tag in dataset)
