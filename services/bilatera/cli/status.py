"""`bilatera status`"""

from itertools import islice
from typing import Annotated

import typer

from bilatera.cli import options
from bilatera.cli.remote import connect
from bilatera.cli.terminal import printable, pull_line
from bilatera.report import words
from bilatera.v1 import service_pb2 as api

app = typer.Typer(add_completion=False)

_MOST_SHOWN = 20


@app.command()
def status(
    server: options.Server,
    batch: options.Batch = "",
    study: Annotated[str, typer.Option(help="List the jobs of this StudyInstanceUID.")] = "",
    accession: Annotated[str, typer.Option(help="List the jobs with this accession number.")] = "",
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Count the service's jobs by state, and list the open pulls and the running and failed jobs."""
    with connect(server, ca, cert, key) as client:
        bundle, counts = client.bundle().bundle, client.progress(batch)
        typer.echo(printable(f"Bundle: {words.bundle(bundle)}"))
        typer.echo(
            "Jobs: "
            + ", ".join(f"{getattr(counts, state)} {state}" for state in counts.DESCRIPTOR.fields_by_name)
        )
        if study or accession:
            jobs = list(client.jobs(batch=batch, study_instance_uid=study, accession_number=accession))
            if not jobs:
                typer.echo("No job matches.")
                raise typer.Exit(1)
        else:
            for pull in client.open_pulls():
                typer.echo(pull_line(pull))
            states = (api.JOB_STATE_RUNNING, api.JOB_STATE_FAILED)
            jobs = [
                job for state in states for job in islice(client.jobs(state=state, batch=batch), _MOST_SHOWN)
            ]
    for job in jobs:
        detail = (
            f"{words.status(job.result)} {job.result.reason}"
            if job.HasField("result")
            else " ".join(job.steps[-1:])
        )
        state = api.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()
        typer.echo(printable(f"{job.id}  {job.study_instance_uid}  {state}  {detail}".strip()))
        for warning in job.result.warnings:
            typer.echo(printable(f"  Warning: {warning}"))
