"""What a result says of its own stages. Readers of results need no stage's code."""

from bilatera.v1 import result_pb2 as pb

BROKE_DOWN = "the stage broke down"
"""How the reason begins where a stage is not assessable through an error of its own."""

_DENSITY = pb.Code(value="129793001", scheme="SCT", meaning="Mammography breast density")
_ADENOPATHY = pb.Code(value="127189005", scheme="SCT", meaning="Axillary adenopathy")

_UNDESCRIBED = [
    pb.StageDescription(name=name, title=title, views=f"STAGE_VIEWS_{views}", code=code)
    for name, title, views, code in (
        ("occult", "Left-right asymmetry", "PAIRS", _DENSITY),
        ("anomaly", "Anomaly", "TISSUE", _DENSITY),
        ("lymph_node", "Lymph nodes", "AXILLA", _ADENOPATHY),
        ("lesion", "Lesion", "TISSUE", _DENSITY),
    )
]
"""The stages of every result that 0.3.0 stored. Those results hold no descriptions."""


def descriptions(result: pb.StudyResult) -> dict[str, pb.StageDescription]:
    """By name, each stage of the result's bundle, also for a study that was not screened."""
    described = {stage.name: stage for stage in result.bundle.stages or _UNDESCRIBED}
    for stage in result.stages:
        if stage.name not in described:
            described[stage.name] = pb.StageDescription(name=stage.name, title=stage.name, code=_DENSITY)
    return described


def by_side(description: pb.StageDescription, stage: pb.StageResult) -> list[tuple[pb.Side, pb.BreastResult]]:
    """A stage's results: the left and the right breast's, or one for the study, whose side is unspecified."""
    if description.scope == pb.STAGE_SCOPE_STUDY:
        return [(pb.SIDE_UNSPECIFIED, stage.left)]
    return [(pb.SIDE_LEFT, stage.left), (pb.SIDE_RIGHT, stage.right)]


def is_benign(mark: pb.Mark) -> bool:
    """Whether a mark shows something harmless. Results of 0.3.0 say so in the label alone."""
    return mark.benign or mark.label == "benign node"


def images_read(breast: pb.BreastResult) -> list[str]:
    """The ids of the images behind a score. Results of 0.3.0 name them in their maps alone."""
    return list(breast.image_ids) or [record.image_id for record in breast.maps]
