"""Puts complete studies and rejections to the gateway, and carries out the deletions that it lists."""

import logging
import time
from collections.abc import Callable, Collection
from functools import partial

import grpc

from bilatera.gateway.client import Client, ServiceError
from bilatera.pacs import lifecycle
from bilatera.pacs.lifecycle import Phase, StudyState
from bilatera.pacs.metrics import BridgeMetrics
from bilatera.pacs.outbox import Outbox
from bilatera.pacs.repository import Repository
from bilatera.pacs.studies import Studies
from bilatera.runtime.logs import log
from bilatera.study.supersession import ANOTHER_PATIENT
from bilatera.v1 import service_pb2 as api

_PAUSE_S, _ASK_EVERY_S = 10, 0.5
_REJECTIONS_AT_A_TIME = 1000


class Submitting:
    def __init__(
        self,
        client: Client,
        repository: Repository,
        studies: Studies,
        outbox: Outbox,
        metrics: BridgeMetrics,
        arriving: Callable[[], Collection[str]],
    ) -> None:
        self._client, self._repository, self._studies, self._outbox = client, repository, studies, outbox
        self._metrics, self._arriving = metrics, arriving
        self._cleared: list[str] = []
        self._ask_at = 0.0

    def step(self) -> bool:
        now = time.time()
        if time.monotonic() < self._ask_at and not self._due(now):
            return False
        self._ask_at = 0
        # Deletions come first, so that no deleted study is brought back from the spool.
        if self._follow_deletions() or self._tell_rejections():
            return True
        if not (state := self._due(now)):
            self._ask_at = time.monotonic() + _ASK_EVERY_S
            return False
        if self._studies.discard_if_deleted(state):
            self._metrics.submissions.labels("deleted").inc()
            log("images of a deleted study discarded", logging.WARNING, study_instance_uid=state.uid)
            return True
        try:
            self._submit(state)
        except Exception as error:
            code = error.code if isinstance(error, ServiceError) else None
            if code is grpc.StatusCode.ABORTED or self._repository.study(state.uid) != state:
                return True
            # It goes behind the others, in case the fault is its own.
            pause_s = 0 if code is grpc.StatusCode.UNAVAILABLE else _PAUSE_S
            cause = (
                error.details if isinstance(error, ServiceError) else f"{type(error).__name__} at the bridge"
            )
            with self._repository.transaction():
                self._repository.change(state.uid, lambda one, now: lifecycle.postponed(one, now + pause_s))
                self._repository.note(state.uid, submit_error=cause)
            raise
        return True

    def _due(self, now: float) -> StudyState | None:
        return self._repository.due(Phase.COLLECTING, now, but=self._arriving())

    def _follow_deletions(self) -> bool:
        repository = self._repository
        reply = self._client.deletions(
            repository.deletions_cursor, bridge_id=repository.spool.id, cleared=self._cleared
        )
        self._cleared = []
        if not reply.deletions:
            return False
        deleted = []
        with self._outbox.writing:
            for deletion in reply.deletions:
                if self._studies.correct(deletion):
                    continue
                of_job = (
                    [state.uid for state in repository.of_job(deletion.job_id)] if deletion.job_id else []
                )
                for uid in filter(None, [deletion.study_instance_uid, *of_job]):
                    deleted.append(uid)
                    if self._studies.delete(uid, deletion):
                        self._cleared.append(uid)
            repository.spool.purge(deleted)
        repository.deletions_cursor = reply.cursor
        if self._cleared:
            log("deleted studies cleared", count=len(self._cleared))
        return True

    def _tell_rejections(self) -> bool:
        uid, instances = self._repository.untold_rejections(_REJECTIONS_AT_A_TIME)
        if instances:
            self._client.reject(uid, instances)
            self._repository.add_rejections(uid, instances, told=True)
        return bool(instances)

    def _submit(self, state: StudyState) -> None:
        repository, job, refusal = self._repository, "", ""
        if not (images := repository.images(state.uid)):
            log("no images to screen again; send the study", logging.ERROR, study_instance_uid=state.uid)
            with repository.transaction():
                if repository.study(state.uid) == state:
                    repository.remove_study(state.uid)
            return
        study = self._studies.assemble(state.uid, images)
        if not state.refreshed and self._studies.is_in_doubt(study):
            repository.change(state.uid, lifecycle.in_doubt)
            return
        try:
            job = self._client.submit(
                study,
                priority=api.PRIORITY_LIVE if state.live else api.PRIORITY_BATCH,
                batch=state.batch,
                replace=state.whole,
                deletions_cursor=repository.deletions_cursor,
            ).job.id
            log("study submitted", job_id=job, study_instance_uid=study.uid)
        except ServiceError as error:
            if error.code is not grpc.StatusCode.INVALID_ARGUMENT:
                raise
            refusal = error.details
            if refusal == ANOTHER_PATIENT and not state.refreshed:
                # A merge, after the spool has let the earlier images go, looks the same.
                repository.change(state.uid, lifecycle.in_doubt)
                return
            log("study refused by the gateway", logging.ERROR, study_instance_uid=study.uid, cause=refusal)
        edit = partial(lifecycle.submitted, sent=state, images=images, job=job, refusal=refusal)
        with repository.transaction():
            repository.change(state.uid, edit)
            repository.note(state.uid, submitted=time.time(), submit_error="")
        self._metrics.submissions.labels("accepted" if job else "refused").inc()
