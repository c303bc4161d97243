"""Which pixels are breast, and on which side the chest wall is.

Every threshold is relative to the image's own background and tissue, and every size is in
millimetres, so film, windowed and unwindowed images take the same path.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from bilatera.errors import InputError
from bilatera.imaging.borders import without_bars, without_padding
from bilatera.imaging.percentiles import percentile
from bilatera.imaging.types import Image, Mask

MASK_SPACING_MM = 0.5

_NARROWEST_BREAST_MM = 11.0
_SHORTEST_BREAST_MM = 50.0
_WIDEST_TAPE_MM = 22.0
_LONGEST_NIPPLE_MM = 14.0
_WIDEST_RIM_MM = 6.0
_WIDEST_FAT_UNDER_SKIN_MM = 10.0
_WIDEST_BLACK_FAT_MM = 13.0
_NARROWEST_NECK_MM = 15.0
_END_MM = 6.0
# Blur and compression light the air this far from the skin.
_HALO_MM = 2.0
# The skin line's threshold, as a share of the way from air to typical tissue.
_SKIN, _FAINTEST_SKIN = 0.04, 0.004
_BLACK, _FAINTEST_STRAND, _TEXTURED = 2e-4, 0.02, 0.03
_LABEL = 0.95
_LEAST_LOSS = 0.002
_PLAINLY_TALLER = 1.6


def breast_mask(image: Image) -> tuple[Mask, bool]:
    """Segment an image at `MASK_SPACING_MM`. Return the mask, and whether the chest wall is on the right."""
    image = _without_glare(image)
    low, high = percentile(image, (1, 99))
    if high - low <= 1e-5 * abs(high):
        raise InputError("the image is blank; export it again")
    levels = ((image - low) / (high - low)).astype(np.float32)
    smooth, local_range, bright = _texture(levels)
    _check_polarity(local_range, bright)
    if not np.array_equal(cleared := without_bars(without_padding(levels)), levels):
        smooth, local_range, bright = _texture(levels := cleared)
    tissue = float(percentile(smooth[_thickest(bright)], 50))
    roughness = local_range / np.float32(tissue)
    background = _background(smooth, roughness, tissue)
    above = (levels - background) / max(tissue - background, 1e-6)

    body = _thickest(_filled(_opened(above > _skin_level(above, roughness), 1.5)))
    on_right, wall = _chest_wall(body, np.clip(above, 0, 1))
    mask = np.zeros_like(body)
    _from_wall(mask, on_right, wall)[:] = _trimmed(_from_wall(body, on_right, wall))
    # Only a window that cuts off the air, unlike a film's fog, can cut off fat with it.
    if background < _BLACK * tissue:
        strands = (smooth > _FAINTEST_STRAND * tissue) & (roughness > _TEXTURED)
        mask, on_right = _with_black_fat(mask, strands, levels) or (mask, on_right)
    _check(mask, roughness)
    return mask, on_right


def eroded(mask: Mask, distance_mm: float) -> Mask:
    """The pixels of a mask at `MASK_SPACING_MM` that lie deeper than a distance."""
    return _depth(mask) > distance_mm


def _without_glare(image: Image) -> Image:
    """Clip pixels far brighter than any tissue, such as a label's, which would set every threshold."""
    levels = image - image.min()
    below = levels[levels < 0.99 * levels.max()]
    ceiling = 1.5 * float(percentile(below, 99.5)) if below.size else 0
    return np.minimum(image, image.min() + ceiling) if ceiling else image


def _texture(levels: Image) -> tuple[Image, Image, Mask]:
    """The smoothed levels, their range within 2 mm (a morphological gradient), and their bright part."""
    smooth = np.asarray(cv2.GaussianBlur(levels, (0, 0), 1.0), dtype=np.float32)
    local_range = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    return smooth, np.asarray(local_range, np.float32), smooth > _otsu(smooth)


def _check_polarity(roughness: Image, bright: Mask) -> None:
    """Refuse a negative image. Air is the flattest part of a mammogram, and must be the dark part."""
    if bright.any() and not bright.all():
        bright_roughness, dark_roughness = (percentile(roughness[part], 15) for part in (bright, ~bright))
        if dark_roughness > 2 * bright_roughness + 0.001:
            raise InputError("the image is a negative; export it with tissue bright on a dark background")


def _otsu(levels: Image) -> float:
    grey = (np.clip(levels, 0, 1) * 255).astype(np.uint8)
    return cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)[0] / 255


def _background(smooth: Image, roughness: Image, tissue: float) -> float:
    """Estimate the grey level of air, which is dark and flat. On a film it is the fog, not the padding."""
    dark = smooth < 0.4 * tissue
    if not dark.any():
        return 0.0
    # In an image cropped to the breast, most of what is dark is fat.
    air = dark & (roughness <= max(float(percentile(roughness[dark], 5)), 0.012))
    # A narrow film has far more padding than fog, so empty columns are left out of the count.
    on_film = air & (np.mean(smooth > 1e-3, axis=0) > 0.05)
    return float(percentile(smooth[on_film if on_film.mean() > 0.002 else air], 90))


def _skin_level(above: Image, roughness: Image) -> float:
    """The level from which a pixel is breast: `_SKIN`, or a quarter of the fat's where that is lower.

    Some processing shows fat nearly as black as air. Unlike air and a film's fog, it still has texture.
    """
    fat = above[eroded(_filled_gaps(above > _FAINTEST_SKIN), 6) & (roughness > _TEXTURED)]
    return float(np.clip(percentile(fat, 15) / 4, _FAINTEST_SKIN, _SKIN)) if fat.size else _SKIN


def _filled_gaps(mask: Mask) -> Mask:
    """Close the dark halos that edge enhancement leaves."""
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) > 0)


def _chest_wall(body: Mask, weights: Image) -> tuple[bool, int]:
    """Return whether the chest wall is on the right, and how many columns lie behind it."""
    # A crooked border can reach all around the image, so only the thick part says where the breast is.
    radius_mm = min(_WIDEST_TAPE_MM / 2, float(_depth(body).max()) / 3)
    core = _thickest(_opened(np.pad(body, 1), radius_mm))[1:-1, 1:-1]
    columns, near = np.flatnonzero(core.any(axis=0)), _pixels(_END_MM)
    ends = columns[:near], columns[-near:]
    # The chest wall is the tall, straight end; the nipple's end tapers.
    left, right = (float(core[:, end].sum()) for end in ends)
    # Brightness decides only a close case, since thick skin can outweigh dark fat.
    if max(left, right) < _PLAINLY_TALLER * min(left, right):
        left, right = (float(weights[:, end].sum(where=core[:, end])) for end in ends)
    return right > left, int(body.shape[1] - 1 - columns[-1] if right > left else columns[0])


def _from_wall(mask: Mask, on_right: bool, wall: int) -> Mask:
    """A view of the mask with the chest wall at column 0."""
    return (mask[:, ::-1] if on_right else mask)[:, wall:]


def _with_black_fat(mask: Mask, strands: Mask, levels: Image) -> tuple[Mask, bool] | None:
    """Mend a mask that stops at fat as black as air, by joining the strands that run through that fat.

    Return the whole breast and its chest wall's side, or None where the mask lacks nothing.
    """
    distance_mm = _depth(~mask)
    beyond_rim, least = distance_mm > _HALO_MM, _LEAST_LOSS * np.count_nonzero(mask)
    if np.count_nonzero(strands & beyond_rim & (distance_mm < 4 * _HALO_MM)) <= least / 2:
        return None
    labels = _depth(~(beyond_rim & (levels > _LABEL))) <= _HALO_MM
    joined = _filled(_holding(_closed(mask | strands & ~labels, _WIDEST_BLACK_FAT_MM / 2), mask))
    # A fold of abdomen or the other breast hangs on by a narrow neck.
    solid = _thickest(_opened(joined, _NARROWEST_NECK_MM / 2))
    body = _holding(eroded(joined & (_depth(~solid) <= 2 * _HALO_MM), MASK_SPACING_MM) | mask, mask)

    on_right, wall = _chest_wall(_spanned(body), np.ones_like(levels))
    # The halo behind a padded chest wall is no tissue.
    if 0 < (halo := int(_from_wall(mask, on_right, wall).any(axis=0).argmax())) <= _pixels(2 * _HALO_MM):
        wall += halo
    front, near = _from_wall(body, on_right, wall), _pixels(_END_MM / 2)
    front[:, :near] = _spanned(front[:, : 2 * near].max(axis=1, keepdims=True))
    whole = np.zeros_like(mask)
    _from_wall(whole, on_right, wall)[:] = _trimmed(front | _holes(front))
    return (whole, on_right) if np.count_nonzero(whole & beyond_rim & strands) > least else None


def _spanned(mask: Mask) -> Mask:
    """Fill each column between its first and its last pixel."""
    return np.asarray(np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1])


def _trimmed(body: Mask) -> Mask:
    """Cut off labels and tape that touch a breast whose chest wall is at column 0."""
    width_mm = min(_WIDEST_TAPE_MM, float(_depth(body).max()))
    # Tape along the top or bottom edge must not gain width from what lies beyond the image.
    margin = _pixels(width_mm)
    padded = np.pad(np.pad(body, ((0, 0), (margin, 0)), mode="edge"), 1)
    core = _thickest(_opened(padded, width_mm / 2))[1:-1, margin + 1 : -1]
    reach = _distance(core, within=body)
    count, parts = _parts(body & (reach > 1))
    wall_distance = np.broadcast_to(np.arange(body.shape[1]) * MASK_SPACING_MM, body.shape)
    far = (reach > _LONGEST_NIPPLE_MM) & (wall_distance > _WIDEST_TAPE_MM)
    foreign = np.bincount(parts[far], minlength=count) > 0
    foreign[0] = False
    return _thickest(body & ~foreign.take(parts))


def _check(mask: Mask, roughness: Image) -> None:
    length_mm = np.count_nonzero(mask.any(axis=1)) * MASK_SPACING_MM
    if _depth(mask).max() < _NARROWEST_BREAST_MM or length_mm < _SHORTEST_BREAST_MM:
        raise InputError("no breast is visible in the image; check the image and its pixel spacing")
    box_area = np.count_nonzero(mask.any(axis=0)) * np.count_nonzero(mask.any(axis=1))
    if np.count_nonzero(mask) > 0.975 * box_area or percentile(roughness[~mask], 10) > 0.06:
        raise InputError("no skin line is visible, so this is no whole view of a breast; check the image")
    upright, level = (_longer_end(mask.sum(axis=axis)) for axis in (0, 1))
    if level > 1.1 * upright:
        raise InputError("the chest wall is at the top or bottom; turn the image upright")


def _longer_end(lengths: NDArray[np.int_]) -> float:
    lengths, near = lengths[lengths > 0], _pixels(_END_MM)
    return float(max(lengths[:near].mean(), lengths[-near:].mean()))


def _pixels(length_mm: float) -> int:
    return round(length_mm / MASK_SPACING_MM)


def _depth(mask: Mask) -> Image:
    """Millimetres to the nearest pixel outside the mask; the image's edge does not count as outside."""
    return _distance(~mask, within=mask)


def _distance(to: Mask, *, within: Mask) -> Image:
    """Millimetres to a region that lies in or round a mask. Only the mask's box is measured, to save time."""
    left, top, width, height = cv2.boundingRect(within.view(np.uint8))
    box = np.s_[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2]
    distance = np.zeros(to.shape, np.float32)
    pixels = cv2.distanceTransform((~to[box]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    np.multiply(pixels, MASK_SPACING_MM, out=distance[box])
    return distance


def _opened(mask: Mask, radius_mm: float) -> Mask:
    return mask & (_distance(eroded(mask, radius_mm), within=mask) <= radius_mm + MASK_SPACING_MM)


def _closed(mask: Mask, radius_mm: float) -> Mask:
    margin = _pixels(radius_mm) + 1
    return ~_opened(~np.pad(mask, margin), radius_mm)[margin:-margin, margin:-margin]


def _holding(region: Mask, mask: Mask) -> Mask:
    """Keep the component of the region that holds the mask."""
    _, parts = _parts(region)
    return np.asarray(parts == parts.flat[mask.argmax()])


def _parts(mask: Mask, connectivity: int = 8) -> tuple[int, NDArray[np.int32]]:
    """Label the connected components. Return the number of labels, and each pixel's; 0 is background."""
    count, parts = cv2.connectedComponents(mask.astype(np.uint8), connectivity=connectivity)
    return count, np.asarray(parts, dtype=np.int32)


def _thickest(mask: Mask) -> Mask:
    """Keep the component that holds the widest disc. Labels, bars and tape can be long, but are thin."""
    if not mask.any():
        raise InputError("no breast is visible in the image; check the image and its pixel spacing")
    count, parts = _parts(mask)
    if count == 2:
        return mask
    deepest = np.argmax(_depth(np.pad(mask, 1))[1:-1, 1:-1])
    return np.asarray(parts == parts.flat[deepest])


def _filled(mask: Mask) -> Mask:
    """Fill the holes, but not the air that a spot paddle's thin rim encloses in front of the skin."""
    holes = _holes(mask)
    if holes.any() and (wide := eroded(holes, _WIDEST_FAT_UNDER_SKIN_MM / 2)).any():
        count, parts = _parts(holes, connectivity=4)
        enclosed = wide & ~_holes(_opened(mask, _WIDEST_RIM_MM / 2))
        # A window can make fat as black as air, so a hole with anything in it may hold a mass.
        not_empty = holes & (_depth(~_holes(holes)) <= MASK_SPACING_MM)
        kept = np.ones(count, bool)
        kept[parts[enclosed]], kept[parts[not_empty]] = False, True
        holes &= kept[parts]
    return mask | holes


def _holes(mask: Mask) -> Mask:
    """Find the mask's holes, also those open to the image's side, as dark fat at the chest wall is."""
    count, parts = _parts(~mask, connectivity=4)
    areas = np.bincount(parts.ravel(), minlength=count) * MASK_SPACING_MM**2
    air = np.zeros(count, dtype=bool)
    air[np.concatenate([parts[0], parts[-1]])] = True
    air[areas > 0.1 * mask.size * MASK_SPACING_MM**2] = True
    return ~mask & ~air.take(parts)
