"""Colour secondary captures, which nearly every PACS shows: a summary page, and the overlays."""

import textwrap
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from bilatera import RESEARCH_NOTICE
from bilatera.dicom.dataset import text
from bilatera.imaging.types import Image
from bilatera.report import words
from bilatera.report.dicom import statements
from bilatera.report.dicom.instance import Subject, item, new_instance, reference
from bilatera.report.dicom.revision import Kind
from bilatera.report.dicom.statements import Verdict
from bilatera.report.panels import stage_colours
from bilatera.study.combined import combined, findings
from bilatera.v1 import result_pb2 as pb

Picture = NDArray[np.uint8]

_WHITE, _YELLOW = (235, 235, 235), (255, 214, 0)
_PAGE_SIZE, _PAGE_MARGIN, _PAGE_TYPE, _PAGE_LINE = 1280, 56, 27, 82
_OPACITY = 0.5
_RING_MM = 12


def captures(
    subject: Subject, read_map: Callable[[str], bytes], read_image: Callable[[pb.ImageRecord], Image]
) -> Iterator[tuple[str, Dataset]]:
    """By name: the summary, then each image with a validated map or a finding, at its stored size."""
    summary = _capture(subject, 1, _summary_page(subject))
    summary.update(item(ImageLaterality="B", BurnedInAnnotation="NO"))
    yield "summary", summary
    # The maps of every supporting stage together would colour most of a normal breast.
    shown = [v for v in statements.verdicts(subject.result) if v.succeeded and (v.leads or v.breast.flagged)]
    for number, record in enumerate(subject.result.images, 2):
        maps = [(v, entry.file) for v in shown for entry in v.breast.maps if entry.image_id == record.id]
        if maps or _locations(subject, record):
            picture = _grey(read_image(record))
            for verdict, name in maps:
                _tint(picture, read_map(name), stage_colours(subject.result)[verdict.stage.name])
            overlay = _capture(subject, number, _annotated(picture, subject, record, [v for v, _ in maps]))
            overlay.ImageLaterality = record.id[0]
            if source := subject.image(record.id):
                overlay.SourceImageSequence = [reference(source)]
                overlay.SourceImageSequence[0].SpatialLocationsPreserved = "YES"
                overlay.PatientOrientation = text(source, "PatientOrientation")
            yield f"overlay-{record.id}", overlay


def _locations(subject: Subject, record: pb.ImageRecord) -> list[tuple[int, str, pb.Location]]:
    """The number, the surest stage and the location of each finding in one image."""
    return [
        (number, finding.stages[0], location)
        for number, finding in enumerate(findings(subject.result), 1)
        for location in finding.locations
        if location.image_id == record.id
    ]


def _capture(subject: Subject, number: int, picture: Picture) -> Dataset:
    capture = new_instance(subject, Kind.CAPTURES, SecondaryCaptureImageStorage, "OT", number)
    capture.update(
        item(
            ImageType=["DERIVED", "SECONDARY"],
            ConversionType="WSD",
            PatientOrientation=None,
            ImageComments=" ".join(statements.paragraphs(subject.result, subject.revision))[:10_000],
            DerivationDescription=f"{statements.provenance(subject.result)} {RESEARCH_NOTICE}"[-1024:],
        )
    )
    capture.set_pixel_data(picture, "RGB", 8, generate_instance_uid=False)
    return capture


def _summary_page(subject: Subject) -> Picture:
    paragraphs = statements.paragraphs(subject.result, subject.revision)
    blocks = [textwrap.wrap(paragraph, _PAGE_LINE) for paragraph in paragraphs]
    pitch = round(1.4 * _PAGE_TYPE)
    height = 2 * _PAGE_MARGIN + pitch * (3 + sum(len(block) + 0.6 for block in blocks))
    page = PIL.Image.new("RGB", (_PAGE_SIZE, max(_PAGE_SIZE * 3 // 4, round(height))))
    draw, font, top = ImageDraw.Draw(page), ImageFont.load_default(_PAGE_TYPE), _PAGE_MARGIN + 2.5 * pitch
    draw.text((_PAGE_MARGIN, _PAGE_MARGIN), "Bilatera", _WHITE, ImageFont.load_default(2 * _PAGE_TYPE))
    for index, block in enumerate(blocks):
        colour = _YELLOW if index < 2 or "FLAGGED" in block[0] else _WHITE
        for line in block:
            draw.text((_PAGE_MARGIN, top), line, colour, font)
            top += pitch
        top += 0.6 * pitch
    return np.asarray(page)


def _grey(shown: Image) -> Picture:
    low, high = np.percentile(shown[::4, ::4], (0.1, 99.9)).tolist()
    levels = np.clip((shown - low) * (255 / max(high - low, 1e-9)), 0, 255).astype(np.uint8)
    return np.repeat(levels[..., None], 3, axis=2)


def _tint(picture: Picture, png: bytes, colour: tuple[int, int, int]) -> None:
    weight = np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE), np.float32)
    weight *= _OPACITY / 255
    for channel, level in enumerate(colour):
        picture[..., channel] = np.rint(picture[..., channel] * (1 - weight) + level * weight)


def _annotated(
    picture: Picture, subject: Subject, record: pb.ImageRecord, verdicts: list[Verdict]
) -> Picture:
    """Outlines or rings on the findings, and a legend in the lower corner that is clear of the breast."""
    rows, columns = picture.shape[:2]
    on_right = picture[:, : columns // 2].mean() > picture[:, columns // 2 :].mean()
    page = PIL.Image.fromarray(picture)
    draw, size = ImageDraw.Draw(page), max(9, columns // 56)
    down, across = _RING_MM / record.row_spacing_mm, _RING_MM / record.column_spacing_mm
    colours = stage_colours(subject.result)
    font, width = ImageFont.load_default(size), max(2, size // 8)
    for number, stage, place in _locations(subject, record):
        if place.outline:
            corners = [(point.column, point.row) for point in place.outline]
            draw.polygon(corners, outline=colours[stage], width=width)
        else:
            box = (place.column - across, place.row - down, place.column + across, place.row + down)
            draw.ellipse(box, outline=colours[stage], width=width)
        below = max((point.row for point in place.outline), default=place.row + down)
        draw.text((place.column, below), str(number), _WHITE, font, "ma", stroke_width=1, stroke_fill="black")
    breast = combined(subject.result)[record.side]
    legend = [
        (f"{record.id}: {'FLAGGED' if breast.flagged else words.combined_flag(breast) or 'no call'}", _WHITE),
        *((f"{v.title}: {v.finding.partition(' (')[0]}", colours[v.stage.name]) for v in verdicts),
        (statements.provenance(subject.result), _WHITE),
        (RESEARCH_NOTICE, _YELLOW),
    ]
    for index, (line, colour) in enumerate(legend):
        at = (columns - size if on_right else size, rows - 1.3 * size * (len(legend) - index + 0.5))
        draw.text(at, line, colour, font, "ra" if on_right else "la", stroke_width=1, stroke_fill="black")
    return np.asarray(page)
