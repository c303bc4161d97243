"""What every call goes through: who is calling, which status an error becomes, and the audit line."""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import grpc
from prometheus_client import CollectorRegistry, Counter

from bilatera.errors import BilateraError, InputError, Outage, SetupError
from bilatera.gateway.capacity import Full
from bilatera.jobs.deletion import NotDeleted
from bilatera.jobs.deletion_feed import Deleted
from bilatera.jobs.files import LostFile, StoreFull
from bilatera.jobs.lifecycle import WrongState
from bilatera.jobs.pulls import NoSuchPull
from bilatera.jobs.store import NoSuchJob, RedisFull, UnknownFormat
from bilatera.runtime.logs import log
from bilatera.v1 import service_pb2 as api

MIN_TOKEN_LENGTH = 20


class NotFound(BilateraError):
    """Something other than a job does not exist."""


class _Unauthenticated(BilateraError):
    pass


# The first that fits decides.
_CODES = (
    (_Unauthenticated, grpc.StatusCode.UNAUTHENTICATED),
    (InputError, grpc.StatusCode.INVALID_ARGUMENT),
    ((NoSuchJob, NoSuchPull, NotFound), grpc.StatusCode.NOT_FOUND),
    ((Full, StoreFull, RedisFull), grpc.StatusCode.RESOURCE_EXHAUSTED),
    ((WrongState, UnknownFormat, SetupError, NotDeleted), grpc.StatusCode.FAILED_PRECONDITION),
    (Deleted, grpc.StatusCode.ABORTED),
    (LostFile, grpc.StatusCode.DATA_LOSS),
    (Outage, grpc.StatusCode.UNAVAILABLE),
    (grpc.RpcError, grpc.StatusCode.CANCELLED),
)


class Guard:
    def __init__(self, tokens_file: Path | None, registry: CollectorRegistry) -> None:
        self._tokens = _read_tokens(tokens_file) if tokens_file else {}
        self._calls = Counter("bilatera_rpcs", "Calls that ended", ["method", "code"], registry=registry)

    @contextmanager
    def call(self, method: str, context: grpc.ServicerContext, **facts: Any) -> Iterator[dict[str, api.Job]]:
        """The audit line holds the facts, and each job that the method puts in the dictionary by its id."""
        touched: dict[str, api.Job] = {}
        caller, code = "unknown", grpc.StatusCode.CANCELLED
        try:
            caller = self._caller(context)
            yield touched
            code = grpc.StatusCode.OK
        except Exception as error:
            code = next(
                (code for kinds, code in _CODES if isinstance(error, kinds)), grpc.StatusCode.INTERNAL
            )
            if code is grpc.StatusCode.INTERNAL:
                log("call broke down", logging.ERROR, error=error, action=method)
            context.abort(code, str(error) if isinstance(error, BilateraError) else "see the gateway's log")
        finally:
            self._calls.labels(method, code.name).inc()
            if touched or facts or code is not grpc.StatusCode.OK:
                studies = [job.study_instance_uid for job in touched.values()]
                log(
                    "audit",
                    caller=caller,
                    peer=context.peer(),
                    action=method,
                    code=code.name,
                    job_ids=list(touched),
                    study_instance_uids=studies,
                    **facts,
                )

    def _caller(self, context: grpc.ServicerContext) -> str:
        """The token's name, else the client certificate's, which TLS has already checked."""
        if not self._tokens:
            certificate = cast(dict[str, list[bytes]], context.auth_context())
            names = certificate.get("x509_common_name") or certificate.get("x509_subject_alternative_name")
            return b",".join(names or [b"anonymous"]).decode(errors="replace")
        shown = str(dict(context.invocation_metadata()).get("authorization", "")).encode()
        for token, name in self._tokens.items():
            if hmac.compare_digest(shown, f"Bearer {token}".encode()):
                return name
        raise _Unauthenticated("send a valid token, as `authorization: Bearer TOKEN`")


def _read_tokens(path: Path) -> dict[str, str]:
    tokens = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, _, token = (part.strip() for part in line.partition(":"))
            if not name or len(token) < MIN_TOKEN_LENGTH or token in tokens:
                raise SetupError(
                    f"{path} line {number}: write NAME:TOKEN, a new one of {MIN_TOKEN_LENGTH}+ characters"
                )
            tokens[token] = name
    if not tokens:
        raise SetupError(f"{path} holds no token; write NAME:TOKEN on each line")
    return tokens
