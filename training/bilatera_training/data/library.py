"""The breasts of a manifest, found once by the serving code and then kept on disk."""

import hashlib
import inspect
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bilatera.atomic import write_atomically
from bilatera.dicom import pixels
from bilatera.errors import InputError
from bilatera.imaging import borders, breast, mask
from bilatera.imaging.breast import Breast, find_breast
from bilatera.imaging.types import Side, View
from bilatera.intake.pictures import read_picture
from bilatera_training.data.manifest import Example, by_woman

_PREPROCESSING = "".join(inspect.getsource(module) for module in (borders, breast, mask, pixels))


class Library:
    """The usable images among some examples. Implants and images with no breast are left out."""

    def __init__(
        self,
        examples: Sequence[Example],
        cache: Path,
        *,
        detail_mm: float = breast.DETAIL_MM,
        track: Callable[[Sequence[Example]], Iterable[Example]] = iter,
    ) -> None:
        self._files: dict[Example, Path] = {}
        self._areas: dict[Example, float] = {}
        self.unusable: dict[Example, str] = {}
        for example in track([example for example in examples if not example.implant]):
            try:
                self._files[example] = _cached(example, cache, detail_mm)
                with np.load(self._files[example]) as kept:
                    self._areas[example] = float(kept["area_mm2"])
            except InputError as error:
                self.unusable[example] = str(error)
        self.examples = list(self._files)

    def breast(self, example: Example) -> Breast:
        with np.load(self._files[example]) as kept:
            return Breast(
                pixels=kept["pixels"].astype(np.float32),
                mask=kept["mask"],
                spacing_mm=tuple(kept["spacing_mm"].tolist()),
                stored_from_pixels=kept["stored_from_pixels"],
                stored_shape=tuple(kept["stored_shape"].tolist()),
                chest_wall_right=bool(kept["chest_wall_right"]),
            )

    def women(self) -> list[dict[Side, dict[View, Example]]]:
        """For each woman, the exposure of each view that shows most tissue."""
        women = []
        for images in by_woman(self.examples).values():
            sides: dict[Side, dict[View, Example]] = defaultdict(dict)
            for image in sorted(images, key=self._areas.__getitem__):
                sides[image.side][image.view] = image
            women.append(dict(sides))
        return women


def _cached(example: Example, cache: Path, detail_mm: float) -> Path:
    stat = example.path.stat()
    key = (example.path.resolve(), stat.st_size, stat.st_mtime_ns, example.spacing_mm, detail_mm)
    path = cache / f"{hashlib.sha256(f'{key}{_PREPROCESSING}'.encode()).hexdigest()[:32]}.npz"
    if not path.exists():
        with example.path.open("rb") as file:
            stored = pixels.read_pixels(file) if example.path.suffix == ".dcm" else read_picture(file)
        found = find_breast(stored, example.spacing_mm, detail_mm=detail_mm)
        content = io.BytesIO()
        arrays: dict[str, Any] = asdict(found) | {
            "pixels": found.pixels.astype(np.float16),
            "area_mm2": found.area_mm2,
        }
        np.savez(content, **arrays)
        write_atomically(path, content.getvalue())
    return path
