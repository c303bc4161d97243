"""The figures of `bilatera measure`, from models whose answers are known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

from bilatera.errors import InputError
from bilatera.inference.runner import model_set
from bilatera_training.data.cached_dataset import CachedDataset
from bilatera_training.data.manifest import Label, Split, read_manifest, write_manifest
from bilatera_training.data.rsna import import_rsna
from bilatera_training.experiments.mass_survival import survival_figures
from bilatera_training.experiments.mimics import Mimic, real_mimic
from bilatera_training.experiments.node_marks import node_mark_figures, shows_implant_or_pacemaker
from bilatera_training.experiments.runners import Replaced
from bilatera_training.experiments.sides import side_figures
from bilatera_training.experiments.simulation import OCTAVES_MM, octave_powers, simulation_figures
from tests.support import bilatera
from tests.training.women import NODE


@pytest.fixture(scope="module")
def dataset(manifest, tmp_path_factory):
    return CachedDataset(read_manifest(manifest), tmp_path_factory.mktemp("cache"))


def values(measure, dataset, runner, networks):
    figures = measure(dataset, Replaced(runner, runner.bundle, networks), lambda: None)
    return [figure.value for figure in figures.values()]


def test_a_wave_has_its_power_in_its_own_octave():
    for index, (short, long) in enumerate(OCTAVES_MM):
        wave = np.sin(2 * np.pi * np.arange(128) / np.sqrt(short * long)) * np.ones((128, 1))
        assert np.argmax(octave_powers(wave, 1)) == index


def test_a_mirror_gains_nothing_and_a_blur_shows_in_the_spectrum(dataset, runner):
    def blur(image):
        return torch.from_numpy(cv2.GaussianBlur(image[0, 0].numpy(), (0, 0), 2))[None, None]

    mirrored = values(simulation_figures, dataset, runner, {"simulator": torch.clone})
    assert (mirrored[2], mirrored[5], mirrored[6:]) == (0, 0, pytest.approx([1] * 4))
    powers = values(simulation_figures, dataset, runner, {"simulator": blur})[6:]
    assert (powers, powers[-1] < 0.01) == (sorted(powers, reverse=True), True)


def test_a_mirror_leaves_all_of_a_mass_and_a_blank_breast_shows_in_the_detail(dataset, runner):
    assert values(survival_figures, dataset, runner, {"simulator": torch.clone}) == pytest.approx([1] * 4)
    blank = {"simulator": lambda image: torch.full_like(image, 0.3)}
    assert values(survival_figures, dataset, runner, blank) == pytest.approx([0] * 4, abs=1e-4)


@pytest.mark.parametrize(("sign", "right"), [(1, 1), (-1, 0)])
def test_only_a_classifier_that_follows_the_denser_side_gets_side_and_place_right(
    manifest, runner, sign, right
):
    def classifier(cc, mlo, _):
        maps = [avg_pool2d(sign * view[:, 1:2], 16).relu() for view in (cc, mlo)]
        return maps[0].amax(dim=(2, 3)), *maps

    models = runner.bundle.manifest.models
    whole = models | {"occult": models["occult"].model_copy(update={"cell": None})}
    bundle = replace(runner.bundle, manifest=runner.bundle.manifest.model_copy(update={"models": whole}))
    women = [example for example in read_manifest(manifest) if example.woman in "134"]
    figures = side_figures(women, Replaced(runner, bundle, {"occult": classifier}), lambda: None)
    auc, *sides_and_places, on_it, on_the_other = [figure.value for figure in figures.values()][:7]
    assert "(1 with cancer, 3 without)" in next(iter(figures))
    # The bare RCDT image can peak on the pectoral muscle in one of the two views.
    assert (sides_and_places[:3], sides_and_places[3] >= 0.5) == ([right] * 3, right)
    assert (auc == 1, on_it > on_the_other) == (right, right)


def node_figures(examples, runner, network=None):
    replaced = Replaced(runner, runner.bundle, {"lymph_node": network} if network else {})
    figures = node_mark_figures(examples, model_set(replaced), lambda: None)
    return {name.rpartition(" (")[0]: one.value for name, one in figures.items() if one.value is not None}


def test_a_blind_node_model_finds_nothing_and_the_shipped_one_the_phantoms_node(manifest, runner):
    examples = [example for example in read_manifest(manifest) if example.split is Split.TEST]
    blind = node_figures(examples, runner, lambda image: avg_pool2d(image, 4).repeat(1, 3, 1, 1) * 0)
    assert list(blind.values()) == [0] * 8
    assert node_figures(examples, runner)["Boxed nodes with a mark"] == 1


def test_a_model_that_marks_what_is_bright_is_caught_on_each_kind_of_mimic(mammograms, runner):
    def bright(image):
        node = (avg_pool2d(image, 4) * 1.1).clamp(max=1)
        return torch.cat([1 - node, node, 0 * node], dim=1)

    views = ("1490758028", "1674982060")
    examples = [
        e for e in import_rsna(mammograms / "rsna").examples if e.path.stem in views or e.node_boxes == ()
    ]
    folded = [e for e in examples if real_mimic(e) and not shows_implant_or_pacemaker(e)]
    found = node_figures([*folded[:6], *filter(shows_implant_or_pacemaker, examples)], runner, bright)
    assert all(found[f"Drawn {kind}s with a mark"] > 0 for kind in Mimic), found
    assert (found["Real skin folds with a mark"] > 0, found["Real implants with a mark"]) == (True, 1)
    # The stage clears a device that preprocessing has found, whatever the model says.
    assert found["Real pacemakers with a mark"] == 0


@pytest.mark.parametrize(
    ("model", "row"),
    [
        ("simulator", "surviving, inserted"),
        ("occult", "0 with cancer, 2 without"),
        ("lymph-node", "with a mark (1)"),
    ],
)
def test_the_command_prints_a_table(manifest, tmp_path, model, row):
    write_manifest([replace(e, label=Label.NORMAL) for e in read_manifest(manifest)], tmp_path / "list.csv")
    assert row in bilatera("measure", model, tmp_path / "list.csv", "--run", tmp_path).stdout


def test_the_shipped_detector_peaks_on_the_phantoms_mass(manifest, tmp_path):
    done = bilatera("measure", "lesion", manifest, "--run", tmp_path)
    assert "| 1.00" in done.stdout, done.stderr


def test_a_woman_with_unoutlined_calcifications_tests_that_model_in_any_split(manifest, tmp_path):
    fine = [e for e in read_manifest(manifest) if e.split is Split.GENERATOR][:1]
    write_manifest(
        [replace(fine[0], calcified=True), replace(fine[0], woman="other", split=Split.TEST)],
        tmp_path / "list.csv",
    )
    done = bilatera("measure", "calcification", tmp_path / "list.csv", "--run", tmp_path)
    assert "calcified (1) against normal (1)" in done.stdout, done.stderr


def test_node_boxes_tell_no_node_from_not_labelled(manifest):
    assert {example.node_boxes for example in read_manifest(manifest)} == {None, (), (NODE,)}


@pytest.mark.parametrize("cell", ["benign 0.1 0.2", "node 0 0 1 1", "benign 10 10 40 40", "benign 0 0 1 1/"])
def test_a_box_that_cannot_be_read_is_named(manifest, tmp_path, cell):
    (tmp_path / "list.csv").write_text(manifest.read_text().replace(",none", f",{cell}"))
    with pytest.raises(InputError, match="node_boxes is"):
        read_manifest(tmp_path / "list.csv")


def test_the_shipped_node_model_marks_no_real_implant_or_pacemaker(mammograms, runner):
    examples = [*filter(shows_implant_or_pacemaker, import_rsna(mammograms / "rsna").examples)]
    assert node_figures(examples, runner) == {
        "Real implants with a mark": 0,
        "Real pacemakers with a mark": 0,
    }
