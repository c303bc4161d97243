"""`evaluate` on 10,000 stored results, with three columns to compare and two to group by."""

import numpy as np
from scipy.special import expit

from bilatera import screen
from bilatera.dicom.phantom import write_study
from bilatera.inference.bundle import Bundle
from bilatera.pipeline.flags import apply_validations
from bilatera.report.files import result_json
from bilatera.report.tables import csv_bytes
from bilatera_training.evaluation.calibration import refitted
from bilatera_training.evaluation.stored import rescored
from tests.benchmarks.figures import Row, cpu_s_and_peak_mb
from tests.support import BILATERA, phantom

STUDIES, KINDS = 10_000, 300


def retrospective(folder):
    write_study(phantom(), folder / "in")
    (result,), rng, rows = screen(folder / "in"), np.random.default_rng(0), []
    bundle = Bundle.load()
    texts = [_with_other_scores(result, bundle, rng, cancer=kind < KINDS // 10) for kind in range(KINDS)]
    for number in range(STUDIES):
        cancer, uid = number % 33 == 0, f"1.9.{number}"
        (folder / "results" / uid).mkdir(parents=True)
        text = texts[rng.integers(KINDS // 10) if cancer else rng.integers(KINDS // 10, KINDS)]
        (folder / "results" / uid / "result.json").write_text(text.replace(result.study_instance_uid, uid))
        woman = (
            uid,
            number * 4 // 5,
            "ABC"[number % 3],
            "ABCD"[number % 4],
            rng.integers(40, 75),
            number % 2,
        )
        recall = int(rng.random() < (0.8 if cancer else 0.1))
        for side, ill in (("L", cancer), ("R", False)):
            scores = (recall, rng.integers(1, 6 if ill else 4), round(rng.normal(2 * ill), 3))
            rows.append(map(str, (*woman, side, int(ill), *scores)))
    header = "study patient scanner density age ward side label recall birads product"
    (folder / "labels.csv").write_bytes(csv_bytes(header.split(), rows))
    options = (
        "--results results --out out --compare recall --compare birads --compare product --by age --by ward"
    )
    command = [BILATERA, "evaluate", "labels.csv", *options.split()]
    seconds, megabytes = cpu_s_and_peak_mb(command, cwd=folder)
    work = f"Evaluate {STUDIES:,} stored results of {len(texts[0]) / 1000:.0f} kB"
    yield Row(work, f"{seconds:.0f} CPU s, {megabytes:.0f} MB")


def _with_other_scores(result, bundle, rng, *, cancer):
    made = rescored(result, bundle, refitted(bundle, {}, {}))
    for stage in made.stages:
        stage.left.score, stage.right.score = expit(rng.normal((2 * cancer - 1, -1))).round(6)
    apply_validations(made, bundle)
    return result_json(made).decode()
