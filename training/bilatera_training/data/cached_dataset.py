"""The breasts of a manifest, found once by the serving code and then kept on disk."""

import hashlib
import inspect
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bilatera.atomic import write_atomically
from bilatera.batch.workers import STUDY_TIMEOUT_S
from bilatera.dicom import pixels
from bilatera.errors import InputError
from bilatera.imaging import borders, breast, implants, mask, percentiles, resampling, specks
from bilatera.imaging.breast import Breast
from bilatera.imaging.frame import Canvas, Frame
from bilatera.imaging.types import Side, View
from bilatera.intake.load import decode
from bilatera.runtime.pool import Crash, run_isolated
from bilatera.study.views import Mammogram, StoredImage, choose_views
from bilatera_training.data.drawn import circle_outline, lies_within
from bilatera_training.data.manifest import Example, by_exam
from bilatera_training.data.studies import study_file

_PREPROCESSING = "".join(
    inspect.getsource(module) for module in (borders, breast, implants, mask, percentiles, pixels, resampling)
)


class CachedDataset:
    """The usable images among some examples. Implants and images with no breast are left out."""

    def __init__(
        self,
        examples: Sequence[Example],
        cache: Path,
        *,
        detail_mm: float = breast.DETAIL_MM,
        fine: bool = False,
        processes: int = 1,
        on_decoded: Callable[[int, int], object] = lambda _done, _of: None,
    ) -> None:
        """With `fine`, the breasts are those of `specks.fine_breast`."""
        files = {e: _cache_path(e, cache, detail_mm, fine) for e in examples if not e.implant}
        missing = [(example, path, detail_mm, fine) for example, path in files.items() if not path.exists()]
        self.unusable: dict[Example, str] = {}
        decoded = run_isolated(_decode, missing, processes=processes, timeout_s=STUDY_TIMEOUT_S)
        for done, ((example, *_), fault) in enumerate(decoded, 1):
            if fault:
                self.unusable[example] = fault.reason if isinstance(fault, Crash) else fault
            on_decoded(done, len(missing))
        for example, path in files.items():
            if example not in self.unusable and _has_stray_marks(example, path):
                self.unusable[example] = (
                    "an outline or circle lies outside the image; "
                    "write rows before columns, in the pixels of this file"
                )
        self._files = {example: path for example, path in files.items() if example not in self.unusable}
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
                device=tuple(kept["device"].tolist()),
            )

    def frames(self, examples: Sequence[Example], canvas: Canvas) -> list[Frame]:
        """At one scale, at which none is cut off."""
        breasts = [self.breast(example) for example in examples]
        holding = canvas.holding(breast.extent_mm for breast in breasts)
        return [breast.frame(holding) for breast in breasts]

    def frame(self, example: Example, canvas: Canvas) -> Frame:
        return self.frames([example], canvas)[0]

    def exams(self) -> list[dict[Side, dict[View, Example]]]:
        """For each exam, one image of each side and view: the pairs that serving compares.

        A view that only one side has is kept too. One that serving refuses to pair is left out.
        """
        exams = []
        for images in by_exam(self.examples):
            examples = {self._mammogram(image): image for image in images}
            choice = choose_views(list(examples))
            sides: dict[Side, dict[View, Example]] = defaultdict(dict)
            for view in View:
                shown = {m.side: m for views in choice.tissue_views.values() for m in views if m.view is view}
                for side, mammogram in choice.pairs.get(view, shown if len(shown) == 1 else {}).items():
                    sides[side][view] = examples[mammogram]
            if sides:
                exams.append(dict(sides))
        return exams

    def pairs(self) -> list[tuple[Example, Example]]:
        """Each image with the same view of her other breast, so every pair comes both ways round."""
        return [
            (example, exam[side.other][view])
            for exam in self.exams()
            for side, views in exam.items()
            for view, example in views.items()
            if view in exam.get(side.other, {})
        ]

    def _mammogram(self, example: Example) -> Mammogram:
        found = self.breast(example)
        digest = hashlib.sha256(found.pixels.data).hexdigest()
        return Mammogram(example.side, example.view, study_file(example).header, found, digest)


def _has_stray_marks(example: Example, cached: Path) -> bool:
    outlines = [
        *(*example.outlines, *example.benign_outlines, *example.unsure_outlines),
        *example.calcification_outlines,
        *map(circle_outline, (*example.masses, *example.clusters)),
    ]
    if not outlines:
        return False
    with np.load(cached) as kept:
        rows, columns = kept["stored_shape"].tolist()
    return not all(lies_within(outline, rows, columns) for outline in outlines)


def _cache_path(example: Example, cache: Path, detail_mm: float, fine: bool) -> Path:
    try:
        stat = example.path.stat()
    except OSError:
        # Decoding says what is wrong with the file.
        return cache / "unreadable.npz"
    key = (example.path.resolve(), stat.st_size, stat.st_mtime_ns, example.spacing_mm, detail_mm)
    code = _PREPROCESSING + (inspect.getsource(specks.fine_breast) if fine else "")
    return cache / f"{hashlib.sha256(f'{key}{code}'.encode()).hexdigest()[:32]}.npz"


def _decode(task: tuple[Example, Path, float, bool]) -> str:
    """Empty, or why the image cannot be used."""
    example, path, detail_mm, fine = task
    cv2.setNumThreads(1)
    file = study_file(example)
    if file.header.exclusion:
        return file.header.exclusion.reason
    stored: list[StoredImage] = []
    try:
        found = decode(file, example.spacing_mm, detail_mm, [stored.append]).breast
    except InputError as error:
        return str(error)
    if found.implant and not file.header.implant_displaced:
        return "it shows an implant, which hides the tissue"
    if fine:
        found = specks.fine_breast(stored[0].stored, found)
    content = io.BytesIO()
    arrays: dict[str, Any] = asdict(found) | {"pixels": found.pixels.astype(np.float16)}
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())
    return ""
