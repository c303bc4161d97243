"""`bilatera results`"""

import time
from collections import defaultdict
from typing import Annotated

import grpc
import typer
from rich.progress import Progress

from bilatera.cli import options
from bilatera.cli.remote import connect, download
from bilatera.cli.terminal import conclude_batch, progress_bar, warn
from bilatera.gateway.client import Client, ServiceError
from bilatera.intake.discover import Discovery
from bilatera.report.files import pictorial_files
from bilatera.report.folder import OutputFolder, result_folder
from bilatera.study.screening import Screening
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api

app = typer.Typer(add_completion=False)


@app.command()
def results(
    server: options.Server,
    out: options.Out,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until no job is open.")] = False,
    batch: options.Batch = "",
    identifiers: options.Identifiers = False,
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Fetch each study's current results, in the form that `screen` writes and with its exit codes."""
    folder = OutputFolder(out)
    with connect(server, ca, cert, key) as client, progress_bar() as progress:
        client.progress(batch)
        with folder.writing():
            if wait:
                _wait(client, batch, progress)
            jobs = {job.id: job for job in client.jobs(batch=batch, identifiers=identifiers)}
            studies = defaultdict(list)
            for job in jobs.values():
                studies[job.study_instance_uid].append(job)
            fetched = []
            for uid, own in progress.track(list(studies.items()), description="Fetching"):
                current = _current(client, own, identifiers=identifiers)
                for number, job in enumerate(current, 1):
                    job.result.folder = result_folder(uid, number)
                    fetched.append(_fetch(client, job, folder))
                    if job.id not in jobs:
                        warn(f"{uid}: its result is from images sent outside this batch")
                if current:
                    folder.keep_results(uid, len(current))
                    folder.remove_dicom(uid)
            fetched = folder.finish(fetched, [], identifiers=identifiers)
    if still_open := sum(not job.HasField("result") for job in jobs.values()):
        warn(f"Jobs still open, whose results are not here: {still_open}. --wait waits for them.")
    conclude_batch(fetched, Discovery(), folder)


def _current(client: Client, jobs: list[api.Job], *, identifiers: bool) -> list[api.Job]:
    """Follow one study's ended jobs to the current ones that have superseded them, the most urgent first."""
    known = {job.id: job for job in jobs if job.HasField("result")}
    current = {}
    for job in list(known.values()):
        seen = {job.id}
        while (successor := job.superseded_by_job_id) and successor not in seen:
            job = known.get(successor) or client.get(successor, identifiers=identifiers)
            seen.add(successor)
        current[job.id] = job
    order = {job_id: place for place, job_id in enumerate(jobs[-1].current_job_ids)}
    ended = [job for job in current.values() if job.HasField("result")]
    return sorted(ended, key=lambda job: order.get(job.id, len(order)))


def _wait(client: Client, batch: str, progress: Progress) -> None:
    task = progress.add_task("Screening")
    while True:
        counts = client.progress(batch)
        ended, still_open = counts.done + counts.failed + counts.cancelled, counts.queued + counts.running
        progress.update(task, completed=ended, total=ended + still_open)
        if not still_open:
            return
        time.sleep(0.5)


def _fetch(client: Client, job: api.Job, folder: OutputFolder) -> pb.StudyResult:
    """Write a job's result. One whose files are missing counts as failed, and keeps no other from coming."""
    try:
        if files := download(client, job, folder):
            folder.write_result(job.result, files)
    except ServiceError as error:
        if error.code is grpc.StatusCode.UNAVAILABLE:
            raise
        job.result.status, job.result.reason = (
            pb.STUDY_STATUS_FAILED,
            f"its files could not be fetched: {error}",
        )
        for field in ("stages", "priority", "left", "right", "findings"):
            job.result.ClearField(field)
        folder.write_result(job.result, pictorial_files(Screening(job.result)))
    return job.result
