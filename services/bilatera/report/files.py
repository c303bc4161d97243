"""The files of one study: maps, report.html and result.json."""

from collections.abc import Iterator
from typing import cast

import cv2
from google.protobuf import json_format

from bilatera.imaging.types import Image
from bilatera.report.pages import report_page
from bilatera.report.png import grey_png
from bilatera.study.screening import Screening
from bilatera.v1 import result_pb2 as pb

REPORT_FILE = "report.html"
RESULT_FILE = "result.json"


def pictorial_files(screening: Screening) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each map, then of the report. Maps are large, so each is made in turn."""
    for layer in screening.layers:
        if not layer.picture:
            # Bytes are far cheaper to enlarge than floats.
            grey = cast(Image, cv2.convertScaleAbs(layer.values, alpha=255))
            yield layer.file, grey_png(layer.frame.to_stored(grey))
    yield REPORT_FILE, report_page(screening)


def pictorial_names(result: pb.StudyResult) -> list[str]:
    """The names that `pictorial_files` gave for this result."""
    breasts = [breast for stage in result.stages for breast in (stage.left, stage.right)]
    return [*(record.file for breast in breasts for record in breast.maps), REPORT_FILE]


def result_json(result: pb.StudyResult) -> bytes:
    text = json_format.MessageToJson(
        result,
        preserving_proto_field_name=True,
        always_print_fields_with_no_presence=True,
        ensure_ascii=False,
    )
    return f"{text}\n".encode()
