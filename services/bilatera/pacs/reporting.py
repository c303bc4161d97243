"""Waits for the results that are owed to a PACS, and puts their objects in the outbox."""

import logging
import sqlite3
import time
from dataclasses import replace
from functools import partial

import grpc

from bilatera.gateway.client import Client, ServiceError
from bilatera.pacs.outbox import Outbox
from bilatera.pacs.spool import Spool
from bilatera.pacs.studies import Studies
from bilatera.report.dicom.objects import content_hash, result_objects
from bilatera.runtime.logs import log
from bilatera.study.result import unscreened_result
from bilatera.study.study import Study
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api

_SOONEST_S, _LATEST_S = 0.5, 60


class Reporting:
    def __init__(self, client: Client, spool: Spool, studies: Studies, outbox: Outbox) -> None:
        self._client, self._spool, self._studies, self._outbox = client, spool, studies, outbox

    def step(self) -> bool:
        """A study that waits for a newer job gets that one's result alone."""
        now = time.time()
        due = self._spool.rows(
            "SELECT * FROM studies WHERE check_at <= ? AND submit_at IS NULL ORDER BY check_at LIMIT 1", [now]
        )
        for row in due:
            pause_s = min(max((now - row["touched"]) / 10, _SOONEST_S), _LATEST_S)
            self._spool.rows("UPDATE studies SET check_at = ? WHERE uid = ?", [now + pause_s, row["uid"]])
            if row["refusal"]:
                self._report_refusal(row)
            else:
                self._check(row)
        return bool(due)

    def _check(self, row: sqlite3.Row) -> None:
        try:
            job = self._client.get(row["job"])
        except ServiceError as error:
            if error.code is not grpc.StatusCode.NOT_FOUND:
                raise
            if row["owed_since"]:
                self._studies.resubmit(row["uid"], row["job"])
            return
        if not job.HasField("result"):
            return
        # A failed job is watched for as long as its images are kept, since it may be retried.
        final = job.state == api.JOB_STATE_DONE
        try:
            self._report(row, job.result, final=final)
        except Exception as error:
            lost = isinstance(error, ServiceError) and error.code is grpc.StatusCode.DATA_LOSS
            if isinstance(error, OSError | sqlite3.Error | ServiceError) and not lost:
                raise
            log("result objects could not be made", logging.ERROR, error=error, job_id=job.id)
            cause = "its result could not be written as DICOM; read it with `bilatera results`"
            failure = unscreened_result(self._study(row), job.result.bundle, failure=cause, identifiers=False)
            self._report(row, failure, final=final)

    def _report_refusal(self, row: sqlite3.Row) -> None:
        study = replace(self._study(row), refusal=pb.REFUSAL_OVER_LIMIT, refusal_reason=row["refusal"])
        result = unscreened_result(study, self._client.bundle().bundle, identifiers=False)
        self._report(row, result, final=True)

    def _report(self, row: sqlite3.Row, result: pb.StudyResult, *, final: bool) -> None:
        study, objects = self._study(row), []
        if edition := self._outbox.edition(row, result, content_hash(result, study)):
            read_map = partial(self._client.fetch, row["job"])
            objects = result_objects(result, study, edition, read_map, self._outbox.kinds)
        if edition or row["owed_since"] or final:
            self._outbox.put(row, result, edition, objects, final=final)

    def _study(self, row: sqlite3.Row) -> Study:
        return self._studies.assemble(row["uid"], row["job_images"])
