"""Seeded damage to files and to uploads."""

import re
import struct

from bilatera.v1 import service_pb2 as api

_EDGES = (0, 1, 2, 8, 0x7F, 0xFF, 0x7FFF, 0x8000, 0xFFFF, 0x10000, 0x7FFFFFFF, 0xFFFFFFFE, 0xFFFFFFFF)
_WORDS = (
    *(b"", b"0", b"-1", b"nan", b"inf", b"1e308", b"1e-300", b"0.001", b"99999999999", b"\\", b'"', b","),
    *(b"\0", b"\n", b"..", b"/", b"=1+1", b"<b>", "é𝒳".encode(), b"\xff\xfe", b"9" * 300),
)
# A DICOM element with a short length, a JPEG marker, a zip's record or a PNG's chunk.
_LANDMARK = re.compile(
    rb"\0..(?:US|DS|CS|IS|UI|LO|PN|DA)|\xe0\x7f|\xff[\xc0-\xf8\x4f-\x64]|PK[\1-\5]|IHDR", re.S
)
_SHORT_TEXT = re.compile(rb"(?:DS|CS|IS|UI|LO|PN|DA|TM|SH)(.\0)", re.S)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        rng.choice((_flip, _number, _number, _text, _text, _cut, _repeat, _truncate))(content, rng)
    return bytes(content)


def mutated_upload(parts, rng):
    """The serialised messages of an upload, with a fault in a file, a field, their order or their bytes."""
    parts = [api.SubmitStudyRequest.FromString(part.SerializeToString()) for part in parts]
    at, kind = rng.randrange(len(parts)), rng.choice(("file", "file", "field", "field", "order", "bytes"))
    if kind == "file":
        parts[-1].chunk = mutated(parts[-1].chunk, rng) or b"\0"
        parts[-2].file.size = len(parts[-1].chunk)
    elif kind == "field":
        _field(rng.choice((parts[0].start, parts[-2].file, parts[-2].file.picture)), rng)
    elif kind == "order":
        parts[at : at + 1] = rng.choices(parts, k=rng.randrange(3))
    messages = [part.SerializeToString() for part in parts]
    if kind == "bytes":
        messages[at] = mutated(messages[at], rng)
    return messages


def _field(message, rng):
    field = rng.choice([field for field in message.DESCRIPTOR.fields if not field.message_type])
    if field.type == field.TYPE_STRING:
        value = rng.choice(_WORDS).decode(errors="replace")
    elif field.type == field.TYPE_DOUBLE:
        value = float(rng.choice(("nan", "inf", "-1", "0", "1e-300", "1e300", "0.01")))
    else:
        value = rng.choice(_EDGES[:-2])
    setattr(message, field.name, value)


def _place(content, rng):
    """Mostly near the structure at either end, since the pixels between are only data."""
    ends = [*_LANDMARK.finditer(content, 0, 2500), *_LANDMARK.finditer(content, max(len(content) - 400, 0))]
    if ends and rng.random() < 0.7:
        return rng.choice(ends).end() + rng.choice((0, 0, 2, 2, 4, rng.randrange(40)))
    return rng.randrange(min(len(content), rng.choice((300, 2500, len(content)))) + 1)


def _flip(content, rng):
    if content:
        content[_place(content, rng) % len(content)] ^= 1 << rng.randrange(8)


def _number(content, rng):
    at, layout = _place(content, rng), rng.choice(("<H", ">H", "<I", ">I"))
    size = struct.calcsize(layout)
    content[at : at + size] = struct.pack(layout, rng.choice(_EDGES) % 256**size)


def _text(content, rng):
    """A DICOM value, with its length kept right so that the rest is still read; else any word."""
    word = rng.choice(_WORDS)
    if elements := list(_SHORT_TEXT.finditer(content, 0, 2500)):
        element = rng.choice(elements)
        word += b" " * (len(word) % 2)
        content[element.start(1) : element.end() + element[1][0]] = struct.pack("<H", len(word)) + word
    elif words := list(re.finditer(rb"[\w.]+", bytes(content[:2500]))):
        content[slice(*rng.choice(words).span())] = word


def _cut(content, rng):
    at = _place(content, rng)
    del content[at : at + rng.choice((1, 2, 16, 1000))]


def _repeat(content, rng):
    at = _place(content, rng)
    content[at:at] = content[at : at + rng.choice((1, 8, 200))] * rng.choice((1, 2, 1000))


def _truncate(content, rng):
    del content[_place(content, rng) :]
