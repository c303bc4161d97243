"""The chart on a real kube-apiserver, where no pod starts."""

import base64
import copy
import json
import os
import subprocess
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509

from bilatera import __version__
from bilatera.standalone.programs import HOST, Program, free_ports
from tests.deploy.chart import CHART, helm, of_kind, pod_templates, rendered
from tests.service.harness import Service, certificates, until
from tests.support import program

BRIDGE = {"allowedCallers": ["PACS@192.0.2.7"], "service": {"type": "NodePort"}, "existingSecret": "pacs"}
VALUES = {
    "gpu": {},
    "cpu": {"triton": {"gpu": False}, "bridge": BRIDGE, "bundle": {"image": "example.org/bundle:2"}},
    "external": {
        "redis": {
            "external": {"url": "rediss://redis.example.org/0", "passwordSecret": "redis", "caSecret": "ca"}
        },
        "store": {
            "s3": {"url": "s3://bucket/files", "endpoint": "https://s3.example.org", "existingSecret": "s3"}
        },
        "tls": {"existingSecrets": {"triton": "our-triton"}},
        "bundle": {"existingClaim": "bundles", "path": "/second"},
        "gateway": {"replicas": 2, "allowFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    },
}


class Cluster:
    def __init__(self, folder):
        self.environment = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}
        self.parts = Service(folder)

    def start(self):
        folder, (client, peer, port) = self.parts.folder, free_ports(3)
        store, peers = (f"http://{HOST}:{number}" for number in (client, peer))
        etcd = f"--data-dir={folder}/etcd --listen-client-urls={store} --advertise-client-urls={store}"
        command = [program("etcd"), *etcd.split(), f"--listen-peer-urls={peers}", "--unsafe-no-fsync"]
        self.parts.start(Program("etcd", command), "ready to serve client requests")
        certificates(folder)
        (folder / "tokens").write_text("test-token,tester,1,system:masters\n")
        options = f"""
            --etcd-servers={store} --bind-address={HOST} --advertise-address={HOST} --secure-port={port}
            --endpoint-reconciler-type=none --token-auth-file={folder}/tokens
            --tls-cert-file={folder}/server.pem --tls-private-key-file={folder}/server.key
            --service-account-key-file={folder}/ca.pem --service-account-signing-key-file={folder}/ca.key
            --allow-privileged --service-account-issuer=test --service-cluster-ip-range=10.99.0.0/24
            --disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection
        """
        self.parts.start(
            Program("apiserver", [program("kube-apiserver"), *options.split()]), "Serving securely"
        )
        server = {"server": f"https://{HOST}:{port}", "certificate-authority": str(folder / "ca.pem")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        until(lambda: self.kubectl("get", "--raw", "/readyz").returncode == 0, "the API server")

    def kubectl(self, *arguments, document=None):
        command = [program("kubectl"), *arguments]
        return subprocess.run(
            command, input=json.dumps(document), env=self.environment, capture_output=True, text=True
        )

    def helm(self, namespace, *arguments, values=None):
        run = helm(*arguments, "--namespace", namespace, values=values, env=self.environment)
        assert run.returncode == 0, run.stderr
        return run.stdout

    def objects(self, namespace, kinds):
        listed = self.kubectl(
            "get", kinds, "-n", namespace, "-l", "app.kubernetes.io/name=bilatera", "-o", "json"
        )
        return json.loads(listed.stdout)["items"]

    def secrets(self, namespace):
        return {
            name: one["data"] for name, one in of_kind(self.objects(namespace, "secrets"), "Secret").items()
        }

    def restricted_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        document = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        assert self.kubectl("create", "-f", "-", document=document).returncode == 0

    def admits(self, namespace, template):
        metadata = {"name": "trial", "labels": template["metadata"]["labels"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        return self.kubectl("create", "-n", namespace, "--dry-run=server", "-f", "-", document=pod)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.parts.close()


@pytest.mark.parametrize("name", VALUES)
def test_secrets_and_data_outlast_an_upgrade_and_an_uninstall(cluster, name):
    values = VALUES[name]
    cluster.restricted_namespace(name)
    assert "not a medical device" in cluster.helm(name, "install", "bilatera", CHART, values=values)
    secrets, claims = cluster.secrets(name), {one["metadata"]["uid"] for one in cluster.objects(name, "pvc")}
    assert (len(secrets), len(claims)) == {"gpu": (5, 2), "cpu": (5, 3), "external": (3, 0)}[name]

    cluster.helm(
        name, "upgrade", "bilatera", CHART, values=values | {"image": {"tag": "next"}, "maintenance": True}
    )
    assert {one["spec"]["replicas"] for one in cluster.objects(name, "deploy,sts")} == {0}
    assert len(cluster.objects(name, "pods")) == 1
    assert cluster.secrets(name) == secrets
    cluster.helm(name, "uninstall", "bilatera")
    assert cluster.objects(name, "deploy,sts,svc,netpol,pdb,cm,sa") == []

    tls = values.get("tls", {}) | {"gatewayHosts": ["screening.example.org", "192.0.2.9"]}
    cluster.helm(name, "install", "bilatera", CHART, values=values | {"tls": tls})
    assert {one["metadata"]["uid"] for one in cluster.objects(name, "pvc")} == claims
    renewed = cluster.secrets(name)
    gateway, ca = (
        x509.load_pem_x509_certificate(base64.b64decode(renewed["gateway-tls"][key]))
        for key in ("tls.crt", "ca.crt")
    )
    gateway.verify_directly_issued_by(ca)
    hosts = gateway.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {x509.DNSName("screening.example.org"), x509.IPAddress(ip_address("192.0.2.9"))} <= set(hosts)
    assert renewed | {"gateway-tls": None} == secrets | {"gateway-tls": None}


@pytest.mark.parametrize("name", VALUES)
def test_every_pod_is_admitted_as_restricted_and_a_privileged_one_is_not(cluster, name):
    cluster.restricted_namespace(namespace := f"pods-{name}")
    templates = pod_templates(rendered(VALUES[name] | {"maintenance": True}))
    for part, template in templates.items():
        run = cluster.admits(namespace, template)
        assert (run.returncode, run.stderr) == (0, ""), part
        for container in template["spec"]["containers"] + template["spec"].get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert {"cpu", "memory"} <= container["resources"]["limits"].keys()
    privileged = copy.deepcopy(templates["worker"])
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    assert "violates PodSecurity" in cluster.admits(namespace, privileged).stderr


def test_the_defaults_fit_one_gpu_and_a_volume_that_only_one_node_can_mount():
    documents = rendered({"worker": {"nodeSelector": {"pool": "large"}}})
    pods, budgets = pod_templates(documents), of_kind(documents, "PodDisruptionBudget")
    assert set(pods) == {"gateway", "worker", "triton", "redis", "test"}
    assert pods["triton"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert of_kind(documents, "Deployment")["triton"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert pods["gateway"]["spec"]["affinity"] == pods["worker"]["spec"]["affinity"]
    assert pods["gateway"]["spec"]["nodeSelector"] == {"pool": "large"}
    assert budgets["worker"]["spec"]["maxUnavailable"] == "100%"
    assert of_kind(documents, "NetworkPolicy").keys() == budgets.keys() == pods.keys() - {"test"}
    assert pods["worker"]["spec"]["containers"][0]["image"] == f"bilatera:{__version__}"
    shared = pod_templates(rendered({"store": {"volume": {"accessMode": "ReadWriteMany"}}}))
    assert "affinity" not in shared["worker"]["spec"]


def test_keda_cert_manager_and_the_prometheus_operator_get_their_objects():
    values = {
        "worker": {"keda": {"enabled": True, "prometheusUrl": "http://prometheus:9090"}},
        "tls": {"issuerRef": {"name": "hospital"}},
        "credentials": {"existingSecret": "ours"},
    }
    documents = rendered(values, "--api-versions", "monitoring.coreos.com/v1")
    assert "replicas" not in of_kind(documents, "Deployment")["worker"]["spec"]
    assert of_kind(documents, "ScaledObject")["worker"]["spec"]["scaleTargetRef"] == {
        "name": "bilatera-worker"
    }
    assert (of_kind(documents, "Secret"), len(of_kind(documents, "Certificate"))) == ({}, 3)
    (group,) = of_kind(documents, "PrometheusRule")["monitoring"]["spec"]["groups"]
    assert len(group["rules"]) == len(
        yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    )
    assert all('namespace="ward"' in rule["expr"] and '".*"' not in rule["expr"] for rule in group["rules"])
    watching = 'absent(up{namespace="ward", job="bilatera-bridge"})'
    assert not any(watching in rule["expr"] for rule in group["rules"])
    dashboards = of_kind(documents, "ConfigMap")["dashboards"]
    assert dashboards["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert dashboards["data"] == {path.name: path.read_text() for path in CHART.glob("files/dashboards/*")}

    changes = {"bridge": BRIDGE, "maintenance": True, "tls": {"issuerRef": {"name": "another"}}}
    changed = rendered(values | changes, "--api-versions", "monitoring.coreos.com/v1")
    assert watching in str(of_kind(changed, "PrometheusRule"))
    assert "replicas" not in of_kind(changed, "Deployment")["worker"]["spec"]
    assert of_kind(changed, "ScaledObject")["worker"]["metadata"]["annotations"] == {
        "autoscaling.keda.sh/paused-replicas": "0"
    }
    assert all(pod_templates(changed)[part] != pod for part, pod in pod_templates(documents).items())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"triton": {"gpus": False}}, "gpus"),
        ({"redis": {"external": {"url": "rediss://:hunter2@redis"}}}, "url"),
        ({"worker": {"keda": {"enabled": True}}}, "prometheusUrl"),
        ({"bridge": {"settings": {"send-to": "PACS@pacs:104"}}}, "allowedCallers"),
        ({"bundle": {"image": "a", "existingClaim": "b"}}, "not both"),
    ],
)
def test_wrong_values_are_refused(values, message):
    run = helm("template", "bilatera", CHART, values=values)
    assert (run.returncode, message in run.stderr) == (1, True)
