"""`bilatera results`"""

import time
from typing import Annotated

import grpc
import typer
from rich.progress import Progress

from bilatera.cli import options
from bilatera.cli.remote import connect, download
from bilatera.cli.terminal import conclude_batch, progress_bar, warn
from bilatera.gateway.client import Client, ServiceError
from bilatera.report import words
from bilatera.report.folder import OutputFolder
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
    """Fetch each study's current result, in the form that `screen` writes and with its exit codes."""
    folder = OutputFolder(out)
    with connect(server, ca, cert, key) as client, progress_bar() as progress:
        client.progress(batch)
        folder.begin()
        if wait:
            _wait(client, batch, progress)
        jobs = {job.id: job for job in client.jobs(batch=batch, identifiers=identifiers)}
        latest = {job.study_instance_uid: job for job in jobs.values() if job.current_job_id}
        fetched = []
        for job in progress.track(list(latest.values()), description="Fetching"):
            current = jobs.get(job.current_job_id)
            if current is None or not current.HasField("result"):
                current = client.get(job.current_job_id, identifiers=identifiers)
            if (
                job.id != current.id
                and job.HasField("result")
                and job.submit_time.ToDatetime() > current.submit_time.ToDatetime()
            ):
                later = f"{words.status(job.result)}: {job.result.reason}"
                warn(f"{job.study_instance_uid}: an earlier result stands; the latest lacks views ({later})")
            if current.HasField("result"):
                fetched.append(_fetch(client, current, folder))
    if still_open := sum(not job.HasField("result") for job in jobs.values()):
        warn(f"Jobs still open, whose results are not here: {still_open}. --wait waits for them.")
    conclude_batch(fetched, [], folder, identifiers=identifiers)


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
    """One study's missing files do not keep the others from being fetched."""
    try:
        download(client, job, folder)
    except ServiceError as error:
        if error.code is grpc.StatusCode.UNAVAILABLE:
            raise
        job.result.status, job.result.reason = (
            pb.STUDY_STATUS_FAILED,
            f"its files could not be fetched: {error}",
        )
        del job.result.stages[:]
    return job.result
