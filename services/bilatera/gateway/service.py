"""The methods of `bilatera.v1.ScreeningService`; proto/bilatera/v1/service.proto describes them."""

import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial

from grpc import ServicerContext

from bilatera.dicom.rejection import MAX_UID_LENGTH
from bilatera.errors import InputError, Outage
from bilatera.gateway.admission import Admission
from bilatera.gateway.guard import Guard, NotFound
from bilatera.gateway.health import Health
from bilatera.gateway.lookup import Lookup
from bilatera.gateway.orders import MAX_TERMS
from bilatera.gateway.presentation import present
from bilatera.gateway.upload import CHUNK_BYTES
from bilatera.jobs import lifecycle, paused_workers
from bilatera.jobs.bridge_studies import BridgeStudies
from bilatera.jobs.broker import announce
from bilatera.jobs.corrections import Corrections
from bilatera.jobs.deletion_feed import DeletionFeed
from bilatera.jobs.history import History
from bilatera.jobs.layout import result_path
from bilatera.jobs.services import Services
from bilatera.jobs.store import OPEN, listing, of_exact_accession, of_study, refused
from bilatera.report.files import REPORT_FILE, pictorial_names
from bilatera.report.maps import full_size_files, full_size_png
from bilatera.report.pages import report_page, with_warnings
from bilatera.report.patient_line import with_patient
from bilatera.study.result import without_identifiers
from bilatera.study.screening import Screening
from bilatera.study.study import study_uid
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord
from bilatera.v1.service_pb2_grpc import ScreeningServiceServicer

_DEFAULT_PAGE, _LARGEST_PAGE = 100, 500
_WATCH_PAUSE_S = 0.1
_MOST_REJECTED = 10_000
_STALLED_S = 120


class ScreeningService(ScreeningServiceServicer):
    def __init__(
        self,
        services: Services,
        admission: Admission,
        health: Health,
        guard: Guard,
        stopping: threading.Event,
    ) -> None:
        self._services, self._jobs, self._health = services, services.jobs, health
        self._admission, self._call, self._stopping = admission, guard.call, stopping

    def SubmitStudy(
        self, request_iterator: Iterator[api.SubmitStudyRequest], context: ServicerContext
    ) -> api.SubmitStudyResponse:
        with self._call("SubmitStudy", context) as touched:
            with closing(_unless_stalled(request_iterator, context)) as parts:
                record, history, duplicate = self._admission.submit(parts)
            job = self._shown(record, touched, history=history)
            return api.SubmitStudyResponse(job=job, duplicate=duplicate)

    def ResubmitStudy(
        self, request: api.ResubmitStudyRequest, context: ServicerContext
    ) -> api.ResubmitStudyResponse:
        with self._call("ResubmitStudy", context) as touched:
            record, history, _ = self._admission.resubmit(request)
            return api.ResubmitStudyResponse(job=self._shown(record, touched, history=history))

    def GetJob(self, request: api.GetJobRequest, context: ServicerContext) -> api.GetJobResponse:
        with self._call("GetJob", context, identifiers=request.identifiers) as touched:
            return api.GetJobResponse(
                job=self._shown(self._jobs.get(request.job_id), touched, request.identifiers)
            )

    def WatchJob(
        self, request: api.WatchJobRequest, context: ServicerContext
    ) -> Iterator[api.WatchJobResponse]:
        with self._call("WatchJob", context, identifiers=request.identifiers) as touched:
            last = None
            while context.is_active():
                record = self._jobs.get(request.job_id)
                if record.job != last:
                    job = self._shown(record, touched, request.identifiers)
                    yield from (api.WatchJobResponse(job=passed) for passed in _steps_between(last, job))
                    yield api.WatchJobResponse(job=job)
                    last = record.job
                if record.job.state not in OPEN:
                    return
                if self._stopping.wait(_WATCH_PAUSE_S):
                    raise Outage("the gateway is stopping; watch again")

    def ListJobs(self, request: api.ListJobsRequest, context: ServicerContext) -> api.ListJobsResponse:
        with self._call("ListJobs", context, identifiers=request.identifiers) as touched:
            if request.page_token and not (request.page_token.isascii() and request.page_token.isdigit()):
                raise InputError("the page_token is not one that ListJobs gave")
            if request.study_instance_uid:
                index = of_study(request.study_instance_uid)
            elif request.accession_number:
                index = of_exact_accession(request.accession_number)
            else:
                index = listing(state=request.state, batch=request.batch)
            size = min(request.page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
            found = list(
                self._jobs.members(index, after=float(request.page_token or 0), limit=size + 1).items()
            )
            records = self._jobs.get_many([job_id for job_id, _ in found[:size]])
            return api.ListJobsResponse(
                jobs=[self._shown(r, touched, request.identifiers) for r in records if _matches(r, request)],
                next_page_token=f"{found[size - 1][1]:.0f}" if len(found) > size else "",
            )

    def FindStudies(
        self, request: api.FindStudiesRequest, context: ServicerContext
    ) -> Iterator[api.FindStudiesResponse]:
        # What was asked for may name a patient, so only what was found is logged.
        found: list[str] = []
        with self._call("FindStudies", context, identifiers=request.identifiers, studies=found) as touched:
            for study in Lookup(self._services, request).studies():
                found.append(uid := study.study_instance_uid)
                touched.update({job.id: api.Job(study_instance_uid=uid) for job in study.jobs})
                yield api.FindStudiesResponse(study=study)

    def FetchFile(
        self, request: api.FetchFileRequest, context: ServicerContext
    ) -> Iterator[api.FetchFileResponse]:
        named, is_report = request.identifiers, request.name == REPORT_FILE
        with self._call(
            "FetchFile", context, job_id=request.job_id[:32], identifiers=named, report=is_report
        ) as touched:
            stored = self._jobs.get(request.job_id)
            # Only the report shows the warnings, which take most of the time.
            job = self._shown(stored, touched, named) if is_report else stored.job
            touched[job.id] = job
            if job.state in OPEN:
                raise lifecycle.WrongState("the job has no result yet")
            on_request = full_size_files(job.result)
            if request.name not in (*pictorial_names(job.result), *on_request):
                raise NotFound("the result has no file of this name")
            if job.state == api.JOB_STATE_DONE and job.result.refusal != pb.REFUSAL_WITHDRAWN:
                read = partial(self._read_result_file, job)
                record = on_request.get(request.name)
                content = full_size_png(record, read) if record else read(request.name)
            else:
                content = report_page(Screening(without_identifiers(job.result)))
            if is_report:
                if named and job.result.refusal != pb.REFUSAL_MIXED_PATIENTS:
                    content = with_patient(content, job.result.identifiers)
                content = with_warnings(content, job.result.warnings)
            for start in range(0, len(content), CHUNK_BYTES):
                yield api.FetchFileResponse(chunk=content[start : start + CHUNK_BYTES])

    def _read_result_file(self, job: api.Job, name: str) -> bytes:
        return self._services.files.read(result_path(job.id, job.result, name))

    def CancelJob(self, request: api.CancelJobRequest, context: ServicerContext) -> api.CancelJobResponse:
        with self._call("CancelJob", context, job_id=request.job_id[:32]) as touched:
            with self._jobs.writing():  # An earlier try may have cancelled it on the master alone.
                record = self._jobs.get(request.job_id)
            if record.job.state != api.JOB_STATE_CANCELLED:
                record = self._services.settle(request.job_id, lifecycle.cancel, cause="request")
            return api.CancelJobResponse(job=self._shown(record, touched))

    def RetryJob(self, request: api.RetryJobRequest, context: ServicerContext) -> api.RetryJobResponse:
        with self._call("RetryJob", context, job_id=request.job_id[:32]) as touched:
            record = self._jobs.change(request.job_id, lifecycle.retry)
            announce(self._services.celery, record)
            return api.RetryJobResponse(job=self._shown(record, touched))

    def DeleteJob(self, request: api.DeleteJobRequest, context: ServicerContext) -> api.DeleteJobResponse:
        with self._call("DeleteJob", context, job_id=request.job_id[:32]) as touched:
            self._services.deletion.delete_job(request.job_id, lambda r: touched.update({r.job.id: r.job}))
            return api.DeleteJobResponse()

    def DeleteStudies(
        self, request: api.DeleteStudiesRequest, context: ServicerContext
    ) -> api.DeleteStudiesResponse:
        uids = list(dict.fromkeys(request.study_instance_uids))
        named = [uid for uid in uids[:MAX_TERMS] if study_uid(uid) == uid]
        with self._call("DeleteStudies", context, studies=named) as touched:
            if not 0 < len(uids) <= MAX_TERMS:
                raise InputError(f"name 1 to {MAX_TERMS} studies")
            if request.forget_bridge:
                DeletionFeed(self._jobs).forget_bridges()
                BridgeStudies(self._jobs).forget_bridge()
            # What is no UID may be a patient's ID given by mistake, and must not be stored.
            if not named:
                return api.DeleteStudiesResponse()
            return self._services.deletion.delete_studies(named, lambda r: touched.update({r.job.id: r.job}))

    def RejectImages(
        self, request: api.RejectImagesRequest, context: ServicerContext
    ) -> api.RejectImagesResponse:
        uid, instances = study_uid(request.study_instance_uid), request.sop_instance_uids
        with self._call("RejectImages", context, study=uid) as touched:
            if not 0 < len(instances) <= _MOST_REJECTED or not all(
                0 < len(one) <= MAX_UID_LENGTH for one in instances
            ):
                raise InputError(f"name 1 to {_MOST_REJECTED} SOPInstanceUIDs")
            Corrections(self._jobs).reject(uid, instances)
            history = History.of(self._jobs, uid)
            withdrawn = [one for one in history.current if one.job.result.refusal == pb.REFUSAL_WITHDRAWN]
            return api.RejectImagesResponse(
                withdrawn=[self._shown(record, touched, history=history) for record in withdrawn]
            )

    def GetBatch(self, request: api.GetBatchRequest, context: ServicerContext) -> api.GetBatchResponse:
        with self._call("GetBatch", context):
            indexes = {
                name.removeprefix("JOB_STATE_").lower(): listing(state=state, batch=request.batch)
                for name, state in api.JobState.items()
                if state
            } | {"refused": refused(request.batch)}
            counts = self._jobs.counts(list(indexes.values()))
            if request.batch and not any(counts):
                raise NotFound("no job is in this batch")
            return api.GetBatchResponse(**dict(zip(indexes, counts, strict=True)))

    def GetBundle(self, request: api.GetBundleRequest, context: ServicerContext) -> api.GetBundleResponse:
        with self._call("GetBundle", context):
            bundle = self._services.bundle
            return api.GetBundleResponse(
                bundle=bundle.reference, manifest_json=bundle.manifest.model_dump_json()
            )

    def GetFaults(self, request: api.GetFaultsRequest, context: ServicerContext) -> api.GetFaultsResponse:
        with self._call("GetFaults", context):
            reply = api.GetFaultsResponse(gateway=self._health.faults())
            if self._health.is_up("redis"):
                with suppress(Outage):
                    reply.paused_workers.update(paused_workers.reasons(self._jobs))
            return reply

    def _shown(
        self,
        record: JobRecord,
        touched: dict[str, api.Job],
        identifiers: bool = False,
        history: History | None = None,
    ) -> api.Job:
        history = history or History.of(self._jobs, record.job.study_instance_uid)
        job = touched[record.job.id] = present(record, history, self._services, identifiers=identifiers)
        return job


def _unless_stalled(
    parts: Iterator[api.SubmitStudyRequest], context: ServicerContext
) -> Generator[api.SubmitStudyRequest, None, None]:
    """Cancel an upload whose sender has gone quiet, since it holds a thread and room on the disk."""
    ended, due_at = threading.Event(), time.monotonic() + _STALLED_S

    def watch() -> None:
        while not ended.wait(min(due_at - time.monotonic(), _STALLED_S)):
            if time.monotonic() >= due_at:
                context.cancel()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        for part in parts:
            # The time that the gateway takes over a part is not the sender's.
            due_at = math.inf
            yield part
            due_at = time.monotonic() + _STALLED_S
    finally:
        ended.set()


def _matches(record: JobRecord, request: api.ListJobsRequest) -> bool:
    return (
        request.state in (api.JOB_STATE_UNSPECIFIED, record.job.state)
        and request.batch in ("", *record.job.batches)
        and request.accession_number in ("", record.fallback.identifiers.accession_number)
    )


def _steps_between(last: api.Job | None, job: api.Job) -> Iterator[api.Job]:
    """The job as it was at each step that began and ended between two looks."""
    if last is not None:
        seen = len(last.steps) if last.attempts == job.attempts else 0
        for count in range(seen + 1, len(job.steps) + (job.state not in OPEN)):
            passed = api.Job()
            passed.CopyFrom(last)
            passed.state, passed.attempts = api.JOB_STATE_RUNNING, job.attempts
            passed.steps[:] = job.steps[:count]
            yield passed
