import cv2
import numpy as np
import pytest

from bilatera.imaging.phantom import phantom_view
from bilatera.imaging.types import Side, View
from bilatera_training.data.manifest import Example, Label, Split, write_manifest


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Phantom women of every kind that a recipe tells apart."""
    folder, examples = tmp_path_factory.mktemp("women"), []
    women = [
        (Split.GENERATOR, "LR", ""),
        (Split.TRAIN, "LR", ""),
        (Split.TRAIN, "LR", "L"),
        (Split.TRAIN, "L", "L"),
        (Split.TEST, "LR", "L"),
    ]
    for seed, (split, sides, cancer) in enumerate(women):
        for side in map(Side, sides):
            for view in View:
                path = folder / f"{seed}-{side}-{view}.png"
                pixels = phantom_view(side, view, (480, 384), seed=seed, findings=side in cancer)
                cv2.imwrite(path, (pixels * 255).astype(np.uint8))
                label = Label.CANCER if side in cancer else Label.NORMAL
                masses = ((196.0, 116.0, 20.0),) if label is Label.CANCER and view is View.CC else ()
                examples.append(
                    Example(
                        "made", str(seed), "one", side, view, path, (0.5, 0.5), label, False, masses, split
                    )
                )
    write_manifest(examples, folder / "manifest.csv")
    return folder / "manifest.csv"
