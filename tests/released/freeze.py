"""Writes one of everything that a release stores, with that release's code. See README.md."""

import base64
import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import PIL.Image

import bilatera as package
from bilatera.dicom.phantom import write_study
from bilatera.inference.bundle import Bundle
from bilatera.intake.discover import find_studies
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import service_pb2 as api
from tests.pacs.support import Archive, gauge, send, until_idle
from tests.released.frozen import as_dict, breasts, read_json
from tests.released.inputs import GOLDEN, Source, study, uid, views_of
from tests.released.tiny import write_tiny_bundle
from tests.service.harness import Service, until
from tests.support import bilatera, with_pixels, write_manifest

WOMEN_TO_CALIBRATE, WOMEN_TO_EVALUATE = 84, 12


def run(*arguments, exits=0):
    done = bilatera(*arguments)
    print(done.stdout, flush=True)
    assert done.returncode == exits, done.stderr


def save(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


def labelled(name, seeds):
    """Every other woman has the findings. A quarter have them faintly, so thresholds clear plain breasts."""
    rows = ["study,side,label"]
    for seed in seeds:
        images = views_of(seed=seed, spacing_mm=1.6, findings=bool(seed % 2))
        if seed % 4 == 2:
            for view, marked in views_of(seed=seed, spacing_mm=1.6).items():
                with_pixels(images[view], (images[view].pixel_array + marked.pixel_array) / 2)
        write_study(images, Path(name, str(seed)))
        number = images["L-CC"].AccessionNumber
        rows += [f"{number},L,{'cancer' if seed % 2 else 'normal'}", f"{number},R,normal"]
    Path("labels.csv").write_text("\n".join(rows))
    run("import", "--dicom", name, "--labels", "labels.csv", "--dataset", "phantoms", "--out", f"{name}.csv")
    return f"{name}.csv"


def freeze_bundles(out):
    """Also an evaluation, an audit, a labelled manifest and the record of women."""
    shutil.copytree(Bundle.load().folder, out / "shipped", ignore=shutil.ignore_patterns("*.md"))
    write_tiny_bundle(out / "tiny")
    fitted = labelled("fitted", range(100, 100 + WOMEN_TO_CALIBRATE))
    names = ("--name", "test-only-calibrated", "--population", "generated phantoms")
    run("calibrate", fitted, "--bundle", out / "tiny", "--out", out / "calibrated", *names)
    unseen = labelled("unseen", range(200, 200 + WOMEN_TO_EVALUATE))
    bundle = ("--bundle", out / "calibrated")
    run("evaluate", unseen, *bundle, "--against", out / "tiny", "--out", out / "evaluation")
    run("audit", "bias", unseen, *bundle, "--split", "train", "--women", 5, "--out", out / "audit")
    shutil.copytree("runs/women", out / "run/women")
    shutil.copy(unseen, out / "run/manifest.csv")


def freeze_golden(out):
    uids = {}
    for name, options in GOLDEN.items():
        write_study(images := views_of(**options), Path("golden", name))
        uids[name] = images["L-MLO"].StudyInstanceUID
    golden = {}
    for bundle in ("tiny", "calibrated", "shipped"):
        run("screen", "golden", "--out", bundle, "--bundle", out / bundle)
        golden[bundle] = {
            name: breasts(read_json(Path(bundle, uids[name], "result.json"))) for name in GOLDEN
        }
    save(out / "golden.json", golden)


def freeze_output_folder(out):
    for name in ("screened", "partial", "refused"):
        write_study(study(name), Path("studies", name))
    Path("studies/notes.txt").write_text("No image.")
    Path("pictures").mkdir()
    PIL.Image.fromarray(views_of(spacing_mm=1.6)["L-CC"].pixel_array).save("pictures/left.png")
    manifest = write_manifest(Path("pictures/manifest.csv"), [["woman 1", "L", "CC", "left.png", 1.6, 1.6]])
    options = ("--bundle", out / "calibrated", "--out", out / "results", "--identifiers")
    run("screen", "studies", manifest, *options, exits=1)


def freeze_jobs(site):
    """Leaves the worker running."""

    def submit(name, *views):
        images = {view: image for view, image in study(name).items() if view in views or not views}
        write_study(images, folder := Path(tempfile.mkdtemp(dir=".")))
        return site.client.submit(find_studies([folder]).studies[0], batch="archive").job

    site.client.cancel(submit("cancelled").id)
    failed = submit("failed")
    shutil.rmtree(site.store / "uploads" / failed.id)
    site.start_worker()
    assert site.client.wait(failed.id).state == api.JOB_STATE_FAILED
    site.client.wait(submit("completed", "R-CC").id)
    site.client.wait(submit("completed").id)
    site.client.wait(submit("refused").id)
    site.client.delete(site.client.wait(submit("deleted").id).id)
    return lambda: submit("queued")


def freeze_service(out):
    site = Service(Path("service").resolve())
    site.folder.mkdir()
    site.settings |= {"bundle": out / "calibrated", "spool": site.folder / "spool"}
    try:
        site.start_redis()
        site.start_gateway()
        submit_queued = freeze_jobs(site)
        with Source(site.ports["triton"], site.ports["pacs"]) as source:
            with Archive(site.ports["spare"]) as archive:
                site.settings |= {"send_to": archive.address, "source": source.address}
                site.start_bridge(pull_studies_per_minute=1)
                send(site, *study("delivered").values())
                archive.report(study("delivered"))
                until_idle(site)
            send(site, *study("undelivered").values())
            until(lambda: gauge(site, "undelivered_results"))
            order = pacs.PullOrder(study_instance_uids=[uid("pulled"), uid("not yet pulled")], batch="pulled")
            running = site.client.request_pull(order)
            until(lambda: site.client.get_pull(running.id).progress.submitted)
            site.kill("pacs")
        cancelled = site.client.request_pull(pacs.PullOrder(first_date="2024-01-01", last_date="2024-12-31"))
        site.client.cancel_pull(cancelled.id)
        until(lambda: site.client.progress("pulled").done)
        site.terminate("worker")
        submit_queued()
        until(lambda: len(list(site.store.glob("uploads/*/*"))) == 3, "the finished jobs' images to go")
        answers = {
            "jobs": [as_dict(site.client.get(job.id, identifiers=True)) for job in site.client.jobs()],
            "pulls": [as_dict(site.client.get_pull(pull.id)) for pull in (running, cancelled)],
            "delivered": [dataset.SOPInstanceUID for dataset in archive.objects],
        }
        site.terminate("gateway")
        # With no gateway, this study stays in the spool.
        site.start_bridge()
        send(site, *study("waiting").values())
        site.terminate("pacs")
        keys = {
            key.decode(): base64.b64encode(site.redis.dump(key)).decode() for key in site.redis.scan_iter()
        }
    finally:
        site.close()
    with closing(sqlite3.connect(site.settings["spool"] / "spool.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(site.store, out / "service/files")
    shutil.make_archive(out / "service/spool", "zip", site.settings["spool"])
    save(out / "service/redis.json", dict(sorted(keys.items())))
    save(out / "service/answers.json", answers)


def empty_pictures(out):
    """The pictures in the pages would be most of the folder, and no program reads them."""
    for page in out.rglob("*.html"):
        page.write_bytes(re.sub(rb"(;base64,)[\w+/=]+", rb"\1", page.read_bytes()))


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve() / package.__version__
    print(f"Freezing {Path(package.__file__).parent} into {folder}")
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for freeze in (freeze_bundles, freeze_golden, freeze_output_folder, freeze_service):
            freeze(folder)
    empty_pictures(folder)
