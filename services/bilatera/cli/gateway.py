"""`bilatera gateway`"""

from bilatera.cli.configured import configured
from bilatera.gateway.server import run_gateway
from bilatera.jobs.settings import GatewaySettings
from bilatera.runtime.logs import log_as_json


def app(arguments: list[str], *, prog_name: str) -> None:
    settings = configured(GatewaySettings, arguments, prog_name)
    log_as_json()
    run_gateway(settings)
