"""The connection to Redis: to one address, or to the master that Sentinel names."""

import hashlib
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry

from bilatera.errors import Outage, SetupError
from bilatera.jobs.settings import Settings

T = TypeVar("T")
_Address = tuple[str, int]

PREFIX = "bilatera:"
TIMEOUTS = {"socket_timeout": 20, "socket_connect_timeout": 5}

_PROBE = f"{PREFIX}write-probe"
_SENTINEL_TIMEOUT_S = 3
_REPLICA_WAIT_MS = 5000
# A replica reports to its master every second.
_REPLICA_SILENT_S = 10
_REFUSALS = {"MISCONF": "it cannot write to its disk", "NOREPLICAS": "it has too few replicas to write"}
_CLUSTER = "Redis runs in cluster mode, which has no transactions across keys; use one master, or Sentinel"
# Over its memory limit Redis refuses every transaction, even one that deletes, but not a script with this
# flag. The arguments are each key's hash as it was read, and then each command's length and words.
_DESPITE_LIMIT = """#!lua flags=allow-oom
for i, key in ipairs(KEYS) do
    if redis.sha1hex(redis.call('GET', key) or '') ~= ARGV[i] then return false end
end
local replies, at = {}, #KEYS + 1
while at <= #ARGV do
    replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
    at = at + ARGV[at] + 1
end
return replies"""


class RedisFull(Outage):
    pass


def tls_options(settings: Settings) -> dict[str, Any]:
    if not settings.redis_url.startswith("rediss:"):
        return {}
    files = {
        "ssl_ca_certs": settings.redis_ca,
        "ssl_certfile": settings.redis_cert,
        "ssl_keyfile": settings.redis_key,
    }
    verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return verified | {option: str(path) for option, path in files.items() if path}


def sentinel_options(settings: Settings) -> dict[str, Any]:
    """For the connections to the Sentinels themselves."""
    password, tls = settings.redis_sentinel_password, tls_options(settings)
    timeouts = dict.fromkeys(TIMEOUTS, _SENTINEL_TIMEOUT_S)
    return {"password": password and password.get_secret_value(), "ssl": bool(tls), **tls, **timeouts}


class RedisConnection:
    """Every method raises `Outage` while Redis is down. A write that raised may still have happened."""

    def __init__(self, settings: Settings) -> None:
        url, tls = urlsplit(settings.redis_url), tls_options(settings)
        self._options: dict[str, Any] = {
            "db": int(url.path.removeprefix("/") or 0),
            "username": url.username and unquote(url.username),
            "password": settings.redis_password and settings.redis_password.get_secret_value(),
            "retry": Retry(NoBackoff(), 0),
            "ssl": bool(tls),
            **tls,
            **TIMEOUTS,
        }
        self._master_name = settings.redis_master_name
        self._sentinel: Any = None
        self._redis: Any
        if settings.redis_sentinels:
            options = sentinel_options(settings)
            self._sentinel = redis.Sentinel(settings.redis_addresses, sentinel_kwargs=options)
            self._redis = self._sentinel.master_for(self._master_name, **self._options)
        else:
            self._redis = redis.Redis(*settings.redis_addresses[0], **self._options)

    @contextmanager
    def connection(self) -> Iterator[Any]:
        try:
            yield self._redis
        except redis.OutOfMemoryError as error:
            raise RedisFull("Redis is at its memory limit and takes no change; raise maxmemory") from error
        except redis.ReadOnlyError as error:
            raise self._demoted() from error
        except redis.sentinel.MasterNotFoundError as error:
            raise Outage(
                f"Redis is not available (no Sentinel answers with a live master called {self._master_name})"
            ) from error
        except redis.RedisError as error:
            if "not allowed in cluster mode" in str(error):
                raise SetupError(_CLUSTER) from error
            # The message itself may quote a key, which may hold a PatientID.
            cause = next(
                (text for code, text in _REFUSALS.items() if code in str(error)), type(error).__name__
            )
            raise Outage(f"Redis is not available ({cause})") from error

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """A connection whose writes, and all before them, are on every live replica when the block ends.

        Redis replies before it replicates, so a failover could otherwise lose an accepted study, or a
        result whose images have been removed.
        """
        with self.connection() as client:
            master = self._master()
            live, absent = self._replicas()
            if absent:
                self._check_not_cut_off(live, absent)
            before = client.info("replication")
            if before["role"] != "master":
                raise self._demoted()
            yield client
            # A replica that is joining may be promoted before it has the writes since its snapshot.
            replicas = max(len(live), _live_replicas(before), _live_replicas(client.info("replication")))
            if not replicas and not self._sentinel:
                return
            with client.pipeline(transaction=False) as pipeline:
                # WAIT covers only what came before a write of its own connection.
                pipeline.eval(_DESPITE_LIMIT, 0, 3, "SET", _PROBE, 1)
                pipeline.wait(replicas, _REPLICA_WAIT_MS).info("replication")
                _, confirmed, after = pipeline.execute()
            if after["master_replid"] != before["master_replid"] or master != self._master():
                raise Outage("Redis is failing over")
            if confirmed < replicas:
                raise Outage("Redis is failing over, or a replica does not confirm its writes")

    def transaction(self, attempt: Callable[[Pipeline], T], *watched: str) -> T:
        """Run `attempt`, and again whenever a `watched` key has changed meanwhile."""
        with self.writing() as client:
            return cast(T, client.transaction(attempt, *watched, value_from_callable=True))

    def freeing(self, attempt: Callable[[Pipeline], T], *watched: str) -> T:
        """As `transaction`, for a deletion, which must work over the memory limit. It watches strings."""
        with self.writing() as client:
            while True:
                read = {key: client.get(key) for key in watched}
                value = attempt(commands := client.pipeline())
                if self.despite_limit(commands, read) is not None:
                    return value

    def despite_limit(
        self, commands: Pipeline, read: Mapping[str, bytes | None] | None = None
    ) -> list[Any] | None:
        """Run a pipeline's commands as one, even over the memory limit, and return their plain replies.

        If a key no longer holds what was `read`, none is run.
        """
        read = read or {}
        hashes = [hashlib.sha1(value or b"", usedforsecurity=False).hexdigest() for value in read.values()]
        words = [word for command, _ in commands.command_stack for word in (len(command), *command)]
        with self.connection() as client:
            replies = client.eval(_DESPITE_LIMIT, len(read), *read, *hashes, *words)
        return replies if isinstance(replies, list) else None

    def now(self) -> float:
        """One clock for all machines."""
        with self.connection() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6)

    def check_mode(self) -> None:
        """Raise `SetupError` for a kind of server that cannot hold the jobs."""
        with self.connection() as client:
            server = client.info("server")
        if (mode := server.get("redis_mode")) == "cluster":
            raise SetupError(_CLUSTER)
        if mode == "sentinel":
            raise SetupError("redis-url names a Sentinel; give its address as redis-sentinels")
        # An earlier one does not know a script's flags, and would seem to be down.
        if int(str(server["redis_version"]).partition(".")[0]) < 7:
            raise SetupError(f"Redis {server['redis_version']} is too old; run version 7 or later")

    def check_writable(self) -> None:
        with self.writing() as client:
            client.set(_PROBE, 1)

    def replicas(self) -> tuple[list[Any], list[str]]:
        """A client of each live replica that Sentinel knows, and the others' addresses."""
        with self.connection():
            self._master()
            live, absent = self._replicas()
        clients = [redis.Redis(*address, **self._options) for address in live]
        return clients, [f"{host}:{port}" for host, port in absent]

    def _master(self) -> object:
        """Ask for the master. That closes connections to a former one, and puts a live Sentinel first."""
        return self._sentinel and self._redis.connection_pool.get_master_address()

    def _replicas(self) -> tuple[list[_Address], list[_Address]]:
        """The replicas that Sentinel might promote or is promoting; and those that it knows besides."""
        known = self._sentinel.sentinels[0].sentinel_slaves(self._master_name) if self._sentinel else []
        is_live = {
            (replica["ip"], replica["port"]): "promoted" in replica["flags"]
            or (replica.get("master-link-status") == "ok" and _answers(replica))
            for replica in known
        }
        return [one for one in is_live if is_live[one]], [one for one in is_live if not is_live[one]]

    def _check_not_cut_off(self, live: list[_Address], absent: list[_Address]) -> None:
        """Raise `Outage` if one of the absent replicas may be master by now, on the far side of a partition.

        Of two nodes one must do, or no failover would bring the service back.
        """
        if not live and len(absent) > 1:
            raise Outage("Redis's master has none of its replicas, so a failover would lose its writes")
        others = self._sentinel.sentinels[0].sentinel_sentinels(self._master_name)
        if 2 * (1 + sum(map(_answers, others))) <= 1 + len(others):
            raise Outage(
                "Redis's master may be cut off: a replica and half or more of the Sentinels are down"
            )

    def _demoted(self) -> Outage:
        # The address may lead to the new master by now, but open connections never would.
        self._redis.connection_pool.disconnect(inuse_connections=False)
        return Outage("Redis is a read-only replica; it may be failing over")


def _live_replicas(replication: dict[str, Any]) -> int:
    """How many follow the master or are joining it. One with no port is a backup, as by `redis-cli --rdb`."""
    replicas = [replication[f"slave{number}"] for number in range(replication["connected_slaves"])]
    return sum(bool(replica["port"]) and replica["lag"] < _REPLICA_SILENT_S for replica in replicas)


def _answers(node: dict[str, Any]) -> bool:
    return not (node["is_sdown"] or node["is_disconnected"])
