"""How the jobs of one study relate to each other."""

from collections.abc import Iterable, Sequence

from bilatera.jobs.store import JobStore, of_study
from bilatera.v1 import result_pb2 as pb
from bilatera.v1 import service_pb2 as api
from bilatera.v1.record_pb2 import JobRecord


def study_records(store: JobStore, uid: str) -> list[JobRecord]:
    """In the order in which their images were last sent."""
    records = store.get_many(list(store.members(of_study(uid))))
    return sorted(records, key=lambda record: record.sent_at)


def twin(store: JobStore, uid: str, images_digest: str, bundle_sha256: str) -> JobRecord | None:
    """The job that already holds these images, unless another bundle gave its result."""
    for record in reversed(study_records(store, uid)):
        outdated = record.job.state == api.JOB_STATE_DONE and record.job.result.bundle.sha256 != bundle_sha256
        if record.images_digest == images_digest and not outdated:
            return record
    return None


def succession(jobs: Iterable[api.Job]) -> list[str]:
    """The ids of the jobs whose results have stood for a study in turn, given its jobs in order.

    The order of sending decides, and not that of finishing.
    """
    line: list[api.Job] = []
    for job in jobs:
        if job.HasField("result") and (not line or covers(job.result, assessed(line[-1].result))):
            line.append(job)
    return [job.id for job in line]


def assessed(result: pb.StudyResult) -> list[tuple[str, str]]:
    """Each stage, side and view that the result was made from, with that image's SOPInstanceUID."""
    images = {image.id: image for image in result.images}
    return [
        (f"{stage.name} {image.side} {image.view}", image.sop_instance_uid)
        for stage in result.stages
        for image in (images[record.image_id] for record in (*stage.left.maps, *stage.right.maps))
    ]


def covers(result: pb.StudyResult, earlier: Iterable[Sequence[str]]) -> bool:
    """Whether a result lacks none of the views that an earlier one assessed, and so may replace it.

    An image that a correction has given another side, or made no screening view, is not lacking.
    """
    views = {view for view, _ in assessed(result)}
    refused = {image.sop_instance_uid for image in result.images if image.use == pb.IMAGE_USE_REFUSED}
    judged = {image.sop_instance_uid for image in result.images} - refused - {""}
    return all(view in views or uid in judged for view, uid in earlier)
