"""`bilatera worker`"""

import sys

from bilatera.cli.configured import configured
from bilatera.jobs.settings import WorkerSettings
from bilatera.jobs.worker import run_worker
from bilatera.runtime.logs import log_as_json


def app(arguments: list[str], *, prog_name: str) -> None:
    settings = configured(WorkerSettings, arguments, prog_name)
    log_as_json()
    sys.exit(run_worker(settings))
