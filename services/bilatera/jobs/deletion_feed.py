"""The feed from which the bridge learns of deletions and corrections, and how far each bridge has read it."""

import json
import re
from collections.abc import Collection, Sequence

from redis.client import Pipeline

from bilatera.errors import BilateraError, InputError
from bilatera.jobs.redis_connection import PREFIX
from bilatera.jobs.store import JobStore
from bilatera.v1 import pacs_pb2 as pacs

KEPT_S = 90 * 86_400

_FEED, _BRIDGES = f"{PREFIX}deletions", f"{PREFIX}bridges"
_A_PAGE = 1000
# A bridge asks twice a second. Noting each call would cost Redis a sync each time.
_NOTED_EVERY_S = 2
_SILENT_S = 10


class Deleted(BilateraError):
    """A bridge sent a study before it had learnt of that study's deletion or correction."""


class DeletionFeed:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    def add(self, transaction: Pipeline, deletion: pacs.Deletion) -> None:
        entry = {"job": deletion.job_id, "deletion": deletion.SerializeToString()}
        transaction.xadd(_FEED, entry, minid=round(1000 * (self._jobs.now() - KEPT_S)))  # type: ignore[arg-type]

    def announce(self, deletions: Sequence[pacs.Deletion]) -> str:
        """Add entries about studies, and return the last one's cursor.

        From then on, the gateway refuses those studies from a bridge that has not read so far.
        """
        with self._jobs.writing() as client, client.pipeline() as transaction:
            for deletion in deletions:
                self.add(transaction, deletion)
            cursors = self._jobs.despite_limit(transaction)
            assert cursors
            transaction.reset()
            for deletion, cursor in zip(deletions, cursors, strict=True):
                transaction.set(deleted_key(deletion.study_instance_uid), cursor, ex=KEPT_S)
            self._jobs.despite_limit(transaction)
        return str(cursors[-1].decode())

    def check_not_deleted(self, uid: str, cursor: str) -> None:
        """Raise `Deleted` if an entry about the study lies after the cursor."""
        with self._jobs.connection() as client:
            deletion = client.get(deleted_key(uid))
        if deletion and _position(deletion.decode()) > _position(cursor):
            raise Deleted("the study has been deleted or corrected; read ListDeletions first")

    def read(self, request: pacs.ListDeletionsRequest) -> pacs.ListDeletionsResponse:
        _position(request.cursor)
        now, reply = self._jobs.now(), pacs.ListDeletionsResponse(cursor=request.cursor)
        with self._jobs.connection() as client:
            for cursor, entry in client.xrange(
                _FEED, f"({reply.cursor}" if reply.cursor else "-", count=_A_PAGE
            ):
                reply.cursor = cursor.decode()
                # An entry of 0.3.0 has the job alone.
                deletion = reply.deletions.add(job_id=entry[b"job"])
                deletion.MergeFromString(entry.get(b"deletion", b""))
                deletion.time = _position(reply.cursor)[0] / 1000
                deletion.age_s = now - deletion.time
        reply.job_ids.extend(deletion.job_id for deletion in reply.deletions if deletion.job_id)
        if request.bridge_id:
            self._note(request, now)
        return reply

    def unconfirmed(self, cursor: str) -> tuple[bool, bool]:
        """Whether a bridge has yet to carry out the deletions up to the cursor, and whether it is silent.

        A bridge that fell silent while another went on has been replaced by it.
        """
        bridges = self._bridges().values()
        last_heard = max((heard for _, heard in bridges), default=0)
        behind = any(
            _position(done) < _position(cursor) and heard > last_heard - _SILENT_S for done, heard in bridges
        )
        return behind, last_heard < self._jobs.now() - _SILENT_S

    def note_unreported(self, uids: Collection[str]) -> None:
        """Something of these studies has been deleted, and nobody has yet been told that all of it is."""
        with self._jobs.connection() as client, client.pipeline() as transaction:
            for uid in uids:
                transaction.set(_unreported(uid), 1, ex=KEPT_S)
            self._jobs.despite_limit(transaction)

    def take_unreported(self, uid: str) -> bool:
        with self._jobs.connection() as client:
            return bool(client.delete(_unreported(uid)))

    def forget_bridges(self) -> None:
        with self._jobs.connection() as client:
            client.delete(_BRIDGES)

    def _bridges(self) -> dict[str, tuple[str, float]]:
        with self._jobs.connection() as client:
            return {name.decode(): json.loads(state) for name, state in client.hgetall(_BRIDGES).items()}

    def _note(self, request: pacs.ListDeletionsRequest, now: float) -> None:
        cursor, heard = self._bridges().get(request.bridge_id, ("", 0))
        if cursor != request.cursor or now - heard > _NOTED_EVERY_S:
            self.note_unreported(request.cleared_study_instance_uids)
            with self._jobs.connection() as client, client.pipeline() as transaction:
                transaction.hset(_BRIDGES, request.bridge_id, json.dumps([request.cursor, now]))
                transaction.expire(_BRIDGES, KEPT_S)
                self._jobs.despite_limit(transaction)


def deleted_key(uid: str) -> str:
    return f"{PREFIX}deleted:{uid}"


def _unreported(uid: str) -> str:
    return f"{PREFIX}unreported:{uid}"


def _position(cursor: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([0-9]{1,18}-[0-9]{1,18})?", cursor):
        raise InputError("the cursor is not one that ListDeletions gave")
    return tuple(map(int, cursor.split("-"))) if cursor else ()
