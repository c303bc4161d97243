"""Labelled phantom women."""

import cv2
import numpy as np

from bilatera.imaging.phantom import FIELD_MM, MASS_MM, NODE_MM, phantom_view
from bilatera.imaging.types import Side, View
from bilatera_training.data.manifest import BoxKind, Example, Label, NodeBox, Nodes, Split, write_manifest

NODE = NodeBox(BoxKind.SUSPICIOUS, *((np.add.outer((-9, 9), NODE_MM) / FIELD_MM).ravel().round(3).tolist()))


def write_women(folder, women):
    """A woman is her split, her sides and her sides with cancer. Returns the manifest.

    Only the generators' women have images that are fine enough for calcifications.
    """
    examples = []
    for seed, (split, sides, cancer) in enumerate(women):
        finer = 2 if split is Split.GENERATOR else 1
        for side in map(Side, sides):
            for view in View:
                path, ill = folder / f"{seed}-{side}-{view}.png", side in cancer
                pixels = phantom_view(side, view, (480 * finer, 384 * finer), seed=seed, findings=ill)
                cv2.imwrite(path, (pixels * 255).astype(np.uint8))
                facts = {
                    "label": Label.CANCER if ill else Label.NORMAL,
                    "masses": ((196.0, 116.0, 20.0),) if ill and view is View.CC else (),
                    "node_boxes": None if view is View.CC else (NODE,) * ill,
                    "split": split,
                    "density": "BC"[seed % 2],
                }
                spacing_mm = (0.5 / finer,) * 2
                examples.append(Example("made", str(seed), "one", side, view, path, spacing_mm, **facts))
    write_manifest(examples, folder / "manifest.csv")
    return folder / "manifest.csv"


def woman(folder, number, *, cancer, sides="LR", **facts):
    """Yield her MLO views. Any cancer and suspicious node are in the left."""
    for side in map(Side, sides):
        ill, path = cancer and side is Side.LEFT, folder / f"{number}-{side}.png"
        pixels = phantom_view(side, View.MLO, (480, 384), seed=number, findings=ill)
        cv2.imwrite(path, (pixels * 255).astype(np.uint8))
        yield Example(
            *("made", f"woman-{number}", "<b>one", side, View.MLO, path, (0.5, 0.5)),
            label=Label.CANCER if ill else Label.NORMAL,
            masses=((*(2 * mm for mm in MASS_MM[View.MLO]), 24),) if ill else (),
            nodes=Nodes.SUSPICIOUS if ill else Nodes.NONE,
            study=str(number),
            **facts,
        )
