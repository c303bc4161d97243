from contextlib import nullcontext

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from bilatera.imaging.frame import Canvas
from bilatera.inference.local import open_session
from bilatera_training.networks.detectors import smoothed
from bilatera_training.networks.nodes import NodeClassifier
from bilatera_training.networks.occult import FusedClassifier
from bilatera_training.networks.pix2pix import OctaveGenerator, PatchGAN
from bilatera_training.networks.sharpness import with_typical_sharpness
from bilatera_training.networks.stylegan2 import SEEDS, Projector
from bilatera_training.recipes.catalogue import RECIPES
from bilatera_training.recipes.export import to_onnx, with_rounded_weights
from bilatera_training.recipes.lymph_node import NodeRecipe
from bilatera_training.recipes.recipe import Servable


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("preset", "shape"), [("compact", (96, 80)), ("paper", (96, 64))])
def test_the_exported_node_map_equals_the_window_classifier_at_every_grid_point(preset, shape):
    sizes = NodeRecipe.presets[preset]
    network = NodeClassifier(sizes.window, sizes.layers, sizes.dense_width)
    image = torch.rand(1, 1, *shape)
    padded = network.padded(image)
    windows = (
        padded[0, 0].unfold(0, sizes.window[0], network.stride).unfold(1, sizes.window[1], network.stride)
    )
    windows = windows.reshape(-1, 1, *sizes.window)
    with torch.no_grad():
        # Settled statistics and a steep last layer make the classes vary from window to window.
        for _ in range(25):
            network.classify(windows[:24])
        network.third.weight *= 100
        network.third.bias -= network.eval().classify(windows).log().mean(dim=0)
    expected = with_rounded_weights(network).classify(windows).numpy()

    content, _, _ = to_onnx("lymph_node", Servable(network, Canvas(3, *shape), ((1, *shape),)))
    (grid,) = open_session(content, threads=1).run(None, {"image": image.numpy()})
    assert len(sizes.layers) == 12
    assert network.stride * sizes.canvas.spacing_mm <= 2
    assert grid.shape[2:] == (shape[0] // network.stride, shape[1] // network.stride)
    assert np.ptp(expected, axis=0).max() > 0.1
    assert np.abs(grid[0].reshape(3, -1).T - expected).max() < 1e-4


def test_the_patchgan_sees_70_by_70_pixels():
    image = torch.rand(1, 2, 160, 160, requires_grad=True)
    PatchGAN(4).eval()(image)[0, 0, 9, 9].backward()
    assert image.grad[0, 0].any(dim=0).sum() == image.grad[0, 0].any(dim=1).sum() == 70


def test_whatever_its_weights_the_octave_generator_keeps_the_outline():
    generator, image = OctaveGenerator((8, 8), "resize"), torch.zeros(1, 1, 64, 64)
    image[..., 8:50, :40] = torch.rand(42, 40) * 0.9 + 0.05
    torch.nn.init.normal_(generator.unet.out.weight)
    assert torch.equal(generator(image) > 0.04, image > 0)


@pytest.mark.parametrize("published", [False, True])
def test_a_missing_view_has_no_say_in_the_fused_score(published):
    network = FusedClassifier("resnet18.a1_in1k", published=published, seen=range(3), pretrained=False).eval()
    cc, mlo, other = torch.rand(3, 1, 3, 64, 64)
    only_cc, both = torch.tensor([[1.0, 0]]), torch.ones(1, 2)
    assert network(cc, mlo, only_cc)[0] == network(cc, other, only_cc)[0]
    assert network(cc, mlo, both)[0] != network(cc, other, both)[0]


def test_the_projection_is_the_mean_of_nine_fixed_seeds_and_optimisation_refines_it():
    projector, image = Projector((16, 12), (16, 16, 8), 16).eval(), torch.rand(2, 1, 16, 12) / 5
    seeded = projector.seeded(projector.encode(image)[:, None].expand(-1, SEEDS, -1))
    assert len({projection.sum().item() for projection in seeded[0]}) == SEEDS == 9
    assert torch.equal(projector(image)[:, 0], seeded.mean(dim=1).clamp(0, 1))
    assert torch.allclose(projector(image[1:]), projector(image)[1:], atol=1e-6)
    assert (projector.optimised(image, 40) - image).square().mean() < (
        projector(image) - image
    ).square().mean()


@pytest.mark.parametrize("kind", RECIPES.values())
def test_every_paper_preset_builds_and_takes_its_own_canvas(kind, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no meta device.
    with torch.device("meta"):
        for servable in kind(kind.presets["paper"], pretrained=False).servables().values():
            outputs = servable.network(*(torch.empty(2, *shape) for shape in servable.input_shapes))
            assert {len(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])} == {2}


def test_the_blurs_export_with_constant_weights(tmp_path):
    class Blurs(torch.nn.Module):
        def forward(self, image):
            return smoothed(with_typical_sharpness(image))

    content, _, _ = to_onnx("simulator", Servable(Blurs(), Canvas(5, 64, 48), ((1, 64, 48),)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(content, options)
    graph = onnx.load(tmp_path / "folded.onnx").graph
    weights = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    assert weights
    assert weights <= {constant.name for constant in graph.initializer}
