import json
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import ndtr

from bilatera.errors import InputError
from bilatera_training.audit.observer import laguerre_gauss, observe
from tests.support import bilatera, program


def stacks(d_prime, *, count=1500, size=24, centre=11.5, seed=0):
    """White noise and a Gaussian, for which the ideal observer's d' is the signal's norm."""
    rows, columns = np.indices((size, size)) - centre
    signal = np.exp(-(rows**2 + columns**2) / (2 * 1.5**2))
    present, absent = np.random.default_rng(seed).normal(100, 1, (2, count, size, size))
    return present + d_prime * signal / np.linalg.norm(signal), absent


def saved(folder, pair):
    for name, stack in zip(("present", "absent"), pair, strict=True):
        np.save(folder / name, stack)
    return folder / "present.npy", folder / "absent.npy"


def test_the_channels_are_orthonormal_and_the_first_matches_its_gaussian():
    bank = laguerre_gauss((101, 101), np.array([50, 50]), 4 * np.sqrt(2 * np.pi), 8)
    assert bank.T @ bank == pytest.approx(np.eye(8), abs=1e-6)
    assert bank[50 * 101 + 54, 0] / bank[50 * 101 + 50, 0] == pytest.approx(np.exp(-0.5))


@pytest.mark.parametrize(("d_prime", "centre"), [(1.812, 11.5), (1.812, 12), (0.8, 11.5), (0, 11.5)])
def test_it_reaches_the_ideal_observer(d_prime, centre):
    seen, ideal = observe(*stacks(d_prime, centre=centre)), ndtr(d_prime / np.sqrt(2))
    assert seen.fraction_correct.value == pytest.approx(ideal, abs=0.02)
    assert seen.fraction_correct.low < ideal < seen.fraction_correct.high + 0.005
    assert seen.detectability.value == pytest.approx(d_prime, abs=0.1)


def test_it_sees_through_a_varying_background_level():
    present, absent = stacks(1.812)
    levels = np.random.default_rng(1).normal(0, 20, (2, len(present), 1, 1))
    assert observe(present + levels[0], absent + levels[1]).fraction_correct.value > 0.87


def test_few_patches_of_noise_give_chance_since_none_is_scored_by_its_own_template():
    fractions = [observe(*stacks(0, count=24, seed=seed)).fraction_correct.value for seed in range(12)]
    assert np.mean(fractions) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda s: s[0], "one size"), (lambda s: s[:5], "patches of each"), (lambda s: s * np.nan, "finite")],
)
def test_stacks_that_cannot_be_used_are_refused(change, message):
    present, absent = stacks(1, count=30)
    with pytest.raises(InputError, match=message):
        observe(change(present), absent)


def test_the_command_prints_json_and_imports_no_torch(tmp_path):
    files = saved(tmp_path, [np.rint(stack * 2).astype(np.uint8) for stack in stacks(1.812, count=600)])
    command = [sys.executable, "-X", "importtime", "-m", "bilatera", "audit", "observer", *files, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(done.stdout)["fraction_correct"] == pytest.approx(0.9, abs=0.03)
    assert " torch\n" not in done.stderr
    (tmp_path / "present.npy").write_text("1,2")
    assert "numpy.save" in bilatera("audit", "observer", *files).stderr


def test_a_person_does_the_trials_in_a_browser_and_is_scored_beside_the_observer(tmp_path):
    files = saved(tmp_path, stacks(40, count=30))
    assert bilatera("audit", "observer", *files, "--out", tmp_path).returncode == 0
    middle = """image => { const canvas = new OffscreenCanvas(24, 24).getContext("2d");
        return image.decode().then(() => (canvas.drawImage(image, 0, 0), canvas.getImageData(12, 12, 1, 1).data[0])) }"""  # noqa: E501
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.goto((tmp_path / "trials.html").as_uri())
        for trial in range(30):
            left, right = (page.locator(f"#{side} img").evaluate(middle) for side in ("left", "right"))
            if trial < 24:
                page.keyboard.press("ArrowLeft" if left > right else "ArrowRight")
            else:
                page.click("#right" if left > right else "#left")
        assert page.inner_text("#progress").startswith("Done")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "answers.json")
    answers = ["--answers", tmp_path / "answers.json", "--json"]
    (person,) = json.loads(bilatera("audit", "observer", *files, *answers).stdout)["people"]
    assert (person["trials"], person["person"]["value"], person["observer"]["value"]) == (30, 0.8, 1)
    assert "none of these trials" in bilatera("audit", "observer", *files[::-1], *answers).stderr
