"""The fixed split by woman."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from bilatera.imaging.types import Side
from bilatera_training.data.cells import bare
from bilatera_training.data.manifest import Example, Label, Split, by_woman

_GENERATOR_SHARE = 0.35
_TRAIN_SHARE, _VALIDATION_SHARE = 0.6, 0.15


def with_splits(examples: Iterable[Example]) -> list[Example]:
    """Give each woman a split that depends on her alone, so that more data moves nobody."""
    return [
        replace(image, split=_split(images)) for images in by_woman(examples).values() for image in images
    ]


def fixed_split(images: list[Example]) -> Split:
    """Where she fell in the whole set, of which these may be one side only."""
    return _split(images, both_sides=True)


def _split(images: list[Example], *, both_sides: bool = False) -> Split:
    digest = hashlib.sha256("/".join(map(bare, images[0].woman_key)).encode()).digest()
    first, second = (int.from_bytes(part) / 2**128 for part in (digest[:16], digest[16:]))
    normal = all(image.label is Label.NORMAL and not image.implant for image in images)
    if normal and (both_sides or {image.side for image in images} == set(Side)) and first < _GENERATOR_SHARE:
        return Split.GENERATOR
    if second < _TRAIN_SHARE:
        return Split.TRAIN
    return Split.VALIDATION if second < _TRAIN_SHARE + _VALIDATION_SHARE else Split.TEST
