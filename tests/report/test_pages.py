"""The pages, in a real browser."""

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from bilatera import RESEARCH_NOTICE
from bilatera.report.pages import index_page, report_page
from bilatera.v1 import result_pb2 as pb
from tests.support import changed, phantom, program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a folder of its own, and checks that it asks for nothing else and logs no error."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1100}), []
    page.on("request", lambda request: request.url.startswith("data:") or faults.append(request.url))
    page.on("console", lambda message: faults.append(message.text))

    def show(content):
        (tmp_path / "page.html").write_bytes(content)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    assert faults == [(tmp_path / "page.html").as_uri()]
    page.close()


def picture(page, selector):
    return cv2.imdecode(
        np.frombuffer(page.locator(selector).screenshot(), np.uint8), cv2.IMREAD_COLOR
    ).astype(int)


def test_the_views_hang_back_to_back_with_scores_and_standing(show, clean):
    page = show(report_page(clean))
    assert page.locator(".notice").inner_text() == RESEARCH_NOTICE
    assert page.locator("#scores").inner_text().count("unvalidated") == 3
    right, left = page.locator("#scores tr:has-text('Anomaly') .score").all_inner_texts()
    assert (right, left) == (
        f"{clean.result.stages[1].right.score:.2f}",
        f"{clean.result.stages[1].left.score:.2f}",
    )
    for view in ("CC", "MLO"):
        right, left = (page.locator(f"#{side}-{view}").bounding_box() for side in "RL")
        assert (right["x"] + right["width"], right["y"]) == pytest.approx((left["x"], left["y"]), abs=1)
        right, left = (picture(page, f"#{side}-{view}")[40:].mean(axis=(0, 2)) for side in "RL")
        assert min(right[-5], left[5]) > 5 * max(right[2], left[-3])


@pytest.mark.parametrize("stage", ["occult", "anomaly", "lymph_node", "lesion"])
def test_an_overlay_switches_on_and_off(show, clean, stage):
    page = show(report_page(clean))
    plain = picture(page, "#L-MLO")
    page.check(f"#overlay-{stage}")
    assert np.abs(picture(page, "#L-MLO") - plain).max() > 30
    page.uncheck(f"#overlay-{stage}")
    assert np.array_equal(picture(page, "#L-MLO"), plain)


def test_the_combined_flags_and_the_outlined_findings_show_first(show, clean):
    page = show(report_page(clean))
    right, left = (cell.split(maxsplit=1)[1] for cell in page.locator("#combined td").all_inner_texts())
    assert (right, left) == ("not flagged", "flagged")
    assert page.locator("#findings li").count() == len(clean.result.findings)
    assert "lesion, left breast" in page.inner_text("#findings")
    page.uncheck("#overlay--findings")
    grey = cv2.blur(picture(page, "#L-CC").mean(axis=2), (21, 21))
    row, column = np.unravel_index(grey.argmax(), grey.shape)
    page.check("#overlay--findings")
    panel, box = (page.locator(name).bounding_box() for name in ("#L-CC", "#L-CC .finding polygon"))
    assert box["x"] < panel["x"] + column < box["x"] + box["width"] < box["x"] + panel["width"] / 2
    assert box["y"] < panel["y"] + row < box["y"] + box["height"]


def test_the_ring_lies_on_the_node(show, clean):
    page = show(report_page(clean))
    grey = cv2.blur(picture(page, "#L-MLO").mean(axis=2), (21, 21))
    row, column = np.unravel_index(grey[: len(grey) // 3].argmax(), grey.shape)
    page.check("#overlay-lymph_node")
    panel, ring = (
        page.locator(selector).bounding_box() for selector in ("#L-MLO", "#L-MLO .ring.stage-lymph_node")
    )
    centre = (ring["x"] + ring["width"] / 2 - panel["x"], ring["y"] + ring["height"] / 2 - panel["y"])
    assert centre == pytest.approx((column, row), abs=ring["width"] / 4)


def test_simulated_images_say_so_in_words_and_in_their_pixels(show, clean):
    page = show(report_page(clean))
    assert not page.locator("#L-CC .picture.simulated").is_visible()
    page.check("#show-simulated")
    assert "SIMULATED" in page.locator("#L-CC").inner_text()
    upper = picture(page, "#L-CC")[:300]
    assert np.count_nonzero(upper[..., 2] - upper[..., 0] > 100) > 100


def test_text_from_dicom_stays_text(show, screen):
    markup = "<img src=x><i>a</i>{{7*7}}"
    screening = screen({"<b>L-MLO": changed(phantom()["L-MLO"], Manufacturer=markup)})
    page = show(report_page(screening))
    assert markup in page.inner_text("main")
    assert "<b>L-MLO.dcm" in page.inner_text("#files")
    assert "No usable R-MLO view" in page.inner_text("main")
    assert page.locator("i, b").count() == 0


def test_a_refused_study_says_that_it_was_not_screened(show, screen):
    page = show(report_page(screen({"qc": changed(phantom()["L-CC"], QualityControlImage="YES")})))
    assert "not screened" in page.inner_text("main")
    assert page.locator("#scores").count() == 0


def test_the_index_ranks_by_priority_then_scores_and_puts_unscreened_studies_on_top(show):
    def result(name, priority=None, **breast):
        stage = pb.StageResult(name="occult", left=breast, right=breast, validation={"finding": "x"})
        return pb.StudyResult(study_instance_uid="1.2", study_name=name, priority=priority, stages=[stage])

    failed = pb.StudyResult(study_instance_uid="1.3", status=pb.STUDY_STATUS_FAILED, reason="<i>broke</i>")
    results = [
        result("low", score=0.1),
        failed,
        result("high", score=0.9),
        result("flag", 0.5, score=0.5, flagged=True),
        result("not flagged", 0.4, score=0.95, flagged=False),
    ]
    page = show(index_page(results, []))
    assert page.locator("table a").all_inner_texts() == ["1.3", "flag", "high", "low", "not flagged"]
    assert "<i>broke</i>" in page.inner_text("#unscreened")


def test_a_study_with_an_unread_breast_never_ranks_as_cleared(show, screen):
    study = phantom()
    for name in ("L-CC", "L-MLO"):
        changed(study[name], BreastImplantPresent="YES")
    unread, normal = screen(study).result, screen(phantom(findings=False)).result
    assert (unread.HasField("priority"), normal.priority < 0.5) == (False, True)
    as_0_3_0_stored_it = pb.StudyResult(priority=0.01, study_instance_uid="1.2", study_name="old")
    as_0_3_0_stored_it.stages.extend(unread.stages)
    as_0_3_0_stored_it.bundle.sha256 = unread.bundle.sha256
    unread.study_name, normal.study_name = "unread", "normal"
    page = show(index_page([normal, unread, as_0_3_0_stored_it], []))
    assert page.locator("#ranked a").all_inner_texts() == ["unread", "old", "normal"]


def test_an_index_names_its_bundles_and_ranks_them_apart(show):
    def result(name, bundle, priority):
        breast = {"score": priority, "flagged": priority >= 0.5}
        return pb.StudyResult(
            study_instance_uid="1.2",
            study_name=name,
            priority=priority,
            bundle={
                "name": bundle,
                "sha256": bundle * 12,
                "stages": [{"name": bundle, "title": f"<i>{bundle}"}],
            },
            stages=[{"name": bundle, "left": breast, "right": breast}],
        )

    results = [result("a1", "a", 0.1), result("b1", "b", 0.2), result("a2", "a", 0.3), result("b2", "b", 0.9)]
    page = show(index_page(results, []))
    assert page.locator("h2").all_inner_texts() == [f"Ranked by {n}@{n * 12}" for n in "ba"]
    assert page.locator("#ranked a").all_inner_texts() == ["b2", "b1"]
    assert page.locator("#ranked-2 a").all_inner_texts() == ["a2", "a1"]
    assert "<i>a" in page.inner_text("#ranked-2 thead")
    assert "cannot be compared" in page.inner_text("#bundles")
