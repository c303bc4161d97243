import numpy as np
import pytest

from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import model_set


class Averaging:
    """Its map is the mean of each cell, of the image and the projection alike."""

    def __init__(self, cell):
        shipped = Bundle.load()
        entry = shipped.manifest.models["anomaly"].model_copy(update={"cell": cell})
        manifest = shipped.manifest.model_copy(update={"models": {"anomaly": entry}})
        self.bundle, self.seen = Bundle(shipped.folder, manifest, ""), []

    def run(self, model, examples):
        self.seen += [example["image"].shape for example in examples]
        return [{"map": means(e["image"], 16) + means(e["projection"], 4)} for e in examples]


def means(image, size):
    return image.reshape(1, -1, size, image.shape[2] // size, size).mean(axis=(2, 4))


@pytest.mark.parametrize(
    ("box", "seen"),
    [(np.s_[100:300, :90], (1, 240, 112)), (np.s_[:, :], (1, 512, 384)), (np.s_[:16, :16], (1, 32, 32))],
)
def test_a_cropped_map_lies_where_that_of_a_bundle_with_fixed_sizes_does(box, seen):
    image = np.zeros((1, 512, 384), np.float32)
    image[0][box] = np.random.default_rng(0).uniform(0.1, 0.5, image[0][box].shape)
    examples, fixed, free = [{"image": image, "projection": means(image, 4)}], Averaging(None), Averaging(16)
    (whole,), (cropped,) = (model_set(runner).run_cropped("anomaly", examples) for runner in (fixed, free))
    assert np.allclose(cropped["map"], whole["map"])
    assert (fixed.seen, free.seen) == ([image.shape], [seen])
