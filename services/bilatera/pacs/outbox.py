"""Result objects from when they are made until the PACS has them, and which editions each study has had."""

import json
import logging
import sqlite3
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from bilatera.atomic import write_atomically
from bilatera.jobs.history import assessed, covers
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.peer import Peer
from bilatera.pacs.settings import BridgeSettings, parse_kinds
from bilatera.pacs.spool import Spool
from bilatera.report.dicom.objects import ResultObject
from bilatera.report.dicom.revision import Kind, Revision
from bilatera.runtime.logs import log
from bilatera.v1 import result_pb2 as pb

_AT_A_TIME = 20
_LONGEST_PAUSE_S = 300


class Outbox:
    def __init__(self, spool: Spool, settings: BridgeSettings, metrics: BridgeMetrics) -> None:
        self._spool, self._metrics, self._destination = spool, metrics, settings.destination
        self.kinds = parse_kinds(settings.send_objects)
        with spool.transaction():
            spool.rows("UPDATE outbox SET send_at = 0")
            self._settle_held(settings.held_results)
            for kind in set(Kind) - set(self.kinds):
                self._remake_without(kind)

    def edition(self, study: sqlite3.Row, result: pb.StudyResult, seed: str) -> Revision | None:
        """None for a result that the destination has had: a PACS may answer each one by sending the study."""
        editions = self._spool.rows("SELECT * FROM editions WHERE study = ? ORDER BY number", [study["uid"]])
        # Only the last counts: a correction that is undone brings back a result that must be sent anew.
        same = (
            editions[-1] if editions and editions[-1]["seed"] == f"{seed} {editions[-1]['number']}" else None
        )
        if same and same["destination"] == study["destination"] and not study["again"]:
            return None
        number = same["number"] if same else 1 + max((row["number"] for row in editions), default=0)
        seed, created = f"{seed} {number}", _time(same["created"] if same else time.time())
        standing = [row for row in editions if row["stands"] and row["number"] < number]
        if not standing:
            return Revision(seed, created, number)
        last = standing[-1]
        earlier = Revision(last["seed"], _time(last["created"]), last["number"])
        return Revision(seed, created, number, earlier, covers(result, json.loads(last["assessed"])))

    def put(
        self,
        study: sqlite3.Row,
        result: pb.StudyResult,
        edition: Revision | None,
        objects: Sequence[ResultObject],
        *,
        final: bool,
    ) -> None:
        """Nothing is put if the study has changed since its row was read."""
        spool, uid, destination = self._spool, study["uid"], study["destination"]
        drafts = {spool.incoming / f"{made.sop_instance_uid}.dcm": made for made in objects}
        try:
            for draft, made in drafts.items():
                write_atomically(draft, made.content)
            with spool.transaction():
                if self._settle(study, final=final) and edition:
                    views, since = json.dumps(assessed(result)), study["owed_since"] or time.time()
                    identity = (uid, edition.number, edition.seed, edition.created.timestamp())
                    spool.rows(
                        "REPLACE INTO editions VALUES (?, ?, ?, ?, ?, ?, ?)",
                        [*identity, views, edition.replaces, destination],
                    )
                    for draft, made in drafts.items():
                        spool.adopt(draft, "outbox", draft.name)
                        spool.rows(
                            "REPLACE INTO outbox (file, study, edition, kind, destination, created) "
                            "VALUES (?, ?, ?, ?, ?, ?)",
                            [draft.name, uid, edition.number, made.kind, destination, since],
                        )
        finally:
            for draft in drafts:
                draft.unlink(missing_ok=True)

    def deliver(self, peer: Peer) -> bool:
        """An object that the PACS refuses is offered again ever more rarely, and holds up no other."""
        spool = self._spool
        due = spool.rows(
            "SELECT * FROM outbox WHERE destination = ? AND send_at <= ? ORDER BY send_at, rowid LIMIT ?",
            [self._destination, time.time(), _AT_A_TIME],
        )
        if not due:
            return False
        # An object that breaks the connection must not be the first for ever.
        spool.rows("UPDATE outbox SET send_at = ? WHERE file = ?", [time.time(), due[0]["file"]])
        refusals = peer.store([spool.folder / "outbox" / row["file"] for row in due])
        for refusal, row in zip(refusals, due, strict=False):
            self._metrics.deliveries.labels("refused" if refusal else "stored").inc()
            facts = {"study_instance_uid": row["study"], "sop_instance_uid": row["file"].removesuffix(".dcm")}
            if refusal:
                send_at = time.time() + min(2 ** min(row["refusals"], 10), _LONGEST_PAUSE_S)
                spool.rows(
                    "UPDATE outbox SET send_at = ?, refusals = refusals + 1 WHERE file = ?",
                    [send_at, row["file"]],
                )
                log("object not delivered", logging.WARNING, cause=f"{self._destination}: {refusal}", **facts)
            else:
                with spool.transaction():
                    spool.remove("outbox", "file = ?", [row["file"]])
                    spool.rows("UPDATE studies SET touched = ? WHERE uid = ?", [time.time(), row["study"]])
                log("object delivered", destination=self._destination, **facts)
        return True

    def _settle(self, study: sqlite3.Row, *, final: bool) -> bool:
        """Note that the study's result is no longer owed, unless more of the study has come."""
        done = ", check_at = NULL, destination = ''" * final
        return bool(
            self._spool.rows(
                f"UPDATE studies SET owed_since = NULL, again = 0{done} "
                "WHERE uid = ? AND revision = ? AND job = ? RETURNING 1",
                [study["uid"], study["revision"], study["job"]],
            )
        )

    def _remake_without(self, kind: Kind) -> None:
        """A result that is still undelivered goes in the types that are now wanted."""
        unwanted, values = "kind = ?1 AND destination = ?2", [kind, self._destination]
        self._spool.rows(
            "UPDATE studies SET destination = ?2, again = 1, owed_since = touched, check_at = 0 "
            f"WHERE uid IN (SELECT study FROM outbox WHERE {unwanted})",
            values,
        )
        self._spool.remove("outbox", unwanted, values)

    def _settle_held(self, choice: str) -> None:
        """A stored object cannot be taken back, so it goes to a new destination only on request."""
        spool, here = self._spool, self._destination
        if choice == "send":
            for table in ("outbox", "studies"):
                spool.rows(f"UPDATE {table} SET destination = ? WHERE destination != ''", [here])
        elif choice == "drop":
            spool.rows("UPDATE editions SET destination = '' WHERE destination != ?", [here])
            spool.remove("outbox", "destination != ?", [here])
            spool.rows(
                "UPDATE studies SET destination = '', owed_since = NULL, check_at = NULL "
                "WHERE destination != ?",
                [here],
            )
        elif held := spool.value("SELECT COUNT(DISTINCT study) FROM outbox WHERE destination != ?", [here]):
            log("results are held for another destination; set held-results", logging.WARNING, studies=held)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
