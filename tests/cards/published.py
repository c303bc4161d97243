"""Open models' signatures: for each, its card, a small network, and its preprocessing as published.

The preprocessing here shares no code with Bilatera's. A network averages its input over an 8 x 8 grid and
weighs the cells at random, so its output moves with any change of crop, side, size, level or order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
import onnx
import PIL.Image
from onnx import helper, numpy_helper
from pydicom.pixels import apply_voi_lut
from scipy.special import expit, softmax

VIEWS = ("L-CC", "R-CC", "L-MLO", "R-MLO")


@dataclass
class Published:
    card: str
    inputs: dict[str, tuple]
    outputs: dict[str, int]
    """How many logits each output has."""
    expected: Callable
    """From the network and the datasets by view, to some cells of summary.csv without the stage's name."""
    batch: int | str = "N"
    map_output: bool = False
    weights: dict = field(init=False)

    def __post_init__(self):
        rng = np.random.default_rng(0)
        cells = sum(64 * np.prod(shape[:-2]) for shape in self.inputs.values())
        self.weights = {
            name: rng.normal(0, cells**-0.5, (cells, count)) for name, count in self.outputs.items()
        }

    def logits(self, *tensors):
        grids = [
            t.reshape(-1, 8, t.shape[-2] // 8, 8, t.shape[-1] // 8).mean(axis=(2, 4))
            for t in map(_cut, tensors)
        ]
        return {name: np.concatenate(grids, axis=None) @ weights for name, weights in self.weights.items()}

    def onnx(self):
        nodes, constants = [], {f"{name}.w": weights.astype("f") for name, weights in self.weights.items()}
        for name, shape in self.inputs.items():
            constants[f"{name}.shape"] = np.array([0, -1, *shape[-2:]])
            cell = [length // 8 for length in shape[-2:]]
            nodes += [
                helper.make_node("Reshape", [name, f"{name}.shape"], [f"{name}.planes"]),
                helper.make_node(
                    "AveragePool", [f"{name}.planes"], [f"{name}.grid"], kernel_shape=cell, strides=cell
                ),
                helper.make_node("Flatten", [f"{name}.grid"], [f"{name}.cells"]),
            ]
        nodes.append(helper.make_node("Concat", [f"{name}.cells" for name in self.inputs], ["cells"], axis=1))
        nodes += [helper.make_node("MatMul", ["cells", f"{name}.w"], [name]) for name in self.outputs]
        outputs = {name: (count,) for name, count in self.outputs.items()}
        if self.map_output:
            nodes += [
                helper.make_node(
                    "AveragePool", ["image"], ["bright"], kernel_shape=[32, 32], strides=[32, 32]
                ),
                helper.make_node("Neg", ["bright"], ["dark"]),
                helper.make_node("Concat", ["dark", "bright"], ["maps"], axis=1),
            ]
            outputs["maps"] = (2, None, None)
        ports = [
            [
                helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, (self.batch, *s))
                for n, s in some.items()
            ]
            for some in (self.inputs, outputs)
        ]
        graph = helper.make_graph(
            nodes, "net", *ports, [numpy_helper.from_array(v, n) for n, v in constants.items()]
        )
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
        ).SerializeToString()


def _cut(tensor):
    return tensor[..., : tensor.shape[-2] // 8 * 8, : tensor.shape[-1] // 8 * 8]


def min_max(pixels):
    return ((pixels - pixels.min()) / np.ptp(pixels)).astype(np.float32)


def raw(dataset):
    return min_max(dataset.pixel_array.astype(float))


def windowed(dataset):
    return min_max(apply_voi_lut(dataset.pixel_array, dataset))


def breast_box(dataset):
    _, _, facts, _ = cv2.connectedComponentsWithStats((raw(dataset) > 0.05).astype(np.uint8))
    left, top, width, height, _ = max(facts[1:], key=lambda fact: fact[-1])
    return np.s_[top : top + height, left : left + width]


def chest_wall_left(pixels):
    half = pixels.shape[1] // 2
    return pixels if pixels[:, :half].sum() > pixels[:, half:].sum() else pixels[:, ::-1]


def sixteen_bit(pixels, rows, columns, mean, std):
    picture = PIL.Image.fromarray(np.rint(pixels * 65535).astype(np.int32)).resize(
        (columns, rows), PIL.Image.BILINEAR
    )
    return np.stack([(np.asarray(picture, np.float32) - mean) / std] * 3)


def by_breast(numbers, study, pool=np.mean):
    """Cells for each side, from a function that gives a view's numbers by suffix."""
    cells = {}
    for side in ("left", "right"):
        views = [numbers(study[name]) for name in VIEWS if name[0] == side[0].upper()]
        cells |= {f"{side}{suffix}": pool([view[suffix] for view in views]) for suffix in views[0]}
    return cells


def mirai(net, study):
    views = [
        sixteen_bit(chest_wall_left(raw(study[v]))[:, ::-1], 2048, 1664, 7047.99, 12005.5) for v in VIEWS
    ]
    risks = expit(net.logits(np.stack(views, axis=1))["risk"])
    return {"left": risks[4], "right": risks[4]} | {f"year_{n}": risk for n, risk in enumerate(risks, 1)}


def asym_mirai(net, study):
    views = [
        sixteen_bit(raw(study[v]), 1664, 2048, 7699.5, 11765.06) for v in ("L-CC", "L-MLO", "R-CC", "R-MLO")
    ]
    return dict.fromkeys(("left", "right"), expit(net.logits(*views)["risk"][0]))


def gmic(net, study):
    def numbers(dataset):
        breast, window = chest_wall_left(windowed(dataset)[breast_box(dataset)]), np.zeros((2944, 1920), "f")
        top = (2944 - len(breast)) // 2
        window[top : top + len(breast), : breast.shape[1]] = breast
        benign, malignant = expit(net.logits((window - window.mean()) / window.std())["logits"])
        return {"": malignant, "_benign": benign}

    return by_breast(numbers, study)


def mammo_clip(net, study):
    def numbers(dataset):
        image = cv2.resize(raw(dataset)[breast_box(dataset)], (912, 1520), interpolation=cv2.INTER_AREA)
        return {"": softmax(net.logits(np.stack([(image - 0.3089) / 0.2505] * 3))["logits"])[1]}

    return by_breast(numbers, study)


def mammoscreen(net, study):
    def numbers(dataset):
        found = net.logits(2 * cv2.resize(windowed(dataset)[breast_box(dataset)], (1024, 2048)) - 1)
        return {"": expit(found["cancer"][0]), "_c": softmax(found["density"])[2]}

    return by_breast(numbers, study)


def rsna_first(net, study):
    def numbers(dataset):
        breast, padded = 255 * windowed(dataset)[breast_box(dataset)], np.zeros((2048, 1024, 1), "f")
        rows, columns = np.rint(
            np.multiply(breast.shape, np.divide((2048, 1024), breast.shape).min())
        ).astype(int)
        top, left = (2048 - rows) // 2, (1024 - columns) // 2
        padded[top : top + rows, left : left + columns, 0] = cv2.resize(breast, (columns, rows))
        image = (padded - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375)
        return {"": expit(net.logits(image.transpose(2, 0, 1))["logit"][0])}

    return by_breast(numbers, study, max)


def monai_density(net, study):
    def numbers(dataset):
        image = cv2.resize(raw(dataset), (299, 299), interpolation=cv2.INTER_AREA)
        shares = softmax(net.logits(np.stack([image] * 3))["logits"])
        return {"": shares @ (0, 1, 2, 3) / 3} | {
            f"_{n}": share for n, share in zip("abcd", shares, strict=True)
        }

    return by_breast(numbers, study)


_FOUR_VIEWS = """
views = ["L-CC", "R-CC", "L-MLO", "R-MLO"]
intensity = "min-max"
interpolation = "antialiased"
scale = 65535
channels = 3
activation = "sigmoid"
"""
MODELS = {
    "mirai": Published(
        _FOUR_VIEWS
        + """size = [2048, 1664]
        chest_wall = "right"
        mean = 7047.99
        std = 12005.5
        [outputs]
        score = 4
        values = ["year_1", "year_2", "year_3", "year_4", "year_5"]""",
        {"views": (3, 4, 2048, 1664)},
        {"risk": 5},
        mirai,
        batch=1,
    ),
    "asym_mirai": Published(
        _FOUR_VIEWS + "size = [1664, 2048]\nmean = 7699.5\nstd = 11765.06",
        dict.fromkeys(("l_cc", "l_mlo", "r_cc", "r_mlo"), (3, 1664, 2048)),
        {"risk": 1},
        asym_mirai,
    ),
    "gmic": Published(
        """size = [2944, 1920]
        crop = "breast"
        chest_wall = "left"
        fit = "window"
        standardize = true
        activation = "sigmoid"
        [outputs]
        score = 1
        values = ["benign", "malignant"]
        map = { output = "maps", index = 1 }""",
        {"image": (1, 2944, 1920)},
        {"logits": 2},
        gmic,
        map_output=True,
    ),
    "mammo_clip": Published(
        """size = [1520, 912]
        intensity = "min-max"
        crop = "breast"
        mean = 0.3089
        std = 0.2505
        channels = 3
        activation = 'softmax'""",
        {"image": (3, 1520, 912)},
        {"logits": 2},
        mammo_clip,
    ),
    "mammoscreen": Published(
        """size = [2048, 1024]
        crop = "breast"
        interpolation = "linear"
        mean = 0.5
        std = 0.5
        activation = "sigmoid"
        [outputs]
        score = "cancer"
        classes = { output = "density", names = ["a", "b", "c", "d"], activation = "softmax" }""",
        {"image": (1, 2048, 1024)},
        {"cancer": 1, "density": 4},
        mammoscreen,
    ),
    "rsna_first": Published(
        """size = [2048, 1024]
        crop = "breast"
        fit = "pad"
        interpolation = "linear"
        scale = 255
        mean = [123.675, 116.28, 103.53]
        std = [58.395, 57.12, 57.375]
        channels = 3
        activation = "sigmoid"
        pool = 'max'""",
        {"image": (3, 2048, 1024)},
        {"logit": 1},
        rsna_first,
    ),
    "monai_density": Published(
        """size = [299, 299]
        intensity = "min-max"
        channels = 3
        activation = "softmax"
        [outputs]
        classes = ["a", "b", "c", "d"]""",
        {"image": (3, 299, 299)},
        {"logits": 4},
        monai_density,
        batch=1,
    ),
}
