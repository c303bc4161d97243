"""The bundle that 0.3.0 shipped, behind today's gateway, worker and Triton."""

from bilatera.dicom.phantom import write_study
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.inference.triton_repository import Form, write_repository
from bilatera.intake.discover import find_studies
from tests.released.frozen import FROZEN, as_dict, assert_same_scores, breasts, read_json
from tests.released.inputs import GOLDEN, views_of
from tests.service.harness import Service


def test_the_released_bundle_serves_its_golden_scores(released_bundle, tmp_path):
    write_study(views_of(**GOLDEN["findings"]), tmp_path / "in")
    write_repository(Bundle.load(released_bundle), tmp_path / "models", device=Device.CPU, threads=1)
    site = Service(tmp_path)
    site.settings["bundle"] = released_bundle
    try:
        site.start_redis()
        site.start_triton(tmp_path / "models" / Form.PYTHON)
        site.start_gateway()
        site.start_worker(triton=site.triton_address)
        job = site.client.wait(site.client.submit(find_studies([tmp_path / "in"]).studies[0]).job.id)
    finally:
        site.close()
    result = as_dict(job.result, always_print_fields_with_no_presence=True)
    assert_same_scores(breasts(result), read_json(FROZEN / "golden.json")["shipped"]["findings"])
