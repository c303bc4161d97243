"""The output folder of a batch.

A study's result.json is removed first and written last, so where it exists, the files beside it
are whole and belong to it. Only files that Bilatera names are ever removed: the folder may be the
one that holds the user's images.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import json_format

from bilatera.atomic import write_atomically
from bilatera.inference.signatures import Stage
from bilatera.intake.discover import SkippedFile
from bilatera.report.files import RESULT_FILE, pictorial_names, result_json
from bilatera.report.pages import index_page
from bilatera.report.tables import skipped_csv, summary_csv
from bilatera.v1 import result_pb2 as pb

INDEX_FILE, SUMMARY_FILE, SKIPPED_FILE = "index.html", "summary.csv", "skipped.csv"
DICOM_FOLDER = "dicom"

_REPLACED_FILES = (
    *(f"maps/{stage}-[LR]-*.png" for stage in Stage),
    *(f"{DICOM_FOLDER}/{name}*.dcm" for name in ("cad-sr", "tid1500", "summary", "overlay-[LR]-")),
)


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    def begin(self) -> None:
        """Remove the last batch's overview, which would contradict the studies if this run broke off."""
        self.path.mkdir(parents=True, exist_ok=True)
        for name in (SUMMARY_FILE, INDEX_FILE, SKIPPED_FILE):
            (self.path / name).unlink(missing_ok=True)

    def write_study(self, result: pb.StudyResult, files: Iterable[tuple[str, bytes]]) -> None:
        folder = self.path / result.study_instance_uid
        (folder / RESULT_FILE).unlink(missing_ok=True)
        for pattern in _REPLACED_FILES:
            for stale in folder.glob(pattern):
                stale.unlink()
        for name, content in files:
            write_atomically(folder / name, content)
        write_atomically(folder / RESULT_FILE, result_json(result))

    def read_study(self, uid: str) -> pb.StudyResult | None:
        """The result that the folder holds, if all its files are there too."""
        try:
            result = json_format.Parse((self.path / uid / RESULT_FILE).read_bytes(), pb.StudyResult())
        except (OSError, ValueError, json_format.ParseError):
            return None
        return result if all((self.path / uid / name).is_file() for name in pictorial_names(result)) else None

    def has_dicom(self, uid: str) -> bool:
        return (self.path / uid / DICOM_FOLDER / "summary.dcm").is_file()

    def finish(
        self, results: Sequence[pb.StudyResult], skipped: Sequence[SkippedFile], *, identifiers: bool
    ) -> None:
        if skipped:
            write_atomically(self.path / SKIPPED_FILE, skipped_csv(skipped))
        write_atomically(self.path / INDEX_FILE, index_page(results, skipped))
        write_atomically(self.path / SUMMARY_FILE, summary_csv(results, identifiers=identifiers))
