import json

import numpy as np
import onnx
import pytest

from bilatera.errors import BundleError
from bilatera.inference.bundle import SHIPPED_BUNDLE, Bundle
from bilatera.inference.signatures import Model
from tests.support import edited_bundle


def test_the_shipped_bundle_is_small_and_has_a_card():
    assert sum(file.stat().st_size for file in SHIPPED_BUNDLE.iterdir()) <= 40_000_000
    assert Bundle.load().sha256[:12] in (SHIPPED_BUNDLE / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize("model", Model)
def test_weights_are_stored_short_and_computed_in_float32(model):
    content = Bundle.load().onnx(model)
    graph = onnx.load_from_string(content).graph
    weights = [tensor for tensor in graph.initializer if len(tensor.dims) > 1 and "scales" not in tensor.name]
    assert {tensor.data_type for tensor in weights} - {onnx.TensorProto.INT8} == {onnx.TensorProto.FLOAT16}
    assert {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)} == {
        onnx.TensorProto.FLOAT
    }
    assert b"site-packages" not in content


@pytest.mark.parametrize("model", Model)
def test_the_manifest_gives_the_true_shapes(runner, model):
    entry = runner.bundle.manifest.models[model]
    (outputs,) = runner.run(
        model, [{name: np.ones(shape, np.float32) for name, shape in entry.inputs.items()}]
    )
    assert {name: tensor.shape for name, tensor in outputs.items()} == entry.outputs


def test_a_model_that_does_not_match_its_hash_is_refused(tmp_path):
    folder = edited_bundle(SHIPPED_BUNDLE, tmp_path / "bundle")
    (folder / "occult.onnx").write_bytes((folder / "anomaly.onnx").read_bytes())
    with pytest.raises(BundleError, match=r"occult\.onnx does not match"):
        Bundle.load(folder)


@pytest.mark.parametrize(
    "change", [{"format_version": 2}, {"preprocessing": "other"}, {"models": {}}, {"stages": {}}]
)
def test_a_manifest_of_another_kind_is_refused(tmp_path, change):
    path = edited_bundle(SHIPPED_BUNDLE, tmp_path / "bundle") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BundleError, match="no manifest that this version reads"):
        Bundle.load(path.parent)
