"""Puts the studies that are complete to the gateway, and follows its deletions."""

import logging
import time
from collections.abc import Callable, Collection

import grpc

from bilatera.gateway.client import Client, ServiceError
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.spool import Spool
from bilatera.pacs.studies import Studies
from bilatera.runtime.logs import log
from bilatera.v1 import service_pb2 as api

_PAUSE_S = 10


class Submitting:
    def __init__(
        self,
        client: Client,
        spool: Spool,
        studies: Studies,
        metrics: BridgeMetrics,
        flowing: Callable[[], Collection[str]],
    ) -> None:
        self._client, self._spool, self._studies = client, spool, studies
        self._metrics, self._flowing = metrics, flowing

    def step(self) -> bool:
        # Deletions come first, so that no deleted study is brought back from the spool.
        now = time.time()
        deleted = self._client.deletions(self._spool.value("SELECT deletions_cursor FROM bridge"))
        if deleted.job_ids:
            if count := self._studies.forget_deleted(deleted.job_ids, deleted.cursor):
                log("deleted studies cleared", count=count)
            return True
        if not (row := self._studies.next_to_submit(now, but=self._flowing())):
            return False
        images = self._studies.images(row["uid"])
        priority = api.PRIORITY_LIVE if row["live"] else api.PRIORITY_BATCH
        try:
            study = self._studies.assemble(row["uid"], images)
            job = self._client.submit(study, priority=priority, batch=row["batch"]).job
        except Exception as error:
            if not (isinstance(error, ServiceError) and error.code is grpc.StatusCode.INVALID_ARGUMENT):
                # It goes behind the others, in case the fault is its own.
                away = isinstance(error, ServiceError) and error.code is grpc.StatusCode.UNAVAILABLE
                self._studies.postpone(row["uid"], 0 if away else _PAUSE_S)
                raise
            self._studies.submitted(row, images, refusal=str(error))
            self._metrics.submissions.labels("refused").inc()
            log("study refused by the gateway", logging.ERROR, study_instance_uid=study.uid, cause=str(error))
        else:
            self._studies.submitted(row, images, job_id=job.id)
            self._metrics.submissions.labels("accepted").inc()
            log("study submitted", job_id=job.id, study_instance_uid=study.uid)
        return True
