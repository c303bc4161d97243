"""Which breast a DICOM image shows, and from where (PS3.3 C.8.11.7)."""

import re
from dataclasses import dataclass

from pydicom.dataset import Dataset

from bilatera.dicom.dataset import code_string, holder, text, values
from bilatera.errors import InputError
from bilatera.imaging.types import Side, View

_SCHEMES = ("SCT", "SRT", "SNM3")
_VIEW_CODES = {"399162004": View.CC, "R-10242": View.CC, "399368009": View.MLO, "R-10226": View.MLO}
_IMPLANT_DISPLACED = {"399209000", "R-102D5"}
# Nipple in profile, anterior compression, infra-mammary fold and axillary tissue (CID 4015).
_SUPPLEMENTS = {
    *("442581004", "R-40AB3", "441752004", "P2-00161"),
    *("442593008", "R-40ABE", "442580003", "R-40AB2"),
}
_VIEW_POSITION = re.compile(r"(?P<side>[LR])?[ _-]?(?P<view>CC|MLO)[ _-]?(?P<displaced>ID)?")
_FUJIFILM_SPECIAL = re.compile(r"\b(SPOT|MAG\w*|ROLL\w*|CLEAVAGE|CV|TAN\w*|SPECIMEN|STEREO\w*)\b")


class NotScreened(InputError):
    """The file is sound, but is not something that screening reads."""


@dataclass(frozen=True)
class Projection:
    view: View
    implant_displaced: bool
    partial: bool


@dataclass(frozen=True)
class Orientation:
    """What PatientOrientation says of the stored pixels; the terms are those of `find_breast`."""

    transposed: bool = False
    upside_down: bool = False
    chest_wall_right: bool | None = None


def read_side(dataset: Dataset) -> Side:
    """Read the laterality. Raises `InputError` if no attribute states it, or if two disagree."""
    position = _VIEW_POSITION.fullmatch(code_string(dataset, "ViewPosition"))
    frame = holder(dataset, "FrameLaterality", "FrameAnatomySequence")
    stated = {
        "ImageLaterality (0020,0062)": code_string(dataset, "ImageLaterality"),
        "Laterality (0020,0060)": code_string(dataset, "Laterality"),
        "FrameLaterality (0020,9072)": code_string(frame, "FrameLaterality"),
    }
    if not any(stated.values()):
        raise InputError(f"no side in {' or '.join(stated)}; add one and send it again")
    stated["ViewPosition (0018,5101)"] = position["side"] if position else ""
    stated["(0018,1400)"] = "".join(re.findall(r"^([LR]) MAMMO", _fujifilm_menu(dataset)))
    sides = {tag: {"LEFT": "L", "RIGHT": "R"}.get(side, side) for tag, side in stated.items() if side}
    if set(sides.values()) not in ({"L"}, {"R"}):
        found = " and ".join(f"{tag} says {side}" for tag, side in sides.items())
        raise InputError(f"the side is unclear: {found}; correct it and send it again")
    return Side(next(iter(sides.values())))


def names_standard_view(dataset: Dataset) -> bool:
    return any(_code(item) in _VIEW_CODES for item in values(dataset, "ViewCodeSequence"))


def read_projection(dataset: Dataset) -> Projection:
    """Read the view and its modifiers. Raises `NotScreened` for anything but a standard view."""
    if _FUJIFILM_SPECIAL.search(menu := _fujifilm_menu(dataset)):
        raise NotScreened(f"a special view: AcquisitionDeviceProcessingDescription (0018,1400) is {menu}")
    coded = values(dataset, "ViewCodeSequence")[:1]
    position = code_string(dataset, "ViewPosition")
    named = _VIEW_POSITION.fullmatch(position)
    if coded and code_string(coded[0], "CodingSchemeDesignator") in _SCHEMES and _code(coded[0]):
        view = _VIEW_CODES.get(_code(coded[0]))
        if view is None:
            raise NotScreened(f"not a CC or MLO view: ViewCodeSequence (0054,0220) is {_described(coded[0])}")
        if position and (not named or named["view"] != view):
            raise InputError(
                f"ViewPosition (0018,5101) says {position} but ViewCodeSequence (0054,0220) says {view}; "
                "correct one and send it again"
            )
    elif position and not named:
        raise NotScreened(f"not a CC or MLO view: ViewPosition (0018,5101) is {position}")
    else:
        named = named or re.search(rf"\b{_VIEW_POSITION.pattern}\b", menu)
        if not named:
            raise InputError("no view in ViewCodeSequence (0054,0220) or ViewPosition (0018,5101); add one")
        view = View(named["view"])

    modifiers = [item for source in (*coded, dataset) for item in values(source, "ViewModifierCodeSequence")]
    for modifier in filter(_code, modifiers):
        if _code(modifier) not in _IMPLANT_DISPLACED | _SUPPLEMENTS:
            raise NotScreened(
                f"a special view: ViewModifierCodeSequence (0054,0222) has {_described(modifier)}"
            )
    codes = set(map(_code, modifiers))
    return Projection(
        view=view,
        implant_displaced=bool(
            codes & _IMPLANT_DISPLACED or (named and named["displaced"]) or re.search(r"\bID\b", menu)
        ),
        partial=bool(codes & _SUPPLEMENTS) or code_string(dataset, "PartialView") == "YES",
    )


def read_orientation(dataset: Dataset, side: Side, view: View) -> Orientation:
    """Read from PatientOrientation how the stored pixels are turned.

    In an upright image, a column runs towards the feet in an MLO view and towards the midline in a CC view.
    """
    directions = code_string(dataset, "PatientOrientation").split("\\")
    if len(directions) != 2 or not all(directions):
        return Orientation()
    transposed = directions[1][0] in "AP"
    along_row, along_column = directions[::-1] if transposed else directions
    if along_row[0] not in "AP" or along_column[0] in "AP":
        return Orientation()
    by_height = view is View.MLO and any(letter in along_column for letter in "HF")
    upside_down = "H" in along_column if by_height else side in along_column
    return Orientation(transposed, upside_down, chest_wall_right=along_row[0] == "P")


def _fujifilm_menu(dataset: Dataset) -> str:
    """Fujifilm's processing menu, such as "R MAMMOGRAPHY,CC". Its older readers name the view only there."""
    is_fujifilm = "FUJI" in code_string(dataset, "Manufacturer")
    return code_string(dataset, "AcquisitionDeviceProcessingDescription") if is_fujifilm else ""


def _code(item: Dataset) -> str:
    return code_string(item, "CodeValue")


def _described(item: Dataset) -> str:
    return f"{_code(item)} ({text(item, 'CodeMeaning')})"
