import numpy as np
import pytest

from bilatera.imaging.frame import Canvas
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import model_set
from bilatera.stages.common.models import ModelLayout, ModelSet


class Averaging:
    """Its map is the mean of each cell, of the image and the projection alike."""

    def __init__(self, folder, cell):
        shipped = Bundle.load(folder)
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
def test_a_cropped_map_lies_where_that_of_a_bundle_with_fixed_sizes_does(released_bundle, box, seen):
    image = np.zeros((1, 512, 384), np.float32)
    image[0][box] = np.random.default_rng(0).uniform(0.1, 0.5, image[0][box].shape)
    examples = [{"image": image, "projection": means(image, 4)}]
    fixed, free = Averaging(released_bundle, None), Averaging(released_bundle, 16)
    (whole,), (cropped,) = (model_set(runner).run_cropped("anomaly", examples) for runner in (fixed, free))
    assert np.allclose(cropped["map"], whole["map"])
    assert (fixed.seen, free.seen) == ([image.shape], [seen])


def test_each_view_of_a_breast_is_cropped_to_its_own_box():
    def infer(_, examples):
        seen.extend({name: tensor.shape for name, tensor in example.items()} for example in examples)
        return [{f"{view}_map": means(e[view][:1], 8) for view in ("cc", "mlo")} for e in examples]

    layout = ModelLayout(
        canvas=Canvas(1, 320, 240),
        inputs={"cc": (3, 320, 240), "mlo": (3, 320, 240), "present": (2,)},
        outputs={"cc_map": (1, 40, 30), "mlo_map": (1, 40, 30)},
        cell=16,
    )
    (cc, absent), seen = np.zeros((2, 3, 320, 240), np.float32), []
    cc[:, 100:200, :90] = 0.5
    (output,) = ModelSet({"occult": layout}, infer).run_cropped(
        "occult", [{"cc": cc, "mlo": absent, "present": np.ones(2)}], lambda name: name.removesuffix("_map")
    )
    assert seen == [{"cc": (3, 144, 112), "mlo": (3, 32, 32), "present": (2,)}]
    assert np.array_equal(output["cc_map"], means(cc[:1], 8))
    assert not output["mlo_map"].any()
