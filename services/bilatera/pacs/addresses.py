"""How the configuration names a PACS, and those who may call."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from bilatera.gateway.orders import SOURCE_NAME

AE_TITLE = r"[!-\[\]-~](?:[ -\[\]-~]{0,14}[!-\[\]-~])?"

_DIMSE = re.compile(rf"(tls://)?({AE_TITLE})@(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{{1,5}})")


@dataclass(frozen=True)
class DimseAddress:
    ae_title: str
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        return f"{'tls://' * self.tls}{self.ae_title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class WebAddress:
    url: str

    def __str__(self) -> str:
        return self.url


Address = DimseAddress | WebAddress


@dataclass(frozen=True)
class Caller:
    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    def matches(self, ae_title: str, host: str) -> bool:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return ae_title == self.ae_title and (self.network is None or address in self.network)


def parse_address(spelling: str) -> Address:
    spelling = spelling.strip()
    if spelling.startswith(("http://", "https://")):
        url = urlsplit(spelling)
        if "@" in url.netloc or url.query or url.fragment or not url.hostname or url.port == 0:
            raise ValueError("give DICOMweb's base URL alone; credentials go in web-credentials-file")
        return WebAddress(spelling.rstrip("/"))
    if (found := _DIMSE.fullmatch(spelling)) and 0 < int(found[4]) < 1 << 16:
        return DimseAddress(found[2], found[3].strip("[]"), int(found[4]), bool(found[1]))
    raise ValueError("give AET@HOST:PORT, tls://AET@HOST:PORT or the URL of a DICOMweb service")


def parse_sources(spelling: str) -> dict[str, Address]:
    sources = {}
    for entry in listed(spelling):
        name, _, rest = (part.strip() for part in entry.partition("="))
        name, rest = (name, rest) if rest and SOURCE_NAME.fullmatch(name) else ("default", entry)
        if name in sources:
            raise ValueError("give each source a name of its own, as NAME=ADDRESS")
        sources[name] = parse_address(rest)
    return sources


def parse_callers(spelling: str) -> list[Caller]:
    callers = []
    for entry in listed(spelling):
        title, _, network = entry.partition("@")
        if not re.fullmatch(AE_TITLE, title) or "*" in title:
            raise ValueError("give each caller as AET, AET@ADDRESS or AET@NETWORK; there are no wildcards")
        callers.append(Caller(title, ipaddress.ip_network(network) if "@" in entry else None))
    return callers


def listed(spelling: str) -> list[str]:
    return [entry.strip() for entry in spelling.split(",") if entry.strip()]
