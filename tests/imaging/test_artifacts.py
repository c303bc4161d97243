import cv2
import numpy as np
import pytest

from bilatera.dicom.phantom import write_study
from bilatera.imaging.artifacts import ArtifactKind, find_artifacts
from bilatera.imaging.frame import Canvas
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.report.pages import report_page
from bilatera_training.audit.faults import with_artifact
from tests.support import phantom


@pytest.mark.parametrize("canvas", [Canvas(1.25, 256, 192), Canvas(0.3125, 1024, 1024)])
@pytest.mark.parametrize("kind", ArtifactKind)
def test_an_artifact_is_outlined_where_it_was_drawn_at_either_presets_spacing(clean, kind, canvas):
    frame = clean.breasts["R-CC"].frame(canvas)
    hits = 0
    for seed in range(10):
        pixels, at = with_artifact(frame, kind, np.random.default_rng(seed))
        outlines = [one.outline for one in find_artifacts(pixels, canvas.spacing_mm) if one.kind is kind]
        depths = [cv2.pointPolygonTest(outline.astype(np.float32), at, True) for outline in outlines]
        hits += any(depth * canvas.spacing_mm > -15 for depth in depths)
    assert hits >= 8
    assert not find_artifacts(frame.pixels, canvas.spacing_mm)


def test_an_empty_simulation_is_a_broken_outline():
    assert [one.kind for one in find_artifacts(np.zeros((256, 192), np.float32), 1.25)] == ["broken_outline"]


def test_a_result_carries_its_simulations_artifacts_in_stored_pixels(clean, runner, tmp_path):
    class Spotting:
        bundle = runner.bundle

        def run(self, model, examples):
            if model != "simulator":
                return runner.run(model, examples)
            return [
                {"simulated": cv2.circle(e["image"][0].copy(), (40, 128), 2, 0, -1)[None]} for e in examples
            ]

    write_study({name: image for name, image in phantom().items() if name != "R-MLO"}, tmp_path)
    screening = screen_study(find_studies([tmp_path]).studies[0], Spotting())
    records = {record.id: record for record in screening.result.images}
    assert not records.pop("L-MLO").HasField("simulation")
    for name, record in records.items():
        (spot,) = record.simulation.artifacts
        place = screening.breasts[name].frame(runner.bundle.canvas("simulator")).point_to_stored(128, 40)
        assert (spot.kind, spot.top < place[0] < spot.bottom, spot.left < place[1] < spot.right) == (
            "black_spots",
            True,
            True,
        )
        assert (spot.bottom - spot.top) * 0.4 < 15
    assert b"Artifacts in the simulation: black spots" in report_page(screening)
    assert all(one.HasField("simulation") and not one.simulation.artifacts for one in clean.result.images)
