"""`bilatera delete`"""

from typing import Annotated

import grpc
import typer

from bilatera.cli import options
from bilatera.cli.remote import connect
from bilatera.cli.terminal import printable, warn
from bilatera.gateway.client import ServiceError

app = typer.Typer(add_completion=False)


@app.command()
def delete(
    study: Annotated[list[str], typer.Option(metavar="UID", help="A StudyInstanceUID; may be repeated.")],
    server: options.Server,
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Delete every job of a study, with its results, and the images that the bridge keeps.

    What a PACS has already been sent stays there. Exits with 1 if a study has no job.
    """
    if not all(uid.strip() for uid in study):
        raise typer.BadParameter("a StudyInstanceUID is empty")
    unknown = False
    with connect(server, ca, cert, key) as client:
        for uid in dict.fromkeys(uid.strip() for uid in study):
            jobs = list(client.jobs(study_instance_uid=uid))
            for job in jobs:
                try:
                    client.delete(job.id)
                except ServiceError as error:
                    if error.code is not grpc.StatusCode.NOT_FOUND:
                        raise
            if jobs:
                typer.echo(printable(f"{uid}: jobs deleted: {len(jobs)}"))
            else:
                warn(f"{uid}: no job has this StudyInstanceUID")
                unknown = True
    raise typer.Exit(int(unknown))
