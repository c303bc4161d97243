"""Which women made a bundle. The record lies in the run's folder, since a bundle names nobody."""

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from bilatera.atomic import write_atomically
from bilatera.errors import InputError
from bilatera.inference.bundle import Bundle
from bilatera.inference.bundled_stage import BundledStage
from bilatera_training.data.cells import loose
from bilatera_training.data.manifest import Example, Split, by_woman
from bilatera_training.data.split import fixed_split, with_pairs_held_out

BY_STUDY = "study:"
"""With a study's UID, the id of a woman whom a stored result does not name."""
SELECTION = "selection"
"""The record of the women on whom a run's bundles were compared."""
_OF_COMPACT_4 = ("cdd-cesm", "mini-mias", "nyu", "rsna")
_SHIPPED = {
    "1c2290ae2c22aea1a5b57fea1b28acf47dd455c09c3172b90f53bd24dc6ae8a0": ("mini-mias", "rsna"),
    "037cdd2ca7c20efb51b210b1992bbed874dc484306b7d0e4ebf83b5413cee5cd": _OF_COMPACT_4,
    "bb17871260650d8211e8daa53caeeef9a7054e7cf4dd898f5e84f77b97178109": _OF_COMPACT_4,
    "c0d7cfe2c9c504425909f975bbd319aac3823b651494a42bf7293fb5e72a81bb": _OF_COMPACT_4,
}
"""By its hash, the data sets of each bundle that has been shipped. Add one before it is replaced."""

_SEEN_BY_THE_SIMULATOR = (("mini-mias", "46"), ("mini-mias", "71"))
_PAIRS_HELD_OUT: dict[str, tuple[tuple[str, str], ...]] = {
    "89518b01910b8831a4ffd05e39a11ad0ef39e35e2b031a64f8d1487a86dd1d3e": (),
    "b8c247a0193a8ef74934be5b1f006d5122a8215dae093f88a76fe42d19b03879": _SEEN_BY_THE_SIMULATOR,
    "58204354ea0137554dc7fc4a87fb5521682296dc00b4b25e18c0b42ca95944e8": _SEEN_BY_THE_SIMULATOR,
}
"""The shipped models that were trained on the fixed split after `import --hold-out-pairs`.

With each are those of the held-out women whom another model of its stage has seen.
"""


class Record(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    women: dict[str, list[str]] = {}
    """Ids by data set."""
    fixed_split: list[str] = []
    """Data sets whose women were used as the fixed split says."""
    by_model: dict[str, list[tuple[str, str]]] = {}
    """By a model's SHA-256, the women whom its training could draw on. 0.3.0 did not record them."""
    studies: list[str] = []
    """The UIDs and the images' hashes of the studies that served to calibrate or select."""

    def with_studies(self, keys: Iterable[str]) -> "Record":
        return self.model_copy(update={"studies": sorted({*self.studies, *keys})})

    def with_models(self, women: Mapping[str, Iterable[Sequence[str]]]) -> "Record":
        listed = {model: sorted((dataset, woman) for dataset, woman in hers) for model, hers in women.items()}
        return self.model_copy(update={"by_model": self.by_model | listed})

    def unseen_by(self, stage: BundledStage, examples: Sequence[Example]) -> list[Example]:
        """The images of training women whom, as far as it is known, none of a stage's models has seen."""
        training = [example for example in examples if example.split is Split.TRAIN]
        models = [model.sha256 for model in stage.models.values()]
        if shipped := _PAIRS_HELD_OUT.keys() & models:
            left_out = {woman for model in shipped for woman in _PAIRS_HELD_OUT[model]}
            held_out = [example for example in with_pairs_held_out(training) if example.split is Split.TEST]
            return [example for example in held_out if example.woman_key not in left_out]
        if not self.by_model.keys() >= set(models):
            return []
        seen = {woman for model in models for woman in self.by_model[model]}
        return [example for example in training if example.woman_key not in seen]

    def with_women(self, women: Iterable[Sequence[str]]) -> "Record":
        ids = {dataset: set(listed) for dataset, listed in self.women.items()}
        for dataset, woman in women:
            ids.setdefault(dataset, set()).add(woman)
        return self.model_copy(update={"women": {dataset: sorted(ids[dataset]) for dataset in sorted(ids)}})

    def used(self, examples: Iterable[Example], free: Container[Split]) -> set[tuple[str, str]]:
        """Those of these women who made the bundle. On the fixed split, that is all outside `free`."""
        listed = {(loose(dataset), loose(woman)) for dataset, women in self.women.items() for woman in women}
        return {
            (dataset, woman)
            for (dataset, woman), images in by_woman(examples).items()
            if (loose(dataset), loose(woman)) in listed
            or (dataset in self.fixed_split and fixed_split(images) not in free)
        }

    def lacks(self, bundle: Bundle) -> set[str]:
        """The data sets that the bundle has seen and this record says nothing of."""
        return datasets_of(bundle) - {*self.women, *self.fixed_split}

    def save(self, run: Path, name: str) -> None:
        write_atomically(_path(run, name), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, run: Path, name: str) -> "Record":
        """Read a record from the run's folder. A missing one is empty."""
        path = _path(run, name)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError as error:
            raise InputError(f"{path} is no record of women that this version reads; restore it") from error


def record_of(bundle: Bundle, run: Path) -> Record:
    """The women who made a bundle. A shipped bundle needs no file: it was made on the fixed split."""
    origin = bundle.manifest.derived_from or bundle.sha256
    if origin in _SHIPPED or origin == Bundle.load().sha256:
        return Record(fixed_split=sorted(datasets_of(bundle)))
    return Record.load(run, origin)


def datasets_on_record(sha256: str, run: Path) -> set[str]:
    """The data sets that made a bundle which is known by its hash alone. Empty if nothing says."""
    record = Record.load(run, sha256)
    return {*_SHIPPED.get(sha256, ()), *record.women, *record.fixed_split}


def record_selection(examples: Iterable[Example], run: Path, studies: Iterable[str] = ()) -> None:
    Record.load(run, SELECTION).with_women(by_woman(examples)).with_studies(studies).save(run, SELECTION)


def refuse_used(
    examples: Sequence[Example], bundle: Bundle, run: Path, *, for_reporting: bool, remedy: str
) -> None:
    """Raise `InputError` if any of these women trained or calibrated the bundle.

    With `for_reporting`, women on whom bundles were compared are refused too.
    """
    record = record_of(bundle, run)
    if shared := record.lacks(bundle) & {example.woman_key[0] for example in examples}:
        raise InputError(
            f"the bundle has seen women of {min(shared)}, and {_path(run, bundle.sha256)} does not say "
            "which; give --run the folder where it was made"
        )
    used = record.used(examples, {Split.TEST} if for_reporting else {Split.TEST, Split.VALIDATION})
    if for_reporting:
        used |= Record.load(run, SELECTION).used(examples, ())
    if used:
        dataset, woman = min(used)
        raise InputError(
            f"{len(used)} of these women, such as {woman} of {dataset}, were used to train, select or "
            f"calibrate the bundle; {remedy}"
        )


def datasets_of(bundle: Bundle) -> set[str]:
    """The data sets whose women trained or calibrated a bundle."""
    trained = [model.training.women for model in bundle.manifest.models.values() if model.training]
    counts = [bundle.manifest.calibrated_on, *trained]
    return {dataset for by_dataset in counts for dataset in by_dataset}


def _path(run: Path, name: str) -> Path:
    return run / "women" / f"{name}.json"
