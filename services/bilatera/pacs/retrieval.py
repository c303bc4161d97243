"""Fetches one study from a PACS: for a pull, or to settle a doubt about the spool's copy."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from bilatera.errors import InputError, Outage, SetupError
from bilatera.pacs import handover, lifecycle
from bilatera.pacs.arrivals import Arrivals
from bilatera.pacs.lifecycle import Phase, StudyState
from bilatera.pacs.peer import Peer
from bilatera.pacs.repository import Repository
from bilatera.pacs.studies import Studies
from bilatera.runtime.logs import log
from bilatera.v1 import pacs_pb2 as pacs

_REFRESH_FOR_S, _REFRESH_PAUSE_S = 600, 2
_STALLED_S = 10
_MOST_REFRESHES = 8


class Retrieval:
    def __init__(
        self,
        sources: Mapping[str, Peer],
        repository: Repository,
        studies: Studies,
        arrivals: Arrivals,
        quiet_s: float,
    ) -> None:
        self.sources, self._repository, self._studies, self._arrivals = sources, repository, studies, arrivals
        self._quiet_s = quiet_s
        self._refreshing: dict[str, Future[None]] = {}

    def retrieve(self, peer: Peer, uid: str, pull: pacs.Pull | None = None, identity: str = "") -> bool:
        """Fetch a study and have it submitted. Returns whether it holds a mammogram.

        Raises `InputError` if it does not come whole or, where an `identity` is given, has another.
        """
        with self._arrivals.expecting(uid, by_move=peer.moves) as tally:
            began, sent = time.time(), 0
            try:
                sent = peer.retrieve(uid)
            except Outage as outage:
                # If the PACS still answers, the fault is this study's.
                peer.find({"StudyInstanceUID": uid})
                raise InputError(str(outage)) from outage
            finally:
                if tally.shows_forwarding(sent):
                    self._studies.mark_forwarded(uid)
            if tally.objects < max(sent, 1):
                raise InputError(
                    f"{tally.objects} of {sent} objects came; does the PACS send to this bridge?"
                )
            if identity and not self._studies.has_identity(uid, identity):
                raise InputError(
                    "the PACS's images are not those that were submitted; submit these again, or pull those"
                )
            return self._studies.release(uid, since=began, pull=pull) and bool(tally.mammograms)

    def ends(self, call: Future[Any], uid: str = "") -> bool:
        """Wait for a call to a PACS, unless it stalls. An object of the study `uid` is a sign of life."""
        began = time.monotonic()

        def is_stalled() -> bool:
            tally = self._arrivals.expected.get(uid)
            return time.monotonic() - max(began, tally.last_object if tally else 0) > _STALLED_S

        return handover.ends(call, unless=is_stalled)

    def refresh(self) -> bool:
        """Pull the next study that is in doubt. One that stalls goes on beside the others."""
        calls = self._refreshing
        for uid in [uid for uid, call in calls.items() if call.done()]:
            calls.pop(uid).result()
        state = self._repository.due(Phase.REFRESHING, time.time(), but=calls)
        if not state or len(calls) >= _MOST_REFRESHES:
            return False
        calls[state.uid] = handover.start(partial(self._refresh, state))
        if self.ends(calls[state.uid], state.uid):
            calls.pop(state.uid).result()
        return True

    def _refresh(self, state: StudyState) -> None:
        """Pull a study from the first source that has it. With none, it goes on as it is."""
        repository, outage = self._repository, None
        for peer in self.sources.values():
            try:
                if self.retrieve(peer, state.uid):
                    return
            except Outage as error:
                outage = error
            except (InputError, SetupError) as error:
                log("study not pulled", logging.WARNING, study_instance_uid=state.uid, cause=str(error))
        if outage and time.time() < (state.waiting_since or 0) + _REFRESH_FOR_S:
            repository.change(
                state.uid, lambda state, now: lifecycle.postponed(state, now + _REFRESH_PAUSE_S)
            )
            raise outage
        # The rest of a correction may be on its way.
        repository.change(state.uid, partial(lifecycle.not_refreshed, wait_s=self._quiet_s))
