"""A bundle of one stage serves: through the gateway, a worker and Triton."""

import pytest

from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.pipeline.screen import screen_study
from bilatera.v1 import result_pb2 as pb
from tests.cards.support import serve_through_triton
from tests.service.conftest import bare  # noqa: F401
from tests.support import scores


def test_one_stage_alone_gives_a_whole_result(bare, released_bundle, tmp_path):  # noqa: F811
    selected(Bundle.load(released_bundle), ["lesion"]).write(tmp_path / "bundle")
    bundle = Bundle.load(tmp_path / "bundle")
    serve_through_triton(bare, bundle)
    study = bare.study("L-CC L-MLO R-CC R-MLO")
    result = bare.client.wait(bare.client.submit(study).job.id).result
    (stage,) = result.stages
    assert (result.status, stage.left.flagged, stage.right.flagged) == (pb.STUDY_STATUS_SCREENED, True, False)
    assert scores(result) == pytest.approx(scores(screen_study(study, LocalRunner(bundle)).result), abs=1e-4)
