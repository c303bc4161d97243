"""From marks to findings, on the phantom, with maps that the tests draw."""

import cv2
import numpy as np
import pytest

from bilatera.imaging.breast import find_breast
from bilatera.imaging.frame import Canvas
from bilatera.imaging.nipple import find_nipple
from bilatera.imaging.phantom import MASS_MM, NIPPLE_MM, NODE_MM, phantom_view
from bilatera.imaging.types import Side, View
from bilatera.inference.bundle import Bundle
from bilatera.pipeline.flags import apply_validations
from bilatera.pipeline.marking import place_findings
from bilatera.stages.common.marks import local_peaks
from bilatera.study.screening import Layer
from bilatera.study.views import Mammogram, ViewChoice
from bilatera.v1 import result_pb2 as pb
from tests.support import edited_bundle, made_up_validation

CANVAS = Canvas(0.5, 640, 480)
MASS = [(view, MASS_MM[view], 0.9) for view in View]


def mammograms(side=Side.LEFT, edit=lambda pixels: pixels):
    """The phantom with findings, at 0.5 mm. The right side is the left one mirrored."""
    images = {view: edit(phantom_view(Side.LEFT, view, (480, 384))) for view in View}
    step = 1 if side is Side.LEFT else -1
    return {v: Mammogram(side, v, None, find_breast(images[v][:, ::step], (0.5, 0.5)), v) for v in View}


@pytest.fixture
def found(tmp_path, tiny_bundle):
    """Gives the result for some spots of each stage's map: a view, a place in millimetres and a height."""
    support = {"validation": made_up_validation(0.5)["validation"] | {"weight": 0.2}}
    bundle = Bundle.load(
        edited_bundle(tiny_bundle, tmp_path / "b", lesion=made_up_validation(0.5), anomaly=support)
    )

    def found(views=None, benign=(), assumed=False, **spots):
        views = views or mammograms()
        side, layers = views[View.CC].side, []
        ids = {mammogram: f"{side}-{view}" for view, mammogram in views.items()}
        images = [pb.ImageRecord(id=name, spacing_assumed=assumed) for name in ids.values()]
        result, own = pb.StudyResult(bundle=bundle.reference, images=images), side.name.lower()
        for stage, listed in spots.items():
            breast = getattr(result.stages.add(name=stage), own)
            breast.score = max(height for *_, height in listed)
            for view, mammogram in views.items():
                frame, values = mammogram.frame(CANVAS), np.zeros(CANVAS.shape, np.float32)
                for _, (down, out), height in (spot for spot in listed if spot[0] is view):
                    row, column = frame.point_from_stored(
                        2 * down, 2 * out if side is Side.LEFT else 383 - 2 * out
                    )
                    rows, columns = np.indices(CANVAS.shape)
                    values += height * np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 500)
                layers.append(layer := Layer(stage, ids[mammogram], values * frame.mask, frame))
                breast.maps.add(image_id=layer.image_id, file=layer.file)
                breast.marks.extend(mark for mark in local_peaks(layer, 4) if mark.score > 0.2)
            breast.marks.sort(key=lambda mark: -mark.score)
        nodes = getattr(result.stages.add(name="lymph_node"), own)
        for down, out in benign:
            nodes.marks.add(image_id=f"{side}-MLO", row=2 * down, column=2 * out, benign=True)
        apply_validations(result, bundle)
        place_findings(result, layers, bundle, ViewChoice(ids=ids))
        return result

    return found


@pytest.mark.parametrize("view", View)
def test_the_nipple_is_found(view):
    frame = mammograms()[view].frame(CANVAS)
    nipple = find_nipple(frame, view)
    assert np.multiply(frame.point_to_stored(nipple.row, nipple.column), 0.5) == pytest.approx(
        NIPPLE_MM[view], abs=6
    )


@pytest.mark.parametrize("side", Side)
def test_a_mass_that_two_stages_see_in_two_views_is_one_outlined_finding(found, side):
    (finding,) = found(mammograms(side), lesion=MASS, anomaly=MASS).findings
    assert (sorted(finding.stages), finding.side) == (
        ["anomaly", "lesion"],
        pb.Side.Value(f"SIDE_{side.name}"),
    )
    assert 16 < finding.size_mm < 27
    assert finding.nipple_distance_mm == pytest.approx(61, abs=6)
    assert sorted(location.image_id for location in finding.locations) == [f"{side}-CC", f"{side}-MLO"]
    for location in finding.locations:
        down, out = MASS_MM[View(location.image_id[2:])]
        centre = (2 * down, 2 * out if side is Side.LEFT else 383 - 2 * out)
        corners = np.array([(point.row, point.column) for point in location.outline])
        assert (location.row, location.column) == pytest.approx(centre, abs=3)
        assert np.hypot(*(corners - centre).T) / 2 == pytest.approx(9.5, abs=4)


@pytest.mark.parametrize(
    ("cc", "mlo", "quadrant"),
    [
        ((90, 70), (100, 85), pb.QUADRANT_UPPER_OUTER),
        ((150, 70), (125, 70), pb.QUADRANT_UPPER_INNER),
        ((90, 70), (145, 62), pb.QUADRANT_LOWER_OUTER),
        ((145, 70), (180, 72), pb.QUADRANT_LOWER_INNER),
        ((120, 70), (137, 73), pb.QUADRANT_CENTRAL),
    ],
)
def test_two_views_give_the_quadrant(found, cc, mlo, quadrant):
    (finding,) = found(lesion=[(View.CC, cc, 0.9), (View.MLO, mlo, 0.8)]).findings
    assert finding.quadrant == quadrant


def test_spots_at_other_distances_from_the_nipple_are_not_linked_and_are_ranked(found):
    result = found(lesion=[(View.MLO, NODE_MM, 0.7), MASS[0], (View.CC, (160, 30), 0.3)])
    first, second = result.findings
    assert [[one.image_id for one in finding.locations] for finding in (first, second)] == [
        ["L-CC"],
        ["L-MLO"],
    ]
    assert result.left.score == first.score > second.score >= 0.5
    assert first.quadrant == pb.QUADRANT_UNSPECIFIED


def test_a_second_opinion_adds_no_finding_of_its_own(found):
    (finding,) = found(lesion=MASS, anomaly=[(View.CC, (160, 30), 0.9)]).findings
    assert finding.stages == ["lesion"]


def test_a_breast_that_is_not_flagged_has_no_finding_and_no_peak(found):
    result = found(lesion=[(view, place, 0.45) for view, place, _ in MASS])
    assert (len(result.findings), len(result.stages[0].left.marks)) == (0, 0)


def test_a_normal_node_is_no_finding_and_a_flag_without_one_says_so(found):
    node = [(View.MLO, NODE_MM, 0.9)]
    assert len(found(lesion=node).findings) == 1
    result = found(lesion=node, benign=[NODE_MM])
    assert (result.left.flagged, len(result.findings)) == (True, 0)
    assert "left breast is flagged with no finding" in result.notes[0]
    assert len(found(lesion=MASS, benign=[MASS_MM[View.MLO]]).findings) == 1  # The other view bears it out.


def test_the_nipple_is_no_finding_and_what_lies_behind_it_is(found):
    assert not found(lesion=[(View.CC, NIPPLE_MM[View.CC], 0.9)]).findings
    assert found(lesion=[(View.CC, (120, 97), 0.9)]).findings


def test_a_skin_fold_is_no_finding(found):
    def folded(pixels):
        fold = cv2.GaussianBlur(cv2.line(np.zeros_like(pixels), (10, 370), (110, 320), 0.3, 6), (0, 0), 1.5)
        return pixels + (fold - 0.5 * np.roll(fold, 8, axis=0)) * (pixels > 0)

    spot = [(View.CC, (172, 30), 0.9)]
    assert (len(found(lesion=spot).findings), len(found(mammograms(edit=folded), lesion=spot).findings)) == (
        1,
        0,
    )


def test_no_millimetres_are_given_on_an_assumed_spacing(found):
    (finding,) = found(lesion=MASS, assumed=True).findings
    assert (finding.HasField("size_mm"), finding.HasField("nipple_distance_mm")) == (False, False)
