"""The codes that both structured reports use (PS3.16)."""

from pydicom.sr.coding import Code

from bilatera.inference.signatures import Stage
from bilatera.v1 import result_pb2 as pb

_DENSITY = Code("129793001", "SCT", "Mammography breast density")

FINDINGS = {
    Stage.OCCULT: _DENSITY,
    Stage.ANOMALY: _DENSITY,
    Stage.LESION: _DENSITY,
    Stage.LYMPH_NODE: Code("127189005", "SCT", "Axillary adenopathy"),
}
BREASTS = {
    pb.SIDE_LEFT: Code("80248007", "SCT", "Left breast"),
    pb.SIDE_RIGHT: Code("73056007", "SCT", "Right breast"),
}
VIEWS = {
    pb.VIEW_CC: Code("399162004", "SCT", "cranio-caudal"),
    pb.VIEW_MLO: Code("399368009", "SCT", "medio-lateral oblique"),
}


def point(mark: pb.Mark) -> list[float]:
    """A SCOORD gives the column first, and counts from the corner of the first pixel (PS3.3 C.18.6)."""
    return [mark.column + 0.5, mark.row + 0.5]
