"""An added model that passes `models add`, and then breaks down on a study."""

import json

import pytest

from bilatera.dicom.phantom import write_study
from bilatera.errors import InputError, Outage
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.inference.manifest import Validation
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.stages.added import preprocessing
from bilatera.study.identity import is_reusable
from bilatera.v1 import result_pb2 as pb
from tests.cards.support import added, serve_through_triton
from tests.onnx_support import onnx_model
from tests.service.conftest import bare  # noqa: F401
from tests.support import bilatera, made_up_validation, phantom, summary

# Padding to this size leaves the second quarter of the rows black, as neither trial image does.
CARD = 'size = [256, 48]\nfit = "pad"\nmean = 0.5\n'
FAULTS = {
    "nan": "score = Div(lit, lit)",
    "range": "two = Constant<value_float=2.0>() score = Sub(two, odd)",
    "raises": """unlit = Sub(one, lit) place = Cast<to=7>(unlit) tenth = Constant<value_floats=[0.1]>()
        score = Gather(tenth, place)""",
}


def breaking(fault):
    """A model that breaks down only where rows 64 to 90 are black."""
    return onnx_model(f"""net (float[N,1,256,48] image) => (float[N,1] score)
        <int64[1] start = {{64}}, int64[1] end = {{90}}, int64[1] axis = {{2}}, float black = {{-0.499}},
        float one = {{1}}> {{
        rows = Slice(image, start, end, axis)
        top = ReduceMax<axes=[2,3], keepdims=0>(rows)
        seen = Greater(top, black)
        lit = Cast<to=1>(seen)
        odd = Add(lit, lit)
        {FAULTS[fault]}
    }}""")


@pytest.fixture
def study(tmp_path):
    write_study(phantom(spacing_mm=1.6), tmp_path / "in")
    return find_studies([tmp_path / "in"]).studies[0]


@pytest.fixture
def with_model(flagging_bundle, tmp_path):
    base = selected(Bundle.load(flagging_bundle), ["lesion"])
    return lambda fault, card="": added(tmp_path / "added", breaking(fault), CARD + card, to=base)


@pytest.mark.parametrize(
    ("fault", "cause"), [("nan", "not a finite"), ("range", "not within 0..1"), ("raises", "Gather")]
)
def test_an_unvalidated_stage_is_not_assessable_and_changes_nothing_else(study, with_model, fault, cause):
    bundle = with_model(fault)
    result = screen_study(study, LocalRunner(bundle)).result
    without = screen_study(study, LocalRunner(selected(bundle, ["lesion"]))).result
    assert (result.status, result.left.flagged) == (pb.STUDY_STATUS_SCREENED, True)
    assert (result.stages[0], result.priority) == (without.stages[0], without.priority)
    assert result.findings == without.findings
    for breast in (result.stages[1].left, result.stages[1].right):
        assert (breast.standing, cause in breast.reason) == (pb.STANDING_NOT_ASSESSABLE, True)
    assert any(cause in note for note in result.notes)
    reusable = [is_reusable(one, one.input_digest, one.bundle.sha256) for one in (result, without)]
    assert reusable == [False, True]


@pytest.mark.parametrize("error", [MemoryError(), InputError("no grey levels")])
def test_an_error_in_its_preprocessing_takes_no_image_from_the_others(study, with_model, monkeypatch, error):
    def fit_image(*_):
        raise error

    folder = with_model("nan").folder
    monkeypatch.setattr(preprocessing, "fit_image", fit_image)
    result = screen_study(study, LocalRunner(Bundle.load(folder))).result
    assert (result.status, result.left.flagged) == (pb.STUDY_STATUS_SCREENED, True)
    assert type(error).__name__ in result.stages[1].left.reason


def test_the_study_fails_if_the_stage_is_validated_or_alone(study, with_model):
    bundle = with_model("nan")
    entries = dict(bundle.manifest.stages)
    validation = Validation(**made_up_validation(0.5)["validation"])
    entries["mine"] = entries["mine"].model_copy(update={"validation": validation})
    for failing in (bundle.changed(entries), selected(bundle, ["mine"])):
        with pytest.raises(FloatingPointError, match="mine"):
            screen_study(study, LocalRunner(failing))


def test_an_outage_is_not_blamed_on_the_stage(study, with_model):
    class Unavailable(LocalRunner):
        def run(self, model, examples):
            if model == "mine":
                raise Outage
            return super().run(model, examples)

    with pytest.raises(Outage):
        screen_study(study, Unavailable(with_model("nan")))


@pytest.mark.usefixtures("study")
def test_a_breakdown_on_the_reference_is_named(with_model):
    with pytest.raises(InputError, match=r"fails on the reference .*Gather"):
        with_model("raises", 'reference = { image = "../in/L-CC.dcm", score = 0.1 }')


@pytest.mark.usefixtures("study")
def test_a_model_that_raises_in_triton_does_not_hold_the_worker(bare, with_model, tmp_path):  # noqa: F811
    serve_through_triton(bare, with_model("raises"))
    done = bilatera("submit", tmp_path / "in", "--server", bare.address, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    (row,) = summary(tmp_path / "out")
    assert (row["status"], row["flag_left"]) == ("screened", "flagged")
    result = json.loads((tmp_path / "out" / row["folder"] / "result.json").read_text())
    assert "failed in Triton" in result["stages"][1]["left"]["reason"]
