"""Where a file's bytes are: on disk, or inside a zip. Nothing is ever unpacked to disk."""

import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from bilatera.errors import InputError

# zipfile raises RuntimeError for an encrypted member, and its subclass for an unknown compression.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    RuntimeError,
    UnicodeError,
)


@dataclass(frozen=True)
class Source:
    path: Path
    members: tuple[str, ...] = ()
    """The name inside the zip at `path`, then inside that member, and so on."""
    size: int = 0
    modified: float = 0.0
    alias: str | None = None
    """Stands in for the file's name. It is empty for an upload, whose name the service does not keep."""

    @classmethod
    def of(cls, path: Path) -> "Source":
        stat = path.stat()
        return cls(path, size=stat.st_size, modified=stat.st_mtime)

    @property
    def name(self) -> str:
        """The name without its folders. It may name the patient, so it counts as an identifier."""
        return PurePosixPath(str(self) if self.alias is None else self.alias).name

    def __str__(self) -> str:
        return os.fsencode("/".join([self.path.as_posix(), *self.members])).decode(errors="replace")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with damaged_zip_as_input_error(), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.path.open("rb"))
            for member in self.members:
                file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(member))
            yield file


@contextmanager
def damaged_zip_as_input_error() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise InputError("the zip is damaged or encrypted; pack it again without a password") from error
