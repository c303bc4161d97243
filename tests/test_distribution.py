"""The product as it is installed, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import program, summary

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files, changes included, and none of its build products."""
    folder, git = tmp_path_factory.mktemp("source"), program("git")
    for name in subprocess.check_output(
        [git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        subprocess.run([git, *command.split()], cwd=folder, check=True)
    return folder


def test_a_wheel_built_from_a_git_url_screens_without_torch_or_network(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    pip, bilatera = tmp_path / "env/bin/pip", tmp_path / "env/bin/bilatera"
    subprocess.run([pip, "wheel", "-q", "--no-deps", "-w", tmp_path, f"git+{source.as_uri()}"], check=True)
    subprocess.run(
        [pip, "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", *tmp_path.glob("*.whl")],
        check=True,
    )
    installed = subprocess.check_output([pip, "freeze"], text=True)
    assert "torch" not in installed
    assert "pylibjpeg-libjpeg" not in installed

    offline = [program("unshare"), "--map-root-user", "--net", bilatera]
    subprocess.run([*offline, "phantom", "in", "--spacing-mm", "0.4"], cwd=tmp_path, check=True)
    subprocess.run([*offline, "screen", "in", "--out", "out"], cwd=tmp_path, check=True)
    assert [row["status"] for row in summary(tmp_path / "out")] == ["screened"]
    train = subprocess.run([bilatera, "train", "occult"], capture_output=True, text=True)
    assert (train.returncode, "install the extra `train`" in train.stderr) == (2, True)
