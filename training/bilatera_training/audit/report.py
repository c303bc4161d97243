"""Writes an audit's tables and pictures, as one HTML page and as JSON."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from bilatera import RESEARCH_NOTICE, __version__
from bilatera.atomic import write_atomically
from bilatera.report.pages import TEMPLATES
from bilatera_training.evaluation.statistics import Estimate

Cell = Estimate | bool | int | float | str | None
Row = dict[str, Cell]


class Picture(BaseModel):
    caption: str
    uri: str

    @classmethod
    def of(cls, caption: str, pixels: NDArray[Any]) -> "Picture":
        return cls(caption=caption, uri=png_uri(pixels))


class Section(BaseModel):
    title: str
    method: str = ""
    rows: list[Row] = []
    pictures: list[Picture] = Field(default=[], exclude=True)


class Audit(BaseModel):
    format_version: Literal[1] = 1
    notice: str = RESEARCH_NOTICE
    software_version: str = __version__
    name: str
    subject: str
    sections: list[Section]


def text(cell: Cell) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return f"{cell:.3f}" if isinstance(cell, Estimate | float) else "" if cell is None else str(cell)


def png_uri(pixels: NDArray[Any]) -> str:
    """Encode grey or BGR pixels in 0..1 as a PNG data URI."""
    encoded = cv2.imencode(".png", np.rint(np.clip(pixels, 0, 1) * 255).astype(np.uint8))[1]
    return f"data:image/png;base64,{base64.b64encode(encoded.tobytes()).decode()}"


def stretched(pixels: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((pixels - pixels.min()) / (np.ptp(pixels) or 1))


def tiled(pictures: Sequence[NDArray[Any]], *, across: int = 8) -> NDArray[Any]:
    """Lay pictures of one size out in rows."""
    filled = [*pictures, *[np.zeros_like(pictures[0])] * (-len(pictures) % min(across, len(pictures)))]
    return np.vstack([np.hstack(filled[start : start + across]) for start in range(0, len(filled), across)])


assert TEMPLATES.loader
PAGES = TEMPLATES.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("bilatera_training.audit"), TEMPLATES.loader])
)


def write_audit(audit: Audit, out: Path) -> Path:
    """Write the audit's JSON and HTML, and return the page's path."""
    page = out / f"{audit.name}.html"
    write_atomically(page.with_suffix(".json"), audit.model_dump_json(indent=1).encode())
    write_atomically(page, PAGES.get_template("audit.html").render(audit=audit, text=text).encode())
    return page
