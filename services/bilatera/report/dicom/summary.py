"""Draws the summary picture: the verdict, the four views with numbered findings, and their close-ups."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from bilatera import RESEARCH_NOTICE
from bilatera.imaging.display import Display, matched, shrunk
from bilatera.report import words
from bilatera.report.dicom import statements
from bilatera.report.dicom.instance import Subject
from bilatera.report.dicom.sources import Sources
from bilatera.report.panels import Colour, ring_round, unvalidated_stages
from bilatera.report.thumbnail import HANGING
from bilatera.study.combined import findings
from bilatera.study.stages import descriptions
from bilatera.v1 import result_pb2 as pb

Picture = NDArray[np.uint8]

WHITE, YELLOW = (235, 235, 235), (255, 214, 0)
_GREY, _ORANGE, _RULE = (175, 175, 175), (255, 150, 70), (60, 60, 60)
_WIDTH, _HEIGHT, _TEXT_WIDTH, _MARGIN = 1600, 920, 1000, 16
_CLOSE_UPS, _LISTED, _COLUMN = 3, 6, 424
_LEAST_FIELD_MM = 20
_MOST_REMARKS = 4


class _Line(NamedTuple):
    text: str
    colour: Colour
    size: int


class _Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def summary_picture(subject: Subject, sources: Sources) -> Picture:
    """A study that was not screened gets the words alone."""
    result = subject.result
    width = _WIDTH if result.stages else _TEXT_WIDTH
    head, foot = list(_head(result, width - 2 * _MARGIN)), list(_foot(subject, width - 2 * _MARGIN))
    height = _HEIGHT if result.stages else max(_height(head + foot) + 4 * _MARGIN, width // 3)
    page = PIL.Image.new("RGB", (width, height))
    top, bottom = _MARGIN + _height(head) + 8, height - _MARGIN - _height(foot)
    _write(page, head, _MARGIN, _MARGIN)
    _write(page, foot, _MARGIN, bottom)
    if result.stages:
        column = _COLUMN if findings(result) else 0
        _views(page, _Box(0, top, width - column, bottom - top - 8), result, sources)
        _close_ups(
            page, _Box(width - column + _MARGIN // 2, top, column - _MARGIN, bottom - top), result, sources
        )
    return np.asarray(page)


def _head(result: pb.StudyResult, width: int) -> Iterator[_Line]:
    call = words.call(result)
    colour = {words.Call.FLAGGED: YELLOW, words.Call.NO_FLAG: WHITE}.get(call, _ORANGE)
    yield from _wrapped(statements.verdict(result), colour, 34, width, 2)
    if gap := statements.gap(result):
        yield from _wrapped(gap, _ORANGE, 20, width, 2 if result.stages else 8)
    scores = statements.scores(result)
    facts = [
        f"{statements.part(side).capitalize()}: {words.score(one.score)}, {words.combined_flag(one)}."
        for side, one in sorted(scores.items(), reverse=True)
    ]
    facts += ["Scores flag from 0.50."] if scores else []
    yield from _wrapped("    ".join([*facts, statements.density_sentence(result)]), WHITE, 20, width, 2)
    if call is words.Call.NO_FLAG:
        yield from _wrapped(statements.sensitivity(result), WHITE, 20, width, 2)


def _foot(subject: Subject, width: int) -> Iterator[_Line]:
    result = subject.result
    pictured = dict(statements.strongest(result, _CLOSE_UPS))
    listed = [one for one in statements.strongest(result, _LISTED) if one[0] not in pictured]
    for serial, finding in listed:
        yield from _wrapped(statements.finding_sentence(serial, finding), YELLOW, 16, width, 1)
    if (more := len(findings(result)) - len(pictured) - len(listed)) > 0:
        yield _Line(f"The reports list {more} more.", YELLOW, 16)
    yield from _wrapped(" ".join(statements.unplaced(result)), YELLOW, 16, width, 1)
    if remarks := statements.remarks(result, subject.revision):
        yield from _wrapped(" ".join(remarks), WHITE, 16, width, _MOST_REMARKS)
    if titles := [descriptions(result)[stage.name].title for stage in unvalidated_stages(result)]:
        unmarked = f"Not validated, so neither marked nor ruled out: {', '.join(titles).lower()}."
        yield from _wrapped(statements.plain(unmarked), WHITE, 16, width, 1)
    yield from _wrapped(f"{RESEARCH_NOTICE} {statements.provenance(result)}", _GREY, 16, width, 2)


def _views(page: PIL.Image.Image, box: _Box, result: pb.StudyResult, sources: Sources) -> None:
    """Hang the four views at one scale, chest walls back to back."""
    ids = {view: _shown(result, view) for view in HANGING}
    displays: dict[str, Display] = {}
    for pair in (HANGING[:2], HANGING[2:]):
        if own := {view: display for view in pair if ids[view] and (display := sources.display(ids[view]))}:
            displays |= zip(own, matched(list(own.values())), strict=True)
    width, draw = box.width // len(HANGING), ImageDraw.Draw(page)
    extents = [display.breast.extent_mm for display in displays.values()]
    scale = min((min(box.height / high, (width - _MARGIN) / wide) for high, wide in extents), default=1)
    for index, view in enumerate(HANGING):
        right, left = view.startswith("R"), box.left + index * width
        if display := displays.get(view):
            # Level at the centroids, as far as the whole breast stays in view.
            field_mm = box.height / scale
            breast = display.breast
            top_mm = min(max(breast.middle_mm - field_mm / 2, breast.extent_mm[0] - field_mm), 0)
            corner = np.array([0, top_mm])
            # An odd pixel parts the two breasts.
            cell = _cell(result, ids[view], display, corner, scale, (width - 1, box.height), numbered=True)
            page.paste(cell, (left if right else left + 1, box.top))
        else:
            absent = "cannot be shown" if ids[view] else "not assessed"
            draw.text((left + width / 2, box.top + box.height / 2), absent, _ORANGE, font(20), "mm")
        others = sum(_view(record) == view for record in result.images if record.id) - 1
        name = (ids[view] or view) + (f" (+{others} not shown)" if others > 0 else "")
        at = (left + _MARGIN if right else left + width - _MARGIN, box.top + 4)
        draw.text(at, name, WHITE, font(18), "la" if right else "ra", stroke_width=2, stroke_fill="black")
    draw.line([(box.left + 2 * width, box.top), (box.left + 2 * width, box.top + box.height)], _RULE)


def _shown(result: pb.StudyResult, view: str) -> str:
    """Of a view's images, the one with the strongest finding, else the one that was paired."""
    records = sorted(
        (one for one in result.images if one.id and _view(one) == view), key=lambda r: not r.paired
    )
    ids = [record.id for record in records]
    marked = [location.image_id for finding in findings(result) for location in finding.locations]
    return next((name for name in [*marked, *ids] if name in ids), "")


def _view(record: pb.ImageRecord) -> str:
    return "-".join(record.id.split("-")[:2])


def _close_ups(page: PIL.Image.Image, box: _Box, result: pb.StudyResult, sources: Sources) -> None:
    """Name the strongest findings, each over its first two images."""
    pictured, top = statements.strongest(result, _CLOSE_UPS), box.top
    for serial, finding in pictured:
        title = f"{serial}: {words.finding(finding)}; score {words.score(finding.score)}"
        lines = list(_wrapped(statements.plain(title), YELLOW, 16, box.width, 3))
        _write(page, lines, box.left, top)
        top += _height(lines)
        locations = sorted(finding.locations[:2], key=lambda one: one.image_id)
        room = box.height // len(pictured) - _height(lines)
        beside, stacked = min(box.width // len(locations), room), min(box.width, room // len(locations))
        step = max(beside, stacked)
        for index, location in enumerate(locations):
            at = (box.left + index * step, top) if beside > stacked else (box.left, top + index * step)
            if display := sources.display(location.image_id):
                page.paste(_close_up(result, location, matched([display])[0], step - 8), at)
        top += step if beside > stacked else step * len(locations)


def _close_up(result: pb.StudyResult, location: pb.Location, display: Display, side: int) -> PIL.Image.Image:
    ring = ring_round(location, display)
    field_mm = max(1.25 * float(np.ptp(ring, axis=0).max()), _LEAST_FIELD_MM)
    corner = (ring.min(axis=0) + ring.max(axis=0) - field_mm) / 2
    cell = _cell(result, location.image_id, display, corner, side / field_mm, (side, side))
    ImageDraw.Draw(cell).text((4, 2), location.image_id, WHITE, font(14), stroke_width=2, stroke_fill="black")
    return cell


def _cell(
    result: pb.StudyResult,
    image_id: str,
    display: Display,
    corner_mm: NDArray[np.float64],
    scale: float,
    size: tuple[int, int],
    *,
    numbered: bool = False,
) -> PIL.Image.Image:
    """Draw part of a breast with its findings, from a corner on, at `scale` pixels a millimetre."""
    mirrored, extent_mm = image_id.startswith("R"), np.array(display.breast.extent_mm[::-1])
    columns, rows = np.maximum(np.rint(extent_mm * scale), 1).astype(int).tolist()
    if rows < len(display.pixels):
        display = replace(display, pixels=shrunk(display.pixels, rows, columns))
    steps = extent_mm * scale / display.pixels.shape[::-1]
    placed = np.column_stack([np.diag(steps), (steps - 1) / 2 - corner_mm * scale])
    grey = cv2.warpAffine(display.cut_out(), placed, size, flags=cv2.INTER_LINEAR)
    picture = cv2.cvtColor(cv2.flip(grey, 1) if mirrored else grey, cv2.COLOR_GRAY2RGB)
    rings = []
    for serial, finding in statements.strongest(result, statements.MOST_FINDINGS):
        for location in (one for one in finding.locations if one.image_id == image_id):
            ring = (ring_round(location, display) - corner_mm) * scale - 0.5
            if mirrored:
                ring[:, 0] = size[0] - 1 - ring[:, 0]
            cv2.polylines(picture, [np.rint(16 * ring).astype(np.int32)], True, YELLOW, 1, cv2.LINE_AA, 4)
            rings.append((serial, ring))
    cell = PIL.Image.fromarray(picture)
    for serial, ring in rings if numbered else ():
        x, y = ring[ring[:, 1].argmin()].tolist()
        at = (min(max(x, 14), size[0] - 14), y - 13 if y > 30 else float(ring[:, 1].max()) + 13)
        ImageDraw.Draw(cell).text(
            at, str(serial), YELLOW, font(22), "mm", stroke_width=2, stroke_fill="black"
        )
    return cell


def _wrapped(text: str, colour: Colour, size: int, width: int, most: int) -> Iterable[_Line]:
    sample = text[:400] or " "
    # Some lines have wider letters than the average.
    letters = int(0.95 * width * len(sample) / font(size).getlength(sample))
    lines = textwrap.wrap(text, letters, max_lines=most, placeholder=" ... (see the reports)")
    return [_Line(line, colour, size) for line in lines]


def _height(lines: Sequence[_Line]) -> int:
    return sum(round(1.3 * line.size) for line in lines)


def _write(page: PIL.Image.Image, lines: Sequence[_Line], left: int, top: int) -> None:
    for index, line in enumerate(lines):
        ImageDraw.Draw(page).text(
            (left, top + _height(lines[:index])), line.text, line.colour, font(line.size)
        )
