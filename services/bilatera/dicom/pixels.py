"""Turns a DICOM file into the grey levels that a viewer shows (PS3.3 C.11), tissue bright."""

import warnings
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from bilatera.dicom.dataset import code_string, holder, numbers, read_whole_dataset, values
from bilatera.dicom.decoding import stored_values
from bilatera.errors import DamagedStream, InputError
from bilatera.imaging.indexed import TABLE_SIZE, IndexedImage
from bilatera.imaging.percentiles import percentile
from bilatera.imaging.types import Image, Mask

# The smallest breasts fill about 5% of their image.
_LEAST_SHOWN = 0.015


class _Levels(NamedTuple):
    """The grey level of each possible stored value. Such a table is far smaller than the image."""

    possible: NDArray[np.int_]
    table: Image
    padding: Mask
    sample: NDArray[np.integer[Any]]
    """The stored values of some pixels that are no padding."""
    windowed: bool
    """Whether a VOI transform was applied."""


def read_pixels(file: IO[bytes], *, voi: bool = True) -> Image:
    """Mask the padding, apply the modality and VOI transforms, then invert MONOCHROME1."""
    return np.asarray(read_indexed(file, voi=voi))


def read_indexed(file: IO[bytes], *, voi: bool = True) -> IndexedImage:
    """As `read_pixels`, with the levels not yet looked up."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_whole_dataset(file)
            return _displayed(stored_values(dataset), dataset, voi)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom and its decoders raise every kind of error on a damaged file
        cause = error if isinstance(error, DamagedStream) else "they are damaged, or do not fit their header"
        raise InputError(f"the pixels cannot be decoded ({cause}); send the file again") from error


def unwindowed_range(file: IO[bytes]) -> tuple[float, float] | None:
    """The lowest and highest level of nearly all pixels, after the modality transform.

    None if the image has a VOI transform that `read_pixels` applies.
    """
    dataset = read_whole_dataset(file)
    levels = _levels(stored_values(dataset), dataset, voi=True)
    if levels.windowed or not levels.sample.size:
        return None
    low, high = np.percentile(levels.table[levels.sample - levels.possible[0]], (0.01, 99.99)).tolist()
    return low, high


def _levels(stored: NDArray[np.integer[Any]], dataset: Dataset, voi: bool) -> _Levels:
    bits = int(dataset.BitsStored)
    first = -(1 << bits - 1) if stored.dtype.kind == "i" else 0
    lowest = min(first, int(stored.min())) if first else 0
    possible = np.arange(lowest, max(first + (1 << bits), int(stored.max()) + 1))
    levels = _modality(possible, dataset)
    shown = _voi(levels, dataset) if voi else levels
    table = shown.astype(np.float32)
    if not np.isfinite(np.ptp(table)):
        raise InputError("the rescale or the window gives no finite grey levels; correct it")
    sample = stored[::4, ::4].ravel()
    padding = _padding(possible, dataset)
    if padding.any():
        sample = sample[~padding[sample - possible[0]]]
    if _misses(table, sample[::7] - possible[0]):
        return _Levels(possible, levels.astype(np.float32), padding, sample, windowed=False)
    return _Levels(possible, table, padding, sample, windowed=shown is not levels)


def _displayed(stored: NDArray[np.integer[Any]], dataset: Dataset, voi: bool) -> IndexedImage:
    possible, table, padding, sample, _ = _levels(stored, dataset, voi)
    if code_string(dataset, "PhotometricInterpretation") == "MONOCHROME1":
        table = table.max() - table
    if padding.any():
        table[padding] = _black(table[sample - possible[0]], float(table.min()))
    # A negative stored value, taken as unsigned, indexes from the end.
    every = np.zeros(TABLE_SIZE, np.float32)
    every[possible] = table
    return IndexedImage(stored.astype(np.uint16, copy=False), every)


def _misses(table: Image, sample: NDArray[np.int_]) -> bool:
    """Whether a window leaves nearly every pixel black or white, as one made for other values does."""
    margin, shown = 0.01 * np.ptp(table), table[sample]
    grey = (shown > table.min() + margin) & (shown < table.max() - margin)
    return bool(np.count_nonzero(grey) < _LEAST_SHOWN * len(sample))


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
    low, high = percentile(shown, (1, 99)).tolist()
    shows_air = np.mean(shown <= low + 0.02 * (high - low)) > 0.1
    return float(low if shows_air else max(darkest_possible, low - (high - low)))


def _modality(stored: NDArray[np.int_], dataset: Dataset) -> NDArray[Any]:
    """Apply the modality LUT, else the rescale (PS3.3 C.11.1)."""
    if (levels := _looked_up(stored, dataset, "ModalityLUTSequence")) is not None:
        return levels
    slope, intercept = numbers(dataset, "RescaleSlope") or [1], numbers(dataset, "RescaleIntercept") or [0]
    return stored * slope[0] + intercept[0]


def _voi(levels: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    """Apply the first VOI LUT, else the first window, else nothing (PS3.3 C.11.2)."""
    voi = holder(dataset, "WindowCenter", "FrameVOILUTSequence")
    for source in (dataset, voi):
        if (shown := _looked_up(levels, source, "VOILUTSequence")) is not None:
            return shown
    centres, widths = numbers(voi, "WindowCenter"), numbers(voi, "WindowWidth")
    if not centres or not widths or not widths[0] > 0:
        return levels
    centre, width = centres[0], widths[0]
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


def _looked_up(levels: NDArray[Any], dataset: Dataset, keyword: str) -> NDArray[Any] | None:
    """Apply a sequence's first usable LUT, or return None."""
    if not (table := first_table(dataset, keyword)):
        return None
    first, entries = table
    if levels.min() < 0 and first >= 32768:
        first -= 65536
    places = np.clip(np.rint(levels) - first, 0, len(entries) - 1).astype(int)
    return np.asarray(entries[places], dtype=float)


def first_table(dataset: Dataset, keyword: str) -> tuple[int, NDArray[Any]] | None:
    """The first mapped value and the entries of a sequence's first usable LUT.

    pydicom refuses some depths of entry, wraps at 256 with others, and fails on a table that is short.
    """
    for table in values(dataset, keyword):
        with suppress(InputError):
            descriptor, data = values(table, "LUTDescriptor"), values(table, "LUTData")
            if len(descriptor) != 3 or not data:
                continue
            count, first, bits = descriptor[0] % 65536 or 65536, descriptor[1], descriptor[2]
            if isinstance(data[0], bytes):
                order = ">" if table.original_encoding[1] is False else "<"
                entry = np.dtype("u1" if bits <= 8 and len(data[0]) <= count + 1 else f"{order}u2")
                entries = np.frombuffer(data[0], entry, len(data[0]) // entry.itemsize)[:count]
            else:
                entries = np.array(data[:count]) % 65536
            if len(entries) >= 0.99 * count and _is_curve(entries):
                return first, entries
    return None


def _is_curve(entries: NDArray[Any]) -> bool:
    """Whether entries run one way, as those that are all zero, byte-swapped or cut to 8 bits do not."""
    return bool(np.abs(np.diff(entries.astype(int))).sum() < 1.5 * np.ptp(entries))
