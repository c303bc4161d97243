"""Encodes a report's pictures within a number of bytes.

Each breast goes in whole as an overview. Round its marks, tiles of the stored pixels lie over that.
"""

import base64
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from bilatera.imaging.display import OVERVIEW_MM, Display, shrunk, upright
from bilatera.imaging.types import Image, Side
from bilatera.report.panels import Ring
from bilatera.study.screening import Layer, Screening

TILE = 128
"""Pixels along a tile's side."""

_OVERVIEW_PIXELS = 5_000_000
_OVERVIEW_SHARES = (0.25, 0.85)
"""The least and the most of the room that the overviews and layers may take."""
_BYTES_A_PIXEL = 0.35
"""Of a noisy mammogram, as base64."""
_MAP_MM = 1.0
_SURROUNDINGS_MM = 25.0
"""How far from a mark's centre the full resolution reaches, if there is room."""
_TILE_QUALITIES = (90, 75, 55, 35, 20)
_TILE_OVERHEAD = 40
_TRIAL_TILES = 40
_QUANTILES = (0, 2, 10, 25, 50, 75, 90, 96, 99, 99.7, 100)


class Tile(NamedTuple):
    image_id: str
    row: int
    column: int


@dataclass(frozen=True)
class Pictures:
    json: str
    """By image id: its overview, tiles and layers, as base64 JPEG."""
    overviews: dict[str, MatLike]


def pictures(screening: Screening, rings: Sequence[Ring], room: int) -> Pictures:
    """Findings come first, then candidates, then what lies round them. `room` bounds the JSON's length."""
    displays = screening.displays
    marked = [ring for ring in rings if ring.kind in ("finding", "candidate")]
    # The overviews leave what the marks' tiles are likely to need.
    needed = len(_under(marked, displays)) * TILE**2 * _BYTES_A_PIXEL
    allowed = float(np.clip(room - needed, *np.multiply(_OVERVIEW_SHARES, room)))
    area_mm2 = sum(math.prod(display.breast.extent_mm) for display in displays.values())
    spacing_mm = max(OVERVIEW_MM, math.sqrt(area_mm2 / min(_OVERVIEW_PIXELS, allowed / _BYTES_A_PIXEL)))
    for coarser in (1, 1.4, 2, 3, 5, 10, 20):
        reduced = {name: display.reduced(spacing_mm * coarser) for name, display in displays.items()}
        overviews = {name: display.cut_out() for name, display in reduced.items()}
        entries = {name: _entry(overviews[name], reduced[name], displays[name]) for name in displays}
        # In a study of a hundred images, the headers of the maps alone would fill the room.
        for layer in screening.layers if coarser < 10 else ():
            entries[layer.image_id]["layers"][layer.name] = _layer(layer, reduced[layer.image_id], coarser)
        if (used := len(json.dumps(entries))) <= allowed:
            break
    finer = {name: display for name, display in displays.items() if display.full and not reduced[name].full}
    tiled = [ring for ring in marked if ring.image_id in finer]
    tiles = dict(_tiles(tiled, finer, room - used))
    for tile, content in tiles.items():
        entries[tile.image_id]["tiles"][f"{tile.row},{tile.column}"] = content
    for tile in set(_under(tiled, displays)) - tiles.keys():
        entries[tile.image_id]["cut"] = True
    return Pictures(json.dumps(entries), overviews)


def jpeg(picture: MatLike, quality: int) -> bytes:
    return cv2.imencode(".jpeg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _text(picture: MatLike, quality: int) -> str:
    return base64.b64encode(jpeg(picture, quality)).decode()


def _entry(overview: MatLike, reduced: Display, display: Display) -> dict[str, Any]:
    return {
        "overview": _text(overview, 93 if reduced.full else 85),
        "full": reduced.full,
        "shape": display.pixels.shape[::-1],
        "tile": TILE,
        "tiles": {},
        "cut": False,
        "layers": {},
    }


def _tiles(rings: Sequence[Ring], displays: Mapping[str, Display], room: int) -> Iterator[tuple[Tile, str]]:
    """Encode the tiles that fit, at the best quality at which all of the findings do."""

    @cache
    def encoded(tile: Tile, quality: int) -> str:
        return _text(displays[tile.image_id].cut_out(tile.row * TILE, tile.column * TILE, TILE), quality)

    def fit(tiles: Sequence[Tile], quality: int) -> bool:
        sample = tiles[:: math.ceil(len(tiles) / _TRIAL_TILES)]
        mean = sum(len(encoded(tile, quality)) + _TILE_OVERHEAD for tile in sample) / len(sample)
        return mean * len(tiles) < 0.9 * room

    of_findings = _under([ring for ring in rings if ring.kind == "finding"], displays)
    of_candidates = _under([ring for ring in rings if ring.kind != "finding"], displays)
    best, *lower = _TILE_QUALITIES
    needed = list(dict.fromkeys(of_findings + of_candidates))
    # A candidate is worth some of a finding's quality, but not most of it.
    trials = [(needed, best), *((needed, q) for q in lower[:2]), *((of_findings, q) for q in lower[1:])]
    quality = next((q for tiles, q in trials if not tiles or fit(tiles, q)), lower[-1])
    around = _under([*rings, *_mirrored(rings, displays)], displays, _SURROUNDINGS_MM)
    for tile in dict.fromkeys(needed + around):
        content = encoded(tile, quality)
        if (room := room - len(content) - _TILE_OVERHEAD) < 0:
            return
        yield tile, content


def _mirrored(rings: Sequence[Ring], displays: Mapping[str, Display]) -> Iterator[Ring]:
    """The same places in the other breast, which would look smoother than they are beside a sharp finding."""
    for ring in rings:
        side, view, *_ = ring.image_id.split("-")
        if (other := f"{Side(side).other}-{view}") in displays:
            lower = displays[other].breast.middle_mm - displays[ring.image_id].breast.middle_mm
            yield replace(ring, image_id=other, corners=ring.corners + np.array([0, lower]))


def _under(rings: Sequence[Ring], displays: Mapping[str, Display], reach_mm: float = 0) -> list[Tile]:
    """The tiles under the rings' boxes, or within reach of their centres; the nearest to a centre first."""
    nearest: dict[Tile, float] = {}
    for ring in rings:
        display = displays[ring.image_id]
        shape = np.array(display.pixels.shape[::-1])
        tile_mm = TILE * np.array(display.breast.extent_mm[::-1]) / shape
        low, high = ring.corners.min(axis=0), ring.corners.max(axis=0)
        centre = (low + high) / 2
        ends = np.array([np.minimum(low, centre - reach_mm), np.maximum(high, centre + reach_mm)]) // tile_mm
        (left, top), (right, bottom) = ends.clip(0, (shape - 1) // TILE).astype(int).tolist()
        (x, y), (width, height) = centre.tolist(), tile_mm.tolist()
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                away_mm = max(abs((column + 0.5) * width - x), abs((row + 0.5) * height - y))
                tile = Tile(ring.image_id, row, column)
                nearest[tile] = min(away_mm, nearest.get(tile, math.inf))
    return sorted(nearest, key=nearest.__getitem__)


def _layer(layer: Layer, display: Display, coarser: float) -> dict[str, Any]:
    """A layer, and the left, top, width and height that it covers. An added model's may lie any way round."""
    canvas, kind = layer.frame.canvas, layer.picture
    edges = np.array([[-0.5, canvas.columns - 0.5], [-0.5, canvas.rows - 0.5], [1, 1]])
    mm_from_canvas = display.mm_from_stored @ layer.frame.stored_from_canvas
    (left, right), (top, bottom), _ = np.sort(mm_from_canvas @ edges)
    gain, zero = (1.3 * 255, 127.5) if kind and kind.signed else (255, 0)
    values = _dimming(layer, display) if kind and kind.retouched else layer.values
    grey = cv2.addWeighted(values, gain, values, 0, zero, dtype=cv2.CV_8U)
    if zero:
        grey[layer.values == 0] = 0
    share = canvas.spacing_mm / (coarser * (canvas.spacing_mm if kind else _MAP_MM))
    if (rows := max(round(canvas.rows * share), 1)) < len(grey):
        grey = shrunk(grey, rows, max(round(canvas.columns * share), 1))
    grey = upright(grey, mm_from_canvas)
    if kind and kind.simulated and not kind.signed:
        grey = _stamped(grey, mirrored=layer.image_id.startswith("R"))
    box = [round(float(mm), 2) for mm in (left, top, right - left, bottom - top)]
    return {"picture": _text(grey, 85), "box": box}


def _dimming(layer: Layer, display: Display) -> Image:
    """What to multiply the displayed greys by, to dim them as the layer dims its frame.

    A frame has a grey scale of its own. Both scales rise with density, so equal quantiles pair them.
    """
    frame, tissue = layer.frame, display.reduced(layer.frame.canvas.spacing_mm).cut_out()
    levels = np.percentile(frame.pixels[frame.mask], _QUANTILES)
    greys = np.percentile(np.append(tissue[tissue > 0], 1), _QUANTILES)
    dimmed, factors = layer.values < frame.pixels - 1e-3, np.ones_like(frame.pixels)
    after, before = (np.interp(one[dimmed], levels, greys) for one in (layer.values, frame.pixels))
    factors[dimmed] = after / before
    return factors


def _stamped(grey: MatLike, *, mirrored: bool) -> MatLike:
    """Write the word into the pixels, so that it stays when the picture is copied out of the page."""
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    word = np.zeros((20, 100), np.uint8)
    cv2.putText(word, "SIMULATED", (6, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,), 1)
    word = word[:, ::-1] if mirrored else word
    for row in range(len(grey) // 8, len(grey), max(len(grey) // 4, 1)):
        part = picture[row : row + word.shape[0], : word.shape[1]]
        part[word[: part.shape[0], : part.shape[1]] > 100] = (0, 220, 255)
    return picture
