"""Turns a DICOM file into the grey levels that a viewer shows (PS3.3 C.11), tissue bright."""

import warnings
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_modality_lut, apply_voi

from bilatera.dicom.dataset import code_string, holder, read_whole_dataset, values
from bilatera.dicom.decoding import stored_values
from bilatera.errors import InputError
from bilatera.imaging.types import Image, Mask


def read_pixels(file: IO[bytes], *, voi: bool = True) -> Image:
    """Mask the padding, apply the modality and VOI transforms, then invert MONOCHROME1."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_whole_dataset(file)
            return _displayed(stored_values(dataset), dataset, voi)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom and its decoders raise every kind of error on a damaged file
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"the pixels cannot be decoded ({cause}); send the file again") from error


def _displayed(stored: NDArray[np.integer[Any]], dataset: Dataset, voi: bool) -> Image:
    # The transforms run on a table of the possible values, which is far smaller than the image.
    bits = int(dataset.BitsStored)
    first = -(1 << bits - 1) if stored.dtype.kind == "i" else 0
    possible = np.arange(min(first, int(stored.min())), max(first + (1 << bits), int(stored.max()) + 1))
    for keyword, neutral in (("RescaleSlope", 1), ("RescaleIntercept", 0)):
        if not values(dataset, keyword):
            setattr(dataset, keyword, neutral)
    levels = apply_modality_lut(possible, dataset)
    table = (_voi(levels, dataset) if voi else levels).astype(np.float32)
    if not np.isfinite(np.ptp(table)):
        raise InputError("the rescale or the window gives no finite grey levels; correct it")
    if code_string(dataset, "PhotometricInterpretation") == "MONOCHROME1":
        table = table.max() - table
    padding = _padding(possible, dataset)
    if padding.any():
        sample = stored[::4, ::4].astype(np.int32).ravel() - possible[0]
        table[padding] = _black(table[sample[~padding[sample]]], float(table.min()))
    # A negative stored value, taken as unsigned, indexes from the end.
    every = np.zeros(1 << 16, np.float32)
    every[possible] = table
    return np.asarray(cv2.LUT(stored.astype(np.uint16, copy=False), every))


def _padding(possible: NDArray[np.int_], dataset: Dataset) -> Mask:
    """Which stored values are padding: one, or a range that runs either way from it (PS3.3 C.7.5.1.1.2)."""
    if not values(dataset, "PixelPaddingValue"):
        return np.zeros(len(possible), dtype=bool)
    ends = np.array(values(dataset, "PixelPaddingValue") + values(dataset, "PixelPaddingRangeLimit"))
    if possible[0] < 0:
        ends = ends.astype(np.int16)  # Writers give a signed value the VR US as often as SS.
    return np.asarray((possible >= ends.min()) & (possible <= ends.max()))


def _black(shown: Image, darkest_possible: float) -> float:
    """The level to give padding: that of air where some is visible, else clearly below the tissue."""
    if not shown.size:
        raise InputError("the image is all padding, by PixelPaddingValue (0028,0120); export it again")
    low, high = np.percentile(shown, (1, 99)).tolist()
    shows_air = np.mean(shown <= low + 0.02 * (high - low)) > 0.1
    return float(low if shows_air else max(darkest_possible, low - (high - low)))


def _voi(levels: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    """Apply the first VOI LUT, else the first window, else nothing (PS3.3 C.11.2)."""
    voi = holder(dataset, "WindowCenter", "FrameVOILUTSequence")
    for source in (dataset, voi):
        if (tables := values(source, "VOILUTSequence")) and "LUTData" in tables[0]:
            _widen(tables[0])
            return np.asarray(apply_voi(np.rint(levels).astype(np.int64), source))
    centres, widths = values(voi, "WindowCenter"), values(voi, "WindowWidth")
    if not centres or not widths or not float(widths[0]) > 0:
        return levels
    centre, width = float(centres[0]), float(widths[0])
    match code_string(voi, "VOILUTFunction") or "LINEAR":
        case "LINEAR":
            return np.asarray(np.clip((levels - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5, 0, 1))
        case "LINEAR_EXACT":
            return np.asarray(np.clip((levels - centre) / width + 0.5, 0, 1))
        case "SIGMOID":
            return np.asarray(0.5 + 0.5 * np.tanh(2 * (levels - centre) / width))
        case other:
            raise InputError(
                f"VOILUTFunction (0028,1056) is {other}, which DICOM does not define; correct it"
            )


def _widen(table: Dataset) -> None:
    """Widen a LUT's entries to 16 bits. pydicom indexes in the entries' type, and would wrap at 256."""
    count, first, bits = table.LUTDescriptor
    if bits == 8:
        if isinstance(table.LUTData, bytes) and len(table.LUTData) < 2 * (count or 65536):
            table.add_new("LUTData", "US", list(table.LUTData[: count or None]))
        table.LUTDescriptor = [count, first, 16]
