"""Pulls in Redis: requests to fetch studies from a PACS, which a bridge claims and works through."""

from collections.abc import Callable, Collection
from contextlib import suppress

from redis.client import Pipeline

from bilatera.errors import BilateraError
from bilatera.jobs.lifecycle import WrongState
from bilatera.jobs.redis_connection import PREFIX
from bilatera.jobs.store import JobStore, UnknownFormat
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1.record_pb2 import PullRecord

FORMAT_VERSION = 1
OPEN = (pacs.PULL_STATE_QUEUED, pacs.PULL_STATE_RUNNING)

_TURNS = f"{PREFIX}pulls"
_LEASE_S = 600
_KEPT_S = 30 * 86_400


class NoSuchPull(BilateraError):
    def __init__(self) -> None:
        super().__init__("no pull has this id")


class PullStore:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    def get(self, pull_id: str) -> pacs.Pull:
        record = self._read(pull_id)
        if not record.pull.id:
            raise NoSuchPull
        return record.pull

    def open_ids(self) -> list[str]:
        """The one that has waited longest for a turn comes first."""
        return list(self._jobs.members(_TURNS))

    def request(self, pull_id: str, order: pacs.PullOrder) -> pacs.Pull:
        def edit(record: PullRecord) -> None:
            if record.pull.state == pacs.PULL_STATE_DONE:
                record.pull.ClearField("progress")
            if record.pull.state not in OPEN:
                record.pull.id, record.pull.state = pull_id, pacs.PULL_STATE_QUEUED
                record.pull.order.CopyFrom(order)
                record.bridge_id = record.pull.progress.hindrance = ""
                record.pull.requested_at = self._jobs.now()

        return self._change(pull_id, edit)

    def cancel(self, pull_id: str) -> pacs.Pull:
        def edit(record: PullRecord) -> None:
            if record.pull.state in OPEN:
                record.pull.state = pacs.PULL_STATE_CANCELLED

        return self._change(pull_id, edit)

    def claim(self, bridge_id: str) -> pacs.Pull | None:
        def edit(record: PullRecord) -> None:
            taken = record.bridge_id not in ("", bridge_id) and record.lease_ends_at > self._jobs.now()
            if taken or record.pull.state not in OPEN:
                raise WrongState
            record.pull.state, record.bridge_id = pacs.PULL_STATE_RUNNING, bridge_id

        for pull_id in self.open_ids():
            with suppress(WrongState, UnknownFormat):
                return self._change(pull_id, edit)
        return None

    def update(self, request: pacs.UpdatePullRequest) -> None:
        def edit(record: PullRecord) -> None:
            ours = record.bridge_id == request.bridge_id
            if not ours or record.pull.state not in (pacs.PULL_STATE_RUNNING, request.state):
                raise WrongState("the pull was cancelled, or is another bridge's")
            record.pull.state = request.state
            record.pull.progress.CopyFrom(request.progress)

        self._change(request.pull_id, edit)

    def forget(self, accession_numbers: Collection[str]) -> None:
        """Take deleted studies' accession numbers out of every pull. The other terms keep their places."""

        def edit(record: PullRecord) -> None:
            terms, problems = record.pull.order.accession_numbers, record.pull.progress.problems
            named = tuple(f"AccessionNumber {term}:" for term in terms if term in accession_numbers)
            terms[:] = ["" if term in accession_numbers else term for term in terms]
            problems[:] = [problem for problem in problems if not problem.startswith(named)]

        with self._jobs.connection() as client:
            keys = list(client.scan_iter(_key("*"), count=10_000)) if accession_numbers else []
        for pull_id in (key.decode().removeprefix(_key("")) for key in keys):
            with suppress(NoSuchPull):
                if any(term in accession_numbers for term in self.get(pull_id).order.accession_numbers):
                    self._change(pull_id, edit, deleting=True)

    def _read(self, pull_id: str) -> PullRecord:
        with self._jobs.connection() as client:
            stored = client.get(_key(pull_id))
        record = PullRecord.FromString(stored) if stored else PullRecord(format_version=FORMAT_VERSION)
        if record.format_version != FORMAT_VERSION:
            raise UnknownFormat(
                f"pull {pull_id} is stored in format {record.format_version}; upgrade Bilatera"
            )
        return record

    def _change(
        self, pull_id: str, edit: Callable[[PullRecord], None], *, deleting: bool = False
    ) -> pacs.Pull:
        def attempt(transaction: Pipeline) -> pacs.Pull:
            edit(record := self._read(pull_id))
            if not record.pull.id:
                raise NoSuchPull
            now, is_open = self._jobs.now(), record.pull.state in OPEN
            record.lease_ends_at = now + _LEASE_S
            transaction.multi()
            transaction.set(_key(pull_id), record.SerializeToString(), ex=None if is_open else _KEPT_S)
            if is_open:
                transaction.zadd(_TURNS, {pull_id: now})
            else:
                transaction.zrem(_TURNS, pull_id)
            return record.pull

        return (self._jobs.freeing if deleting else self._jobs.transaction)(attempt, _key(pull_id))


def _key(pull_id: str) -> str:
    return f"{PREFIX}pull:{pull_id}"
