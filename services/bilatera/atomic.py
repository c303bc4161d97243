"""Files that are either whole or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` in one step, so that neither a reader nor a crash meets half a file.

    Only its owner can read a `private` file.
    """
    with _draft_of(path) as draft:
        draft.touch(0o600 if private else 0o666)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def move_atomically(source: Path, path: Path) -> None:
    """As `write_atomically`, from a file that is given up. Within one file system, nothing is copied."""
    with _draft_of(path) as draft:
        shutil.move(source, draft, copy_function=shutil.copyfile)
        sync(draft)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync(*paths: Path) -> None:
    """Put files, or the names in folders, on disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
