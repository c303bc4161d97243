"""Declares and runs the stage that a card describes."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

from bilatera.imaging.types import Side, View
from bilatera.stages.added import preprocessing
from bilatera.stages.added.card import Card
from bilatera.stages.added.outputs import Prediction, prediction
from bilatera.stages.common.models import ModelLayout
from bilatera.stages.common.reading import NotAssessable, Reading, StageOutput, on_breast, pooled
from bilatera.stages.common.stage import Kind, Scope, Signature, Stage, StageInput, Target
from bilatera.study.screening import Layer
from bilatera.study.views import Mammogram

_DENSITIES = ("a", "b", "c", "d")


def added_stage(card: Card, model: ModelLayout) -> Stage:
    """Declare a stage from a card that `models add` has completed. Its one model has the stage's name."""
    classes = card.outputs.classes.names if card.outputs.classes else ()
    usual_target = Target.DENSITY if classes == _DENSITIES else None
    return Stage(
        name=card.name,
        title=card.title or card.name,
        description=card.description or "An added model.",
        finding=card.finding,
        kind=card.kind,
        scope=card.scope,
        categories=classes,
        values=card.value_names,
        coarsest_mm=card.coarsest_mm,
        target=card.target or (Target.CANCER if card.kind is Kind.SUSPICION else usual_target),
        models={card.name: Signature(tuple(model.inputs), tuple(model.outputs))},
        preprocessing=preprocessing.VERSION,
        prepare=partial(preprocessing.fit_image, card),
        run=partial(_run, card),
    )


def _run(card: Card, study: StageInput) -> StageOutput:
    readings: Mapping[Side, Reading | NotAssessable]
    if card.scope is Scope.STUDY:
        readings = dict.fromkeys(Side, _read_together(card, study, card.view_names))
    elif card.view_names:
        named = {side: [f"{side}-{view}" for view in card.view_names] for side in study.images}
        readings = {side: _read_together(card, study, names) for side, names in named.items()}
    else:
        readings = {side: _read_each(card, study, images) for side, images in study.images.items()}
    read = {name for one in readings.values() if isinstance(one, Reading) for name in one.image_ids or ()}
    notes = [
        f"{card.name} did not see all of {name}: the breast is larger than the model's window."
        for mammogram, name in study.choice.ids.items()
        if name in read and not study.prepared[mammogram].whole
    ]
    return StageOutput(readings, notes=notes)


def _read_each(card: Card, study: StageInput, images: Sequence[Mammogram]) -> Reading:
    """Run the model on each of one breast's images, and pool the views."""
    found = {mammogram: _predict(card, study, [mammogram]) for mammogram in images}
    pool = max if card.pool == "max" else fmean
    pooled_prediction = Prediction(
        pooled({m: one.score for m, one in found.items()}, pool),
        {name: pooled({m: one.values[name] for m, one in found.items()}, pool) for name in card.value_names},
        [plane for one in found.values() for plane in one.maps],
    )
    return _reading(card, study, images, pooled_prediction)


def _read_together(card: Card, study: StageInput, names: Sequence[str]) -> Reading | NotAssessable:
    """Run the model once, on one image of each of the named views."""
    chosen = {name: _image_of(study, Side(name[0]), View(name[2:])) for name in names}
    if missing := [name for name, image in chosen.items() if not image]:
        return NotAssessable(f"a view that it needs is missing: {', '.join(missing)}")
    images = [image for image in chosen.values() if image]
    return _reading(card, study, images, _predict(card, study, images))


def _image_of(study: StageInput, side: Side, view: View) -> Mammogram | None:
    """The image that is paired with the other side's, or else the whole one that shows most tissue."""
    whole = [m for m in study.images.get(side, ()) if m.view is view and not m.header.partial]
    paired = study.choice.pairs.get(view, {}).get(side)
    return max(whole, key=lambda m: (m is paired, m.breast.area_mm2), default=None)


def _predict(card: Card, study: StageInput, images: Sequence[Mammogram]) -> Prediction:
    names = list(study.models.layouts[card.name].inputs)
    example = preprocessing.model_inputs(card, names, [study.prepared[m].pixels for m in images])
    (outputs,) = study.models.infer(card.name, [example])
    return prediction(card, outputs)


def _reading(card: Card, study: StageInput, images: Sequence[Mammogram], found: Prediction) -> Reading:
    ids, layers = study.choice.ids, []
    for mammogram, plane in zip(images, found.maps, strict=bool(found.maps)):
        frame = preprocessing.map_frame(study.prepared[mammogram], mammogram.breast)
        layers.append(Layer(card.name, ids[mammogram], on_breast(plane, frame), frame))
    classes = card.outputs.classes.names if card.outputs.classes else ()
    return Reading(
        found.score,
        layers,
        category=max(classes, key=found.values.__getitem__, default=""),
        values=found.values,
        image_ids=[ids[mammogram] for mammogram in images],
    )
