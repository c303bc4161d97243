"""The three methods beside their published forms, in CPU time on one thread."""

import os
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from onnx.numpy_helper import to_array
from pytranskit.optrans.continuous.radoncdt import RadonCDT

from bilatera.imaging.breast import find_breast
from bilatera.imaging.frame import Canvas
from bilatera.imaging.phantom import phantom_view
from bilatera.imaging.rcdt import Projections, transport_map
from bilatera.imaging.types import Side, View
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import model_set
from bilatera.stages.lymph_node import around_axilla, read_axilla
from bilatera_training.recipes.anomaly import AnomalyRecipe
from bilatera_training.recipes.lymph_node import NodeRecipe
from tests.benchmarks.figures import Row, Times, faster, in_turn, timed

WINDOWS, STEPS = 2000, 20
PAPER_VIEW, PAPER_SPACING_MM = (3506, 2800), 0.083


def rcdt(_folder):
    name, target, *pair = _pair()
    ours = transport_map(*pair)
    ends, maps = [0, ours.shape[1] - 1], []

    def peer():
        maps.append(RadonCDT().forward(ends, pair[0].astype(float), ends, pair[1].astype(float)).T)

    def ten_maps():
        return [transport_map(*pair) for _ in range(10)]

    times = in_turn(3, lambda: timed(ten_maps) / 10, lambda: timed(peer))
    yield faster(f"RCDT map of {name}, 800 x 500", times[0], "PyTransKit", times[1], at_least=target)
    apart = np.sqrt((Projections.of(pair[0]).density * (ours - maps[0]) ** 2).sum(axis=1).mean())
    yield Row("Its distance from PyTransKit's", f"{apart:.2f} pixel", target="0.5 at most", met=apart <= 0.5)


def nodes(_folder):
    runner, stored = LocalRunner(Bundle.load()), phantom_view(Side.LEFT, View.MLO, PAPER_VIEW)
    canvas = runner.bundle.canvas("lymph_node")
    network = _shipped(NodeRecipe, "lymph_node").to(memory_format=torch.channels_last)

    def framed():
        return find_breast(stored, (PAPER_SPACING_MM,) * 2).frame(canvas)

    def whole_map(frame):
        (outputs,) = model_set(runner).run_cropped("lymph_node", [{"image": around_axilla(frame)[None]}])
        return frame.to_stored(read_axilla(outputs["classes"], frame, "L-MLO").layers[0].values)

    frame, (tall, wide), step = framed(), network.window, network.stride
    grid = runner.run("lymph_node", [{"image": frame.pixels[None]}])[0]["classes"]
    rows, columns = np.random.default_rng(0).permutation(np.argwhere(frame.mask[::step, ::step]))[:WINDOWS].T
    padded = network.padded(torch.from_numpy(frame.pixels))
    batches = padded.unfold(0, tall, step).unfold(1, wide, step)[rows, columns, None].split(50)

    def by_windows():
        return torch.cat([network.classify(batch) for batch in batches])

    assert np.abs(by_windows().numpy().T - grid[:, rows, columns]).max() < 1e-3, "not the same weights"
    work = (partial(whole_map, frame), lambda: whole_map(framed()), by_windows)
    ours, with_finding, sample = in_turn(7, *(partial(timed, one) for one in work))
    pixels = np.prod(PAPER_VIEW) * (PAPER_SPACING_MM / canvas.spacing_mm) ** 2
    for name, count, target in (
        (f"A window a pixel, at {canvas.spacing_mm} mm", pixels, 500),
        (f"A window a point of our {step * canvas.spacing_mm:g} mm grid", pixels / step**2, None),
    ):
        theirs = Times([seconds * count / WINDOWS for seconds in sample.seconds])
        yield faster("Lymph-node map, 3506 x 2800", ours, name, theirs, at_least=target)
    yield Row(
        "The same, with finding the breast", str(with_finding), "The paper, on its machine: 3 to 5 hours"
    )


def projection(_folder):
    runner, projector = LocalRunner(Bundle.load()), _shipped(AnomalyRecipe, "projector")
    breast = find_breast(phantom_view(Side.LEFT, View.MLO, (600, 480)), (0.4, 0.4))
    image = breast.frame(runner.bundle.canvas("projector")).pixels[None]
    encoded = partial(runner.run, "projector", [{"image": image}])
    optimised = partial(projector.optimised, torch.from_numpy(image[None]))
    assert np.abs(optimised(0)[0].numpy() - encoded()[0]["projection"]).max() < 1e-3, "not the same weights"
    optimised(1)

    def thousand_steps():
        return (timed(partial(optimised, STEPS)) - timed(partial(optimised, 0))) * 1000 / STEPS

    ours, theirs = in_turn(3, partial(timed, encoded), thousand_steps)
    yield faster("Anomaly projection, nine seeds", ours, "1,000 steps a seed", theirs, at_least=500)


def _pair():
    if folder := os.environ.get("BILATERA_TEST_MAMMOGRAMS"):
        name, target = "a real pair", 200
        images = [cv2.imread(Path(folder, f"mini-mias/mdb00{n}.png"), cv2.IMREAD_GRAYSCALE) for n in (1, 2)]
    else:
        name, target = "the phantom, for want of BILATERA_TEST_MAMMOGRAMS", None
        images = [phantom_view(side, View.MLO, (1200, 960)) for side in Side]
    breasts = [find_breast(image.astype(np.float32), (0.2, 0.2)) for image in images]
    # As large as fits, since our transform skips the air.
    canvas = Canvas(0.01, 800, 500).holding(breast.extent_mm for breast in breasts)
    return name, target, *(breast.frame(canvas).pixels for breast in breasts)


def _shipped(kind, model):
    """The torch network, with the weights that the bundle holds as float16 or as int8 with scales."""
    bundle = Bundle.load()
    preset = kind.presets[bundle.manifest.models[model].training.preset]
    network = kind(preset, pretrained=False).servables()[model].network
    stored = {one.name: to_array(one) for one in onnx.load_from_string(bundle.onnx(model)).graph.initializer}
    for name, tensor in network.state_dict().items():
        for packed in {name, f"{name}.float16", f"{name}.int8"} & stored.keys():
            tensor.copy_(torch.tensor(stored[packed] * stored.get(f"{packed}.scales", 1)))
    return network
