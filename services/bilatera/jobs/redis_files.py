"""Has Redis write its files anew, since they keep the bytes of every key that was ever deleted."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import redis
from redis.client import Pipeline

from bilatera.jobs.redis_connection import PREFIX
from bilatera.jobs.store import JobStore

# Counts of deletions: of all, and of those that Redis's files no longer hold.
_DELETED, _PURGED = f"{PREFIX}deleted-count", f"{PREFIX}purged-count"
# As the last, but for the replicas that are down.
_PURGED_LIVE = f"{PREFIX}purged-live-count"
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


class _NotPurged(Exception):
    pass


def note_deletion(transaction: Pipeline) -> None:
    transaction.incr(_DELETED)


def is_purged(jobs: JobStore) -> bool:
    with jobs.connection() as client:
        deleted, purged = (int(count or 0) for count in client.mget(_DELETED, _PURGED))
    return deleted <= purged


def purge(jobs: JobStore, deadline: float) -> str:
    """Rid Redis's files of all that has been deleted so far. Returns what stood in the way, if anything."""
    if is_purged(jobs):
        return ""
    # A replica must have the deletions before it writes its files.
    with jobs.writing() as client:
        deleted, purged_live = (int(count or 0) for count in client.mget(_DELETED, _PURGED_LIVE))
    live, absent = jobs.replicas()
    with jobs.connection() as client:
        try:
            # While only an absent replica is waited for, the others have nothing more to drop.
            if not absent or purged_live < deleted:
                for server in (client, *live):
                    _purge_server(server, deadline)
        except _NotPurged as fault:
            return f"Redis's files ({fault})"
        jobs.despite_limit(client.pipeline().set(_PURGED_LIVE if absent else _PURGED, deleted))
    if absent:
        return f"the files of Redis's replica {absent[0]} (it is down; if for good, run SENTINEL RESET)"
    return ""


def _purge_server(server: Any, deadline: float) -> None:
    _rewrite(server, server.bgrewriteaof, "aof_last_bgrewrite_status", deadline)
    if _takes_snapshots(server):
        _rewrite(server, partial(server.bgsave, schedule=False), "rdb_last_bgsave_status", deadline)


def _takes_snapshots(client: Any) -> bool:
    with suppress(redis.ResponseError):
        return bool(client.config_get("save").get("save") or client.info("persistence").get("rdb_saves"))
    return True


def _rewrite(client: Any, start: Callable[[], object], status: str, deadline: float) -> None:
    # One that is already under way may have begun before the deletion.
    _await_idle(client, deadline)
    try:
        start()
    except redis.ResponseError as error:
        if "already in progress" not in str(error):
            raise _NotPurged("Redis does not rewrite them; allow it BGREWRITEAOF and BGSAVE") from error
    if _await_idle(client, deadline)[status] != "ok":
        raise _NotPurged("Redis failed to rewrite them; is its disk full?")


def _await_idle(client: Any, deadline: float) -> dict[str, Any]:
    while any(map((state := client.info("persistence")).get, _BUSY)):
        if time.monotonic() > deadline:
            raise _NotPurged("Redis is still rewriting them")
        time.sleep(0.02)
    return dict(state)
