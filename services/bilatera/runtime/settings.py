"""The base of each part's configuration: flags, or BILATERA_* variables."""

import ipaddress
from typing import Annotated

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

ENV_PREFIX = "BILATERA_"

Port = Annotated[int, Field(ge=1, le=65535)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class PartSettings(BaseSettings):
    """The settings that the gateway, the worker and the bridge share."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
    )

    metrics_host: str = "127.0.0.1"
    """Where /metrics listens."""

    def require_together(self, first: str, second: str) -> None:
        if bool(getattr(self, first)) != bool(getattr(self, second)):
            raise ValueError(f"give both {first} and {second}, or neither".replace("_", "-"))
