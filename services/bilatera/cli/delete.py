"""`bilatera delete`"""

from typing import Annotated

import typer

from bilatera.cli import options
from bilatera.cli.remote import connect
from bilatera.cli.terminal import printable, warn
from bilatera.gateway.orders import MAX_TERMS

app = typer.Typer(add_completion=False)


@app.command()
def delete(
    study: Annotated[list[str], typer.Option(metavar="UID", help="A StudyInstanceUID; may be repeated.")],
    server: options.Server,
    forget_bridge: Annotated[
        bool, typer.Option("--forget-bridge", help="The bridge is retired, and its spool destroyed.")
    ] = False,
    ca: options.Ca = None,
    cert: options.Cert = None,
    key: options.Key = None,
) -> None:
    """Delete all of a study from the service and the bridge, also one that is still waiting there.

    What a PACS has already been sent stays there. Exits with 1 if a study is unknown, or if some of it
    is still stored; the service then keeps trying, and the same command tells when it is gone.
    """
    if not all(uid.strip() for uid in study):
        raise typer.BadParameter("a StudyInstanceUID is empty")
    uids, failed = list(dict.fromkeys(uid.strip() for uid in study)), False
    with connect(server, ca, cert, key) as client:
        for start in range(0, len(uids), MAX_TERMS):
            reply = client.delete_studies(
                some := uids[start : start + MAX_TERMS], forget_bridge=forget_bridge
            )
            for uid in some:
                if uid in reply.jobs:
                    typer.echo(printable(f"{uid}: jobs deleted: {reply.jobs[uid]}"))
                else:
                    warn(f"{uid}: no job has this StudyInstanceUID")
            for place in reply.pending:
                warn(f"Not yet deleted from {place}. The service keeps trying; run this again to see.")
            failed |= bool(reply.pending) or len(reply.jobs) < len(some)
    raise typer.Exit(int(failed))
