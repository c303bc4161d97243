"""Damage that must be named, and must not end a batch or pass in silence."""

import io
import os
import zipfile

import pytest

from bilatera.dicom.phantom import write_study
from bilatera.errors import InputError
from bilatera.intake.discover import find_studies
from tests.support import REFUSED, image, phantom, write_manifest


def test_a_zip_that_has_lost_its_list_of_files_is_refused(tmp_path):
    zipfile.ZipFile(empty := io.BytesIO(), "w").close()
    (tmp_path / "in.zip").write_bytes(b"PK\3\4" + bytes(200) + empty.getvalue())
    (study,) = find_studies([tmp_path]).studies
    assert "list of files is damaged" in study.refusal_reason


def test_a_nul_in_a_manifest_is_named_by_its_line(tmp_path):
    manifest = write_manifest(tmp_path / "list.csv", [["one", "L", "CC", "a\0.png", "0.4", "0.4"]])
    with pytest.raises(InputError, match="line 2: the text holds a NUL"):
        find_studies([manifest])


def test_a_file_past_the_limit_is_refused(tmp_path, screen):
    write_study({"large": phantom()["L-CC"]}, tmp_path)
    os.truncate(tmp_path / "large.dcm", (512 << 20) + 1)
    record = image(screen(tmp_path).result, "large.dcm")
    assert (record.use, "limit of 512 MiB" in record.reason) == (REFUSED, True)
