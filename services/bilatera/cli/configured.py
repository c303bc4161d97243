"""Reads the settings of a long-running command from its flags and the environment."""

import difflib
import os
from typing import TypeVar

from pydantic import ValidationError

from bilatera.errors import SetupError
from bilatera.jobs.settings import GatewaySettings, WorkerSettings
from bilatera.pacs.settings import BridgeSettings
from bilatera.runtime.settings import ENV_PREFIX, PartSettings

S = TypeVar("S", bound=PartSettings)


def configured(kind: type[S], arguments: list[str], prog_name: str) -> S:
    """A misspelt variable is an error, since its setting would silently keep the default."""
    names = (*GatewaySettings.model_fields, *WorkerSettings.model_fields, *BridgeSettings.model_fields)
    known = {name.upper() for name in names}
    for name in (
        variable.removeprefix(ENV_PREFIX) for variable in os.environ if variable.startswith(ENV_PREFIX)
    ):
        if name not in known and (meant := difflib.get_close_matches(name, known, 1, cutoff=0.85)):
            raise SetupError(f"{ENV_PREFIX}{name} is no setting; is {ENV_PREFIX}{meant[0]} meant?")
    try:
        return kind(_cli_parse_args=arguments, _cli_prog_name=prog_name)  # type: ignore[call-arg]
    except ValidationError as error:
        faults = [
            "".join(
                f"--{str(name).replace('_', '-')} ({ENV_PREFIX}{str(name).upper()}): "
                for name in fault["loc"][:1]
            )
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        raise SetupError("; ".join(faults)) from error
