"""Takes a study in. Accepted means durable: the images are stored and the job is on Redis's disk."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bilatera.dicom.dataset import MAX_FILE_BYTES
from bilatera.errors import InputError, Outage
from bilatera.gateway.capacity import Capacity, scratch_faults
from bilatera.gateway.orders import MAX_NAME_LENGTH
from bilatera.jobs import lifecycle
from bilatera.jobs.broker import QUEUES, announce
from bilatera.jobs.corrections import Corrections
from bilatera.jobs.deletion_feed import Deleted, DeletionFeed, deleted_key
from bilatera.jobs.history import History
from bilatera.jobs.layout import stored_name, upload_path, uploads_folder
from bilatera.jobs.scratch import scratch_folder
from bilatera.jobs.services import Services
from bilatera.jobs.settings import GatewaySettings
from bilatera.jobs.store import FORMAT_VERSION, NoSuchJob
from bilatera.jobs.submission import uploaded_study
from bilatera.study.corrections import REJECTED, rejections, without_rejected
from bilatera.study.filing import filings
from bilatera.study.identity import fingerprints
from bilatera.study.result import unscreened_result
from bilatera.study.study import Study
from bilatera.study.supersession import ANOTHER_PATIENT
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord, StoredFile

MAX_FILES = 2000

_MAX_FILE_START_BYTES = 2000
# Stored images that no job has come to own are removed after this time.
_UNOWNED_S = 3600

_Sending = api.StudyStart | api.ResubmitStudyRequest


class Admitted(NamedTuple):
    record: JobRecord
    history: History
    """Its study's jobs, with this one."""
    duplicate: bool
    """Whether its images already had this job."""


class Admission:
    def __init__(self, services: Services, capacity: Capacity, settings: GatewaySettings) -> None:
        self._services, self._jobs = services, services.jobs
        self._capacity, self._settings = capacity, settings
        self._corrections, self._feed = Corrections(services.jobs), DeletionFeed(services.jobs)

    def submit(self, parts: Iterator[api.SubmitStudyRequest]) -> Admitted:
        """Receive and store an upload."""
        start = next(parts, api.SubmitStudyRequest()).start
        start.priority = _checked(start.priority, start.batch, start.study_name)
        if not 0 < start.file_count <= MAX_FILES:
            raise InputError(f"begin with `start`, whose file_count is 1 to {MAX_FILES}")
        self._capacity.check_ready()
        self._capacity.check_queue(start.priority)
        with scratch_faults(), scratch_folder(self._settings.scratch) as folder, ExitStack() as room:
            files = self._receive(parts, start.file_count, folder, room)
            study = self._without_rejected(start.study_name, files, folder)
            new = self._new_record(start, study, files)
            record, history = self._store(new, start, folder)
        if record.job.id != new.job.id:
            return self._rejoin(record, history, start)
        announce(self._services.celery, record)
        return self._admitted(record, history, start, duplicate=False)

    def resubmit(self, request: api.ResubmitStudyRequest) -> Admitted:
        request.priority = _checked(request.priority, request.batch)
        if request.HasField("deletions_cursor"):
            self._feed.check_not_deleted(request.study_instance_uid, request.deletions_cursor)
        history = History.of(self._jobs, request.study_instance_uid)
        record = history.duplicate(request.images_digest, self._services.bundle.sha256)
        # A failed job may have failed for want of its images, so they are sent again.
        if not record or record.job.state == api.JOB_STATE_FAILED:
            raise NoSuchJob
        if history.has_another_patient(record, replace=request.replace):
            raise InputError(ANOTHER_PATIENT)
        return self._rejoin(record, history, request)

    def _receive(
        self, parts: Iterator[api.SubmitStudyRequest], count: int, folder: Path, room: ExitStack
    ) -> list[StoredFile]:
        """Each limit is checked on the size that a file announces, and no byte beyond that is taken."""
        files: list[StoredFile] = []
        total = 0
        for part in parts:
            if not part.HasField("file") or len(files) == count:
                raise InputError("the upload holds more than its file_count and sizes announce")
            total += part.file.size
            if part.file.size > MAX_FILE_BYTES or total > self._settings.max_upload_mb << 20:
                limits = f"{MAX_FILE_BYTES >> 20} MiB a file and {self._settings.max_upload_mb} MiB in all"
                raise InputError(f"the upload is over the limits of {limits}")
            part.file.ClearField("name")
            if part.file.ByteSize() > _MAX_FILE_START_BYTES:
                raise InputError(f"a `file` part may have {_MAX_FILE_START_BYTES} bytes at most")
            path = folder / stored_name(len(files))
            room.enter_context(self._capacity.reserve(path, part.file.size))
            sha256 = _receive_file(parts, part.file.size, path)
            files.append(StoredFile(start=part.file, sha256=sha256))
        if len(files) < count:
            raise InputError(f"the upload ended after {len(files)} of {count} files; send the whole study")
        return files

    def _without_rejected(self, study_name: str, files: list[StoredFile], folder: Path) -> Study:
        """Obey the upload's rejection notes and earlier ones, and mark their images for the worker."""
        study = uploaded_study(study_name, [file.start for file in files], folder)
        for uid, instances in rejections(study.files).items():
            self._corrections.reject(uid, instances)
        study = without_rejected(study, self._corrections.rejected(study.uid))
        for file in study.files:
            if file.header.exclusion == REJECTED:
                files[int(file.source.path.name)].start.unusable.reason = REJECTED.reason
        return study

    def _new_record(self, start: api.StudyStart, study: Study, files: list[StoredFile]) -> JobRecord:
        job = api.Job(
            id=uuid.uuid4().hex,
            study_instance_uid=study.uid,
            state=api.JOB_STATE_QUEUED,
            priority=start.priority,
            batches=[start.batch] if start.batch else [],
        )
        fallback = unscreened_result(
            study,
            self._services.bundle.reference,
            failure="unknown",
            identifiers=True,
            hashes=fingerprints(study),
        )
        return JobRecord(
            format_version=FORMAT_VERSION,
            job=job,
            images_digest=fallback.input_digest,
            study_name=start.study_name,
            files=files,
            fallback=fallback,
            patient=study.patient.hashed(study.uid),
            withdrawn=study.withdrawn,
            filings=filings(study),
        )

    def _store(self, new: JobRecord, start: api.StudyStart, folder: Path) -> tuple[JobRecord, History]:
        """Make the new record durable, or find the job that already holds its images.

        Returns that job, and the study's history as it was just before.
        """
        uid, uploads, history = new.job.study_instance_uid, uploads_folder(new.job.id), History([])

        def check() -> JobRecord | None:
            nonlocal history
            if start.HasField("deletions_cursor"):
                self._feed.check_not_deleted(uid, start.deletions_cursor)
            history = History.of(self._jobs, uid)
            if history.has_another_patient(new, replace=start.replace):
                raise InputError(ANOTHER_PATIENT)
            new.replaces[:] = [record.job.id for record in history.records if start.replace]
            return history.duplicate(new.images_digest, self._services.bundle.sha256)

        if duplicate := check():
            if duplicate.job.state != api.JOB_STATE_FAILED:
                return duplicate, history
            # It may have failed because the store has lost an image.
            for index in range(len(new.files)):
                self._put(duplicate, index, folder)
            return self._jobs.change(duplicate.job.id, lifecycle.replace_files(new.files)), history
        try:
            for index in range(len(new.files)):
                self._jobs.schedule_deletion(uploads, at=self._jobs.now() + _UNOWNED_S, study_uid=uid)
                self._put(new, index, folder)
        except Outage:
            # Half a study would otherwise take up a full disk's last room for an hour.
            self._services.remove_uploads(new.job.id)
            raise
        new.sent_at = new.opened_at = new.announced_at = self._jobs.now()
        new.job.submit_time.FromMicroseconds(round(new.opened_at * 1e6))
        try:
            record = self._jobs.add(new, check, deleted_key(uid))
        except (InputError, Deleted):
            self._services.remove_uploads(new.job.id)
            raise
        if record.job.id != new.job.id:
            self._services.remove_uploads(new.job.id)
        return record, history

    def _put(self, record: JobRecord, index: int, folder: Path) -> None:
        self._services.files.take(upload_path(record.job.id, index), folder / stored_name(index))

    def _rejoin(self, job: JobRecord, history: History, sending: _Sending) -> Admitted:
        edit = lifecycle.resubmit(
            sending.priority,
            sending.batch,
            renew_order=any(other.sent_at > job.sent_at for other in history.records),
            replaces=[other.job.id for other in history.records if sending.replace],
        )
        record = self._jobs.change(job.job.id, edit)
        if record.announced_at != job.announced_at:
            announce(self._services.celery, record)
        return self._admitted(record, history, sending, duplicate=True)

    def _admitted(
        self, record: JobRecord, before: History, sending: _Sending, *, duplicate: bool
    ) -> Admitted:
        self._services.metrics.submissions.labels(QUEUES[sending.priority]).inc()
        from_bridge = sending.HasField("deletions_cursor")
        history = self._corrections.follow(record, before.updated(record), tell_bridge=not from_bridge)
        return Admitted(record, history, duplicate)


def _checked(priority: api.Priority, *names: str) -> api.Priority:
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise InputError(f"a batch's or study's name may have {MAX_NAME_LENGTH} characters at most")
    if priority and priority not in QUEUES:
        raise InputError("the priority is PRIORITY_BATCH or PRIORITY_LIVE")
    return priority or api.PRIORITY_BATCH


def _receive_file(parts: Iterator[api.SubmitStudyRequest], size: int, path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("r+b") as file:
        while missing := size - file.tell():
            chunk = next(parts, api.SubmitStudyRequest()).chunk
            if not 0 < len(chunk) <= missing:
                raise InputError("a file's chunks do not add up to its size; send the whole study again")
            file.write(chunk)
            digest.update(chunk)
    return digest.hexdigest()
