"""The alerts, the Dockerfile and the compose file, each checked by its own tool."""

import json
import os
import subprocess

import yaml

from bilatera.cli.configured import configured
from bilatera.jobs.settings import GatewaySettings, WorkerSettings
from bilatera.pacs.settings import BridgeSettings
from tests.deploy.chart import CHART, ROOT
from tests.support import BILATERA, program


def run(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_alert_fires_when_it_should_and_has_a_section_in_the_runbook():
    run("promtool", "test", "rules", "tests/deploy/alerts_test.yaml")
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    cases = [
        case
        for test in yaml.safe_load((ROOT / "tests/deploy/alerts_test.yaml").read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    for rule in group["rules"]:
        assert {bool(case.get("exp_alerts")) for case in cases if case["alertname"] == rule["alert"]} == {
            True,
            False,
        }
        assert f"\n## {rule['alert']}\n" in (ROOT / "docs/runbook.md").read_text()


def test_the_dockerfile_passes_hadolint():
    assert run("hadolint", "deploy/Dockerfile") == ""


def test_compose_keeps_to_loopback_and_its_parts_accept_their_settings(tmp_path, monkeypatch):
    services = json.loads(run("docker-compose", "-f", "deploy/compose.yaml", "config", "--format", "json"))[
        "services"
    ]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    assert all((ROOT / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")

    (tmp_path / "secrets").mkdir()
    script = (ROOT / "deploy/compose/setup.sh").read_text().replace("/srv/", f"{tmp_path}/")
    made = []
    for _ in range(2):
        subprocess.run(
            ["sh", "-c", script],
            env=os.environ | {"PATH": f"{BILATERA.parent}:{os.environ['PATH']}"},
            check=True,
        )
        made.append({path.name: path.read_text() for path in (tmp_path / "secrets").iterdir()})
    assert made[0] == made[1]
    assert json.loads(made[0]["orthanc.json"])["RegisteredUsers"] == {"admin": made[0]["password"]}
    for name, kind in (("gateway", GatewaySettings), ("worker", WorkerSettings), ("bridge", BridgeSettings)):
        with monkeypatch.context() as patch:
            for variable, value in services[name]["environment"].items():
                patch.setenv(variable, value.replace("/srv/", f"{tmp_path}/"))
            assert configured(kind, [], name).metrics_host == "0.0.0.0"
