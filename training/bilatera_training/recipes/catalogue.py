"""The recipes that `bilatera train` offers: each one that is in a module of its own name here."""

import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bilatera.errors import InputError
from bilatera.stages import declared_names
from bilatera_training.recipes.recipe import Recipe
from bilatera_training.recipes.sampler import SamplerRecipe


def recipe_of(model: str, stage: str) -> type[Recipe[Any]]:
    """The recipe that trains one of a stage's models: the model's own, or else the stage's."""
    if recipe := RECIPES.get(model.replace("_", "-")) or RECIPES.get(stage.replace("_", "-")):
        return recipe
    raise InputError(f"no recipe trains {model}; write recipes/{stage}.py")


def _recipes() -> Iterator[type[Recipe[Any]]]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for found in list(vars(importlib.import_module(f"{__package__}.{module.name}")).values()):
            is_recipe = isinstance(found, type) and Recipe in found.__mro__
            if is_recipe and vars(found).get("name") == module.name.replace("_", "-"):
                yield found


def _is_a_stage(recipe: type[Recipe[Any]]) -> bool:
    return recipe.name.replace("-", "_") in declared_names()


# The sampler serves an audit, and no bundle.
RECIPES = {one.name: one for one in sorted(_recipes(), key=_is_a_stage) if one is not SamplerRecipe}
"""By name. Models that serve a stage, such as the simulator, come before the stages."""
