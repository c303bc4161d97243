from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score, f1_score, matthews_corrcoef, roc_auc_score, roc_curve

from bilatera.imaging.types import Side, View
from bilatera.stages import declared_stage
from bilatera.v1 import result_pb2 as pb
from bilatera_training.data.manifest import Example, Label, Nodes
from bilatera_training.evaluation.agreement import agreement, kappa, macro_f1, mcc
from bilatera_training.evaluation.calibration import NotFitted, fit, validate
from bilatera_training.evaluation.froc import froc
from bilatera_training.evaluation.nodes import icc, node_figures
from bilatera_training.evaluation.scoring import ScoredBreast
from bilatera_training.evaluation.statistics import Case, Sample, mean, share, wilson

IMAGE = Example("made", "", "one", Side.LEFT, View.MLO, Path(), (0.5, 0.5), Label.NORMAL)


def cases(scores, positive, scanners=None):
    scanners = scanners or "a" * len(scores)
    rows = enumerate(zip(scores, positive, scanners, strict=True))
    return [Case(score, bool(truth), ("made", str(n)), ("made", one)) for n, (score, truth, one) in rows]


def binormal(count, seed=0):
    """Half are positive, with a true AUC of 0.7602 and true log-odds of x - 0.5."""
    positive = np.arange(count) % 2
    return cases(expit(np.random.default_rng(seed).normal(positive)).round(6), positive)


def test_the_auc_and_its_curve_count_only_pairs_from_one_source():
    sample = Sample(cases([0.9, 0.8, 0.85, 0.1, 0.2, 0.2, 0.0], [1, 1, 0, 0, 0, 1, 1], "aaabbbc"))
    assert sample.auc().value == pytest.approx((1 + 0 + 1 + 0.5) / 4)
    assert np.trapezoid(*np.array(sample.roc()).T[::-1]) == pytest.approx(0.625, abs=0.005)
    assert sample.auc().low is None
    assert Sample(cases([0.9, 0.1], [1, 0], "ab")).auc().value is None


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=40))
def test_within_one_source_the_auc_is_the_usual_one(rows):
    scores, positive = zip(*rows, (2, True), (3, False), strict=True)
    assert Sample(cases(scores, positive)).auc().value == pytest.approx(roc_auc_score(positive, scores))


def test_the_interval_covers_the_true_auc_about_95_times_in_100():
    found = [Sample(binormal(80, seed)).auc() for seed in range(100)]
    assert 88 <= sum(auc.low < 0.7602 < auc.high for auc in found) <= 99


def test_more_breasts_of_the_same_women_do_not_narrow_the_interval():
    once, thrice = Sample(binormal(60)).auc(), Sample(binormal(60) * 3).auc()
    assert thrice.model_dump() == pytest.approx(once.model_dump())


def test_pairing_shows_a_gain_that_two_intervals_would_hide():
    worse = binormal(200)
    better = [replace(case, score=case.score + 0.02 * case.positive) for case in worse]
    gain = Sample(better).auc_over(Sample(worse))
    assert gain.value == pytest.approx(Sample(better).auc().value - Sample(worse).auc().value)
    assert 0 < gain.low < gain.high < Sample(worse).auc().high - Sample(worse).auc().value


def test_ten_out_of_ten_is_not_certain():
    found = share(np.ones(10, bool), np.arange(10))
    assert (found.value, found.low, found.high) == pytest.approx((1, 0.7225, 1), abs=1e-4)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.sampled_from([0.5, 0.9, 0.95]))
def test_the_threshold_is_the_lowest_that_reaches_the_specificity(tenths, specificity):
    scores = np.array(tenths) / 10
    threshold = Sample(cases(scores, [0] * len(scores))).threshold(specificity)
    assert np.mean(scores < threshold) >= specificity > np.mean(scores < threshold - 2e-6)


def test_a_fit_finds_the_true_odds_and_keeps_its_specificity_on_other_women():
    scaling, threshold = fit(binormal(6000), 0.9)
    assert (scaling.slope, scaling.intercept) == pytest.approx((1, -0.5), abs=0.06)
    others = [scaling.apply(case.score) < threshold for case in binormal(6000, seed=1) if not case.positive]
    assert np.mean(others) == pytest.approx(0.9, abs=0.02)


def test_too_few_women_or_scores_that_fall_with_the_label_earn_nothing():
    with pytest.raises(NotFitted, match="one class has 19"):
        validate(binormal(38), 0.5, finding="anomaly", population="nobody")
    with pytest.raises(NotFitted, match="there are 19"):
        fit(binormal(38), 0.9)
    with pytest.raises(NotFitted, match="do not rise"):
        fit([replace(case, positive=not case.positive) for case in binormal(200)], 0.9)
    with pytest.raises(NotFitted, match="cannot show"):
        fit(binormal(100), 0.99)


def test_a_threshold_needs_no_positive_woman():
    normal = [case for case in binormal(400) if not case.positive]
    scaling, threshold = fit(normal, 0.9)
    assert (scaling, np.mean([case.score < threshold for case in normal])) == (None, 0.9)


def test_the_froc_counts_a_mass_once_the_false_marks_above_it_are_allowed():
    def image(woman, **facts):
        return replace(IMAGE, woman=woman, **facts)

    mass = {"label": Label.CANCER, "masses": ((100, 50, 20),)}
    figures = froc(
        {
            image("first", **mass): [(0.95, 110, 55)],
            image("after two false marks", **mass): [(0.99, 50, 100), (0.6, 100, 69)],
            image("beside", **mass): [(0.99, 100, 71)],
            image("place unknown", label=Label.CANCER): [(0.99, 1, 1)] * 9,
            image("elsewhere", scanner="other"): [(0.99, 1, 1)] * 9,
            image("clear"): [(0.9, 1, 1), (0.7, 9, 9), (0.5, 5, 5)],
            image("also clear"): [],
        }
    )
    assert (figures.masses, figures.images_without_cancer) == (3, 2)
    assert [3 * found.value for found in figures.found.values()] == pytest.approx([1, 1, 1, 2, 2, 2])


def test_the_icc_of_shrout_and_fleiss_own_example():
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    assert icc(ratings, np.ones((1, 6))) == pytest.approx([0.29], abs=0.001)


def test_node_figures_of_a_known_table():
    breasts = []
    for truth, label, count in [
        (Nodes.SUSPICIOUS, "suspicious node", 20),
        (Nodes.SUSPICIOUS, "benign node", 5),
        (Nodes.NOT_SUSPICIOUS, "suspicious node", 10),
        (Nodes.NOT_SUSPICIOUS, "benign node", 15),
    ]:
        result = pb.BreastResult(score=0.5, marks=[pb.Mark(label=label, benign=label == "benign node")])
        for _ in range(count):
            image = replace(IMAGE, woman=str(len(breasts)), nodes=truth, nodes_by_reader=(truth,))
            breasts.append(ScoredBreast(image, declared_stage("lymph_node"), result))
    figures = node_figures(breasts)
    assert figures.confusion == [[15, 10], [5, 20]]
    found = [figures.macro_f1, figures.mcc, *figures.kappa_by_reader]
    assert [one.value for one in found] == pytest.approx([(40 / 55 + 30 / 45) / 2, 1 / 6**0.5, 0.4])
    assert all(one.low < one.value < one.high for one in (*found, figures.icc))


def test_the_quicker_draws_for_many_women_give_the_textbook_intervals():
    rng, women = np.random.default_rng(3), np.arange(6000) // 2
    for values in (rng.random(3000) < 0.3, rng.random(3000)):
        found = mean(np.repeat(values, 2), women)
        assert found.value == pytest.approx(values.mean())
        assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 3000**0.5, rel=0.06)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=30))
def test_agreement_is_scikit_learn_s(pairs):
    truth, predicted = np.array([*pairs, (0, 0), (3, 1)]).T
    metrics = (kappa, partial(kappa, quadratic=True), macro_f1, mcc)
    found = [agreement(metric, truth, predicted, np.zeros(len(truth), int)).value for metric in metrics]
    assert found == pytest.approx(
        [
            cohen_kappa_score(truth, predicted),
            cohen_kappa_score(truth, predicted, labels=range(4), weights="quadratic"),
            f1_score(truth, predicted, average="macro"),
            matthews_corrcoef(truth, predicted),
        ]
    )


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (3, 10), (10, 10), (499, 5000)])
def test_wilsons_interval_is_scipys(hits, count):
    assert wilson(hits, count) == pytest.approx(binomtest(hits, count).proportion_ci(method="wilson"))


def test_the_roc_curve_is_scikit_learns_with_tied_scores_too():
    rng = np.random.default_rng(0)
    positive = rng.random(300) < 0.3
    scores = (rng.random(300) + 0.3 * positive).round(1)
    sample = Sample([Case(*one, ("set", "w"), ("set", "")) for one in zip(scores, positive, strict=True)])
    rates, found = np.array(sample.roc()[1:]).T
    assert found == pytest.approx(np.interp(rates, *roc_curve(positive, scores)[:2]), abs=1e-4)
