"""`bilatera pacs`"""

import os

from bilatera.cli.configured import configured
from bilatera.pacs.bridge import run_bridge
from bilatera.pacs.settings import BridgeSettings
from bilatera.runtime.logs import log_as_json


def app(arguments: list[str], *, prog_name: str) -> None:
    settings = configured(BridgeSettings, arguments, prog_name)
    log_as_json()
    run_bridge(settings)
    # Python would wait for pynetdicom's threads, for as long as any peer keeps its association open.
    os._exit(0)
