"""Counterfactual insertion into real studies, through the whole of `screen_study`."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, compress, zip_longest
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image

from bilatera.batch.workers import Models, on_every_core
from bilatera.dicom.pixels import read_pixels
from bilatera.errors import InputError
from bilatera.imaging.breast import DETAIL_MM
from bilatera.imaging.frame import warp
from bilatera.imaging.types import Image, Mask
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.runner import Device, Runner
from bilatera.intake.load import decode
from bilatera.intake.pictures import read_picture
from bilatera.pipeline.screen import screen_study
from bilatera.runtime.pool import Crash
from bilatera.stages.common.stage import Stage
from bilatera.study.combined import FLAG_FROM
from bilatera.study.source import Source
from bilatera.study.study import assemble_study
from bilatera.v1 import result_pb2 as pb
from bilatera_training.audit.processing import OTHER_PROCESSING, with_other_processing
from bilatera_training.audit.remembering import RememberingRunner, scores_only
from bilatera_training.audit.report import Picture, Row, Section, stretched
from bilatera_training.audit.shortcuts import MASKS, Shortcut, with_shortcut
from bilatera_training.audit.switches import Insertion
from bilatera_training.data.manifest import Example, Label, by_woman
from bilatera_training.data.studies import study_file
from bilatera_training.evaluation.figures import DEFAULT_SPECIFICITY
from bilatera_training.evaluation.scoring import TOGETHER, ScoredBreast, ScoredExam
from bilatera_training.evaluation.statistics import Array, numbered

Insertions = dict[tuple[str, str], Insertion]
"""By stage, and by shortcut or `OTHER_PROCESSING`."""

_Change = tuple[str, int]
"""A kind of change, and the number of its mask."""
_Changes = Sequence[_Change]
_Results = dict[tuple[tuple[Example, ...], _Change], pb.StudyResult]

# Those off the breast mostly leave the same breasts, so one process takes them all, and remembers.
_SHORTCUTS: Sequence[_Changes] = [
    [(kind, mask) for kind in kinds for mask in range(MASKS)]
    for kinds in ([k for k in Shortcut if not k.inside], *([k] for k in Shortcut if k.inside))
]
_PROCESSING: Sequence[_Changes] = [[(OTHER_PROCESSING, 0)]]


class _Check(NamedTuple):
    """A score whose switches are counted."""

    stage: Stage
    needs: set[str]
    """The stages that make it."""
    exams: Sequence[ScoredExam]
    kept: Array
    """Which of the exams' breasts have the score and a label."""
    breasts: Sequence[ScoredBreast]
    """Those breasts."""
    threshold: float


class _Trials(NamedTuple):
    """One process's task."""

    images: tuple[Example, ...]
    changes: _Changes
    stages: set[str]


def some_women(examples: Sequence[Example], count: int) -> list[Example]:
    """Choose women without and with cancer in turn, in an order that depends on their ids alone."""
    women = by_woman(examples)
    groups: tuple[list[list[Example]], ...] = ([], [])
    for key in sorted(women, key=lambda key: hashlib.sha256(f"bias {key}".encode()).digest()):
        groups[any(image.label is Label.CANCER for image in women[key])].append(women[key])
    return list(chain(*[hers for hers in chain(*zip_longest(*groups)) if hers][:count]))


def insert_into_stages(
    plain: Sequence[ScoredExam], bundle: Bundle, device: Device, tick: Callable[[], object]
) -> Insertions:
    """Screen the exams again with each shortcut. `plain` is without any."""
    checks = _checks(plain, bundle).values()
    return _insertions(checks, _SHORTCUTS, _screened_again(_trials(checks, _SHORTCUTS), bundle, device, tick))


def reprocess_and_insert(
    everyone: Sequence[ScoredExam], women: int, bundle: Bundle, device: Device, tick: Callable[[], object]
) -> tuple[Insertions, Insertions, list[ScoredExam]]:
    """Screen every exam as another vendor would have processed it, and so many women's with each shortcut.

    Those women's exams are returned too. A stage that needs finer images than some have is checked on as
    many women whom it can read.
    """

    def of_some(exams: Sequence[ScoredExam]) -> list[ScoredExam]:
        chosen = by_woman(some_women([image for exam in exams for image in exam.images], women))
        return [exam for exam in exams if exam.images[0].woman_key in chosen]

    processed, inserted = _checks(everyone, bundle), _checks(plain := of_some(everyone), bundle)
    for name, stage in bundle.stages.items():
        read = [exam for exam in everyone if not np.isnan(_scores(exam.units(stage.declared))).all()]
        if stage.declared.coarsest_mm and read and (own := _checks(of_some(read), bundle).get(name)):
            inserted[name] = own
    # The short trials come last, so that all cores finish together.
    trials = _trials(inserted.values(), _SHORTCUTS) + _trials(processed.values(), _PROCESSING)
    results = _screened_again(trials, bundle, device, tick)
    return (
        _insertions(processed.values(), _PROCESSING, results),
        _insertions(inserted.values(), _SHORTCUTS, results),
        plain,
    )


def _checks(plain: Sequence[ScoredExam], bundle: Bundle) -> dict[str, _Check]:
    """By name, for the combined score and each stage that can flag, if it has a threshold on these exams."""
    if not (exams := [exam for exam in plain if exam.result.stages]):
        raise InputError("no study could be screened as it is; check the manifest")
    validated = {name for name, stage in bundle.stages.items() if stage.passed_validation}
    stages = [(TOGETHER, validated, FLAG_FROM)] + [
        (stage.declared, {name}, stage.passed_validation.threshold if stage.passed_validation else None)
        for name, stage in bundle.stages.items()
        if stage.can_flag
    ]
    checks = {}
    for stage, needs, given in stages:
        breasts = [breast for exam in exams for breast in exam.units(stage)]
        kept = ~np.isnan(_scores(breasts)) & [breast.image.label is not Label.UNKNOWN for breast in breasts]
        breasts = list(compress(breasts, kept))
        if (threshold := _threshold(breasts, given)) is not None:
            checks[stage.name] = _Check(stage, needs, exams, kept, breasts, threshold)
    return checks


def _trials(checks: Iterable[_Check], groups: Sequence[_Changes]) -> list[_Trials]:
    """Each exam under each group of changes, with the stages that any check needs of it."""
    needs = defaultdict[tuple[Example, ...], set[str]](set)
    for check in checks:
        for exam in check.exams:
            needs[tuple(exam.images)] |= check.needs
    return [_Trials(images, changes, stages) for images, stages in needs.items() for changes in groups]


def _screened_again(
    trials: Sequence[_Trials], bundle: Bundle, device: Device, tick: Callable[[], object]
) -> _Results:
    results = {}
    for (images, changes, _), answer in on_every_core(_screened, trials, bundle, device):
        failed = [pb.StudyResult(status=pb.STUDY_STATUS_FAILED)] * len(changes)
        for change, result in zip(changes, failed if isinstance(answer, Crash) else answer, strict=True):
            results[images, change] = result
        tick()
    return results


def _insertions(checks: Iterable[_Check], groups: Sequence[_Changes], results: _Results) -> Insertions:
    """What each kind of change, in all its forms, does to each checked score."""
    insertions = {}
    for stage, _, exams, kept, breasts, threshold in checks:
        women, labels = numbered(b.image.woman_key for b in breasts), [b.positive for b in breasts]
        positive = None if None in labels else np.array(labels)
        after = defaultdict(list)
        for kind, mask in chain(*groups):
            again = [replace(exam, result=results[tuple(exam.images), (kind, mask)]) for exam in exams]
            after[kind].append(_scores([breast for exam in again for breast in exam.units(stage)])[kept])
        for kind, rows in after.items():
            insertions[stage.name, kind] = Insertion(
                _scores(breasts), np.array(rows), threshold, women, positive
            )
    return insertions


def stage_bias(insertions: Insertions, plain: Sequence[ScoredExam]) -> Section:
    shown, pictures = next(image for exam in plain if exam.result.stages for image in _used(exam)), []
    for kind in Shortcut:
        small = [
            cv2.resize(_changed(shown, kind, mask), (256, 320), interpolation=cv2.INTER_AREA)
            for mask in range(MASKS)
        ]
        pictures.append(Picture.of(kind, stretched(np.hstack(small))))
    return Section(
        title="Counterfactual insertion",
        method=f"Each of {MASKS} masks goes into every view, at a place of its own. An insertion is one "
        "breast under one mask. An unvalidated stage's threshold is that of 90% specificity here, "
        "which takes ten negative breasts.",
        rows=[
            Row(stage=stage, artifact=kind, threshold=one.threshold) | one.row()
            for (stage, kind), one in insertions.items()
        ],
        pictures=pictures,
    )


def processing_bias(insertions: Insertions, plain: Sequence[ScoredExam]) -> Section:
    shown = next(image for exam in plain if exam.result.stages for image in _used(exam))
    both = [
        cv2.resize(one, (256, 320), interpolation=cv2.INTER_AREA)
        for one in (_read(shown), _changed(shown, OTHER_PROCESSING, 0))
    ]
    return Section(
        title="Another vendor's processing",
        method="Every view gets stronger edges and a darker curve.",
        rows=[
            Row(stage=stage, threshold=one.threshold) | one.row() for (stage, _), one in insertions.items()
        ],
        pictures=[Picture.of("As stored, and processed", stretched(np.hstack(both)))],
    )


def _scores(breasts: Sequence[ScoredBreast]) -> np.ndarray:
    return np.array([b.result.score if b.result.HasField("score") else np.nan for b in breasts])


def _threshold(breasts: Sequence[ScoredBreast], given: float | None) -> float | None:
    if breasts and given is not None:
        return given
    clear = [b for b in breasts if (b.image.label.clear if b.positive is None else not b.positive)]
    if len(clear) * (1 - DEFAULT_SPECIFICITY) < 1 - 1e-9:
        return None
    # Midway between two scores, since one that lay on the threshold would switch at any change at all.
    scores = _scores(clear)
    below = np.quantile(scores, DEFAULT_SPECIFICITY, method="inverted_cdf")
    return float(below + scores[scores > below].min(initial=1)) / 2


def _used(exam: ScoredExam) -> tuple[Example, ...]:
    return tuple(image for image in exam.images if image in exam.used.values())


def _screened(trials: _Trials, models: Models) -> list[pb.StudyResult]:
    runner = RememberingRunner(models(), scores_only(selected(models().bundle, trials.stages)))
    return [_screened_with(trials.images, kind, mask, runner) for kind, mask in trials.changes]


def _screened_with(images: Sequence[Example], kind: str, mask: int, runner: Runner) -> pb.StudyResult:
    """Skipped images stay in the study, since one with an implant decides how the others are taken."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for number, image in enumerate(images):
            file, path = study_file(image), Path(folder, f"{number}.tiff")
            if not file.header.exclusion:
                # An image with no breast stays as it is.
                with suppress(InputError):
                    PIL.Image.fromarray(_changed(image, kind, mask)).save(path)
                    file = replace(file, source=Source.of(path), picture=True)
            files.append(file)
        return screen_study(assemble_study(images[0].study, files), runner).result


def _changed(image: Example, kind: str, mask: int) -> Image:
    if kind == OTHER_PROCESSING:
        return with_other_processing(_read(image), image.spacing_mm)
    stored, tissue = _read(image), _tissue(image)
    rng = np.random.default_rng([int(tissue.sum()), list(Shortcut).index(Shortcut(kind)), mask])
    return with_shortcut(stored, tissue, image.spacing_mm, Shortcut(kind), mask, rng)


@lru_cache(maxsize=8)
def _read(image: Example) -> Image:
    """Read the stored pixels. Cached, since an exam's insertions come in a row."""
    file = study_file(image)
    with file.source.open() as stream:
        return read_picture(stream) if file.picture else read_pixels(stream)


@lru_cache(maxsize=8)
def _tissue(image: Example) -> Mask:
    """The breast's mask, in stored pixels."""
    breast = decode(study_file(image), image.spacing_mm, DETAIL_MM).breast
    return warp(breast.mask.astype(np.float32), breast.stored_from_pixels, breast.stored_shape) > 0.5
