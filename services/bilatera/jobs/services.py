"""All that a process of the service works with."""

from contextlib import suppress
from dataclasses import dataclass

from celery import Celery

from bilatera.errors import Outage
from bilatera.inference.bundle import Bundle
from bilatera.jobs.broker import announce
from bilatera.jobs.deletion import Deletion
from bilatera.jobs.files import FileStore
from bilatera.jobs.layout import uploads_folder
from bilatera.jobs.lifecycle import Edit
from bilatera.jobs.metrics import JobMetrics
from bilatera.jobs.store import JobStore
from bilatera.runtime.logs import log
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord


@dataclass(frozen=True)
class Services:
    bundle: Bundle
    jobs: JobStore
    files: FileStore
    celery: Celery
    metrics: JobMetrics

    def settle(self, job_id: str, edit: Edit, *, cause: str) -> JobRecord:
        """Apply an edit that ends a job or queues it again, and tell the log, the metrics and the workers."""
        record = self.jobs.change(job_id, edit)
        state = api.JobState.Name(record.job.state).removeprefix("JOB_STATE_").lower()
        log(f"job {state}", job_id=job_id, cause=cause, attempts=record.job.attempts)
        self.metrics.changed(record, cause=cause)
        announce(self.celery, record)
        return record

    @property
    def deletion(self) -> Deletion:
        return Deletion(self.jobs, self.files)

    def remove_uploads(self, job_id: str) -> None:
        """Remove a job's images, which are scheduled for deletion, without waiting for the sweep."""
        with suppress(Outage):
            self.deletion.remove_folders([uploads_folder(job_id)])
