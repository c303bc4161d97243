"""Damage that a decoder can tell refuses the image, and sound files read as in other decoders."""

import io
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from bilatera.dicom.decoding import stored_values
from bilatera.dicom.phantom import write_study
from bilatera.dicom.rle import decode_rle
from bilatera.errors import InputError
from bilatera.intake.pictures import read_picture
from tests.fuzz.flips import CODECS, compressed, flipped, outcome
from tests.support import changed, phantom, program, with_pixels

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def view():
    return phantom(spacing_mm=1.6)["L-MLO"]


def codec(name):
    if "12 bits" in name:
        pytest.importorskip("libjpeg", reason="needs the extra jpeg12")
    return compressed(name, view())


@pytest.mark.parametrize("name", ["JPEG baseline", "JPEG picture"])
def test_every_flip_that_libjpeg_warns_of_is_refused_in_any_thread(name, capfd):
    stream, read = codec(name)
    scan = stream.index(b"\xff\xda") + 10
    damaged, sound = [stream[:scan] + rest for rest in flipped(stream[scan:], 150)], read(stream)
    warned = [one for one in damaged if "Corrupt JPEG data" in libjpeg_says(one, capfd)]
    assert len(warned) > 5
    with ThreadPoolExecutor(4) as pool:
        mixed = [one for bad in warned for one in (bad, stream)]
        outcomes = list(pool.map(lambda one: outcome(read, one, sound), mixed))
    assert outcomes == ["refused", "no change"] * len(warned)
    assert capfd.readouterr().err == ""


def libjpeg_says(stream, capfd):
    """OpenCV's libjpeg prints its warnings."""
    cv2.imdecode(np.frombuffer(stream, np.uint8), cv2.IMREAD_GRAYSCALE)
    return capfd.readouterr().err


@pytest.mark.parametrize("name", [name for name in CODECS if name != "JPEG 2000"])
@pytest.mark.parametrize("repeats", [0, 2])
def test_lost_or_gained_bytes_are_refused(name, repeats):
    stream, read = codec(name)
    at = len(stream) // 2
    with pytest.raises(InputError, match="again"):
        read(stream[:at] + stream[at : at + 200] * repeats + stream[at + 200 :])


@pytest.mark.parametrize("name", ["JPEG-LS", "PNG picture"])
def test_these_codecs_notice_nearly_every_flip(name):
    stream, read = codec(name)
    sound = read(stream)
    assert [outcome(read, one, sound) for one in flipped(stream, 50)].count("refused") >= 45


@pytest.mark.parametrize(
    "name", [name for name in CODECS if name.startswith("JPEG") and "picture" not in name]
)
def test_a_stream_of_another_shape_is_refused(name):
    turned = with_pixels(image := view(), image.pixel_array.T)
    with pytest.raises(InputError, match="Rows x Columns"):
        codec(name)[1](compressed(name, turned)[0])


@pytest.mark.filterwarnings("ignore")
def test_uncompressed_pixels_may_be_padded_but_not_wider_than_stated():
    padded = changed(image := view(), PixelData=image.PixelData + bytes(512))
    assert np.array_equal(stored_values(padded), view().pixel_array)
    with pytest.raises(ValueError, match="Rows x Columns"):
        stored_values(changed(image := view(), Columns=image.Columns - 1))


@pytest.mark.parametrize(
    "options", [{}, {"restart_marker_blocks": 7}, {"optimize": True}, {"progressive": True}]
)
def test_a_sound_jpeg_reads_as_in_pillow(options):
    pixels = (view().pixel_array[:-3, :-5] >> 4).astype("u1")
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", **options)
    image = changed(with_pixels(view(), pixels, bits=8, dtype="u1"), PixelData=encapsulate([file.getvalue()]))
    image.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    assert np.array_equal(stored_values(image), PIL.Image.open(file))
    assert np.array_equal(read_picture(file), PIL.Image.open(file))


def test_an_encoders_harmless_faults_are_read():
    stream, read = codec("JPEG baseline")
    scan, end = stream.index(b"\xff\xda"), stream.rindex(b"\xff\xd9")
    padded = stream[:end] + b"\0\0" + stream[end:]
    no_spectral_range = stream[: scan + 8] + b"\0" + stream[scan + 9 :]
    assert np.array_equal(read(padded), read(stream))
    assert np.array_equal(read(no_spectral_range), read(stream))


@pytest.mark.parametrize(
    "name",
    [
        "MR_small_RLE",
        "MR_small_jpeg_ls_lossless",
        "JPEGLSNearLossless_16",
        "J2K_pixelrep_mismatch",
        "JPEG2000",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_other_writers_files_read_as_in_pydicom(name):
    path = SAMPLES / f"{name}.dcm"
    assert np.array_equal(stored_values(pydicom.dcmread(path)), pydicom.dcmread(path).pixel_array)


@pytest.mark.parametrize(("precision", "bits_stored"), [(16, 12), (16, 10), (12, 16), (8, 8)])
def test_jpeg_2000_keeps_its_own_precision_and_lets_other_threads_run(precision, bits_stored, monkeypatch):
    pixels = view().pixel_array >> max(12 - precision, 0)
    image = with_pixels(view(), pixels, bits=precision, dtype="u2" if precision > 8 else "u1")
    image.compress(uid.JPEG2000Lossless)
    changed(image, BitsStored=bits_stored, HighBit=bits_stored - 1)
    assert np.array_equal(image.pixel_array, pixels)
    monkeypatch.delattr("bilatera.dicom.decoding.pixel_array")  # Its decoder holds the GIL.
    assert np.array_equal(stored_values(image), pixels)


@pytest.mark.parametrize(("bits", "dtype"), [(8, "u1"), (12, "u2"), (16, "i2")])
def test_rle_gives_back_every_value(tmp_path, bits, dtype):
    pixels = (view().pixel_array[:-1, :-1] * 2.0 ** (bits - 12) - 2**15 * (dtype == "i2")).astype(dtype)
    write_study({"view": with_pixels(view(), pixels, bits=bits, dtype=dtype)}, tmp_path)
    subprocess.run([program("dcmcrle"), "view.dcm", "view.dcm"], cwd=tmp_path, check=True)
    assert np.array_equal(stored_values(pydicom.dcmread(tmp_path / "view.dcm")), pixels)


def test_rle_may_pad_an_odd_count_by_one_byte_and_no_more():
    def decode(run):
        return decode_rle(struct.pack("<16L", 1, 64, *[0] * 14) + bytes([257 - run, 7, 0]), (3, 3), 1)

    assert decode(9).tolist() == decode(10).tolist() == [[7] * 3] * 3
    for run in (8, 11):
        with pytest.raises(ValueError, match="runs do not end"):
            decode(run)
