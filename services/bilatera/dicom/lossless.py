"""Lossless JPEG with Huffman coding (ITU T.81 annex H), in which most mammograms are archived.

GDCM and libjpeg decode a stream that has lost or gained bytes into a wrong image, and only print a
warning. This decoder insists that the codes end where the image does. It is faster than GDCM too.
"""

import re
import struct
from collections.abc import Iterator

import numba
import numpy as np
from numpy.typing import NDArray

_FRAME, _TABLES, _SCAN, _RESTART_INTERVAL = 0xC3, 0xC4, 0xDA, 0xDD
_MARKER = re.compile(rb"\xff([^\x00\xff])")
_RESTART, _OTHER_MARKER = re.compile(rb"\xff[\xd0-\xd7]"), re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_MOST_PADDING = 2

Samples = NDArray[np.uint16]


def decode_lossless(stream: bytes, shape: tuple[int, int]) -> Samples:
    """Raises `ValueError` unless the stream is a whole grey image of this shape."""
    frame, tables, interval = None, dict[int, Samples](), 0
    for marker, body, end in _segments(stream):
        if marker == _FRAME:
            frame = struct.unpack_from(">BHHB", body)
        elif marker == _TABLES:
            tables |= dict(_tables(body))
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(body)
        elif marker == _SCAN:
            after = _OTHER_MARKER.search(stream, end)
            coded = stream[end : after.start() if after else None]
            break
    if frame is None or frame[1:] != (*shape, 1):
        raise ValueError("the JPEG is no lossless grey image of Rows x Columns")
    _, _, selector, predictor, _, shift = body
    rows, rest = divmod(interval, shape[1]) if interval else (shape[0], 0)
    if rest or selector >> 4 not in tables or not 1 <= predictor <= 7 or not shift < frame[0] <= 16:
        raise ValueError("the JPEG's header is damaged")
    parts = list(filter(None, _RESTART.split(coded)))
    if len(parts) != -(-shape[0] // rows):
        raise ValueError("the JPEG has lost or gained a restart marker")
    samples = np.empty(shape, np.uint16)
    for number, part in enumerate(parts):
        first = 1 << frame[0] - shift - 1
        _decode(part, tables[selector >> 4], predictor, first, samples[number * rows :][:rows])
    return samples << np.uint16(shift) if shift else samples


def _segments(stream: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker with its body and where that ends. The caller stops at the scan."""
    end = 2
    while found := _MARKER.search(stream, end):
        start = found.end()
        end = start + max(int.from_bytes(stream[start : start + 2]), 2)
        yield found[1][0], stream[start + 2 : end], end
    raise ValueError("the JPEG has no scan")


def _tables(body: bytes) -> Iterator[tuple[int, Samples]]:
    """For any 16 bits: 256 times the length of the code that they begin with, plus its value; else 0."""
    start = 0
    while start < len(body):
        name, counts = body[start], list(body[start + 1 : start + 17])
        values = np.frombuffer(body, np.uint8, sum(counts), start + 17)
        lengths = np.repeat(np.arange(1, 17), counts)
        if np.sum(0.5**lengths) > 1:
            raise ValueError("the JPEG's Huffman table is damaged")
        entries = np.repeat((lengths * 256 + values) * (values <= 16), 1 << 16 - lengths)
        yield name, np.pad(entries, (0, (1 << 16) - len(entries))).astype(np.uint16)
        start += 17 + len(values)


def _decode(part: bytes, table: Samples, predictor: int, first: int, samples: Samples) -> None:
    data = part.rstrip(b"\xff").replace(b"\xff\x00", b"\xff")
    # A sample takes under 32 bits, so a row that starts within the data ends within this margin.
    margin = bytes(-len(data) % 4 + 4 * samples.shape[1] + 8)
    words = np.frombuffer(data + margin, ">u4").astype(np.uint32)
    used = _samples(words, 8 * len(data), table, predictor, first, samples)
    # Some encoders pad to a whole word. Air is coded as zeros too, so more than that is no padding.
    rest = data[-(-used // 8) :]
    if used < 0 or len(rest) > _MOST_PADDING or rest.strip(b"\x00\xff"):
        raise ValueError("the JPEG's codes do not end where its image does")


@numba.njit(cache=True, nogil=True)
def _samples(
    words: NDArray[np.uint32], bits: int, table: Samples, predictor: int, first: int, samples: Samples
) -> int:
    """Fill in the samples, and return how many bits they took; -1 at a wrong code or past the end."""
    # The short codes get a table that fits in the first-level cache.
    short = table[::64].copy()
    at = np.int64(0)
    for row in range(len(samples)):
        line, above = samples[row], samples[max(row - 1, 0)]
        value = np.int64(above[0]) if row else first
        for column in range(len(line)):
            window = (np.int64(words[at >> 5]) << 32 | np.int64(words[(at >> 5) + 1])) << (at & 31)
            entry = np.int64(short[window >> 54 & 0x3FF])
            if not 256 <= entry < 11 * 256:
                entry = np.int64(table[window >> 48 & 0xFFFF])
                if not entry:
                    return -1
            length, size = entry >> 8, entry & 15
            at += length + size
            ones = (1 << size) - 1
            difference = window >> 63 - length - size >> 1 & ones
            difference -= ones * (difference <= ones >> 1)
            if predictor > 1 and row and column:
                up, corner = np.int64(above[column]), np.int64(above[column - 1])
                value = (
                    up,
                    corner,
                    value + up - corner,
                    value + (up - corner >> 1),
                    up + (value - corner >> 1),
                    value + up >> 1,
                )[predictor - 2]
            # A size of 16 stands for 32768, and has no further bits.
            value = value + difference + ((entry & 16) << 11) & 0xFFFF
            line[column] = value
        if at > bits:
            return -1
    return int(at)
