import pytest

from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Device
from bilatera.inference.triton_repository import write_repository
from tests.service.harness import Service, certificates
from tests.support import program


@pytest.fixture
def bare(tmp_path):
    """A service with nothing started yet."""
    service = Service(tmp_path)
    yield service
    service.close()


@pytest.fixture
def service(bare):
    """Redis and a gateway, but no worker."""
    bare.start_redis()
    bare.start_gateway()
    return bare


@pytest.fixture(scope="module")
def shared_settings():
    return {}


@pytest.fixture(scope="module")
def running(tmp_path_factory, shared_settings):
    """Redis, a gateway and a worker, shared by a module's tests."""
    service = Service(tmp_path_factory.mktemp("service"))
    service.settings |= shared_settings
    try:
        service.start_redis()
        service.start_gateway()
        service.start_worker(concurrency=2)
        yield service
    finally:
        service.close()


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    write_repository(Bundle.load(), folder := tmp_path_factory.mktemp("triton"), device=Device.CPU, threads=1)
    return folder


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    program("openssl")
    return certificates(tmp_path_factory.mktemp("pki"))
