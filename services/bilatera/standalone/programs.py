"""How Redis and Triton are started on this machine, on loopback."""

import hashlib
import logging
import os
import secrets
import shutil
import socket
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

from bilatera.errors import SetupError
from bilatera.runtime.logs import log

HOST = "127.0.0.1"

_PORTS = range(20000, 30000)
# A random start keeps two processes apart.
_next_ports = islice(cycle(_PORTS), secrets.randbelow(len(_PORTS)), None)


@dataclass(frozen=True)
class Program:
    """A command for the supervisor to keep running."""

    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to this process's environment."""
    needs_helpers: bool = False
    """Whether it must be restarted when one of its own child processes dies."""
    shared_memory: str = ""
    """A pattern for the files in /dev/shm that it leaves when it is killed."""


def free_ports(count: int) -> list[int]:
    """Ports for servers that are yet to start. Each comes once, and the system hands none of them out."""
    ports: list[int] = []
    for port in islice(_next_ports, len(_PORTS)):
        with suppress(OSError), socket.create_server((HOST, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise SetupError(f"fewer than {count} ports of {HOST} are free from {_PORTS[0]} to {_PORTS[-1]}")


def redis_program(folder: Path, port: int, password: str) -> Program:
    """A Redis server that has every write on disk before it replies, and evicts nothing."""
    binary = shutil.which("redis-server") or shutil.which("redis-server", path=Path(sys.prefix, "redis/bin"))
    if not binary:
        raise SetupError(
            "redis-server is not installed; run `make up`, or install it from your system's packages"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A rewrite that was cut off leaves a copy of the jobs, which no deletion would reach.
    for draft in folder.glob("temp-*"):
        draft.unlink()
    # Redis only ever appends to the last of these.
    for last in sorted(folder.glob("appendonlydir/*.incr.aof"), key=_sequence)[-1:]:
        _trim_zeros(last)
    # The password is in a file, since a command line is open to every user.
    config = folder / "redis.conf"
    config.touch(mode=0o600)
    config.write_text(f"requirepass {password}\n")
    options = (
        f"--bind {HOST} --port {port} --appendonly yes --appendfsync always --maxmemory-policy noeviction"
    )
    return Program("redis", [binary, config, *options.split(), "--save", "", "--dir", folder])


def _sequence(append_only_file: Path) -> int:
    return int(append_only_file.name.split(".")[-3])


def _trim_zeros(append_only_file: Path) -> None:
    """Cut off the zeros that a power cut can leave in place of a write, with which Redis does not start.

    Every command ends with a line break and is synced before its reply, so they hold nothing that was
    confirmed. Redis itself drops a command that is cut short. Damage elsewhere is left for a person.
    """
    content = append_only_file.read_bytes()
    if (size := len(content.rstrip(b"\0"))) < len(content):
        os.truncate(append_only_file, size)
        log("zeros cut off Redis's append-only file", logging.WARNING, count=len(content) - size)


def triton_program(repository: Path, port: int, metrics_port: int) -> Program:
    """The server from NVIDIA's wheel, which `make install` puts in the environment's `triton` folder."""
    home = Path(sys.prefix, "triton/pytriton/tritonserver")
    if not (home / "backends/python/triton_python_backend_stub").is_file():
        raise SetupError(f"Triton is not installed in {home}; run `make install` or `make up`")
    prefix = f"bilatera_{hashlib.sha256(os.fsencode(repository.resolve())).hexdigest()[:16]}_"
    command: list[str | Path] = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        f"--backend-config=python,shm-region-prefix-name={prefix}",
        "--disable-auto-complete-config",
        "--allow-http=false",
        "--exit-timeout-secs=5",
        *(f"--{name}-address={HOST}" for name in ("grpc", "metrics")),
        f"--grpc-port={port}",
        f"--metrics-port={metrics_port}",
    ]
    # The backend finds its Python through PATH, and ignores PYTHONPATH.
    paths = {"PATH": str(Path(sys.executable).parent), "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
    environment = {
        name: os.pathsep.join(filter(None, [path, os.environ.get(name)])) for name, path in paths.items()
    }
    return Program("triton", command, environment, needs_helpers=True, shared_memory=f"{prefix}*")
