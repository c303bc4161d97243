"""What the serving code expects of any bundle: its models, and their inputs and outputs by name.

Every tensor is float32 with the batch first. Sizes are the bundle's to choose.
"""

from enum import StrEnum
from typing import NamedTuple


class Model(StrEnum):
    SIMULATOR = "simulator"
    OCCULT = "occult"
    PROJECTOR = "projector"
    ANOMALY = "anomaly"
    LYMPH_NODE = "lymph_node"
    LESION = "lesion"


class Stage(StrEnum):
    """The stages that give a score."""

    OCCULT = "occult"
    ANOMALY = "anomaly"
    LYMPH_NODE = "lymph_node"
    LESION = "lesion"


class Signature(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


SIGNATURES = {
    Model.SIMULATOR: Signature(("image",), ("simulated",)),
    Model.OCCULT: Signature(("cc", "mlo", "present"), ("score", "cc_map", "mlo_map")),
    Model.PROJECTOR: Signature(("image",), ("projection",)),
    Model.ANOMALY: Signature(("image", "projection"), ("score", "map")),
    Model.LYMPH_NODE: Signature(("image",), ("classes",)),
    Model.LESION: Signature(("image",), ("score", "map")),
}

NODE_CLASSES = ("tissue", "benign node", "suspicious node")
TISSUE, BENIGN_NODE, SUSPICIOUS_NODE = range(3)
