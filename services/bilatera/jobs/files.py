"""The file store, for images, maps and reports: a folder or an S3 bucket."""

import errno
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec

from bilatera.atomic import move_atomically, sync, write_atomically
from bilatera.errors import BilateraError, Outage, SetupError

_MARKER, _PROBES = "bilatera-store", "probes"
_S3_OPTIONS = {
    "use_listings_cache": False,
    "skip_instance_cache": True,
    "config_kwargs": {"connect_timeout": 5, "read_timeout": 60, "retries": {"max_attempts": 1}},
}


class StoreFull(Outage):
    def __init__(self) -> None:
        super().__init__("the file store's disk is full")


class LostFile(BilateraError):
    """The store is there, and the file is not."""


class FileStore:
    """Make it after any fork. Every method raises `Outage` while the store is unavailable.

    A marker file tells an unmounted volume or a wrong bucket, which is an outage, from a lost file.
    """

    def __init__(self, location: str) -> None:
        remote = location.startswith("s3://")
        try:
            self._files, self._root = fsspec.url_to_fs(location, **_S3_OPTIONS if remote else {})
        except ImportError as error:
            raise SetupError("an S3 store needs s3fs; install the extra `s3`") from error
        self.folder = None if remote else Path(self._root)

    def create(self) -> None:
        with self._reaching():
            if self.folder:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._put(_MARKER, b"Bilatera's file store. Move this file along with the rest.\n")

    def check(self) -> None:
        with self._reaching():
            self._files.cat_file(f"{self._root}/{_MARKER}")

    def check_writable(self, size: int = 1) -> None:
        """Write a file of this size, and leave none."""
        if self.folder:
            self.check()
            with self._reaching(), tempfile.TemporaryFile(dir=self.folder) as probe:
                probe.write(bytes(size))
        else:
            self.write(f"{_PROBES}/{secrets.token_hex(8)}", bytes(size))
            with suppress(Outage):  # A store that keeps what is deleted has its own alert.
                self.remove(_PROBES)

    def free_bytes(self) -> float:
        with self._reaching():
            return shutil.disk_usage(self.folder).free if self.folder else float("inf")

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all, and on disk when this returns."""
        self.check()
        with self._reaching():
            self._put(name, content)

    def take(self, name: str, source: Path) -> None:
        """As `write`, from a local file that the caller has no more use for."""
        self.check()
        with self._reaching():
            if self.folder:
                move_atomically(source, self.folder / name)
                _sync_folders(self.folder, name)
            else:
                self._put(name, source.read_bytes())

    def read(self, name: str) -> bytes:
        own_faults = (OSError,) if self.folder else (FileNotFoundError, PermissionError)
        # A second look, in case the store came back between the first one and the check.
        for _ in range(2):
            with self._reaching(), suppress(*own_faults):
                return bytes(self._files.cat_file(f"{self._root}/{name}"))
            self.check()
        raise LostFile(f"{name} is missing from the file store, or cannot be read")

    def remove(self, folder: str) -> None:
        """Remove a folder with all that it holds, or raise `Outage`."""
        # The sweep may be removing it too. What counts is the listing below.
        with self._reaching():
            if self.folder:
                shutil.rmtree(self.folder / folder, ignore_errors=True)
            else:
                self._remove_objects(f"{self._root}/{folder}")
        self.check()
        with self._reaching():
            left = self._listed(f"{self._root}/{folder}")
        if left:
            raise Outage("the file store keeps files that were removed; it must allow deleting")

    def _listed(self, path: str) -> list[str]:
        """The files under a path. Some S3 servers go on listing a folder that is empty."""
        found = self._files.find(path, detail=True)
        return [name for name, details in found.items() if details["type"] != "directory"]

    def _remove_objects(self, path: str) -> None:
        """Delete each object by itself, since s3fs drops the errors of a bulk deletion; and each version."""
        bucket, _, prefix = path.partition("/")
        for key in self._listed(path):
            with suppress(FileNotFoundError):
                self._files.rm_file(key)
        while versions := self._versions(bucket, f"{prefix}/"):
            for key, version in versions:
                self._files.call_s3("delete_object", Bucket=bucket, Key=key, VersionId=version)
            if versions == self._versions(bucket, f"{prefix}/"):
                raise PermissionError("the bucket keeps versions that were deleted")

    def _versions(self, bucket: str, prefix: str) -> list[tuple[str, str]]:
        """List what a bucket with versioning has kept of deleted objects."""
        try:
            page = self._files.call_s3("list_object_versions", Bucket=bucket, Prefix=prefix)
        except OSError:
            # Without the right to list versions, an object's own version tells whether any are kept.
            marker = f"{self._root}/{_MARKER}".partition("/")[2]
            if (
                self._files.call_s3("head_object", Bucket=bucket, Key=marker).get("VersionId", "null")
                != "null"
            ):
                raise
            return []
        kept = (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
        return [(one["Key"], one["VersionId"]) for one in kept]

    def _put(self, name: str, content: bytes) -> None:
        if not self.folder:
            self._files.pipe_file(f"{self._root}/{name}", content)
            return
        write_atomically(self.folder / name, content)
        _sync_folders(self.folder, name)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # S3 clients raise errors of several families.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFull from error
            if isinstance(error, PermissionError):
                raise Outage(
                    "the file store denies access; it must allow reading, writing and deleting"
                ) from error
            raise Outage(f"the file store is not available ({type(error).__name__})") from error


def _sync_folders(root: Path, name: str) -> None:
    sync(*(root / parent for parent in Path(name).parents))
