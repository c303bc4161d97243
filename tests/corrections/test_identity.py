"""A study's identity, as docs/api.md defines it, and the rule for reusing a result."""

import hashlib

import pytest
from pydicom.encaps import generate_frames
from pydicom.uid import ImplicitVRLittleEndian, RLELossless

from bilatera.intake.discover import find_studies
from bilatera.study.identity import is_reusable, study_identity
from bilatera.v1 import result_pb2 as pb
from tests.corrections.support import edited, exam, rejection_note, saved
from tests.support import write_manifest, write_pictures


def identity(*paths):
    (study,) = find_studies(paths).studies
    return study_identity(study)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def hash_of_lines(uid, patient_id, *lines):
    head = ["bilatera-study-identity 1", f"study_instance_uid={uid}", f"patient_id={patient_id}"]
    return sha256("".join(f"{line}\n" for line in (*head, *lines)).encode())


@pytest.mark.parametrize("syntax", ["explicit", "implicit", "compressed"])
def test_a_client_can_compute_the_identity_from_the_files_bytes(tmp_path, syntax):
    images = exam("Anna", "L-CC R-CC R-MLO")
    for image in images.values():
        image.DataSetTrailingPadding = bytes(8)
        if syntax == "compressed":
            image.compress(RLELossless, generate_instance_uid=False)
        elif syntax == "implicit":
            image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    folder = saved(tmp_path, images | {"note": rejection_note(images["R-MLO"])})
    lines = {(uid := images["R-MLO"].SOPInstanceUID): f"withdrawn sop_instance_uid={uid}"}
    for view in ("L-CC", "R-CC"):
        content, uid = (folder / f"0/{view}.dcm").read_bytes(), images[view].SOPInstanceUID
        data_set = content[144 + int.from_bytes(content[140:144], "little") :]
        (pixels,) = (
            generate_frames(images[view].PixelData) if syntax == "compressed" else [images[view].PixelData]
        )
        hashes = f"header_sha256={sha256(data_set.replace(pixels, b''))} pixel_data_sha256={sha256(pixels)}"
        lines[uid] = f"image sop_instance_uid={uid} {hashes}"
    expected = hash_of_lines(images["L-CC"].StudyInstanceUID, "ID-Anna", *map(lines.get, sorted(lines)))
    assert identity(folder) == expected


def test_a_client_can_compute_the_identity_of_pictures(tmp_path):
    rows = write_pictures(tmp_path, study="1.2.5")[:2]
    lines = [
        f"picture side={side} view={view} row_spacing_nm=400000 column_spacing_nm=400000 "
        f"pixel_data_sha256={sha256((tmp_path / name).read_bytes())}"
        for _, side, view, name, *_ in rows
    ]
    assert identity(write_manifest(tmp_path / "list.csv", rows[::-1])) == hash_of_lines("1.2.5", "", *lines)


def test_names_order_and_copies_do_not_count_but_every_attribute_does(tmp_path):
    images = exam("Anna", "L-CC R-CC")
    first = identity(saved(tmp_path, images))
    assert identity(saved(tmp_path, {"a": images["R-CC"], "b": images["L-CC"]}, images)) == first
    changes = ({"PatientName": "Other"}, {"WindowCenter": 1}, {"AccessionNumber": "2"})
    assert len({first, *(identity(saved(tmp_path, edited(images, **one))) for one in changes)}) == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda result: setattr(result, "software_version", "0.3.0"),
        lambda result: setattr(result, "input_digest", "other images"),
        lambda result: setattr(result.bundle, "sha256", "another bundle"),
        lambda result: setattr(result, "status", pb.STUDY_STATUS_REFUSED),
        lambda result: setattr(result, "status", pb.STUDY_STATUS_FAILED),
        lambda result: result.images.add(use=pb.IMAGE_USE_REFUSED),
    ],
)
def test_only_scores_of_the_same_images_bundle_and_version_are_reused(alone, spoil):
    result = alone(exam("Anna", "L-CC"))
    wanted = result.input_digest, result.bundle.sha256
    assert is_reusable(result, *wanted)
    spoil(result)
    assert not is_reusable(result, *wanted)
