"""A generated woman: four views, with a mass in the left breast and an enlarged node in its axilla."""

import cv2
import numpy as np

from bilatera.imaging.types import Image, Side, View

FIELD_MM = (240.0, 192.0)
MASS_MM = {View.CC: (98.0, 58.0), View.MLO: (128.0, 66.0)}
"""The mass's centre: down from the top, and out from the chest wall."""
NODE_MM = (36.0, 22.0)
NIPPLE_MM = {View.CC: (120.0, 112.0), View.MLO: (152.0, 116.0)}

_DRAWN_AT_MM = 0.4


def phantom_view(
    side: Side, view: View, shape: tuple[int, int], *, seed: int = 0, findings: bool = True
) -> Image:
    """Draw one view in 0..1 over `FIELD_MM`. A right breast's chest wall is on the right, as displayed."""
    down, out = (
        np.mgrid[: round(FIELD_MM[0] / _DRAWN_AT_MM), : round(FIELD_MM[1] / _DRAWN_AT_MM)] + 0.5
    ) * _DRAWN_AT_MM
    mlo = view is View.MLO
    both_sides = np.random.default_rng([seed, mlo])
    this_side = np.random.default_rng([seed, mlo, side is Side.LEFT, 1])

    def texture(grain_mm: float, shared: float = 0.0) -> Image:
        noise = shared * both_sides.normal(size=down.shape) + (1 - shared) * this_side.normal(size=down.shape)
        smooth = cv2.GaussianBlur(noise.astype(np.float32), (0, 0), grain_mm / _DRAWN_AT_MM)
        return np.asarray(smooth / smooth.std())

    def ball(centre: tuple[float, float], radius_mm: float | Image) -> Image:
        return np.asarray(
            np.sqrt(np.maximum(1 - (np.hypot(down - centre[0], out - centre[1]) / radius_mm) ** 2, 0))
        )

    if mlo:
        body = np.hypot((down - 140) / 72, (out - 30) / 86) < 1
        body |= (down < 140) & (out < 52 + 50 * (down / 110) ** 2) & (out < 108)
    else:
        body = np.hypot((down - 120) / 84, out / 111) < 1
    body = cv2.GaussianBlur(body.astype(np.float32), (0, 0), 4 / _DRAWN_AT_MM) > 0.5
    nipple = NIPPLE_MM[view]
    body |= ball(nipple, 5) > 0
    depth_mm = cv2.distanceTransform(body.astype(np.uint8), cv2.DIST_L2, 5) * _DRAWN_AT_MM

    gland = np.exp(-(((down - nipple[0] + 10 * mlo) / 46) ** 2) - ((out - 68) / 36) ** 2)
    gland *= np.clip(1 + 0.25 * texture(7, shared=0.8) + 0.2 * texture(2) + 0.2 * texture(0.8), 0, None)
    strands = sum(np.exp(-((texture(grain) / 0.09) ** 2)) for grain in (2.5, 5))
    image = 0.24 + 0.25 * gland + 0.035 * strands + 0.012 * texture(0.5)
    if mlo:
        image += 0.24 * np.clip((1 - down / 135 - out / 50) * 9, 0, 1)
    if findings and side is Side.LEFT:
        angle = np.arctan2(down - MASS_MM[view][0], out - MASS_MM[view][1])
        image += 0.34 * ball(MASS_MM[view], 9 + 1.1 * np.sin(3 * angle) + 0.8 * np.cos(7 * angle))
        image += (
            0.14
            * ball(MASS_MM[view], 20) ** 2
            * np.maximum(np.sin(11 * angle + 2 * np.sin(3 * angle)), 0) ** 6
        )
        image += 0.3 * mlo * ball(NODE_MM, 9)
    image = image * (0.55 + 0.45 * np.minimum(depth_mm / 14, 1)) * body

    sized = cv2.resize(image.astype(np.float32), shape[::-1], interpolation=cv2.INTER_LINEAR)
    return np.asarray(np.clip(sized[:, ::-1] if side is Side.RIGHT else sized, 0, 1), dtype=np.float32)
