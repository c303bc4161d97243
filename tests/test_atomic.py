import errno
import os

import pytest

from bilatera.atomic import move_atomically, write_atomically


def test_a_write_that_breaks_off_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    write_atomically(tmp_path / "result.json", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_atomically(tmp_path / "result.json", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("result.json", b"old")]


def test_a_moved_file_is_synced_before_it_gets_its_name(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_bytes(b"image")
    target, synced = tmp_path / "store/image", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_size, target.exists())))
    move_atomically(source, target)
    assert (synced, target.read_bytes(), source.exists()) == ([(5, False)], b"image", False)


def test_a_file_is_moved_to_another_file_system(tmp_path, monkeypatch):
    def rename(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    (source := tmp_path / "source").write_bytes(b"image")
    monkeypatch.setattr(os, "rename", rename)
    move_atomically(source, tmp_path / "image")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("image", b"image")]
