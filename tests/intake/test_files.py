"""How studies arrive: folders, zips, encodings, copies, strays and damage."""

import copy
import os
import struct
import subprocess
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.fileset import FileSet

from bilatera.dicom.phantom import write_study
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from bilatera.study.source import Source
from bilatera.v1 import result_pb2 as pb
from tests.support import (
    REFUSED,
    SKIPPED,
    USED,
    another,
    changed,
    image,
    phantom,
    program,
    scores,
    with_pixels,
)


def zipped(path, folder, prefix=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, prefix + file.name)
    return path


def headers_only(count, **attributes):
    template = changed(phantom()["L-CC"], PixelData=None, **attributes)
    return {f"extra{n}": changed(copy.deepcopy(template), SOPInstanceUID=f"1.2.{n}") for n in range(count)}


def test_any_nesting_name_or_extension(tmp_path, screen, assert_same):
    names = ["a/b/c/IM0001", "série 2/vue gauche é.DCM", ".hidden/1.2.3", "a/photo.jpg"]
    for name, dataset in zip(names, phantom().values(), strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(tmp_path / name, enforce_file_format=True)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / os.fsdecode(b"latin-\xe9.txt")).write_text("notes")
    os.mkfifo(tmp_path / "pipe")
    assert len(find_studies([tmp_path]).skipped) == 2
    assert_same(screen(tmp_path))


def test_a_zip_and_a_zip_inside_one(tmp_path, screen, assert_same):
    write_study(phantom(), tmp_path / "study")
    (tmp_path / "inner").mkdir()
    assert_same(screen(zipped(tmp_path / "inner/study.zip", tmp_path / "study", "Jane Doe/")))
    nested = screen(zipped(tmp_path / "outer", tmp_path / "inner"))
    assert_same(nested)
    assert "Jane" not in str(nested.result)


@pytest.mark.filterwarnings("ignore")
def test_a_cd_with_dicomdir_and_a_viewer(tmp_path, screen, assert_same):
    disc = FileSet()
    for dataset in phantom().values():
        disc.add(changed(dataset, StudyID="1"))
    disc.write(tmp_path)
    (tmp_path / "VIEWER.EXE").write_bytes(b"MZ" + bytes(500))
    (tmp_path / "AUTORUN.INF").write_text("[autorun]")
    skipped = find_studies([tmp_path]).skipped
    assert sorted(file.path.rpartition("/")[2] for file in skipped) == [
        "AUTORUN.INF",
        "DICOMDIR",
        "VIEWER.EXE",
    ]
    assert not any(file.damaged for file in skipped)
    assert_same(screen(tmp_path))


def converted(folder, name, *options):
    write_study(phantom(), folder)
    for file in folder.iterdir():
        subprocess.run([program(name), *options, file, file], check=True)
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv +ti -F",
        "dcmconv +te -F",
        "dcmconv +tb -F",
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpeg +e1 +fs 8",
        "dcmcjpls",
        "dcmcjpeg +ee +q 100 +un",
    ],
)
def test_transfer_syntaxes(tmp_path, screen, assert_same, command):
    assert_same(screen(converted(tmp_path, *command.split())))


def test_jpeg_2000(screen, assert_same):
    study = phantom()
    for dataset in study.values():
        dataset.compress(uid.JPEG2000Lossless)
    assert_same(screen(study))


def test_no_preamble(tmp_path, screen, assert_same):
    write_study(phantom(), tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[132:])
    assert_same(screen(tmp_path))


@pytest.mark.parametrize("bits", [8, 10, 14, 16])
def test_bit_depths(screen, assert_same, bits):
    study = phantom()
    for dataset in study.values():
        pixels = dataset.pixel_array / 4095 * (2**bits - 1)
        with_pixels(dataset, pixels, bits=bits, dtype=np.uint8 if bits == 8 else np.uint16)
        changed(dataset, WindowCenter=2 ** (bits - 1), WindowWidth=2**bits)
    assert_same(screen(study))


def test_studies_are_grouped_by_uid_and_not_by_folder(tmp_path, runner, assert_same):
    for seed in (0, 1):
        for name, dataset in phantom(seed=seed).items():
            write_study({f"{seed}{name}": dataset}, tmp_path / name[2:])
    studies = {
        study.uid: study for study in find_studies([tmp_path / "CC", tmp_path / "MLO", tmp_path]).studies
    }
    assert [len(study.files) for study in studies.values()] == [4, 4]
    assert_same(screen_study(studies[phantom()["L-CC"].StudyInstanceUID], runner))


def test_exact_duplicates_are_ignored(screen, assert_same):
    study = phantom()
    study |= {
        "again": study["L-CC"],
        "new uid": changed(copy.deepcopy(study["R-CC"]), SOPInstanceUID="1.2.3"),
    }
    screening = screen(study)
    assert_same(screening)
    assert screening.result.status == pb.STUDY_STATUS_SCREENED
    assert [record.use for record in screening.result.images] == [USED] * 4 + [SKIPPED] * 2
    assert "duplicate" in screening.result.images[-1].reason


@pytest.mark.parametrize("told_by", ["header", "file time"])
@pytest.mark.parametrize(
    "mistake", [{"ImageLaterality": "R"}, {"ViewPosition": "MLO"}, {"PatientID": "X"}, {}]
)
def test_a_corrected_copy_replaces_the_earlier_one(tmp_path, screen, assert_same, mistake, told_by):
    study = phantom()
    study["z-first"] = another(study["L-CC"], SOPInstanceUID=study["L-CC"].SOPInstanceUID, **mistake)
    if told_by == "header":
        changed(study["L-CC"], InstanceCoercionDateTime="20260102")
    write_study(study, tmp_path)
    os.utime(tmp_path / ("L-CC.dcm" if told_by == "header" else "z-first.dcm"), (1, 1))
    screening = screen(tmp_path)
    assert_same(screening)
    assert image(screening.result, "z-first.dcm").use == SKIPPED


def test_a_sound_copy_stands_in_for_a_later_one_that_was_cut_short(tmp_path, screen, assert_same):
    write_study(phantom(), tmp_path)
    (tmp_path / "z").write_bytes((tmp_path / "L-CC.dcm").read_bytes()[:9000])
    assert_same(screen(tmp_path))


@pytest.mark.parametrize("patient", ["someone else", ""])
def test_two_patients_in_one_study_are_refused(screen, patient):
    study = phantom()
    study["R-CC"].PatientID = patient
    result = screen(study).result
    assert (result.status, result.refusal) == (pb.STUDY_STATUS_REFUSED, pb.REFUSAL_MIXED_PATIENTS)
    assert not result.stages
    assert len(result.images) == 4
    assert "PHANTOM" not in result.reason + str(result.images)


def test_other_objects_are_skipped_with_the_reason(screen, assert_same):
    study = phantom()
    strays = {
        "Basic Text SR": {"SOPClassUID": uid.BasicTextSRStorage, "PixelData": None},
        "Dose SR": {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "PixelData": None},
        "Presentation State": {"SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage},
        "Ultrasound": {"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"},
        "own results": {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Manufacturer": "Bilatera"},
    }
    screening = screen(study | {name: another(study["L-CC"], **stray) for name, stray in strays.items()})
    assert_same(screening)
    assert screening.result.status == pb.STUDY_STATUS_SCREENED
    for name in strays:
        assert image(screening.result, f"{name}.dcm").use == SKIPPED
        assert name in image(screening.result, f"{name}.dcm").reason


def test_a_study_without_any_mammogram_is_skipped_and_not_refused(tmp_path):
    write_study({"us": changed(phantom()["L-CC"], SOPClassUID=uid.UltrasoundImageStorage)}, tmp_path)
    found = find_studies([tmp_path])
    assert not found.studies
    assert "Ultrasound" in found.skipped[0].reason


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda dataset: changed(dataset, PixelData=dataset.PixelData[:5000]), "cannot be decoded"),
        (lambda dataset: changed(dataset, PixelData=None), "no PixelData"),
        (lambda dataset: with_pixels(dataset, dataset.pixel_array * 0 + 7), "blank"),
        (
            lambda dataset: (
                dataset.add_new("PixelPaddingValue", "US", 0)
                or dataset.add_new("PixelPaddingRangeLimit", "US", 4095)
            ),
            "all padding",
        ),
        (lambda dataset: changed(dataset, Rows=10_001, Columns=10_000), "100 megapixels"),
    ],
)
def test_a_damaged_image_is_refused_by_name_and_the_rest_goes_on(screen, clean, damage, message):
    study = phantom()
    damage(study["L-CC"])
    result = screen(study).result
    assert result.status == pb.STUDY_STATUS_PARTIAL
    assert "L-CC.dcm" in result.reason
    assert image(result, "L-CC.dcm").use == REFUSED
    assert message in image(result, "L-CC.dcm").reason
    assert scores(result)["anomaly_right"] == scores(clean.result)["anomaly_right"]


@pytest.mark.parametrize("command", ["dcmcjpeg", "dcmcjpls", "dcmcrle"])
def test_a_compressed_image_that_was_cut_short_is_never_filled_in(tmp_path, screen, command):
    converted(tmp_path, command)
    dataset = pydicom.dcmread(tmp_path / "L-CC.dcm")
    stream = next(generate_frames(dataset.PixelData, number_of_frames=1))
    changed(dataset, PixelData=encapsulate([stream[: len(stream) // 2]])).save_as(tmp_path / "L-CC.dcm")
    (tmp_path / "R-CC.dcm").write_bytes((tmp_path / "R-CC.dcm").read_bytes()[:-9000])
    result = screen(tmp_path).result
    assert [image(result, name).use for name in ("L-CC.dcm", "R-CC.dcm", "L-MLO.dcm")] == [
        REFUSED,
        REFUSED,
        USED,
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_anywhere_in_its_header_is_reported(tmp_path):
    write_study({"cut": phantom()["L-CC"]}, tmp_path)
    whole = (tmp_path / "cut.dcm").read_bytes()
    for length in range(0, whole.index(b"\x28\x00\x10\x00US"), 7):
        (tmp_path / "cut.dcm").write_bytes(whole[:length])
        found = find_studies([tmp_path])
        refused = [file.header.exclusion.refused for study in found.studies for file in study.files]
        assert refused + [file.damaged for file in found.skipped] == [True], length


@pytest.mark.parametrize("in_zip", [False, True])
@pytest.mark.parametrize(
    ("count", "attributes", "message"),
    [
        (197, {}, "limit of 200"),
        (22, {"Rows": 10_000, "Columns": 10_000, "ImagerPixelSpacing": None}, "4 GiB"),
    ],
)
def test_a_study_over_a_limit_is_refused_from_its_headers(
    tmp_path, runner, monkeypatch, count, attributes, message, in_zip
):
    write_study(phantom() | headers_only(count, **attributes), tmp_path / "in")
    (study,) = find_studies([zipped(tmp_path / "in.zip", tmp_path / "in") if in_zip else tmp_path]).studies
    monkeypatch.delattr(Source, "open")
    result = screen_study(study, runner).result
    assert result.refusal == pb.REFUSAL_OVER_LIMIT
    assert message in result.reason


def test_skipped_volumes_count_towards_no_limit(screen, assert_same):
    volumes = headers_only(201, NumberOfFrames=60, Rows=4000, Columns=3000)
    assert_same(screen(phantom() | volumes))


@pytest.mark.parametrize("prefix", ["../", "a/../../", "/etc/", "..\\", "C:\\"])
def test_a_zip_path_that_leaves_its_folder_is_refused(tmp_path, prefix):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{prefix}image"), b"")
    (study,) = find_studies([tmp_path]).studies
    assert study.refusal == pb.REFUSAL_UNREADABLE_INPUT
    assert (study.origin, "a path in the zip leaves its folder" in study.refusal_reason) == ("bad.zip", True)


def test_a_damaged_zip_or_member_is_refused_by_name_and_the_rest_goes_on(tmp_path):
    write_study(phantom(), tmp_path / "in")
    (tmp_path / "zips").mkdir()
    content = bytearray(zipped(tmp_path / "whole.zip", tmp_path / "in").read_bytes())
    (tmp_path / "zips/cut.zip").write_bytes(content[:5000])
    (tmp_path / "zips/viewer.jar").write_bytes(content[:5000])
    struct.pack_into("<H", content, content.index(b"PK\x01\x02") + 8, 1)
    (tmp_path / "zips/first-is-locked.zip").write_bytes(content)
    sound, *refused = find_studies([tmp_path / "zips"]).studies
    assert len(sound.candidates) == 3
    assert [study.origin for study in refused] == ["cut.zip", "L-CC.dcm"]


def test_no_damaged_byte_of_a_zip_stops_the_search(tmp_path):
    with zipfile.ZipFile(tmp_path / "small.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("é", b"some text" * 9)
    whole = (tmp_path / "small.zip").read_bytes()
    for at in range(len(whole)):
        (tmp_path / "small.zip").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        found = find_studies([tmp_path])
        assert found.studies or found.skipped, at


@pytest.mark.filterwarnings("ignore")
def test_a_study_uid_that_is_no_safe_folder_name_is_replaced(tmp_path):
    write_study({"a": changed(phantom()["L-CC"], StudyInstanceUID="../../up")}, tmp_path)
    (study,) = find_studies([tmp_path]).studies
    assert uid.UID(study.uid).is_valid
    assert study.name == "../../up"


def test_a_mammogram_without_a_study_uid_is_refused_and_not_lost(tmp_path):
    write_study({"a": changed(phantom()["L-CC"], StudyInstanceUID=None)}, tmp_path)
    (study,) = find_studies([tmp_path]).studies
    assert (study.origin, "no StudyInstanceUID" in study.refusal_reason) == ("a.dcm", True)
