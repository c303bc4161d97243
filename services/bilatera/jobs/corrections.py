"""Corrections in the service: rejected and moved images, and the results that they withdraw."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from bilatera.jobs import lifecycle
from bilatera.jobs.deletion_feed import DeletionFeed
from bilatera.jobs.history import History
from bilatera.jobs.store import PREFIX, JobStore, NoSuchJob, of_image, result_or_fallback
from bilatera.runtime.logs import log
from bilatera.study.corrections import NEIGHBOURS, REJECTED, clash_warnings, held_images, moved_to
from bilatera.study.supersession import image_keys, is_same_image
from bilatera.v1 import result_pb2 as pb
from bilatera.v1.record_pb2 import JobRecord


class Corrections:
    """Every method is safe to repeat, and a caller that is cut off must repeat it."""

    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    def rejected(self, study_uid: str) -> set[str]:
        with self._jobs.connection() as client:
            return {uid.decode() for uid in client.smembers(_rejected(study_uid))}

    def reject(self, study_uid: str, instances: Collection[str]) -> None:
        """Keep the instances out of the study for good, tell the bridge, and withdraw their results."""
        if new := set(instances) - self.rejected(study_uid):
            with self._jobs.connection() as client, client.pipeline() as transaction:
                transaction.sadd(_rejected(study_uid), *new)
                DeletionFeed(self._jobs).add(transaction, study_uid=study_uid, rejected=new)
                transaction.execute()
        self.withdraw(study_uid, {})

    def withdraw(self, study_uid: str, reasons: Mapping[str, str], *, sent_before: float = 0) -> None:
        """Withdraw the study's jobs that hold a rejected image, and the earlier ones that hold these."""
        rejected = dict.fromkeys(self.rejected(study_uid), REJECTED.reason)
        for record in History(self._jobs, study_uid).records if rejected or reasons else ():
            self._withdraw(record, {**reasons, **rejected} if record.sent_at < sent_before else rejected)

    def take_from_other_studies(self, record: JobRecord) -> None:
        """Withdraw the jobs of other studies that were sent earlier with one of this job's instances.

        A study of the same PatientID and the very same instances is a copy. It stays, and `clashes` names it.
        """
        result = result_or_fallback(record)
        own = {
            i.sop_instance_uid: i for i in held_images(result) if i.sop_instance_uid and i.pixel_data_sha256
        }
        reason = moved_to(record.job.study_instance_uid).reason
        for other in self._neighbours(result, list(own)):
            theirs = result_or_fallback(other)
            if other.sent_at < record.sent_at and _contents(theirs) != _contents(result):
                moved = [
                    image.sop_instance_uid
                    for image in held_images(theirs)
                    if image.sop_instance_uid in own and is_same_image(image, own[image.sop_instance_uid])
                ]
                self._withdraw(other, dict.fromkeys(moved, reason))

    def clashes(self, result: pb.StudyResult) -> list[str]:
        """Warn of the other studies whose current results rest on the same images."""
        keys = [key for image in held_images(result) for key in image_keys(image)]
        studies = {
            other.job.study_instance_uid
            for other in self._neighbours(result, keys)
            if clash_warnings(result, [other.job.result])
        }
        current = [record.job.result for uid in studies for record in History(self._jobs, uid).current]
        return clash_warnings(result, current)

    def _neighbours(self, result: pb.StudyResult, keys: Collection[str]) -> list[JobRecord]:
        job_ids = self._jobs.latest_members([of_image(key) for key in keys], NEIGHBOURS)
        records = self._jobs.get_many(list(job_ids))
        return [record for record in records if record.job.study_instance_uid != result.study_instance_uid]

    def _withdraw(self, record: JobRecord, reasons: Mapping[str, str]) -> None:
        if any(image.sop_instance_uid in reasons for image in held_images(result_or_fallback(record))):
            with suppress(NoSuchJob):
                job = self._jobs.change(record.job.id, lifecycle.withdraw(reasons)).job
                log("job withdrawn", job_id=job.id, study_instance_uid=job.study_instance_uid)


def _rejected(study_uid: str) -> str:
    return f"{PREFIX}rejected:{study_uid}"


def _contents(result: pb.StudyResult) -> tuple[str, set[str]]:
    instances = {image.sop_instance_uid for image in result.images if image.pixel_data_sha256 or image.id}
    return result.identifiers.patient_id, instances
