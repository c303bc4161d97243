"""Random sequences of corrections, against the real service and bridge and a model of the PACS.

A sequence has two studies of its own. Several run side by side, and meet the same outages and kills.
Once all is quiet, each study's one current result must equal `screen`'s of its present images, the last
result delivered must be that one, and nothing may have been sent under a name that had been corrected,
or about an image that had left.
"""

import copy
import math
import random
import tempfile
import time
from pathlib import Path

import pytest
import typer

from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.local import LocalRunner
from bilatera.intake.discover import find_studies
from bilatera.pipeline.screen import screen_study
from tests.corrections.pacs_model import HeldStudy, Pacs
from tests.corrections.support import ALL_VIEWS, exposure, filing, rejection_note, saved
from tests.dicom_support import evidence, nodes
from tests.pacs.support import gauge
from tests.released.frozen import FROZEN
from tests.service.harness import Service, until
from tests.support import USED, changed, scores

STEPS, SIDE_BY_SIDE = 6, 25
ACTIONS = {
    "send": 1,
    "late_image": 2,
    "move": 2,
    "reject": 2,
    "correct_patient": 2,
    "merge": 1,
    "correct_side": 1,
    "delete": 1,
}
EVENTS = {"none": 3, "quiet": 3, "PACS down": 2, "PACS full": 1, "restart": 2}


class Sequence:
    def __init__(self, seed, pacs, client):
        self.seed, self.log, self.faults, self._random = seed, [], [], random.Random(seed)
        self._pacs, self._client = pacs, client
        self.studies = [HeldStudy(filing(f"{name}{seed}")) for name in ("Anna", "Beth")]
        pacs.studies |= {study.uid: study for study in self.studies}

    def step(self):
        study, other = self._random.sample(self.studies, 2)
        (action,) = self._random.choices(list(ACTIONS), list(ACTIONS.values()))
        if not study.images or (study.deleted is not None and action != "late_image"):
            action = "send"
        elif action == "move" and other.deleted is not None:
            action = "late_image"
        self.log.append(f"{action} {'AB'[study is self.studies[1]]}")
        getattr(self, action)(*((study, other) if action == "move" else (study,)))

    def send(self, study):
        """The whole study, with the images that were rejected."""
        if not study.images:
            for view in self._random.sample(ALL_VIEWS.split(), self._random.choice([1, 2, 2, 4])):
                self._acquire(study, view)
        self._pacs.send([*study.images.values(), *study.rejected])
        study.deleted = None

    def late_image(self, study):
        if study.deleted is None or len(study.images.keys() - study.deleted) < 3:
            self._pacs.send([self._acquire(study)])

    def move(self, study, other):
        names = self._random.sample(list(study.images), self._random.randint(1, min(len(study.images), 2)))
        moved = {name: changed(copy.deepcopy(study.images[name]), **other.filing) for name in names}
        study.images = {name: image for name, image in study.images.items() if name not in moved}
        other.images = other.images | moved
        whole = self._random.random() < 0.5
        for absence in other.absences:
            if absence[0] in moved:
                absence[2] = min(absence[2], time.monotonic())
        told = self._pacs.send([*other.images.values(), *study.images.values()] if whole else moved.values())
        study.absences += [[name, told[name], math.inf] for name in moved]

    def reject(self, study):
        name = self._random.choice(list(study.images))
        study.rejected.append(image := study.images[name])
        study.images = {other: one for other, one in study.images.items() if other != name}
        retakes = [self._acquire(study, f"{image.ImageLaterality}-{image.ViewPosition}")]
        objects = [note := rejection_note(image), *retakes[: self._random.randint(0, 1)]]
        if len(objects) == 1:
            del study.images[retakes[0].SOPInstanceUID]
        told = self._pacs.send(self._random.sample(objects, len(objects)))
        study.absences.append([name, told[note.SOPInstanceUID], math.inf])

    def correct_side(self, study):
        image = copy.deepcopy(self._random.choice(list(study.images.values())))
        image.ImageLaterality = "RL"[image.ImageLaterality == "R"]
        study.images = study.images | {image.SOPInstanceUID: image}
        self._pacs.send([image])

    def correct_patient(self, study):
        """The PACS sends the study again, with the same UIDs."""
        wrong = self._rename(study)
        study.retired[wrong] = min(self._pacs.send(study.images.values()).values())

    def merge(self, study):
        """The PACS says nothing, until a late image has the surviving ID."""
        wrong = self._rename(study)
        study.retired[wrong] = min(self._pacs.send([self._acquire(study)]).values())

    def delete(self, study):
        until(lambda: not self._client.delete_studies([study.uid]).pending, "the deletion")
        study.deleted, study.deleted_at = set(study.images), time.monotonic()

    def _acquire(self, study, view=None):
        view = view or self._random.choice(ALL_VIEWS.split())
        image = exposure(view, mass=self._random.random() < 0.4, **study.filing)
        study.images = study.images | {image.SOPInstanceUID: image}
        return image

    def _rename(self, study):
        wrong, name = study.filing["PatientID"], f"Cleo{self.seed}x{len(self.log)}"
        study.filing |= {"PatientID": f"ID-{name}", "PatientName": f"{name}^Test"}
        study.images = {uid: changed(copy.deepcopy(one), **study.filing) for uid, one in study.images.items()}
        return wrong


class Site:
    def __init__(self, folder):
        selected(Bundle.load(FROZEN / "calibrated"), ["lesion"]).write(bundle := folder / "bundle")
        self._folder, self._runner = folder, LocalRunner(Bundle.load(bundle))
        self.service = service = Service(folder)
        self.pacs = Pacs(service.ports["spare"], service.ports["pacs"])
        service.settings |= {"bundle": bundle, "spool": folder / "spool", "send_objects": "tid1500"}
        service.settings |= {"send_to": self.pacs.address, "source": self.pacs.address}
        self._starts = {
            "redis": service.start_redis,
            "gateway": service.start_gateway,
            "worker": service.start_worker,
            "pacs": service.start_bridge,
        }

    def start(self):
        self.pacs.start()
        for start in self._starts.values():
            start()

    def close(self):
        self.service.close()
        self.pacs.stop()

    def run(self, seeds):
        """Run these sequences side by side, and check each."""
        events, chance = [], random.Random(f"events {seeds[0]}")
        sequences = [Sequence(seed, self.pacs, self.service.client) for seed in seeds]
        for _ in range(STEPS):
            for sequence in sequences:
                sequence.step()
            events.append(self._happen(chance))
        self._await_quiet()
        for sequence in sequences:
            for name, study in zip("AB", sequence.studies, strict=True):
                try:
                    self._check(study)
                except AssertionError as error:
                    steps = "; ".join(map(", then ".join, zip(sequence.log, events, strict=True)))
                    sequence.faults.append(
                        f"seed {sequence.seed}, study {name} ({study.uid}): {error}. {steps}"
                    )
        return sequences

    def _happen(self, chance):
        (event,) = chance.choices(list(EVENTS), list(EVENTS.values()))
        if event == "quiet":
            self._await_quiet()
        elif event == "PACS down":
            self.pacs.stop()
        elif event == "PACS full":
            self.pacs.full = True
        elif event == "restart":
            self.service.kill(part := chance.choice([*self._starts, "pacs", "pacs"]))
            self._starts[part]()
            return f"restart {part}"
        return event

    def _await_quiet(self):
        def is_quiet():
            time.sleep(0.2)
            return not any(gauge(self.service, name) for name in ("waiting_studies", "undelivered_results"))

        self.pacs.start()
        until(is_quiet, "quiet", 900)

    def _check(self, study):
        for not_before, not_after, document in study.received:
            assert not_before < study.retired.get(document.PatientID, math.inf), "sent under a wrong name"
            gone = {name for name, left, back in study.absences if left < not_before and not_after < back}
            assert gone.isdisjoint(evidence(document)), "sent about an image that had left"
        jobs = list(self.service.client.jobs(study_instance_uid=study.uid, identifiers=True))
        if study.deleted is not None:
            assert not jobs, "a deleted study is back"
            assert all(not_before < study.deleted_at for not_before, *_ in study.received), (
                "sent when deleted"
            )
            return
        current = [job.result for job in jobs if job.id in job.current_job_ids]
        last = study.received[-1][-1] if study.received else None
        if not study.images:
            assert not any(result.stages for result in current), "scores with no image"
            assert not last or not _numbers(last), "the PACS has scores with no image"
            return
        (present,) = find_studies([saved(self._folder / "expected", study.images)]).studies
        expected = screen_study(present, self._runner).result
        assert len(current) == 1, f"{len(current)} current results"
        assert _essentials(current[0]) == _essentials(expected), "not what `screen` gives"
        assert last, "nothing was delivered"
        assert current[0].identifiers.patient_id == last.PatientID == study.filing["PatientID"], (
            "misaddressed"
        )
        assert evidence(last) == {i.sop_instance_uid for i in expected.images if i.use == USED}, (
            "other images"
        )
        assert all(pytest.approx(score) in _numbers(last) for score in scores(expected).values()), (
            "old scores"
        )


def _essentials(result):
    used = [image.sop_instance_uid for image in result.images if image.use == USED]
    return result.status, result.priority, used, list(result.stages)


def _numbers(document):
    found = nodes(document, "Score") + nodes(document, "Unvalidated score")
    return [float(node.MeasuredValueSequence[0].NumericValue) for node in found]


def run_sequences(folder, seeds):
    """Returns each sequence's steps, or fails once all have run."""
    site, logs, faults = Site(folder), [], []
    try:
        site.start()
        for start in range(0, len(seeds), SIDE_BY_SIDE):
            sequences = site.run(seeds[start : start + SIDE_BY_SIDE])
            site.pacs.studies.clear()
            logs += [sequence.log for sequence in sequences]
            faults += (new := [fault for sequence in sequences for fault in sequence.faults])
            print(
                *new,
                f"{len(logs)} of {len(seeds)} sequences run; faults: {len(faults)}",
                sep="\n",
                flush=True,
            )
    finally:
        site.close()
    assert not faults
    return logs


def main(sequences: int = 1000, first_seed: int = 0, keep: Path | None = None):
    """With --keep, the logs and the state stay in that folder."""
    with tempfile.TemporaryDirectory() as temporary:
        (folder := keep or Path(temporary)).mkdir(exist_ok=True)
        run_sequences(folder, range(first_seed, first_seed + sequences))


if __name__ == "__main__":
    typer.run(main)
