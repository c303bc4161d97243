"""How the jobs of one study relate to each other."""

from collections.abc import Iterable

from bilatera.jobs.store import JobStore, of_study
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord


def study_records(store: JobStore, uid: str) -> list[JobRecord]:
    """Oldest first."""
    return store.get_many(list(store.members(of_study(uid))))


def twin(store: JobStore, uid: str, images_digest: str, bundle_sha256: str) -> JobRecord | None:
    """The job that already holds these images, unless another bundle gave its result."""
    for record in reversed(study_records(store, uid)):
        outdated = record.job.state == api.JOB_STATE_DONE and record.job.result.bundle.sha256 != bundle_sha256
        if record.images_digest == images_digest and not outdated:
            return record
    return None


def succession(jobs: Iterable[api.Job]) -> list[str]:
    """The ids of the jobs whose results have stood for a study in turn, given its jobs oldest first.

    A result never replaces one made from views that it lacks. The order of submission decides, and
    not that of finishing.
    """
    line: list[api.Job] = []
    for job in jobs:
        if job.HasField("result") and (not line or assessed(job.result) >= assessed(line[-1].result)):
            line.append(job)
    return [job.id for job in line]


def assessed(result: pb.StudyResult) -> set[str]:
    """A word for each stage, side and view that the result covers."""
    images = {image.id: image for image in result.images}
    return {
        f"{stage.name}:{images[record.image_id].side}:{images[record.image_id].view}"
        for stage in result.stages
        for record in (*stage.left.maps, *stage.right.maps)
    }
