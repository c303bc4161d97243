"""Counterfactual insertion for any two-class ONNX classifier, with the user's pictures and masks."""

from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit, softmax

from bilatera.batch.machine import cores
from bilatera.errors import InputError
from bilatera.imaging.types import Image
from bilatera.inference.local import open_session
from bilatera_training.audit.folders import pictures_in, read_rgba
from bilatera_training.audit.report import Picture, Row, Section, tiled
from bilatera_training.audit.switches import Insertion

_SOURCE = "-source"


class Scale(StrEnum):
    UNIT = "unit"
    IMAGENET = "imagenet"
    BYTES = "bytes"


class Output(StrEnum):
    PROBABILITIES = "probabilities"
    LOGITS = "logits"


class Classifier:
    """An ONNX classifier that maps RGB in 0..1 to the probability of its last class."""

    def __init__(self, path: Path, scale: Scale, output: Output, size: int | None) -> None:
        try:
            self._session = open_session(path.read_bytes(), threads=cores())
        except Exception as error:  # onnxruntime's errors share no base.
            raise InputError(f"{path.name} does not load as one ONNX file: {error}") from error
        self._input, *others = self._session.get_inputs()
        shape, self._scale, self._output = self._input.shape, scale, output
        if (
            others
            or self._input.type != "tensor(float)"
            or len(shape) != 4
            or not {shape[1], shape[3]} & {1, 3}
        ):
            raise InputError(f"{path.name} must take one batch of float32 images with 1 or 3 channels")
        self._channels_first = shape[1] in (1, 3)
        self._grey, *sides = (
            (shape[1] == 1, *shape[2:]) if self._channels_first else (shape[3] == 1, *shape[1:3])
        )
        if self._grey and scale is Scale.IMAGENET:
            raise InputError(f"{path.name} takes one channel, and ImageNet's scale has three; give another")
        rows, columns = (side if isinstance(side, int) else size for side in sides)
        if not rows or not columns:
            raise InputError(f"{path.name} does not fix its images' size; give --size")
        self.size = columns, rows

    def __call__(self, image: Image) -> float:
        pixels = image.mean(axis=2, keepdims=True) if self._grey else image
        if self._scale is Scale.IMAGENET:
            pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        pixels = pixels * (255 if self._scale is Scale.BYTES else 1)
        batch = (pixels.transpose(2, 0, 1) if self._channels_first else pixels)[None].astype(np.float32)
        values = np.ravel(self._session.run(None, {self._input.name: batch})[0]).astype(float)
        if len(values) > 2:
            raise InputError(f"the model gives {len(values)} values; the audit needs one or two classes")
        if self._output is Output.LOGITS:
            values = expit(values) if len(values) == 1 else softmax(values)
        if not np.all(np.abs(values - 0.5) <= 0.5) or (len(values) == 2 and abs(values.sum() - 1) > 0.01):
            raise InputError("the model's output is no probability; check --output")
        return float(values[-1])


def classifier_bias(
    classifier: Classifier, *, negatives: Path, positives: Path, masks: Path, tick: Callable[[], object]
) -> Section:
    artifacts = _artifacts(masks, classifier.size)
    paths = [(path, folder is positives) for folder in (negatives, positives) for path in pictures_in(folder)]
    before, after, pictures = [], defaultdict(list), dict[str, Picture]()
    for path, _ in paths:
        image = _resized(read_rgba(path)[..., :3], classifier.size)
        before.append(classifier(image))
        for kind, group in artifacts.items():
            changed = [image * (1 - artifact[..., 3:]) + artifact[..., :3] for artifact in group]
            after[kind].append([classifier(one) for one in changed])
            pictures[kind] = pictures.get(kind) or Picture.of(kind, tiled(changed)[..., ::-1])
        tick()
    subjects, positive = np.arange(len(paths)), np.array([label for _, label in paths])
    return Section(
        title="Counterfactual insertion",
        method="Every mask goes into every image. The threshold is 0.5. Intervals resample images.",
        rows=[
            Row(artifact=kind, masks=len(artifacts[kind]))
            | Insertion(np.array(before), np.array(scores).T, 0.5, subjects, positive).row()
            for kind, scores in after.items()
        ],
        pictures=list(pictures.values()),
    )


def _artifacts(folder: Path, size: tuple[int, int]) -> dict[str, list[Image]]:
    """Read the artifacts by sub-folder, each as RGBA with its colours premultiplied by its opacity."""
    paths, artifacts = pictures_in(folder), defaultdict(list)
    for path in paths:
        if path.stem.endswith(_SOURCE):
            continue
        rgba = read_rgba(path)
        colours, opacity = rgba[..., :3], rgba[..., 3]
        if source := next(
            (p for p in paths if p.with_suffix("") == path.with_name(path.stem + _SOURCE)), None
        ):
            colours, opacity = read_rgba(source)[..., :3], colours.max(axis=2) * opacity
            opacity = _resized(opacity / (opacity.max() or 1), (colours.shape[1], colours.shape[0]))
        if opacity.min() == opacity.max():
            raise InputError(
                f"{path} marks no part of itself; give it transparency, or add {path.stem}{_SOURCE}.png"
            )
        artifacts[path.parent.name].append(_resized(np.dstack([colours * opacity[..., None], opacity]), size))
    if not artifacts:
        raise InputError(f"{folder} holds only sources; add their masks")
    return artifacts


def _resized(image: Image, size: tuple[int, int]) -> Image:
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
