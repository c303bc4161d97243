"""The codes that both structured reports use (PS3.16)."""

from pydicom.sr.coding import Code

from bilatera.v1 import result_pb2 as pb

BREASTS = {
    pb.SIDE_LEFT: Code("80248007", "SCT", "Left breast"),
    pb.SIDE_RIGHT: Code("73056007", "SCT", "Right breast"),
}
VIEWS = {
    pb.VIEW_CC: Code("399162004", "SCT", "cranio-caudal"),
    pb.VIEW_MLO: Code("399368009", "SCT", "medio-lateral oblique"),
}


def finding(stage: pb.StageDescription) -> Code:
    return Code(stage.code.value, stage.code.scheme, stage.code.meaning)


def point(place: pb.Location | pb.Point) -> list[float]:
    """A place for a SCOORD: the column first, counted from the first pixel's corner (PS3.3 C.18.6)."""
    return [place.column + 0.5, place.row + 0.5]


def outline(location: pb.Location) -> list[list[float]]:
    """An outline as a closed POLYLINE, which ends at its first point. Empty if there is none."""
    return [point(corner) for corner in (*location.outline, *location.outline[:1])]
