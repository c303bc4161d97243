"""One score and one flag for a breast, from any set of validated stages."""

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bilatera.dicom.phantom import write_study
from bilatera.imaging.types import Side, View
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.report.tables import summary_rows
from bilatera.stages.common.reading import pooled_odds
from bilatera.study.combined import (
    BOTH_SIDES,
    Evidence,
    combined,
    combined_margin,
    findings,
    flagged_sides,
    on_side,
    score_of,
)
from bilatera.study.views import Mammogram
from bilatera.v1 import result_pb2 as pb
from tests.released.frozen import FROZEN
from tests.support import changed, code, edited_bundle, made_up_validation, phantom

MARGINS = st.floats(-9, 9)


def supporting(threshold, weight):
    return {"validation": made_up_validation(threshold)["validation"] | {"weight": weight}}


@pytest.fixture
def screened(tmp_path_factory, tiny_bundle):
    """Screens a phantom with the tiny bundle, made-up validations, and perhaps only some of its stages."""

    def screened(study=None, only=(), **stages):
        folder = tmp_path_factory.mktemp("combined")
        bundle = Bundle.load(edited_bundle(tiny_bundle, folder / "bundle", **stages))
        write_study(study or phantom(spacing_mm=0.8), folder / "in")
        (found,) = find_studies([folder / "in"]).studies
        return screen_study(found, LocalRunner(selected(bundle, only) if only else bundle)).result

    return screened


@given(MARGINS, st.lists(st.tuples(MARGINS, st.floats(0.01, 2))))
def test_a_supporting_stage_never_lowers_a_score_and_counts_only_over_its_threshold(lead, others):
    margin = combined_margin([Evidence(lead), *(Evidence(*other) for other in others)])
    assert margin >= lead
    if all(own <= 0 for own, _ in others):
        assert margin == lead


@pytest.mark.parametrize("shift", [-3, 0, 3])
def test_a_useless_stage_costs_a_strong_one_nothing_even_where_its_scores_drift(shift):
    rng, positive = np.random.default_rng(0), np.arange(4000) % 2
    strong, useless = rng.normal(1.7 * positive) - 1.28, rng.normal(shift, size=4000) - 1.28
    together = [
        combined_margin([Evidence(a), Evidence(b, 0.15)]) for a, b in zip(strong, useless, strict=True)
    ]
    alone = roc_auc_score(positive, strong)
    assert roc_auc_score(positive, together) > alone - 0.005
    if shift >= 0:
        assert roc_auc_score(positive, np.maximum(strong, useless)) < alone - 0.02


def test_a_node_stage_flags_alone_and_takes_no_support():
    nodes, helper = Evidence(-0.1, reads_tissue=False), Evidence(2, 0.5)
    assert combined_margin([nodes, helper, Evidence(-3)]) == -0.1
    assert combined_margin([nodes, helper]) == 2


def test_rounding_never_makes_a_flag():
    assert (score_of(-1e-9), score_of(0)) == (0.499999, 0.5)


def breast(**views):
    images = {Mammogram(Side.LEFT, View(view), None, None, ""): s for view in views for s in views[view]}
    return pooled_odds(images)


def test_a_cancer_that_is_plain_in_one_view_survives_a_clear_one():
    assert breast(CC=[0.97], MLO=[0.001]) > 0.85
    assert breast(CC=[0.97], MLO=[0.97]) == pytest.approx(0.97)


def test_further_views_hardly_change_the_share_of_normal_breasts_over_a_threshold():
    rng = np.random.default_rng(0)
    # As on real images: a narrow bulk that the views share, and now and then something in one view alone.
    alone = (rng.random((3000, 3)) < 0.15) * rng.exponential(2, (3000, 3))
    scores = expit(rng.normal(-1, 0.5, (3000, 1)) + rng.normal(0, 0.3, (3000, 3)) + alone)
    threshold = np.quantile([breast(CC=[a], MLO=[b]) for a, b, _ in scores], 0.9)
    one = np.mean([breast(CC=[a]) >= threshold for a, _, _ in scores])
    three = np.mean([breast(CC=[a, c], MLO=[b]) >= threshold for a, b, c in scores])
    assert (one, three) == pytest.approx((0.1, 0.1), abs=0.03)


def test_leading_stages_flag_alone_and_the_priority_is_the_higher_breast_s(screened):
    result = screened(lesion=made_up_validation(0.5), anomaly=made_up_validation(1))
    (lesion,) = [stage for stage in result.stages if stage.name == "lesion"]
    assert (result.left.score, result.right.score) == pytest.approx((lesion.left.score, lesion.right.score))
    assert (result.left.flagged, result.right.flagged, result.priority) == (True, False, result.left.score)
    (row,) = summary_rows([result], identifiers=False)
    assert (row["flag_left"], row["flag_right"], row["score_left"]) == (
        "flagged",
        "not flagged",
        result.priority,
    )
    assert row["findings"] == len(result.findings) > 0


@pytest.mark.parametrize(("weight", "flagged"), [(0.001, set()), (5, {pb.SIDE_LEFT, pb.SIDE_RIGHT})])
def test_a_stage_says_flagged_only_of_a_breast_that_is(screened, weight, flagged):
    result = screened(lesion=made_up_validation(0.999), anomaly=supporting(0.0001, weight))
    assert flagged_sides(result) == flagged
    for side, name in ((pb.SIDE_LEFT, "left"), (pb.SIDE_RIGHT, "right")):
        assert any(getattr(stage, name).flagged for stage in result.stages) == (side in flagged)
    assert {finding.side for finding in result.findings} <= flagged


def test_without_its_lead_a_supporting_stage_leads(screened):
    stages = {"lesion": made_up_validation(0.999), "anomaly": supporting(0.0001, 0.001)}
    assert screened(only=["anomaly"], **stages).left.flagged
    binding = {"models": {"lesion": "other"}, "preprocessing": "breast-frame-1", "settings_sha256": ""}
    stages["lesion"]["validation"]["measured_on"] = binding
    lapsed = screened(**stages)
    assert (lapsed.left.flagged, any("has lapsed" in note for note in lapsed.notes)) == (True, True)


def test_with_no_validated_stage_there_is_no_score_flag_or_count(screened):
    (row,) = summary_rows([screened()], identifiers=False)
    assert [row[name] or None for name in ("score_left", "flag_left", "findings", "priority")] == [None] * 4
    assert row["findings"] is None


def test_a_breast_whose_tissue_nothing_read_has_no_score(screened):
    study = phantom(spacing_mm=0.8)
    for name in ("L-CC", "L-MLO"):
        changed(study[name], BreastImplantPresent="YES")
    result = screened(study, lesion=made_up_validation(1), lymph_node=made_up_validation(1))
    assert (result.left.HasField("score"), result.right.HasField("score")) == (False, True)
    assert not result.HasField("priority")


def test_a_supporting_stage_that_cannot_read_leaves_the_study_whole_and_says_so(screened):
    study = phantom(spacing_mm=0.8)
    for dataset in study.values():
        dataset.ViewCodeSequence[0].ViewModifierCodeSequence = [code("399209000")]
    result = screened(study, lesion=made_up_validation(0.5), lymph_node=supporting(0.5, 1))
    assert (result.status, result.left.flagged) == (pb.STUDY_STATUS_SCREENED, True)
    assert "Lymph nodes had no part in the combined score: no full left MLO view." in result.notes


def test_a_result_of_0_3_0_gets_the_flags_and_the_priority_that_it_had():
    result = json_format.Parse((FROZEN / "results/2.25.101/result.json").read_bytes(), pb.StudyResult())
    assert max(breast.score for breast in combined(result).values()) == pytest.approx(
        result.priority, abs=2e-6
    )
    stored = {side for side in BOTH_SIDES if any(on_side(stage, side).flagged for stage in result.stages)}
    assert flagged_sides(result) == {finding.side for finding in findings(result)} == stored != set()
