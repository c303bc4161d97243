"""The recipes by name, in an order in which they can be trained."""

from typing import Any

from bilatera_training.recipes.anomaly import AnomalyRecipe
from bilatera_training.recipes.lesion import LesionRecipe
from bilatera_training.recipes.lymph_node import NodeRecipe
from bilatera_training.recipes.occult import OccultRecipe
from bilatera_training.recipes.recipe import Recipe
from bilatera_training.recipes.simulator import SimulatorRecipe

RECIPES: dict[str, type[Recipe[Any]]] = {
    recipe.name: recipe for recipe in (SimulatorRecipe, OccultRecipe, AnomalyRecipe, NodeRecipe, LesionRecipe)
}
