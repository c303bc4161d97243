"""`bilatera submit`"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import grpc
import typer

from bilatera import RESEARCH_NOTICE
from bilatera.batch.corrections import set_warnings
from bilatera.cli import options
from bilatera.cli.remote import connect, download
from bilatera.cli.terminal import conclude_batch, progress_bar, warn, warn_of_damaged, warn_of_refused
from bilatera.errors import InputError
from bilatera.gateway.client import Client, ServiceError
from bilatera.intake.discover import find_studies
from bilatera.report import words
from bilatera.report.files import pictorial_files
from bilatera.report.folder import OutputFolder
from bilatera.study.result import refused_by_gateway, unscreened_result
from bilatera.study.screening import Screening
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
    replace: options.Replace = False,
    identifiers: options.Identifiers = False,
    full_maps: options.FullMaps = False,
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Upload studies to the service. Run it again after an interruption: no scored study is sent twice.

    Exits as `screen` does; with --no-wait, with 0 only if every study was accepted.
    """
    if bool(out) == no_wait:
        raise typer.BadParameter("give either --out or --no-wait")
    queue = api.PRIORITY_LIVE if priority is Priority.LIVE else api.PRIORITY_BATCH
    folder = OutputFolder(out, full_maps) if out else None
    with connect(server, ca, cert, key) as client, progress_bar() as progress, ExitStack() as stack:
        sender = _Sender(client, client.bundle().bundle, queue, batch, replace, identifiers)
        found = find_studies(paths)
        for note in found.notes:
            warn(note)
        if folder:
            stack.enter_context(folder.writing())
        # A study's own rejections go with it.
        alone = found.rejected.keys() - {study.uid for study in found.studies}
        withdrawn = [job for uid in alone for job in client.reject(uid, found.rejected[uid])[:1]]
        pool = ThreadPoolExecutor(parallel)
        try:
            sent = pool.map(sender.send, found.studies)
            replies = list(progress.track(sent, len(found.studies), description="Uploading"))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if folder:
            pairs = list(zip(found.studies, replies, strict=True))
            pairs += [(Study(job.study_instance_uid), api.SubmitStudyResponse(job=job)) for job in withdrawn]
            for study, reply in progress.track(pairs, description="Screening"):
                sender.collect_early(study, reply, folder)
            # Each result is read again once all have ended, since it may warn of the others.
            results = [sender.collect(study, reply, folder) for study, reply in pairs]
            uids = {result.study_instance_uid for result in results} - {""}
            kept = [earlier for uid in uids for earlier in folder.results(uid) if earlier.folder]
            set_warnings(kept, folder, beside=results)
            results = folder.finish([*results, *kept], found.skipped, identifiers=identifiers)

    accepted = [reply for reply in replies if isinstance(reply, api.SubmitStudyResponse)]
    known = sum(reply.duplicate for reply in accepted)
    typer.echo(f"Accepted: {len(accepted)} of {len(replies)}; already there: {known}")
    if folder:
        conclude_batch(results, found, folder)
        return
    unsent = [reply for reply in replies if isinstance(reply, pb.StudyResult)]
    warn_of_refused(found.studies, [])
    for result in (*unsent, *(job.result for job in withdrawn)):
        if result.study_instance_uid:
            warn(f"{result.study_instance_uid} {words.status(result)}: {result.reason}")
    damaged = warn_of_damaged(found.skipped)
    typer.echo(f"Other files skipped: {len(found.skipped)}\n{RESEARCH_NOTICE}")
    if damaged or unsent or not (accepted or alone):
        raise typer.Exit(1)


Reply = api.SubmitStudyResponse | pb.StudyResult
"""A study's job, or the result of a study that the gateway does not have."""


@dataclass(frozen=True)
class _Sender:
    client: Client
    bundle: pb.BundleReference
    priority: api.Priority
    batch: str
    replace: bool
    identifiers: bool
    _written: dict[str, api.Job] = field(default_factory=dict)
    """By study, the job whose files this run wrote last, as it was then."""

    def send(self, study: Study) -> Reply:
        if not study.uid:
            return self._unscreened(study)
        try:
            return self.client.submit(study, priority=self.priority, batch=self.batch, replace=self.replace)
        except ServiceError as error:
            _raise_outage(error)
            if study.refusal or error.code is grpc.StatusCode.INVALID_ARGUMENT:
                return self._unscreened(refused_by_gateway(study, error.details))
            return self._unscreened(study, f"not accepted: {error}")
        except InputError as error:
            return self._unscreened(study, f"not accepted: {error}")
        except OSError as error:
            return self._unscreened(study, f"not accepted: a file cannot be read ({error.strerror})")

    def collect_early(self, study: Study, reply: Reply, folder: OutputFolder) -> None:
        """Wait for a job and write its files, while the service screens the next ones."""
        if isinstance(reply, api.SubmitStudyResponse):
            try:
                self._write(study, reply.job.id, folder)
            except ServiceError as error:
                _raise_outage(error)

    def collect(self, study: Study, reply: Reply, folder: OutputFolder) -> pb.StudyResult:
        if isinstance(reply, pb.StudyResult):
            result = reply
        else:
            try:
                return self._write(study, reply.job.id, folder)
            except ServiceError as error:
                _raise_outage(error)
                result = self._unscreened(study, f"its result could not be fetched: {error}")
        if study.uid:
            folder.add_result(result, pictorial_files(Screening(result)))
        return result

    def _write(self, study: Study, job_id: str, folder: OutputFolder) -> pb.StudyResult:
        job = self.client.wait(job_id, identifiers=self.identifiers)
        if (written := self._written.pop(study.uid, None)) and written.id == job.id:
            folder.set_warnings(written.result, job.result.warnings)
        if job != written and (files := download(self.client, job, folder)):
            folder.add_result(job.result, files, replace=list(job.current_job_ids) == [job.id])
            self._written[study.uid] = job
        folder.remove_dicom(study.uid)
        return job.result

    def _unscreened(self, study: Study, failure: str = "") -> pb.StudyResult:
        return unscreened_result(study, self.bundle, failure=failure, identifiers=self.identifiers)


def _raise_outage(error: ServiceError) -> None:
    """An outage or the wrong role ends the command; any other error is one study's."""
    if error.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.PERMISSION_DENIED):
        raise error
