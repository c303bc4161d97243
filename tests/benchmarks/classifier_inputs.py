"""Pictures and masks with which `bilatera audit bias-classifier` can take a bundle's `lesion.onnx`."""

from pathlib import Path

import cv2
import numpy as np
import typer

from bilatera.imaging.frame import Canvas
from bilatera_training.audit.shortcuts import MASKS, Shortcut, with_shortcut
from bilatera_training.audit.stage_bias import some_women
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Label, Split, by_woman, read_manifest

CANVAS = Canvas(0.625, 384, 384)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, np.rint(255 * pixels).astype(np.uint8))


def main(manifest: Path, out: Path, women: int = 60):
    """One view of each test woman: of a cancer, if she has one."""
    examples = some_women([one for one in read_manifest(manifest) if one.split is Split.TEST], women)
    dataset = CachedDataset(examples, manifest.parent / "cache")
    for number, hers in enumerate(by_woman(dataset.examples).values()):
        shown = max(hers, key=lambda example: example.label is Label.CANCER)
        kind = "cancer" if shown.label is Label.CANCER else "control"
        save(out / kind / f"{number}.png", dataset.frame(shown, CANVAS).pixels)
    # A mask is the same for every picture, so it lies where nearly all have tissue.
    air, tissue = np.zeros(CANVAS.shape, np.float32), np.hypot(*np.mgrid[-192:192, -40:344]) < 70
    air[0, -1] = 1
    for kind in (kind for kind in Shortcut if kind.inside):
        for mask in range(MASKS):
            rng = np.random.default_rng(mask)
            opacity = with_shortcut(air, tissue, (CANVAS.spacing_mm,) * 2, kind, mask, rng) - air
            save(out / f"masks/{kind}/{mask}.png", np.dstack([np.ones((*CANVAS.shape, 3)), opacity]))


if __name__ == "__main__":
    typer.run(main)
