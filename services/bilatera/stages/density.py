"""Rates a study's breast density on the BI-RADS scale."""

from dataclasses import replace
from statistics import fmean

from bilatera.stages.common.reading import Reading, StageOutput, pooled
from bilatera.stages.common.stage import Code, Kind, Scope, Signature, Stage, StageInput, Target

_CATEGORIES = ("a", "b", "c", "d")
_DENSE = {"c": "heterogeneously dense", "d": "extremely dense"}


def run(study: StageInput) -> StageOutput:
    """Take the mean of the breasts, each the mean of its views. The score runs from 0 for a to 1 for d."""
    frames = study.frames("density")
    outputs = study.models.run_cropped("density", [{"image": f.pixels[None]} for f in frames.values()])
    scores = {m: output["score"].item() for m, output in zip(frames, outputs, strict=True)}
    score = fmean(pooled({m: scores[m] for m in views}) for views in study.images.values())
    category = _CATEGORIES[round(score * (len(_CATEGORIES) - 1))]
    output = StageOutput.of_study(Reading(score, category=category))
    if category not in _DENSE:
        return output
    rated = f"The breasts were rated {_DENSE[category]} (density {category})."
    return replace(output, notes=[f"{rated} A dense breast can hide cancer, from readers and from software."])


STAGE = Stage(
    name="density",
    title="Breast density",
    description="BI-RADS density, from a (fatty) to d (extremely dense); a dense breast can hide cancer.",
    code=Code("129715009", "SCT", "Breast composition"),
    models={"density": Signature(("image",), ("score",))},
    kind=Kind.CATEGORY,
    scope=Scope.STUDY,
    categories=_CATEGORIES,
    target=Target.DENSITY,
    run=run,
)
