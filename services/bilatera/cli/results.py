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
from bilatera.jobs.history import succession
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
        studies = defaultdict(list)
        for job in jobs.values():
            studies[job.study_instance_uid].append(job)

        def lookup(job_id: str) -> api.Job:
            known = jobs.get(job_id)
            return (
                known if known and known.HasField("result") else client.get(job_id, identifiers=identifiers)
            )

        fetched, outdated = [], False
        for own in progress.track(list(studies.values()), description="Fetching"):
            current_id, latest_id = own[-1].current_job_id, own[-1].latest_job_id
            if not {current_id, latest_id} <= jobs.keys() and any(job.result.study_name for job in own):
                # Another batch's manifest may have given the same name to another woman.
                current_id, latest_id = ["", *succession(own)][-1], own[-1].id
            if current_id and (current := lookup(current_id)).HasField("result"):
                fetched.append(result := _fetch(client, current, folder))
                if latest_id != current_id:
                    outdated |= _note_later(result, lookup(latest_id))
                elif current_id not in jobs:
                    warn(f"{result.study_instance_uid}: its result is from images sent outside this batch")
    if still_open := sum(not job.HasField("result") for job in jobs.values()):
        warn(f"Jobs still open, whose results are not here: {still_open}. --wait waits for them.")
    conclude_batch(fetched, [], folder, identifiers=identifiers)
    raise typer.Exit(int(outdated))


def _note_later(result: pb.StudyResult, later: api.Job) -> bool:
    """Say in the study's row that later images have not replaced its result. True if they went unscreened."""
    fate = (
        f"{words.status(later.result)}: {later.result.reason}" if later.HasField("result") else "still open"
    )
    note = f"this result is not from the images sent last (job {later.id}, {fate})"
    warn(f"{result.study_instance_uid}: {note}")
    result.reason = "; ".join(filter(None, [result.reason, note]))
    return not later.result.stages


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
