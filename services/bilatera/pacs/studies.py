"""What arrivals, corrections, pulls and deletions do to the studies in the spool.

A study has one job at a time, the latest.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from bilatera.dicom.header import Exclusion, ImageHeader, read_header
from bilatera.pacs import lifecycle
from bilatera.pacs.lifecycle import Phase, StoredImage, StudyState
from bilatera.pacs.repository import Repository, Tombstone
from bilatera.pacs.settings import BridgeSettings
from bilatera.runtime.logs import log
from bilatera.study.corrections import NEIGHBOURS, REJECTED, REMOVED, comparable, moved_to
from bilatera.study.identity import study_identity
from bilatera.study.patient import Patient
from bilatera.study.result import SIDES, VIEWS
from bilatera.study.source import Source
from bilatera.study.study import Study, StudyFile, assemble_study, excluded
from bilatera.study.supersession import Outcome, is_same_image
from bilatera.v1 import pacs_pb2 as pacs
from bilatera.v1 import result_pb2 as pb

STANDARD_VIEWS = 4


class Studies:
    def __init__(self, repository: Repository, settings: BridgeSettings) -> None:
        self._repository, self._settings = repository, settings
        # No image could come while the bridge was down, so that was no quiet time.
        with repository.transaction():
            for state in repository.in_phase(Phase.COLLECTING):
                self.prolong(state.uid)

    def add(
        self, synced: Path, name: str, header: ImageHeader, *, pulled: bool, presumed: bool = False
    ) -> bool:
        """Take an image over, unless it has been rejected. It leaves any other study that holds it.

        A pulled study then waits for `release`, and any other for its quiet time. An image is `presumed`
        to be pulled if it does not say so itself.
        """
        repository, uid = self._repository, header.study_uid
        view = None if header.exclusion or header.raw else f"{header.side}-{header.view}"
        with repository.transaction():
            if header.sop_instance_uid in repository.rejected(uid):
                self.prolong(uid)
                return False
            if header.sop_instance_uid:
                self._take_from_other_studies(StudyFile(Source.of(synced), header))
            repository.add_image(uid, synced, StoredImage(name, header.sop_instance_uid, time.time()), view)
            if pulled:
                repository.change(
                    uid, lifecycle.presumed if presumed else lifecycle.images_changed, create=True
                )
            else:
                repository.change(uid, self._forwarded(uid), create=True)
        return True

    def mark_forwarded(self, uid: str) -> None:
        """Any images that were presumed to be pulled came unasked, so their result is owed to the PACS."""
        with self._repository.transaction():
            if (state := self._repository.study(uid)) and state.presumed:
                self._repository.change(uid, self._forwarded(uid))

    def _forwarded(self, uid: str) -> Callable[[StudyState, float], StudyState]:
        destination = self._destination(uid, wanted=True)
        return partial(lifecycle.forwarded, wait_s=self._wait_s(uid), destination=destination)

    def prolong(self, uid: str) -> None:
        self._repository.change(uid, lifecycle.prolonged)

    def reject(self, uid: str, instances: Collection[str], *, told: bool) -> None:
        """Keep instances out of a study for good. `told` says that the gateway knows."""
        repository = self._repository
        with repository.transaction():
            new = set(instances) - repository.rejected(uid)
            repository.add_rejections(uid, new, told=told)
            images = [i for i in repository.images(uid) if i.sop_instance_uid in new and not i.withdrawn]
            self._withdraw(uid, images, REJECTED)
            if any(
                uid in repository.reported_with(one) for one in new - {i.sop_instance_uid for i in images}
            ):
                self._correct_expired(uid)

    def correct(self, entry: pacs.Deletion) -> bool:
        """Follow a correction that was made at the gateway. False if the entry is a deletion."""
        repository, uid = self._repository, entry.study_instance_uid
        rejected, moved = entry.rejected_sop_instance_uids, entry.moved_sop_instance_uids
        with repository.transaction():
            self.reject(uid, rejected, told=True)
            held = [i for i in repository.images(uid) if i.sop_instance_uid in moved and not i.withdrawn]
            left = [image for image in held if image.received <= time.time() - entry.age_s]
            self._withdraw(uid, left, moved_to(entry.moved_to_study_instance_uid))
            if not held and any(uid in repository.reported_with(instance) for instance in moved):
                self._correct_expired(uid)
            if (state := repository.study(uid)) and state.job in entry.misfiled_job_ids:
                self._discard_misfiled(state)
        return bool(rejected or moved or entry.misfiled_job_ids)

    def is_in_doubt(self, study: Study) -> bool:
        """Whether only the PACS can tell whose the study is, or what it holds.

        So it is after a merge, even if the image that showed it has left, and once images have been let go.
        """
        last = max(study.files, key=lambda file: file.source.modified)
        held = {file.header.sop_instance_uid for file in study.files} | self._repository.rejected(study.uid)
        return (
            study.refusal == pb.REFUSAL_MIXED_PATIENTS
            or Patient.of(last.header).conflicts_with(study.patient)
            or any(image.sop_instance_uid not in held for _, image in self._reported(study.uid))
        )

    def release(self, uid: str, *, since: float, pull: pacs.Pull | None) -> bool:
        """A study has been pulled whole. Returns whether the spool has any of it.

        What has not come again `since` that began has left the study, unless it was forwarded so lately
        that the PACS may have yet to get it.
        """
        repository = self._repository
        with repository.transaction():
            if not (state := repository.study(uid)) or not (images := repository.images(uid)):
                return False
            came = [image for image in images if image.received >= since and not image.withdrawn]
            files = [self._file(image) for image in came]
            patients = {Patient.of(file.header) for file in files}
            whole = True
            for image in set(images) - set(came):
                if any(image.sop_instance_uid == one.sop_instance_uid != "" for one in came):
                    repository.remove_image(image)
                elif not image.withdrawn and self._may_be_on_its_way(image, state, patients):
                    whole = False
                elif not image.withdrawn:
                    repository.withdraw_image(image, REMOVED.reason, self._file(image).header.length)
            self._queue(uid, pull, whole=whole, outdated=self._is_outdated(uid, files))
        return True

    def rescreen(self, read: StudyState, pull: pacs.Pull) -> None:
        """Have the spool's copy submitted again. One that has changed since it was `read` will be anyway."""
        with self._repository.transaction():
            if (state := self._repository.study(read.uid)) and state.changes == read.changes:
                self._queue(state.uid, pull, whole=state.whole, outdated=False)

    def has_identity(self, uid: str, identity: str) -> bool:
        return study_identity(self.assemble(uid, self._repository.images(uid))) == identity

    def discard_unsubmitted(self, uid: str) -> None:
        """Remove a study of which the spool has only what a failed pull has brought."""
        with self._repository.transaction():
            state = self._repository.study(uid)
            if state and not (state.is_waiting or state.job or state.refusal):
                self._repository.remove_study(uid)

    def assemble(self, uid: str, images: Iterable[StoredImage]) -> Study:
        files = []
        for image in images:
            withdrawn = Exclusion(image.withdrawn, refused=False, withdrawn=True)
            files.append(excluded(self._file(image), withdrawn) if image.withdrawn else self._file(image))
        return assemble_study(uid, files)

    def delete(self, uid: str, deletion: pacs.Deletion) -> bool:
        """Remove a study's results, and the images that came before its deletion. False if it had none."""
        repository, deleted_at = self._repository, time.time() - deletion.age_s
        with repository.transaction():
            images = repository.images(uid)
            gone = [image for image in images if image.received <= deleted_at]
            known = (repository.tombstone(uid) or Tombstone(0, frozenset())).instances
            instances = known | {*deletion.deleted_sop_instance_uids, *(i.sop_instance_uid for i in gone)}
            repository.set_tombstone(uid, Tombstone(deletion.time, instances))
            for item in repository.objects(uid):
                repository.remove_object(item)
            # What the PACS has been sent stays there, so a later result must know its number.
            sent = [record for record in repository.revisions(uid) if record.offered]
            repository.save_revisions(
                uid, [replace(one, outcome=Outcome([]), addressee="", destination="") for one in sent]
            )
            for image in gone:
                repository.remove_image(image)
            repository.clear_progress(uid)
            if len(gone) == len(images):
                repository.remove_study(uid)
            else:
                repository.change(uid, lambda state, _: lifecycle.job_deleted(state))
        return bool(gone)

    def is_deleted_since(self, uid: str, requested_at: float) -> bool:
        tombstone = self._repository.tombstone(uid)
        return bool(tombstone and tombstone.time >= requested_at)

    def stays_deleted(self, state: StudyState) -> bool:
        """Whether a deleted study is back only through a late image, or a pull from before its deletion.

        It is screened again only if it is pulled anew or sent anew: with an image that it had, or whole.
        """
        repository, uid = self._repository, state.uid
        if not (tombstone := repository.tombstone(uid)):
            return False
        if state.pull_requested_at is not None:
            return tombstone.time >= state.pull_requested_at
        instances = {image.sop_instance_uid for image in repository.images(uid)}
        anew = instances & tombstone.instances or repository.count_views(uid) == STANDARD_VIEWS
        return bool(tombstone.instances) and not anew

    def discard_if_deleted(self, state: StudyState) -> bool:
        """Remove a study that `stays_deleted`. Any other is no longer taken for deleted."""
        repository, uid = self._repository, state.uid
        with repository.transaction():
            if not (tombstone := repository.tombstone(uid)) or repository.study(uid) != state:
                return False
            if discard := self.stays_deleted(state):
                repository.remove_study(uid)
            elif tombstone.instances:
                repository.set_tombstone(uid, tombstone._replace(instances=frozenset()))
        return discard

    def expire_one(self, *, but: Collection[str]) -> bool:
        """Forget a finished study that is past its time or, to make room, one that can be pulled again."""
        repository, now = self._repository, time.time()
        with repository.transaction():
            old = repository.finished(before=now - self._settings.keep_days * 86_400)
            if not old and self.is_tight():
                old = repository.finished(before=now, only_pulled=True)
            if state := next((state for state in old if state.uid not in but), None):
                # If its job is retried now, nothing sends the result, and the gateway must not say otherwise.
                if watched := state.phase is Phase.SCREENING:
                    repository.note(state.uid, reported_job=state.job)
                repository.remove_study(state.uid, expired=bool(state.job or state.refusal) and not watched)
        return bool(state)

    def is_tight(self) -> bool:
        """Whether the room that is left is for forwarded studies alone."""
        return self._repository.spool.free_mb() < 2 * self._settings.min_free_mb

    def _queue(self, uid: str, pull: pacs.Pull | None, *, whole: bool, outdated: bool) -> None:
        """Have a study submitted at once. Its result goes if the pull asks, or the PACS's is `outdated`."""
        deliver = bool(pull and pull.order.deliver)
        edit = partial(
            lifecycle.pulled,
            whole=whole,
            destination=self._destination(uid, wanted=deliver or outdated),
            batch=pull.order.batch if pull else "",
            requested_at=pull.requested_at if pull else None,
        )
        self._repository.change(uid, edit)
        # A pull that is cut off fetches its last study again, whose result may have gone meanwhile.
        if pull and deliver and self._repository.progress(uid).asked_by_pull != pull.requested_at:
            edit = partial(lifecycle.to_send_again, destination=self._settings.destination)
            self._repository.change(uid, edit)
            self._repository.note(uid, asked_by_pull=pull.requested_at)

    def _take_from_other_studies(self, file: StudyFile) -> None:
        repository, uid, instance = self._repository, file.header.study_uid, file.header.sop_instance_uid
        holders = [other for other in repository.holders(instance) if other != uid]
        reported = repository.reported_with(instance)
        expired = reported.keys() - {uid, *holders}
        if not holders and not expired:
            return
        record = comparable(file)
        for other in holders[-NEIGHBOURS:]:
            copies = [image for image in repository.images(other) if image.sop_instance_uid == instance]
            if any(is_same_image(record, comparable(self._file(copy))) for copy in copies):
                self._withdraw(other, copies, moved_to(uid))
        for other in expired:
            left = any(image.sop_instance_uid == instance for image in repository.images(other))
            if not left and is_same_image(record, reported[other]):
                self._correct_expired(other)

    def _withdraw(self, uid: str, images: Sequence[StoredImage], why: Exclusion) -> None:
        """Take images out of a study, which is then screened again."""
        repository = self._repository
        for image in images:
            repository.withdraw_image(image, why.reason, self._file(image).header.length)
        if images and (state := repository.study(uid)):
            destination = self._destination(uid, wanted=self._is_wanted(state))
            edit = partial(lifecycle.corrected, wait_s=self._wait_s(uid), destination=destination)
            repository.change(uid, edit)
            log("images withdrawn", study_instance_uid=uid, count=len(images), cause=why.reason)

    def _correct_expired(self, uid: str) -> None:
        """A result in the PACS rests on an image that has left, and the spool has let the study go."""
        log("a delivered result is outdated", logging.WARNING, study_instance_uid=uid)
        edit = partial(lifecycle.in_doubt, destination=self._settings.destination)
        self._repository.change(uid, edit, create=True)

    def _discard_misfiled(self, state: StudyState) -> None:
        """The study's patient has been corrected elsewhere, so the spool's copy must not be used again."""
        repository, uid = self._repository, state.uid
        edit = partial(lifecycle.misfiled, destination=self._destination(uid, wanted=self._is_wanted(state)))
        for item in repository.objects(uid):
            repository.remove_object(item)
        for image in state.job_images:
            repository.remove_image(image)
        repository.change(uid, edit)

    def _reported(self, uid: str) -> list[tuple[Patient, pb.ImageRecord]]:
        """The images that the study's current revisions rest on, each with its revision's hashed patient."""
        outcomes = [one.outcome for one in self._repository.revisions(uid) if not one.superseded_by]
        return [(one.patient, image) for one in outcomes for image in one.with_use(pb.IMAGE_USE_USED)]

    def _is_outdated(self, uid: str, files: Iterable[StudyFile]) -> bool:
        """Whether a result was made of an image that the PACS has since removed or corrected."""
        now = {
            (file.header.sop_instance_uid, SIDES[file.header.side], VIEWS[file.header.view]): file.header
            for file in files
        }
        return any(
            not (header := now.get((image.sop_instance_uid, image.side, image.view)))
            or Patient.of(header).hashed(uid).conflicts_with(patient)
            for patient, image in self._reported(uid)
        )

    def _may_be_on_its_way(self, image: StoredImage, state: StudyState, patients: Iterable[Patient]) -> bool:
        recent = state.live and image not in state.job_images
        return recent and not any(map(Patient.of(self._file(image).header).conflicts_with, patients))

    def _is_wanted(self, state: StudyState) -> bool:
        """Whether the study's results are meant for the PACS, so that a corrected one is too."""
        return bool(state.forwarded or state.withheld or self._repository.revisions(state.uid))

    def _destination(self, uid: str, *, wanted: bool) -> str:
        """Where the study's next result goes. One that is undelivered must be succeeded, wanted or not."""
        undelivered = [item.destination for item in self._repository.objects(uid)]
        return (self._settings.destination if wanted else "") or next(iter(undelivered), "")

    def _wait_s(self, uid: str) -> float:
        complete = self._repository.count_views(uid) == STANDARD_VIEWS
        return self._settings.complete_s if complete else self._settings.quiet_s

    def _file(self, image: StoredImage) -> StudyFile:
        path = self._repository.path(image)
        source = Source(path, size=path.stat().st_size, modified=image.received, alias="")
        return StudyFile(source, _header(source))


@lru_cache(maxsize=256)
def _header(source: Source) -> ImageHeader:
    """Parse a spooled file's header once for all its study's steps. Its name is the hash of its content."""
    with source.open() as stream:
        return read_header(stream)
