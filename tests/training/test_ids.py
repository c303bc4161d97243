"""One woman's id, spelled as a spreadsheet or a keyboard leaves it, never makes two women."""

import pytest

from bilatera.errors import InputError
from bilatera_training.data.manifest import read_manifest
from bilatera_training.data.record import Record

HEADER = "dataset;woman;scanner;side;view;path;row_spacing;column_spacing;label;implant;masses;split"
SPELLINGS = ["10,017", "10.017", "\u200e10017", "\uff11\uff10\uff10\uff11\uff17"]


def manifest(folder, **women):
    rows = [f"site;{woman};a;L;CC;a.png;0.1;0.1;normal;0;;{split}" for split, woman in women.items()]
    (folder / "m.csv").write_bytes("\n".join([HEADER, *rows]).encode())
    return read_manifest(folder / "m.csv")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_two_spellings_cannot_lie_in_two_splits(tmp_path, spelling):
    with pytest.raises(InputError, match="may be woman 10017 of site; spell her one way"):
        manifest(tmp_path, train="10017", test=spelling)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_record_knows_a_woman_by_another_spelling(tmp_path, spelling):
    examples = manifest(tmp_path, test=spelling, validation="10018")
    assert Record(women={"site": ["10017"]}).used(examples, ()) == {examples[0].woman_key}
