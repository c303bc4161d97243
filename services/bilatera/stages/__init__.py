"""One file a stage. A module here that sets `STAGE` declares the stage of its own name.

`common/` holds the protocol and what the stages share. `added/` makes a stage of a model card.
"""

import importlib
import pkgutil

from bilatera.stages.common.stage import Stage


def declared_names() -> list[str]:
    """The names of the stages that this package declares."""
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]


def declared_stage(name: str) -> Stage:
    """Import one of `declared_names`, and return its declaration."""
    stage: Stage = importlib.import_module(f"{__name__}.{name}").STAGE
    assert stage.name == name, f"stages/{name}.py declares {stage.name}"
    return stage


def declared_models() -> dict[str, Stage]:
    """The stage that each declared model belongs to, by the model's name."""
    return {model: stage for stage in map(declared_stage, declared_names()) for model in stage.models}
