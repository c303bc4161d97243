"""A run's folder holds one checkpoint a model, with everything needed to go on or to export."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

from bilatera.atomic import write_atomically
from bilatera.errors import InputError
from bilatera_training.recipes.recipe import Recipe

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe[Any])


@dataclass
class History:
    preset: str
    seed: int
    women: list[list[str]] = field(default_factory=list)
    """The data set and id of every woman whom the model was given. It stays out of the bundle."""
    steps: int = 0
    seconds: float = 0.0
    finished: bool = False


def checkpoint_path(run: Path, name: str) -> Path:
    return run / f"{name}.pt"


def save(recipe: Recipe[Any], history: History, run: Path) -> None:
    content = io.BytesIO()
    optimisers = {name: optimiser.state_dict() for name, optimiser in recipe.optimisers.items()}
    torch.save(
        {"history": asdict(history), "weights": recipe.state_dict(), "optimisers": optimisers}, content
    )
    write_atomically(checkpoint_path(run, recipe.name), content.getvalue())


def load(kind: type[AnyRecipe], run: Path, device: torch.device | str = "cpu") -> tuple[AnyRecipe, History]:
    path = checkpoint_path(run, kind.name)
    if not path.exists():
        raise InputError(f"{path} is missing; run `bilatera train {kind.name}` first")
    state = torch.load(path, map_location="cpu", weights_only=True)
    history = History(**state["history"])
    recipe = kind(kind.presets[history.preset], pretrained=False).to(device)
    try:
        recipe.load_state_dict(state["weights"])
    except RuntimeError as error:
        raise InputError(f"{path} holds another version's network; delete it, and train again") from error
    for name, optimiser in recipe.optimisers.items():
        optimiser.load_state_dict(state["optimisers"][name])
    return recipe, history


def load_finished(
    kind: type[AnyRecipe], run: Path, device: torch.device | str = "cpu"
) -> tuple[AnyRecipe, History]:
    recipe, history = load(kind, run, device)
    if not history.finished:
        raise InputError(f"{kind.name} has not finished training; run `bilatera train {kind.name}` again")
    return recipe, history
