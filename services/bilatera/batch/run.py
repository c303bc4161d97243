"""Screens many studies into an output folder, on every core."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from bilatera import __version__
from bilatera.batch.workers import Models, on_every_core
from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.report.dicom.revision import Revision
from bilatera.report.files import pictorial_files
from bilatera.report.folder import DICOM_FOLDER, OutputFolder
from bilatera.runtime.pool import Crash
from bilatera.stages.screening import Screening
from bilatera.study.result import unscreened_result
from bilatera.study.study import Study
from bilatera.v1 import result_pb2 as pb


@dataclass(frozen=True)
class Finished:
    result: pb.StudyResult
    unchanged: bool = False
    """Whether the folder already held this result."""


def screen_batch(
    studies: Sequence[Study],
    bundle: Bundle,
    out: OutputFolder,
    *,
    identifiers: bool,
    dicom: bool = False,
    jobs: int | None = None,
    device: Device = Device.CPU,
) -> Iterator[Finished]:
    """Every study's result, as they finish. A study that breaks down fails alone."""
    for study in studies:
        if not study.uid:
            yield Finished(unscreened_result(study, bundle.reference, identifiers=identifiers))
    named = [study for study in studies if study.uid]
    screener = _Screener(bundle, out, identifiers, dicom)
    for study, answer in on_every_core(screener, named, bundle, device, jobs=jobs):
        yield screener.failed(study, answer.reason) if isinstance(answer, Crash) else answer


@dataclass
class _Screener:
    bundle: Bundle
    out: OutputFolder
    identifiers: bool
    dicom: bool

    def __call__(self, study: Study, models: Models) -> Finished:
        # Only a child needs the stages and numba.
        from bilatera.pipeline.screen import screen_study

        try:
            kept = self.out.read_study(study.uid)
            if kept and self._still_holds(kept, study):
                return Finished(kept, unchanged=True)
            screening = screen_study(study, models(), identifiers=self.identifiers)
            self._write(study, screening)
        except OSError as error:
            return self.failed(study, f"a file could not be read or written ({error.strerror})")
        except Exception as error:
            return self.failed(study, f"{type(error).__name__}: {error}")
        return Finished(screening.result)

    def failed(self, study: Study, cause: str) -> Finished:
        result = unscreened_result(study, self.bundle.reference, failure=cause, identifiers=self.identifiers)
        with suppress(OSError):  # The summary still carries the failure.
            self.out.write_study(result, pictorial_files(Screening(result)))
        with suppress(Exception):  # Making the objects may be what broke down.
            self._write(study, Screening(result))
        return Finished(result)

    def _write(self, study: Study, screening: Screening) -> None:
        result, files = screening.result, dict(pictorial_files(screening))
        if self.dicom:
            # highdicom takes a second to import.
            from bilatera.report.dicom.objects import content_hash, result_objects

            revision = Revision(content_hash(result, study), datetime.now(UTC))
            for made in result_objects(result, study, revision, files.__getitem__):
                files[f"{DICOM_FOLDER}/{made.name}.dcm"] = made.content
        self.out.write_study(result, files.items())

    def _still_holds(self, kept: pb.StudyResult, study: Study) -> bool:
        return (
            kept.status != pb.STUDY_STATUS_FAILED
            and (kept.bundle.sha256, kept.software_version) == (self.bundle.sha256, __version__)
            and kept.HasField("identifiers") == self.identifiers
            and (not self.dicom or study.files[0].picture or self.out.has_dicom(study.uid))
            and kept.input_digest == study.digest()
        )
