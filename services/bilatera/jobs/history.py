"""How the jobs of one study relate to each other, by the rules in `bilatera.study`."""

from collections.abc import Sequence

from bilatera.jobs.store import JobStore, of_study, result_or_fallback
from bilatera.study.combined import flagged_sides
from bilatera.study.identity import is_reusable
from bilatera.study.patient import Patient
from bilatera.study.supersession import Outcome, is_another_patient, superseded_by
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord


class History:
    """A study's jobs as they are at one moment."""

    def __init__(self, store: JobStore, uid: str) -> None:
        self.records = sorted(store.get_many(list(store.members(of_study(uid)))), key=lambda r: r.sent_at)
        """In the order in which their images were last sent."""
        ended = [record for record in self.records if record.job.HasField("result")]
        self.successors = _successors(ended)
        """For each superseded job, the one that took its place."""
        self.current = [record for record in reversed(ended) if record.job.id not in self.successors]
        """Flagged results first, then those with scores, then the latest."""
        self.current.sort(key=lambda r: (not flagged_sides(r.job.result), not r.job.result.stages))

    def duplicate(self, identity: str, bundle_sha256: str) -> JobRecord | None:
        """The job that already holds these images, unless it is done and its result cannot be reused."""
        for record in reversed(self.records):
            done = record.job.state == api.JOB_STATE_DONE
            if record.images_digest == identity and (
                not done or is_reusable(record.job.result, identity, bundle_sha256)
            ):
                return record
        return None

    def has_another_patient(self, new: JobRecord, *, replace: bool) -> bool:
        """Whether a job that counts, or will, is another patient's, and the new one does not correct it."""
        superseded = _successors(self.records)
        return any(
            is_another_patient(_outcome(new), _outcome(record), replace=replace)
            for record in self.records
            if record.job.id not in superseded
        )

    def misfiled(self, corrected: JobRecord) -> list[str]:
        """The earlier jobs that were sent under another patient than this one."""
        patient = _outcome(corrected).patient
        earlier = (record for record in self.records if record.sent_at < corrected.sent_at)
        return [record.job.id for record in earlier if _outcome(record).patient.conflicts_with(patient)]


def _successors(records: Sequence[JobRecord]) -> dict[str, str]:
    return superseded_by(
        {record.job.id: _outcome(record) for record in records},
        {record.job.id: record.replaces for record in records},
    )


def _outcome(record: JobRecord) -> Outcome:
    # A record of 0.3.0 has the PatientID alone.
    by_id = Patient(record.fallback.identifiers.patient_id).hashed(record.job.study_instance_uid)
    return Outcome.of(result_or_fallback(record), Patient(*record.patient) if record.patient else by_id)
