"""The audits' statistics, against values that are known."""

import numpy as np
import pytest
import torch

from bilatera.errors import InputError
from bilatera_training.audit.impact import holm
from bilatera_training.audit.kspace import undersampled
from bilatera_training.audit.likeness import likeness
from bilatera_training.audit.prevalence import (
    normalised_power,
    predictive_power,
    prevalence,
    read_annotations,
)
from bilatera_training.audit.switches import Insertion
from bilatera_training.evaluation.statistics import Case, Sample


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert (holm([0.6, 0.7]), holm([])) == ([1, 1], [])


def test_a_paired_p_value_is_small_for_a_clear_gain_and_one_for_none():
    noise, positive = np.random.default_rng(0).normal(size=200), np.arange(200) % 2

    def sample(shift):
        scores = noise + shift * positive
        return Sample([Case(scores[n], positive[n], ("", str(n)), ("", "")) for n in range(200)])

    assert sample(1).p_value_over(sample(0)) == sample(0).p_value_over(sample(1)) < 0.002
    assert sample(1).p_value_over(sample(1)) == 1


def test_predictive_power_has_the_papers_example_and_its_bounds():
    labels = np.arange(400) % 2
    assert normalised_power(0.5831, 0.5186) == pytest.approx(0.1340, abs=1e-4)
    assert predictive_power(labels == 1, labels) == 1
    assert predictive_power(np.arange(400) % 4 < 2, labels) == 0


def test_switches_are_counted_each_way_and_a_lost_score_is_one():
    before, after = np.array([0.9, 0.8, 0.2, 0.1]), np.array([[0.9, 0.4, 0.6, 0.6], [np.nan, 0.8, 0.2, 0.1]])
    row = Insertion(before, after, 0.5, np.arange(4), np.array([True, True, False, False])).row()
    assert [row[name] for name in ("to positive", "to negative", "score lost")] == [2, 1, 1]
    assert (row["mean shift"].value, row["median shift"], row["largest shift"]) == pytest.approx(
        (1.3 / 7, 0, 0.5)
    )
    assert [row[name].value for name in ("switched", "F1 before", "F1 after")] == pytest.approx(
        [0.5, 1, (2 / 5 + 2 / 3) / 2]
    )


def table(path, separator=",", yes="1", no="0"):
    """The paper's frames: in 57 of 1,000 real benign images and 251 of 1,000 malignant ones."""
    rows = [("Image", "Source", "Class", "Frame")] + [
        (f"{kind}{n}", "Real", kind, yes if n < framed else no)
        for kind, framed in (("benign", 57), ("malignant", 251))
        for n in range(1000)
    ]
    path.write_text("\n".join(map(separator.join, rows)))
    return path


def test_the_papers_frames_give_their_prevalence_and_phi_however_the_table_is_saved(tmp_path):
    (section,) = prevalence(read_annotations(table(tmp_path / "a.csv")))
    (row,) = section.rows
    assert (row["share in benign"].value, row["share in malignant"].value) == (0.057, 0.251)
    phi = (251 * 943 - 57 * 749) / np.sqrt(1000 * 1000 * 308 * 1692)
    assert row["correlation with malignant"].value == pytest.approx(phi)
    assert 0.05 < row["predictive power"] < 0.15
    assert prevalence(read_annotations(table(tmp_path / "b.csv", ";", "Yes", "No"))) == [section]
    with pytest.raises(InputError, match="frame is empty"):
        read_annotations(table(tmp_path / "c.csv", no=""))


def test_set_figures_know_a_shifted_gaussian_a_collapsed_generator_and_their_names():
    torch.manual_seed(0)
    real, logits = torch.randn(1000, 4), 50 * torch.eye(5).repeat(200, 1)
    shifted = likeness(real, real + 1, logits, inception=True)
    assert (shifted["FID"], shifted["inception score"]) == (
        pytest.approx(4, abs=1e-3),
        pytest.approx(5, abs=0.2),
    )
    same, collapsed = (
        likeness(real, made, logits, inception=False) for made in (torch.randn(1000, 4), real / 50)
    )
    assert abs(same["kernel distance"]) < 0.02 < 1 < shifted["KID"]
    assert min(same["precision"], same["recall"], collapsed["precision"]) > 0.9 > 0.05 > collapsed["recall"]
    assert not {"FID", "KID", "inception score"} & same.keys()


def test_undersampling_keeps_the_papers_92_lines_of_320():
    waves = 1 + 0.5 * np.exp(2j * np.pi * np.outer(np.arange(320), np.arange(320)) / 320)
    kept = np.abs(undersampled(waves) - 1).max(axis=1) > 0.1
    assert 320 / kept.sum() == pytest.approx(3.48, abs=0.005)
