"""`bilatera submit`"""

from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import grpc
import typer

from bilatera import RESEARCH_NOTICE
from bilatera.cli import options
from bilatera.cli.remote import connect, download
from bilatera.cli.terminal import conclude_batch, progress_bar, warn, warn_of_damaged
from bilatera.errors import InputError
from bilatera.gateway.client import ServiceError
from bilatera.intake.discover import find_studies
from bilatera.report.files import pictorial_files
from bilatera.report.folder import OutputFolder
from bilatera.stages.screening import Screening
from bilatera.study.result import unscreened_result
from bilatera.study.study import Study
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api

app = typer.Typer(add_completion=False)


class Priority(StrEnum):
    BATCH = "batch"
    LIVE = "live"


@app.command()
def submit(
    paths: options.Paths,
    server: options.Server,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Wait, and write the results here.")
    ] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once every study is accepted.")] = False,
    batch: options.Batch = "",
    priority: Annotated[
        Priority, typer.Option(help="A live study overtakes every waiting batch study.")
    ] = Priority.BATCH,
    parallel: Annotated[int, typer.Option(min=1, max=64, help="Uploads at a time.")] = 4,
    identifiers: options.Identifiers = False,
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Upload studies to the service. Run it again after an interruption: no study is sent or screened twice.

    Exits as `screen` does; with --no-wait, with 0 only if every study was accepted.
    """
    if bool(out) == no_wait:
        raise typer.BadParameter("give either --out or --no-wait")
    queue = api.PRIORITY_LIVE if priority is Priority.LIVE else api.PRIORITY_BATCH
    with connect(server, ca, cert, key) as client, progress_bar() as progress:
        bundle, found = client.bundle().bundle, find_studies(paths)
        folder = OutputFolder(out) if out else None
        if folder:
            folder.begin()

        def unscreened(study: Study, failure: str = "") -> pb.StudyResult:
            return unscreened_result(study, bundle, failure=failure, identifiers=identifiers)

        def send(study: Study) -> api.SubmitStudyResponse | pb.StudyResult:
            if not study.uid:
                return unscreened(study)
            try:
                return client.submit(study, priority=queue, batch=batch)
            except (ServiceError, InputError, OSError) as error:
                if isinstance(error, ServiceError) and error.code is grpc.StatusCode.UNAVAILABLE:
                    raise
                return unscreened(study, "" if study.refusal else f"not accepted: {error}")

        def collect(
            study: Study, sent: api.SubmitStudyResponse | pb.StudyResult, into: OutputFolder
        ) -> pb.StudyResult:
            if isinstance(sent, pb.StudyResult):
                result = sent
            else:
                try:
                    download(client, job := client.wait(sent.job.id, identifiers=identifiers), into)
                    return job.result
                except ServiceError as error:
                    if error.code is grpc.StatusCode.UNAVAILABLE:
                        raise
                    result = unscreened(study, f"its result could not be fetched: {error}")
            if study.uid:
                into.write_study(result, pictorial_files(Screening(result)))
            return result

        pool = ThreadPoolExecutor(parallel)
        try:
            replies = list(
                progress.track(pool.map(send, found.studies), len(found.studies), description="Uploading")
            )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if folder:
            pairs = progress.track(list(zip(found.studies, replies, strict=True)), description="Screening")
            results = [collect(study, reply, folder) for study, reply in pairs]

    accepted = [reply for reply in replies if isinstance(reply, api.SubmitStudyResponse)]
    known = sum(reply.duplicate for reply in accepted)
    typer.echo(f"Accepted: {len(accepted)} of {len(replies)}; already there: {known}")
    if folder:
        conclude_batch(results, found.skipped, folder, identifiers=identifiers)
        return
    for reply in replies:
        if isinstance(reply, pb.StudyResult):
            warn(f"{reply.study_instance_uid or 'input'}: {reply.reason}")
    warn_of_damaged(found.skipped)
    typer.echo(f"Other files skipped: {len(found.skipped)}\n{RESEARCH_NOTICE}")
    if not accepted or len(accepted) < len(replies):
        raise typer.Exit(1)
