"""A bundle's models, as a stage calls them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field

from bilatera.imaging.frame import Canvas
from bilatera.imaging.types import Image

Tensors = Mapping[str, Image]
"""One example's inputs or outputs by name, with no batch axis."""


class ModelLayout(BaseModel):
    """The sizes that a model takes and gives."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    canvas: Canvas | None = None
    """None for an added model, whose card says how images are fitted to it."""
    inputs: dict[str, tuple[int, ...]]
    """Shapes by name, without the batch."""
    outputs: dict[str, tuple[int, ...]]
    cell: Annotated[int, Field(gt=0)] | None = None
    """Set where the model takes any part of its canvas, in squares of this many pixels."""
    pool: Literal["mean", "odds"] = "mean"
    """How views make a breast's score where its stage has a choice: by `pooled`, or by `pooled_odds`."""


@dataclass(frozen=True)
class ModelSet:
    """Runs models by name, and checks what they give."""

    layouts: Mapping[str, ModelLayout]
    infer: Callable[[str, Sequence[Tensors]], list[Tensors]]
    """A runner's `run`. Its outputs are not checked."""

    def canvas(self, model: str) -> Canvas:
        canvas = self.layouts[model].canvas
        assert canvas, f"{model} has no canvas"
        return canvas

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        """Run a model whose outputs all lie in 0..1, and raise `FloatingPointError` if one does not."""
        results = self.infer(model, examples)
        for outputs in results:
            for name, values in outputs.items():
                check_unit_range(values, f"the {model} model's {name}")
        return results

    def run_cropped(
        self, model: str, examples: Sequence[Tensors], breast_of: Callable[[str], str] = lambda _: "image"
    ) -> list[Tensors]:
        """Run a model on each breast's bounding box, and pad its maps back to the canvas.

        About two thirds of a canvas is background, so this saves most of the model's time. `breast_of` takes
        the name of an input or a map, and gives that of the input whose first channel is its breast.
        """
        layout = self.layouts[model]
        if layout.cell is None:
            return self.run(model, examples)
        grid_rows = self.canvas(model).rows // layout.cell
        breasts = {breast_of(name) for name, shape in layout.inputs.items() if len(shape) == 3}
        boxes = [{name: _box(example[name][0], layout.cell) for name in breasts} for example in examples]
        cropped = [
            {
                name: _part(tensor, box[breast_of(name)], grid_rows) if tensor.ndim == 3 else tensor
                for name, tensor in example.items()
            }
            for example, box in zip(examples, boxes, strict=True)
        ]
        map_shapes = {name: shape for name, shape in layout.outputs.items() if len(shape) == 3}
        results: list[Tensors] = []
        for outputs, box in zip(self.run(model, cropped), boxes, strict=True):
            maps = {name: np.zeros(shape, np.float32) for name, shape in map_shapes.items()}
            for name, whole in maps.items():
                _part(whole, box[breast_of(name)], grid_rows)[:] = outputs[name]
            results.append({**outputs, **maps})
        return results

    def run_tiled(self, model: str, example: Tensors, reach: int) -> Tensors:
        """Run a model of one input on an image of any size, in overlapping tiles if its canvas is too small.

        The maps are those of the whole image, if no cell of them depends on one over `reach` cells away.
        """
        ((name, image),), layout = example.items(), self.layouts[model]
        canvas, cell = self.canvas(model), layout.cell
        if not cell or (image.shape[1] <= canvas.rows and image.shape[2] <= canvas.columns):
            return self.run(model, [example])[0]
        grid = image.shape[1] // cell, image.shape[2] // cell
        maps = {output: np.zeros((shape[0], *grid), np.float32) for output, shape in layout.outputs.items()}
        for top, first_row in _tiles(grid[0], canvas.rows // cell, reach):
            for left, first_column in _tiles(grid[1], canvas.columns // cell, reach):
                tile = image[:, top * cell :, left * cell :][:, : canvas.rows, : canvas.columns]
                for output, cells in self.run(model, [{name: tile}])[0].items():
                    into = maps[output][:, top : top + cells.shape[1], left : left + cells.shape[2]]
                    into[:, first_row:, first_column:] = cells[:, first_row:, first_column:]
        return maps


def _tiles(cells: int, size: int, reach: int) -> list[tuple[int, int]]:
    """Along one axis, where each tile starts, and from which of its cells on it replaces the one before."""
    starts = range(0, max(cells - 2 * reach, 1), size - 2 * reach)
    return [(start, reach if start else 0) for start in starts]


def check_unit_range(values: ArrayLike, what: str) -> None:
    """Raise `FloatingPointError` outside 0..1. NaN would pass as "below the threshold", or as a blank map."""
    if not np.all(np.abs(np.subtract(values, 0.5)) <= 0.5 + 1e-6):
        raise FloatingPointError(f"{what} is not within 0..1")


def _box(image: Image, cell: int) -> tuple[int, int, int]:
    """The top, bottom and right of the cells with tissue, and of one more all round: 2 x 2 at least."""
    left, top, width, height = cv2.boundingRect((image > 0).astype(np.uint8))
    last_row, last_column = max(top + height - 1, 0), max(left + width - 1, 0)
    return max(top // cell - 1, 0), last_row // cell + 2, last_column // cell + 2


def _part(tensor: Image, box: tuple[int, int, int], grid_rows: int) -> Image:
    top, bottom, right = (cells * tensor.shape[1] // grid_rows for cells in box)
    return tensor[:, top:bottom, :right]
