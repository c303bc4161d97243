"""Where a job's files are in the file store."""

from bilatera.v1 import result_pb2 as pb


def uploads_folder(job_id: str) -> str:
    return f"uploads/{job_id}"


def results_folder(job_id: str) -> str:
    return f"results/{job_id}"


def stored_name(index: int) -> str:
    """Sorts in the order of the upload. A sender's own names may identify a patient, so none is used."""
    return f"{index:05}"


def upload_path(job_id: str, index: int) -> str:
    return f"{uploads_folder(job_id)}/{stored_name(index)}"


def result_path(job_id: str, result: pb.StudyResult, name: str) -> str:
    """Attempts with one bundle write the same bytes, and those with another never touch them."""
    return f"{results_folder(job_id)}/{result.bundle.sha256[:16]}-{result.software_version}/{name}"
