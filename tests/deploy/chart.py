"""Renders the chart."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support import program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/bilatera"


def helm(*arguments, values=None, **options):
    given = ["--values", "-"] * (values is not None)
    command = [program("helm"), *map(str, arguments), *given]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, **options)


def rendered(values, *options):
    run = helm("template", "bilatera", CHART, "--namespace", "ward", *options, values=values)
    assert run.returncode == 0, run.stderr
    return [document for document in yaml.safe_load_all(run.stdout) if document]


def of_kind(documents, *kinds):
    """By name, less the release's."""
    return {
        one["metadata"]["name"].removeprefix("bilatera-"): one for one in documents if one["kind"] in kinds
    }


def pod_templates(documents):
    workloads = of_kind(documents, "Deployment", "StatefulSet")
    return {name: one["spec"]["template"] for name, one in workloads.items()} | of_kind(documents, "Pod")
