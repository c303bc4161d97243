"""Runs docs/stages.md as it is written, on a copy of both packages."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from bilatera.inference.bundle import SHIPPED_BUNDLE
from bilatera_training.data.manifest import read_manifest, write_manifest

ROOT = Path(__file__).parents[2]


def test_a_stage_and_its_recipe_are_two_files(manifest, tmp_path):
    for package in ("services/bilatera", "training/bilatera_training"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("models"))
    (tmp_path / "services/bilatera/models").symlink_to(SHIPPED_BUNDLE)
    page = (ROOT / "docs/stages.md").read_text()
    *sources, commands = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    for path, source in zip(re.findall(r"^`(\S+\.py)`", page, re.MULTILINE), sources, strict=True):
        (tmp_path / path).write_text(source)
    write_manifest(read_manifest(manifest), tmp_path / "runs/manifest.csv")

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(["services", "training"])}
    for line in commands.replace("--steps 2000", "--steps 2 --from-scratch").splitlines():
        command = [sys.executable, "-m", *shlex.split(line)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    stages = json.loads((tmp_path / "evaluation/evaluation.json").read_text())["stages"]
    assert list(stages) == ["lymph_node", "mass"]
    assert (stages["mass"]["by_breast"]["positives"], stages["mass"]["by_breast"]["negatives"]) == (1, 1)
