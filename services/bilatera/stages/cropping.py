"""Spares a detector the air, which is about two thirds of a canvas."""

from collections.abc import Sequence

import cv2
import numpy as np

from bilatera.imaging.types import Image
from bilatera.inference.runner import Runner, Tensors
from bilatera.inference.signatures import Model


def run_on_breasts(runner: Runner, model: Model, examples: Sequence[Tensors]) -> list[Tensors]:
    """Inputs and maps cover the canvas. The model sees the cells with tissue, and one more all round."""
    entry = runner.bundle.manifest.models[model]
    if entry.cell is None:
        return runner.run(model, examples)
    grid_rows = entry.canvas.rows // entry.cell
    boxes = [_box(example["image"][0], entry.cell) for example in examples]
    cropped = [
        {name: _part(tensor, box, grid_rows) for name, tensor in example.items()}
        for example, box in zip(examples, boxes, strict=True)
    ]
    results: list[Tensors] = []
    for outputs, box in zip(runner.run(model, cropped), boxes, strict=True):
        maps = {name: np.zeros(shape, np.float32) for name, shape in entry.outputs.items() if len(shape) == 3}
        for name, whole in maps.items():
            _part(whole, box, grid_rows)[:] = outputs[name]
        results.append({**outputs, **maps})
    return results


def _box(image: Image, cell: int) -> tuple[int, int, int]:
    """The top, bottom and right, in cells."""
    left, top, width, height = cv2.boundingRect((image > 0).astype(np.uint8))
    return max(top // cell - 1, 0), (top + height - 1) // cell + 2, (left + width - 1) // cell + 2


def _part(tensor: Image, box: tuple[int, int, int], grid_rows: int) -> Image:
    top, bottom, right = (cells * tensor.shape[1] // grid_rows for cells in box)
    return tensor[:, top:bottom, :right]
