"""What `models add` refuses, and how an added stage reads unusual studies."""

import json

import numpy as np
import onnx
import pytest
from scipy.special import expit

from bilatera.dicom.phantom import write_study
from bilatera.errors import InputError
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.stages.common.stage import BREAST_FRAME
from tests.cards.published import Published, windowed
from tests.cards.support import added
from tests.onnx_support import onnx_model
from tests.support import bilatera, changed, made_up_validation, phantom, scores, with_pixels

SIZE = "size = [64, 48]\n"
SIGMOID = SIZE + 'activation = "sigmoid"\n'


def net(outputs=1, shape=(1, 64, 48), **options):
    return Published("", {"image": shape}, {"logits": outputs}, None, **options)


def screened(bundle, datasets, folder):
    write_study(datasets, folder / "in")
    return screen_study(find_studies([folder / "in"]).studies[0], LocalRunner(bundle))


@pytest.mark.parametrize(
    ("model", "card", "fault"),
    [
        (net(), "", "size Field required"),
        (net(), "size = [64, 48", "no valid card"),
        (net(), SIZE + 'hook = "os.system"', "hook Extra inputs"),
        (net(), SIZE + 'fit = "squash"', "fit Input should be 'stretch', 'pad' or 'window'"),
        (net(), SIZE + "mean = 7047.99", "scale"),
        (net(), SIZE + "mean = nan", "finite"),
        (net(), SIZE + "mean = [0.1, 0.2]", "each of 1 channels"),
        (net(), SIZE + "std = 2\nstandardize = true", "not both"),
        (net(), SIZE + 'views = ["L-CC", "L-MLO"]', "with both sides"),
        (net(), "size = [48, 64]", r"takes image \['N', 1, 64, 48\], but the card gives \[1, 1, 48, 64\]"),
        (net(), SIGMOID + "channels = 3", "correct size, channels or views"),
        (net(shape=(2, 2, 64, 48)), SIGMOID + 'channels = 2\nviews = ["CC", "MLO"]', "give layout"),
        (net(), SIZE + "std = 0.01", "not within 0..1 on a test image"),
        (net(), SIZE + 'activation = "softmax"', "always 1"),
        (net(5), SIGMOID, "has 5 numbers; give the score's index"),
        (net(5), SIGMOID + "outputs.score = 5", "from 0 to 4"),
        (net(5), SIGMOID + 'outputs.classes = ["a", "b"]', "has 2 names"),
        (net(), SIGMOID + 'outputs.score = "risk"', "no output risk; name one of logits"),
        (net(), SIGMOID + 'outputs.map = "logits"', "a map needs rows"),
        (net(map_output=True), SIGMOID + 'outputs.map = "maps"', "the index of one"),
        (
            net(map_output=True),
            SIGMOID + 'outputs.map = { output = "maps", index = 0, activation = "none" }',
            "maps is not within 0..1",
        ),
        (net(), SIGMOID + '[reference]\nimage = "gone.png"\nscore = 0.5', "gone.png cannot be used"),
    ],
)
def test_a_wrong_card_is_named_and_nothing_is_written(tmp_path, model, card, fault):
    with pytest.raises(InputError, match=fault):
        added(tmp_path, model.onnx(), card)
    assert not (tmp_path / "both").exists()


@pytest.mark.parametrize(
    ("name", "card", "fault"),
    [
        ("../x", "", "pattern"),
        ("label", "", "clash"),
        ("lymph_node", "", "already"),
        ("nodes_2", 'title = "Lymph Nodes"', "title Lymph Nodes would clash"),
        ("study_date", 'outputs.classes = ["a", "b"]', "column study_date would clash"),
        ("lymph_node_left", 'outputs.classes = ["a", "b"]', "column lymph_node_left would clash"),
    ],
)
def test_a_name_that_would_clash_is_refused(tmp_path, name, card, fault):
    card = f'{SIZE}activation = "softmax"\nviews = ["L-CC", "R-CC"]\n{card}'
    with pytest.raises(InputError, match=fault):
        added(tmp_path, net(2, shape=(2, 64, 48)).onnx(), card, name=name)


@pytest.mark.parametrize(
    ("views", "inputs", "order"),
    [
        (["L-CC", "R-CC"], ["image_cc_right", "image_cc_left"], -1),
        (["L-CC", "R-MLO"], ["RMLO", "leftCC"], -1),
        (["CC", "MLO"], ["xMlo", "x.cc"], -1),
        (["L-CC", "R-CC"], ["ccr", "ccl"], -1),
        (["L-CC", "R-CC"], ["left", "right"], 1),
        (["L-CC", "R-CC"], ["second", "first"], 1),
    ],
)
def test_inputs_that_are_named_after_views_get_those_views(tmp_path, views, inputs, order):
    model = Published("", dict.fromkeys(inputs, (1, 64, 48)), {"logits": 1}, None).onnx()
    bundle = added(tmp_path, model, f"{SIGMOID}views = {views}")
    assert list(bundle.manifest.models["mine"].inputs) == inputs[::order]


@pytest.mark.parametrize(
    ("inputs", "card", "fault"),
    [
        ("l_cc r_cc", 'views = ["L-MLO", "R-MLO"]', "named after L-CC, R-CC"),
        ("left right", 'views = ["R-CC", "L-CC"]', "left would get R-CC"),
        ("mlo cc", 'views = ["L-CC", "R-MLO"]', "mlo would get L-CC"),
        ("r_cc l_cc", 'views = ["L-CC", "R-CC"]\noutputs.map = "map"', "wrong views"),
        ("a b", 'views = ["CC", "MLO"]\noutputs.map = { output = "map", activation = "softmax" }', "against"),
    ],
)
def test_a_card_that_would_mix_up_the_views_is_refused(tmp_path, inputs, card, fault):
    first, second = inputs.split()
    model = onnx_model(f"""net (float[N,1,64,48] {first}, float[N,1,64,48] {second})
        => (float[N,1] score, float[N,2,64,48] map) {{
        score = ReduceMean<axes=[2,3], keepdims=0>({first})
        map = Concat<axis=1>({first}, {second})
    }}""")
    with pytest.raises(InputError, match=fault):
        added(tmp_path, model, SIZE + card)


def test_only_the_channel_that_is_used_must_be_in_range(tmp_path):
    card = SIGMOID + 'outputs.map = { output = "maps", index = 1, activation = "none" }'
    bundle = added(tmp_path, net(map_output=True).onnx(), card)
    (layer,) = screened(bundle, {"image": phantom()["L-CC"]}, tmp_path).layers
    assert layer.values.max() > 0.1


def test_a_second_softmax_is_refused(tmp_path):
    model = onnx_model("""net (float[N,2,64,48] image) => (float[N,2] shares) {
        means = ReduceMean<axes=[2,3], keepdims=0>(image)
        shares = Softmax(means)
    }""")
    with pytest.raises(InputError, match="already sums to 1"):
        added(tmp_path, model, SIZE + 'channels = 2\nactivation = "softmax"')


def test_the_command_refuses_weights_that_no_hash_would_cover(tmp_path):
    model = onnx.load_from_string(net(16).onnx())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "card.toml").write_text(f'name = "m"\nlicence = "MIT"\n{SIGMOID}outputs.score = 0')
    done = bilatera("models", "add", "m.onnx", "card.toml", "--out", "bundle", cwd=tmp_path)
    assert (done.returncode, "external_data=False" in done.stderr) == (2, True)


def test_a_reference_catches_a_card_that_mirrors_the_image(tmp_path):
    write_study(study := phantom(), tmp_path)
    model = net(shape=(1, *study["R-CC"].pixel_array.shape))
    score = expit(model.logits(windowed(study["R-CC"]))["logits"][0])
    card = f'size = {list(model.inputs["image"][1:])}\nactivation = "sigmoid"\n'
    card += f'reference = {{ image = "../R-CC.dcm", score = {score}, tolerance = 1e-4 }}\n'
    added(tmp_path / "right", model.onnx(), card)
    with pytest.raises(InputError, match=f"the card expects {score:.4f}"):
        added(tmp_path / "wrong", model.onnx(), card + 'chest_wall = "left"')


def test_a_reference_holds_a_small_risk_to_a_small_tolerance(tmp_path):
    model = onnx_model("""net (float[N,1,64,48] image) => (float[N,1] risk) <float rare = {0.005}> {
        mean = ReduceMean<axes=[2,3], keepdims=0>(image)
        risk = Mul(mean, rare)
    }""")
    write_study(study := phantom(spacing_mm=1.6), tmp_path)
    card = SIZE + f'reference = {{ image = "../R-CC.dcm", score = {windowed(study["R-CC"]).mean() / 200} }}\n'
    added(tmp_path / "right", model, card)
    with pytest.raises(InputError, match="the card expects"):
        added(tmp_path / "wrong", model, card + 'crop = "breast"')


@pytest.mark.parametrize(
    "fitting",
    [
        'fit = "stretch"',
        'fit = "pad"\ncrop = "breast"\nchest_wall = "left"',
        'fit = "window"\nchest_wall = "right"',
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_map_goes_back_to_the_stored_pixels(tmp_path, fitting, transposed):
    model = onnx_model("""net (float[N,1,H,W] image) => (float[N,1] score, float[N,1,h,w] map) {
        score = ReduceMean<axes=[2,3], keepdims=0>(image)
        map = AveragePool<kernel_shape=[8,8], strides=[8,8]>(image)
    }""")
    image, place = phantom()["L-CC"], np.array([250, 70])
    spot = np.exp(-((np.indices(image.pixel_array.shape) - place[:, None, None]) ** 2).sum(axis=0) / 200)
    with_pixels(image, image.pixel_array * 0.5 * (1 - spot) + 4095 * spot)
    if transposed:
        changed(with_pixels(image, image.pixel_array.T), PatientOrientation=image.PatientOrientation[::-1])
    bundle = added(tmp_path, model, f'size = [640, 512]\n{fitting}\noutputs.map = "map"')
    (layer,) = screened(bundle, {"image": image}, tmp_path).layers
    stored = layer.frame.to_stored(layer.values)
    top = np.argwhere(stored > 0.8 * stored.max()).mean(axis=0)
    assert top == pytest.approx(place[::-1] if transposed else place, abs=2)


def test_a_window_that_cuts_the_breast_off_is_noted(tmp_path):
    bundle = added(tmp_path, net().onnx(), SIGMOID + 'fit = "window"')
    (note,) = screened(bundle, {"image": phantom()["L-CC"]}, tmp_path).result.notes
    assert note.startswith("mine did not see all of L-CC")


def test_a_model_of_several_views_is_not_assessable_without_one(tmp_path):
    of_breast = added(tmp_path / "a", net(shape=(2, 64, 48)).onnx(), SIGMOID + 'views = ["CC", "MLO"]')
    card = SIGMOID + 'views = ["L-CC", "R-CC", "L-MLO", "R-MLO"]'
    bundle = added(tmp_path / "b", net(shape=(4, 1, 64, 48)).onnx(), card, name="four", to=of_breast)
    result = screened(bundle, {n: one for n, one in phantom().items() if n != "R-MLO"}, tmp_path).result
    assert list(scores(result)) == ["mine_left"]
    assert result.stages[1].left.reason == "a view that it needs is missing: R-MLO"


def test_a_validation_lapses_when_the_card_s_preprocessing_changes(tmp_path):
    path = added(tmp_path, net().onnx(), SIGMOID).folder / "manifest.json"
    manifest = json.loads(path.read_text())
    assert BREAST_FRAME in manifest["stages"]["mine"]["preprocessing"]
    manifest["stages"]["mine"] |= made_up_validation(0.5)
    path.write_text(json.dumps(manifest))
    selected(Bundle.load(path.parent), ["mine"]).write(path.parent)
    for change, flags in (({"title": "Other words"}, True), ({"mean": [0.5]}, False)):
        manifest = json.loads(path.read_text())
        manifest["stages"]["mine"]["card"] |= change
        path.write_text(json.dumps(manifest))
        assert bool(Bundle.load(path.parent).stages["mine"].passed_validation) == flags
