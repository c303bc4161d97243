"""An insertion changes a study's pixels alone, and what an audit remembers changes no score."""

from types import SimpleNamespace

import pytest

from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device
from bilatera_training.audit.remembering import RememberingRunner, scores_only
from bilatera_training.audit.shortcuts import Shortcut
from bilatera_training.audit.stage_bias import _screened_with
from bilatera_training.data.rsna import import_rsna
from bilatera_training.evaluation.scoring import score_exams


def images_of(woman, mammograms):
    return [image for image in import_rsna(mammograms / "rsna").examples if image.woman == woman]


def scores(result):
    return [one.score for stage in (*result.stages, result) for one in (stage.left, stage.right)]


def test_a_skipped_implant_view_still_decides_how_the_others_are_taken(mammograms):
    images, bundle = images_of("18026", mammograms), selected(Bundle.load(), ["anomaly"])
    (exam,) = score_exams(images, bundle, Device.CPU, lambda *_: None)
    assert len(exam.used) < len(images)
    framed = _screened_with(images, Shortcut.FRAME, 1, LocalRunner(bundle))
    assert scores(framed) == pytest.approx(scores(exam.result), abs=0.001)


def test_remembered_scores_are_those_of_a_whole_screening(mammograms, runner):
    images, calls = images_of("10130", mammograms), []

    def run(model, examples):
        calls.append(model)
        return runner.run(model, examples)

    remembering = RememberingRunner(SimpleNamespace(run=run), scores_only(runner.bundle))
    for kind, mask, new in ((Shortcut.FRAME, 0, True), (Shortcut.FRAME, 1, False), (Shortcut.CLIP, 4, True)):
        calls.clear()
        found = _screened_with(images, kind, mask, remembering)
        assert scores(found) == scores(_screened_with(images, kind, mask, runner))
        assert ("lesion" in calls) == new
