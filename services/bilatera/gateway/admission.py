"""Takes a study in. Accepted means durable: the images are stored and the job is on Redis's disk."""

import errno
import hashlib
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bilatera.dicom.dataset import MAX_FILE_BYTES
from bilatera.errors import InputError, Outage
from bilatera.gateway.capacity import Capacity, Full
from bilatera.jobs import history, lifecycle
from bilatera.jobs.broker import QUEUES, announce
from bilatera.jobs.layout import stored_name, upload_path, uploads_folder
from bilatera.jobs.scratch import scratch_folder
from bilatera.jobs.services import Services
from bilatera.jobs.settings import GatewaySettings
from bilatera.jobs.store import FORMAT_VERSION, NoSuchJob
from bilatera.jobs.submission import uploaded_study
from bilatera.study.identity import images_digest
from bilatera.study.result import unscreened_result
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord, StoredFile

MAX_FILES = 2000
MAX_NAME_LENGTH = 200

_MAX_FILE_START_BYTES = 2000
# Stored images that no job has come to own are removed after this time.
_UNOWNED_S = 3600


class Admission:
    def __init__(self, services: Services, capacity: Capacity, settings: GatewaySettings) -> None:
        self._services, self._jobs = services, services.jobs
        self._capacity, self._settings = capacity, settings

    def submit(self, parts: Iterator[api.SubmitStudyRequest]) -> tuple[JobRecord, bool]:
        """The study's job, and whether it already had one."""
        start = next(parts, api.SubmitStudyRequest()).start
        priority = _checked(start.priority, start.batch, start.study_name)
        if not 0 < start.file_count <= MAX_FILES:
            raise InputError(f"begin with `start`, whose file_count is 1 to {MAX_FILES}")
        self._capacity.check_ready()
        self._capacity.check_queue(priority)
        try:
            with scratch_folder(self._settings.scratch) as folder:
                new = self._new_record(
                    start, priority, self._receive(parts, start.file_count, folder), folder
                )
                record = self._store(new, folder)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Full("the gateway's scratch disk is full; enlarge it") from error
            raise Outage(f"the gateway's scratch folder cannot be used ({error.strerror})") from error
        if record.job.id != new.job.id:
            return self._rejoin(record, priority, start.batch), True
        announce(self._services.celery, record)
        return record, False

    def resubmit(self, request: api.ResubmitStudyRequest) -> JobRecord:
        priority = _checked(request.priority, request.batch)
        record = self._twin(request.study_instance_uid, request.images_digest)
        # A failed job may have failed for want of its images, so they are sent again.
        if not record or record.job.state == api.JOB_STATE_FAILED:
            raise NoSuchJob
        return self._rejoin(record, priority, request.batch)

    def _receive(self, parts: Iterator[api.SubmitStudyRequest], count: int, folder: Path) -> list[StoredFile]:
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
            if not part.file.name or part.file.ByteSize() > _MAX_FILE_START_BYTES:
                raise InputError(
                    f"each file needs a name, and a `file` part of {_MAX_FILE_START_BYTES} bytes at most"
                )
            self._capacity.check_disk(folder, stored_bytes=total, scratch_bytes=part.file.size)
            sha256 = _receive_file(parts, part.file.size, folder / stored_name(len(files)))
            files.append(StoredFile(start=part.file, sha256=sha256))
        if len(files) < count:
            raise InputError(f"the upload ended after {len(files)} of {count} files; send the whole study")
        return files

    def _new_record(
        self, start: api.StudyStart, priority: api.Priority, files: list[StoredFile], folder: Path
    ) -> JobRecord:
        study = uploaded_study(start.study_name, [file.start for file in files], folder)
        job = api.Job(
            id=uuid.uuid4().hex, study_instance_uid=study.uid, state=api.JOB_STATE_QUEUED, priority=priority
        )
        job.batches.extend([start.batch] if start.batch else [])
        return JobRecord(
            format_version=FORMAT_VERSION,
            job=job,
            images_digest=images_digest(study),
            study_name=start.study_name,
            files=files,
            fallback=unscreened_result(
                study, self._services.bundle.reference, failure="unknown", identifiers=True
            ),
        )

    def _store(self, new: JobRecord, folder: Path) -> JobRecord:
        """The new record once it is durable, or the job that already holds its images."""
        find_twin = partial(self._twin, new.job.study_instance_uid, new.images_digest)
        if twin := find_twin():
            if twin.job.state != api.JOB_STATE_FAILED:
                return twin
            # It may have failed because the store has lost an image.
            for index in range(len(new.files)):
                self._put(twin, index, folder / stored_name(index))
            return self._jobs.change(twin.job.id, lifecycle.restock(new.files))
        self._check_name(new)
        for index in range(len(new.files)):
            self._jobs.litter(uploads_folder(new.job.id), from_time=self._jobs.now() + _UNOWNED_S)
            self._put(new, index, folder / stored_name(index))
        new.sent_at = new.opened_at = new.announced_at = self._jobs.now()
        new.job.submit_time.FromMicroseconds(round(new.opened_at * 1e6))
        record = self._jobs.add(new, find_twin)
        if record.job.id != new.job.id:
            self._services.tidy(uploads_folder(new.job.id))
        return record

    def _check_name(self, new: JobRecord) -> None:
        """A study of pictures has only its name, which two manifests may well share."""
        if new.study_name:
            records = [new, *history.study_records(self._jobs, new.job.study_instance_uid)]
            if len({record.fallback.identifiers.patient_id for record in records} - {""}) > 1:
                raise InputError("another patient's study already has this name; rename it in the manifest")

    def _put(self, record: JobRecord, index: int, path: Path) -> None:
        self._services.files.write(upload_path(record.job.id, index), path.read_bytes())

    def _twin(self, uid: str, digest: str) -> JobRecord | None:
        return history.twin(self._jobs, uid, digest, self._services.bundle.sha256)

    def _rejoin(self, twin: JobRecord, priority: api.Priority, batch: str) -> JobRecord:
        others = history.study_records(self._jobs, twin.job.study_instance_uid)
        overtaken = any(other.sent_at > twin.sent_at for other in others)
        record = self._jobs.change(twin.job.id, lifecycle.resubmit(priority, batch, overtaken=overtaken))
        if record.announced_at != twin.announced_at:
            announce(self._services.celery, record)
        return record


def _checked(priority: api.Priority, *names: str) -> api.Priority:
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise InputError(f"a batch's or study's name may have {MAX_NAME_LENGTH} characters at most")
    if priority and priority not in QUEUES:
        raise InputError("the priority is PRIORITY_BATCH or PRIORITY_LIVE")
    return priority or api.PRIORITY_BATCH


def _receive_file(parts: Iterator[api.SubmitStudyRequest], size: int, path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        while missing := size - file.tell():
            chunk = next(parts, api.SubmitStudyRequest()).chunk
            if not 0 < len(chunk) <= missing:
                raise InputError("a file's chunks do not add up to its size; send the whole study again")
            file.write(chunk)
            digest.update(chunk)
    return digest.hexdigest()
