"""From stored values to the breast that a model sees."""

import io
import zlib

import cv2
import numpy as np
import pydicom
import pytest
from pydicom.pixels.processing import apply_voi_lut

from bilatera.dicom.dataset import read_file_meta
from bilatera.dicom.pixels import read_pixels
from bilatera.errors import InputError
from bilatera.imaging.phantom import MASS_MM
from bilatera.imaging.types import View
from tests.support import changed, image, item, phantom, with_pixels

NO_WINDOW = {"WindowCenter": None, "WindowWidth": None}
STORED = np.arange(4096).reshape(64, 64)


def shown(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    pixels = read_pixels(io.BytesIO(file.getvalue()))
    return (pixels - pixels.min()) / np.ptp(pixels)


def ramp(photometric="MONOCHROME2", **attributes):
    return changed(with_pixels(phantom()["L-CC"], STORED, photometric=photometric), **attributes)


def table(values, first=0):
    lut = item()
    lut.add_new("LUTDescriptor", "US", [len(values), first, 16])
    lut.add_new("LUTData", "OW", np.asarray(values).astype("<u2").tobytes())
    return lut


def each(change):
    study = phantom()
    for name, dataset in study.items():
        change(dataset, dataset.pixel_array.astype(float), name)
    return study


def test_padding_then_rescale_then_window_then_inversion():
    dataset = ramp("MONOCHROME1", RescaleSlope=2, RescaleIntercept=-1000, WindowCenter=3000, WindowWidth=2000)
    dataset.VOILUTFunction = "LINEAR_EXACT"
    dataset.add_new("PixelPaddingValue", "US", 100)
    dataset.add_new("PixelPaddingRangeLimit", "US", 0)
    expected = np.where(STORED <= 100, 0, 1 - np.clip((2 * STORED - 1000 - 2000) / 2000, 0, 1))
    assert shown(dataset) == pytest.approx(expected, abs=1e-5)


def test_a_modality_table_comes_before_the_window():
    dataset = ramp(RescaleSlope=None, RescaleIntercept=None, WindowCenter=1000.5, WindowWidth=2001)
    dataset.ModalityLUTSequence = [table(np.arange(4096)[::-1])]
    assert shown(dataset) == pytest.approx(np.clip((4095 - STORED) / 2000, 0, 1), abs=1e-5)


@pytest.mark.parametrize("function", [None, "LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_of_several_windows_is_applied_as_pydicom_does(function):
    dataset = ramp(WindowCenter=[1500, 3000], WindowWidth=[900, 100], VOILUTFunction=function)
    expected = apply_voi_lut(STORED, dataset)
    assert shown(dataset) == pytest.approx((expected - expected.min()) / np.ptp(expected), abs=1e-5)


def test_the_first_table_wins_over_other_tables_and_windows():
    curve = np.rint(np.linspace(0, 1, 1000) ** 2 * 4095)
    dataset = ramp(VOILUTSequence=[table(curve, first=500), table(curve[::-1])])
    assert shown(dataset) == pytest.approx(curve[np.clip(STORED - 500, 0, 999)] / 4095, abs=1e-5)


@pytest.mark.parametrize("packing", ["u1", "<u2"])
def test_a_table_may_have_entries_of_eight_bits(packing):
    lut = item()
    lut.add_new("LUTDescriptor", "US", [4096, 0, 8])
    lut.add_new("LUTData", "OW", (STORED // 16).astype(packing).tobytes())
    assert shown(ramp(VOILUTSequence=[lut])) == pytest.approx(STORED // 16 / 255, abs=1e-5)


@pytest.mark.parametrize("attributes", [{"WindowCenter": "nan"}, {"RescaleSlope": "1e308", **NO_WINDOW}])
@pytest.mark.filterwarnings("ignore")
def test_grey_levels_that_are_not_finite_are_refused(attributes):
    with pytest.raises(InputError, match="no finite grey levels"):
        shown(ramp(**attributes))


def test_a_small_file_that_inflates_past_the_limit_is_refused():
    dataset = ramp()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    read_file_meta(start := io.BytesIO(file.getvalue()))
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    mebibyte = deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        read_pixels(io.BytesIO(file.getvalue()[: start.tell()] + mebibyte * 10_000))


def test_an_empty_rescale_or_table_counts_as_absent():
    assert shown(ramp(RescaleSlope="", RescaleIntercept="", VOILUTSequence=[item()])) == pytest.approx(
        shown(ramp())
    )


@pytest.mark.parametrize("window", [NO_WINDOW, {"WindowCenter": "", "WindowWidth": ""}, {"WindowWidth": 0}])
def test_without_a_window_the_breasts_own_range_serves(screen, assert_same, window):
    assert_same(screen(each(lambda d, p, _: changed(with_pixels(d, 9000 + p / 3, bits=16), **window))))


@pytest.mark.parametrize("shape", ["INVERSE", None, "IDENTITY"])
def test_monochrome1_is_inverted_once_whatever_the_presentation_shape(screen, assert_same, shape):
    def invert(dataset, pixels, _):
        changed(with_pixels(dataset, 4095 - pixels, photometric="MONOCHROME1"), PresentationLUTShape=shape)

    assert_same(screen(each(invert)))


@pytest.mark.parametrize("window", [{}, NO_WINDOW])
def test_bright_padding_is_background(screen, assert_same, window):
    def pad(dataset, pixels, _):
        noise = np.random.default_rng(0).integers(4090, 4096, pixels.shape)
        changed(with_pixels(dataset, np.where(pixels == 0, noise, pixels)), **window)
        dataset.add_new("PixelPaddingValue", "US", 4095)
        dataset.add_new("PixelPaddingRangeLimit", "US", 4090)

    assert_same(screen(each(pad)))


def test_signed_pixels_with_padding_far_below_the_air(screen, assert_same):
    def pad(dataset, pixels, _):
        pixels[-20:] = -30_000
        changed(with_pixels(dataset, pixels - 2000, bits=16, dtype=np.int16), **NO_WINDOW)
        dataset.add_new("PixelPaddingValue", "SS", -32_000)

    assert_same(screen(each(pad)))


def fog(pixels):
    return 400 + 0.85 * pixels + np.random.default_rng(0).normal(0, 8, pixels.shape) * (pixels == 0)


def label(pixels):
    text = cv2.putText(np.zeros(pixels.shape, np.uint8), "L MLO", (330, 60), 0, 1.3, 255, 4)
    pixels[500:570, 390:460] = 4095
    return np.where(text > 0, 4095, pixels)


def tape(pixels):
    pixels[560:590, 60:400] = 3000
    pixels[20:200, 400:430] = 4095
    return pixels


def film_border(pixels):
    return np.pad(np.pad(pixels, ((0, 0), (0, 25)), constant_values=4095), ((0, 0), (60, 30)))


def white_frame(pixels):
    return np.pad(pixels, 15, constant_values=4095)


def grey_frame(pixels):
    return np.pad(pixels, 15, constant_values=700)


def fog_in_a_black_margin(pixels):
    return np.pad(900 + 0.75 * pixels, 22)


@pytest.mark.parametrize(
    "artifact", [fog, label, tape, film_border, white_frame, grey_frame, fog_in_a_black_margin]
)
def test_only_the_breast_reaches_a_model(screen, assert_same, artifact):
    def add(dataset, pixels, name):
        turn = np.s_[:, :: 1 if name.startswith("L") else -1]
        with_pixels(dataset, artifact(pixels[turn])[turn])

    assert_same(screen(each(add)))


def mass_in_stored_pixels(screening):
    (layer,) = [layer for layer in screening.layers if (layer.name, layer.image_id) == ("anomaly", "L-CC")]
    stored = layer.frame.to_stored(layer.values)
    return np.argwhere(stored > 0.8 * stored.max()).mean(axis=0)


@pytest.mark.parametrize("stated", [True, False])
def test_stored_mirrored(screen, assert_same, stated):
    def mirror(dataset, pixels, _):
        changed(with_pixels(dataset, pixels[:, ::-1]), FieldOfViewHorizontalFlip="NO")
        if stated:
            dataset.PatientOrientation[0] = {"A": "P", "P": "A"}[dataset.PatientOrientation[0]]

    screening = screen(each(mirror))
    assert_same(screening)
    assert any("mirrored against" in note for note in screening.result.notes) != stated
    down, out = np.divide(MASS_MM[View.CC], 0.4)
    assert mass_in_stored_pixels(screening) == pytest.approx((down, 480 - out), abs=20)


def test_a_horizontal_flip_flag_says_nothing_of_the_chest_wall(screen, assert_same):
    assert_same(screen(each(lambda dataset, *_: changed(dataset, FieldOfViewHorizontalFlip="YES"))))


def test_stored_upside_down(screen, assert_same):
    def turn(dataset, pixels, _):
        with_pixels(dataset, pixels[::-1])
        dataset.PatientOrientation[1] = dataset.PatientOrientation[1].translate(str.maketrans("FLR", "HRL"))

    screening = screen(each(turn))
    assert_same(screening)
    down, out = np.divide(MASS_MM[View.CC], 0.4)
    assert mass_in_stored_pixels(screening) == pytest.approx((600 - down, out), abs=20)


def test_stored_on_its_side(screen, assert_same):
    assert_same(
        screen(
            each(lambda d, p, _: changed(with_pixels(d, p.T), PatientOrientation=d.PatientOrientation[::-1]))
        )
    )


@pytest.mark.parametrize("tags", ["imager", "pixel", "both"])
def test_sides_of_different_size_and_spacing_are_compared_in_millimetres(screen, assert_same, tags):
    study = phantom()
    for name in ("R-CC", "R-MLO"):
        finer = cv2.resize(study[name].pixel_array.astype(float), (960, 800), interpolation=cv2.INTER_CUBIC)
        finer *= cv2.resize((study[name].pixel_array > 0).astype(float), (960, 800)) > 0.25
        with_pixels(study[name], np.pad(np.clip(finer, 0, 4095), ((0, 100), (200, 0))))
        spacing = [0.3, 0.2]
        changed(study[name], ImagerPixelSpacing=None if tags == "pixel" else spacing)
        changed(study[name], PixelSpacing={"imager": None, "pixel": spacing, "both": [0.5, 0.5]}[tags])
    screening = screen(study)
    assert_same(screening)
    assert image(screening.result, "R-CC.dcm").row_spacing_mm == 0.3


def test_a_missing_spacing_is_borrowed_and_the_result_says_so(screen, assert_same):
    study = phantom()
    changed(study["R-CC"], ImagerPixelSpacing=None)
    screening = screen(study)
    assert_same(screening)
    assert [record.id for record in screening.result.images if record.spacing_assumed] == ["R-CC"]
    assert "0.400 mm was assumed" in screening.result.notes[0]


def test_with_no_spacing_at_all_cropped_sides_still_share_one_scale(screen):
    study = each(lambda dataset, *_: changed(dataset, ImagerPixelSpacing=None))
    with_pixels(study["L-CC"], study["L-CC"].pixel_array[50:550, :320])
    result = screen(study).result
    assert all(record.spacing_assumed for record in result.images)
    assert {record.row_spacing_mm for record in result.images} == {290 / 600}


def test_the_real_ge_image_goes_through_its_first_table(mammograms):
    path = mammograms / "dicom/ge-right-mlo-jpeg-lossless.dcm"
    dataset = pydicom.dcmread(path)
    with path.open("rb") as file:
        pixels = read_pixels(file)
    tissue = dataset.pixel_array > dataset.PixelPaddingRangeLimit
    assert np.array_equal(pixels[tissue], apply_voi_lut(dataset.pixel_array, dataset)[tissue])
