"""A real S3 server, SeaweedFS, as a service's file store."""

import json
import os

import pytest

from bilatera.standalone.programs import HOST, Program, free_ports
from tests.support import program


class S3:
    """`files` is the administrator's view. The service has a user of its own."""

    def __init__(self, service):
        s3fs = pytest.importorskip("s3fs")
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        names = [f"{part}.port{end}" for part in ("master", "volume", "filer", "s3") for end in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": "secret"}], "actions": actions}
            for name, actions in {"admin": ["Admin"], "service": ["Read", "Write", "List"]}.items()
        ]
        (service.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        (service.folder / "weed").mkdir()
        options = f"-ip={HOST} -ip.bind={HOST} -s3 -s3.port.iceberg=0"
        options += " -master.volumeSizeLimitMB=64 -master.telemetry=false"
        command = [program("weed"), "server", *options.split(), f"-dir={service.folder}/weed"]
        command += [f"-s3.config={service.folder}/s3.json", *(f"-{name}={n}" for name, n in ports.items())]
        self._service, self._program = service, Program("s3", command)
        self.start()
        endpoint = f"http://{HOST}:{ports['s3.port']}"
        self.files = s3fs.S3FileSystem(
            key="admin", secret="secret", endpoint_url=endpoint, use_listings_cache=False
        )
        self.files.mkdir("studies")
        service.settings["store"] = "s3://studies/site"
        service.environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "service",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def start(self):
        self._service.start(self._program, "Start Seaweed S3 API Server")

    def deny_deletion(self):
        rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject"}
        policy = {"Version": "2012-10-17", "Statement": [rule | {"Resource": "arn:aws:s3:::studies/*"}]}
        self.files.call_s3("put_bucket_policy", Bucket="studies", Policy=json.dumps(policy))

    def allow_deletion(self):
        self.files.call_s3("delete_bucket_policy", Bucket="studies")
