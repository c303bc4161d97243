"""The states of a study at the bridge, and the changes that it can go through. None has a side effect.

             an image, a correction or a pull, in any phase
                                  |
                                  v
REFRESHING <-- in doubt --- COLLECTING --- submitted ---> SCREENING --- reported ---> IDLE
     '-------- pulled, or not ---^   '---------- submitted, with no destination --------^
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

_SOONEST_CHECK_S, _LATEST_CHECK_S = 0.1, 60


class Phase(StrEnum):
    COLLECTING = "collecting"
    """It is submitted at `due_at`, unless more comes."""
    REFRESHING = "refreshing"
    """The spool's copy is in doubt, so the study is being pulled."""
    SCREENING = "screening"
    """The gateway has it, and is asked for the result at `due_at`."""
    IDLE = "idle"
    """Nothing is to be done but to deliver what is in the outbox."""


class StoredImage(NamedTuple):
    file: str
    sop_instance_uid: str
    received: float
    withdrawn: str = ""
    """Why it has left the study. Only its header is then kept."""


@dataclass(frozen=True)
class StudyState:
    uid: str
    touched: float
    """The last arrival, submission or delivery."""
    phase: Phase = Phase.IDLE
    due_at: float = 0
    changes: int = 0
    """Rises with each change of its images, so that work on an earlier set can tell that it is outdated."""
    forwarded: bool = False
    """Whether it ever came unasked."""
    live: bool = False
    """Whether it has done so since it was last submitted."""
    presumed: bool = False
    """Whether it may have: an image that named no originator came during a C-MOVE that has not finished."""
    wait_s: float = 0
    waiting_since: float | None = None
    batch: str = ""
    pull_requested_at: float | None = None
    """On the gateway's clock, while it waits after a pull."""
    whole: bool = False
    """Whether its images are just those that the PACS gave when asked for all."""
    refreshed: bool = False
    """Whether it has been pulled, or that has been tried, since its last change."""
    job: str = ""
    job_images: tuple[StoredImage, ...] = ()
    refusal: str = ""
    """Why the gateway would not take those images."""
    destination: str = ""
    """Where the job's result goes; empty for nowhere."""
    owed_since: float | None = None
    """None once that result is in the outbox."""
    again: bool = False
    """Whether the result goes even if it has gone before."""
    withheld: str = ""
    """Why a rule keeps the job's result from the PACS; empty if none does."""

    @property
    def is_waiting(self) -> bool:
        return self.phase in (Phase.COLLECTING, Phase.REFRESHING)

    @property
    def is_settled(self) -> bool:
        """Whether the outbox holds the study's latest result. Until then, none of it may be sent."""
        return not self.is_waiting and self.owed_since is None


def images_changed(state: StudyState, now: float) -> StudyState:
    return replace(state, changes=state.changes + 1, touched=now, whole=False, refreshed=False)


def presumed(state: StudyState, now: float) -> StudyState:
    """An image has come during the study's C-MOVE, and does not say whether it answers that."""
    return replace(images_changed(state, now), presumed=True)


def forwarded(state: StudyState, now: float, wait_s: float, destination: str) -> StudyState:
    """An image has come unasked."""
    state = replace(images_changed(state, now), forwarded=True, live=True, pull_requested_at=None)
    return _collecting(replace(state, presumed=False), now, wait_s, destination)


def corrected(state: StudyState, now: float, wait_s: float, destination: str) -> StudyState:
    """An image has left the study. One that no pull has yet brought whole is left as it is."""
    state = images_changed(state, now)
    if state.phase is Phase.IDLE and not (state.job or state.refusal):
        return state
    return _collecting(replace(state, live=state.forwarded), now, wait_s, destination)


def prolonged(state: StudyState, now: float) -> StudyState:
    """More of the study may be coming, so the quiet time starts again."""
    return replace(state, due_at=now + state.wait_s) if state.phase is Phase.COLLECTING else state


def postponed(state: StudyState, until: float) -> StudyState:
    return replace(state, due_at=max(state.due_at, until)) if state.is_waiting else state


def in_doubt(state: StudyState, now: float, destination: str = "") -> StudyState:
    """Its images are of two patients, or a correction has come after they were let go."""
    return replace(_collecting(state, now, 0, destination or state.destination), phase=Phase.REFRESHING)


def misfiled(state: StudyState, now: float, destination: str) -> StudyState:
    """Its job was of the wrong patient, and that job's images are gone."""
    return in_doubt(replace(images_changed(state, now), job="", job_images=()), now, destination)


def not_refreshed(state: StudyState, now: float, wait_s: float) -> StudyState:
    """No PACS gives the study, so it is screened as it is once it has been quiet."""
    if state.phase is not Phase.REFRESHING:
        return state
    return _collecting(replace(state, refreshed=True), now, wait_s, state.destination)


def pulled(
    state: StudyState, now: float, *, whole: bool, destination: str, batch: str, requested_at: float | None
) -> StudyState:
    """All that the PACS has of the study has come."""
    state = replace(images_changed(state, now), whole=whole, refreshed=True, presumed=False)
    if requested_at is not None:
        state = replace(state, batch=batch, pull_requested_at=requested_at)
    return _collecting(state, now, 0, destination)


def to_send_again(state: StudyState, now: float, destination: str) -> StudyState:
    """Its result is to be made and sent anew."""
    state = replace(state, again=True, destination=destination, owed_since=state.owed_since or now)
    return state if state.is_waiting else replace(state, phase=Phase.SCREENING, due_at=now)


def submitted(
    state: StudyState, now: float, sent: StudyState, images: tuple[StoredImage, ...], job: str, refusal: str
) -> StudyState:
    """The gateway has answered for the study as it was at `sent`. If it has changed since, it waits on."""
    state = replace(state, job=job, job_images=images, refusal=refusal, withheld="", touched=now)
    if state.changes != sent.changes:
        return state
    return replace(
        state,
        phase=Phase.SCREENING if state.destination else Phase.IDLE,
        due_at=now,
        waiting_since=None,
        live=False,
        batch="",
        pull_requested_at=None,
    )


def checked(state: StudyState, now: float) -> StudyState:
    """The gateway is being asked for the result. The older the job, the later the next time."""
    pause_s = min(max((now - state.touched) / 10, _SOONEST_CHECK_S), _LATEST_CHECK_S)
    return replace(state, due_at=now + pause_s) if state.phase is Phase.SCREENING else state


def job_lost(state: StudyState, now: float, job: str) -> StudyState:
    """The gateway no longer knows the job."""
    if (state.phase, state.job) != (Phase.SCREENING, job) or state.owed_since is None:
        return state
    return _collecting(replace(state, live=state.forwarded), now, 0, state.destination)


def is_reportable(state: StudyState, read: StudyState) -> bool:
    """Whether a result that was made for the study as it was `read` is still its latest."""
    return (state.phase, state.changes, state.job) == (Phase.SCREENING, read.changes, read.job)


def reported(state: StudyState, *, final: bool, withheld: str = "") -> StudyState:
    """Its result is in the outbox, or `withheld`. Unless `final` it is watched on, for a retry."""
    state = replace(state, owed_since=None, again=False, withheld=withheld)
    return replace(state, phase=Phase.IDLE, destination="") if final else state


def redirected(state: StudyState, destination: str) -> StudyState:
    """What is owed goes to another destination or, if that is empty, is dropped."""
    if destination:
        return replace(state, destination=destination)
    phase = Phase.IDLE if state.phase is Phase.SCREENING else state.phase
    return replace(state, destination="", owed_since=None, phase=phase)


def job_deleted(state: StudyState) -> StudyState:
    """The study has been deleted, but images have come since."""
    state = replace(
        state, changes=state.changes + 1, job="", job_images=(), refusal="", withheld="", whole=False
    )
    return state if state.is_waiting else redirected(state, "")


def _collecting(state: StudyState, now: float, wait_s: float, destination: str) -> StudyState:
    state = replace(
        state,
        phase=Phase.COLLECTING,
        due_at=now + wait_s,
        wait_s=wait_s,
        waiting_since=state.waiting_since or now,
    )
    if destination:
        return replace(state, destination=destination, owed_since=state.owed_since or now)
    # A failed job's result may have been sent, but this submission is no retry of that job.
    return state if state.owed_since else replace(state, destination="")
