"""Sends damaged uploads to a gateway and a worker whose memory is capped."""

import random
import resource
from contextlib import closing
from functools import partial

import grpc

from bilatera.gateway.upload import upload_parts
from bilatera.intake.discover import find_studies
from bilatera.v1 import service_pb2 as api
from tests.fuzz.mutations import mutated_upload
from tests.fuzz.readers import CAP_BYTES, CAP_S, FAULT, judged
from tests.service.harness import Service, children, until

_SENT = ("explicit", "jpeg-lossless", "deflated", "png")


def fuzz_uploads(inputs, seeds, folder):
    """Each seed with its input's name and its outcome."""
    sound = {name: _parts(inputs[name], folder / name) for name in _SENT}
    with closing(Service(folder)) as service, grpc.insecure_channel(service.address) as channel:
        service.start_redis()
        service.start_gateway()
        service.start_worker(study_timeout_s=CAP_S)
        gateway, worker = (service.processes[name].pid for name in ("gateway", "worker"))
        for pid in (gateway, worker, *children(worker)):
            resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        submit = channel.stream_unary(
            "/bilatera.v1.ScreeningService/SubmitStudy",
            response_deserializer=api.SubmitStudyResponse.FromString,
        )
        for seed in seeds:
            name = _SENT[seed % len(_SENT)]
            try:
                job = submit(iter(mutated_upload(sound[name], random.Random(seed))), timeout=CAP_S).job
                outcome = judged(until(partial(_result, service, job), f"seed {seed}", 4 * CAP_S))
            except grpc.RpcError as error:
                # gRPC itself refuses bytes that are no message.
                named = error.code() is grpc.StatusCode.INVALID_ARGUMENT or "deserializing" in error.details()
                outcome = "refused" if named else f"{FAULT}: {error.code().name} {error.details()}"
            yield seed, f"upload of {name}", outcome
        assert service.is_serving()


def _result(service, job):
    return (now := service.client.get(job.id)).HasField("result") and now.result


def _parts(files, folder):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return list(upload_parts(find_studies([folder / name]).studies[0], api.StudyStart(batch="fuzz")))
