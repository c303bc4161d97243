"""Makes a bundle from another by dropping or adding stages, with no training or calibration."""

from collections.abc import Collection, Mapping

from bilatera.errors import BundleError
from bilatera.inference.bundle import Bundle
from bilatera.inference.manifest import ModelEntry, StageEntry
from bilatera.stages.added import preprocessing
from bilatera.stages.added.card import Card


def selected(bundle: Bundle, stages: Collection[str], *, name: str | None = None) -> Bundle:
    """The bundle with only these stages, in memory."""
    if unknown := set(stages) - bundle.stages.keys():
        raise BundleError(f"the bundle has no stage {min(unknown)}; name some of {', '.join(bundle.stages)}")
    entries = {stage: entry for stage, entry in bundle.manifest.stages.items() if stage in stages}
    made = _derived(bundle, entries, {}, name)
    if any(entry.calibration or entry.validation for entry in entries.values()):
        return made
    # The women on whom the other stages were calibrated may serve to evaluate these.
    return made.changed(entries, calibrated_on={})


def with_added(bundle: Bundle, card: Card, model: ModelEntry, *, name: str | None = None) -> Bundle:
    """The bundle with one more stage, unvalidated, in memory."""
    entry = StageEntry(
        preprocessing=preprocessing.VERSION, training_data=card.training_data, licence=card.licence, card=card
    )
    return _derived(bundle, bundle.manifest.stages | {card.name: entry}, {card.name: model}, name)


def _derived(
    bundle: Bundle, stages: Mapping[str, StageEntry], models: Mapping[str, ModelEntry], name: str | None
) -> Bundle:
    return bundle.changed(
        stages,
        models,
        name=name or bundle.manifest.name,
        derived_from=bundle.manifest.derived_from or bundle.sha256,
    )
