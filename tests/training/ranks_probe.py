"""Run under torchrun: takes one step, and saves each process's batch and weights."""

import sys
from pathlib import Path

import numpy as np
import torch

from bilatera_training.recipes import loop, ranks
from bilatera_training.recipes.recipe import Recipe


class Line(Recipe):
    name = "line"

    def __init__(self):
        super().__init__(None, pretrained=False)
        self.weights = torch.nn.ParameterList(torch.zeros(1) for _ in range(2))
        self.optimisers["line"] = torch.optim.SGD(self.parameters())

    def prepare(self, dataset, run):
        self.drawn = []

    def step(self, rng, progress):
        """Each process reaches one weight only."""
        self.drawn.append(rng.random())
        return {"line": self.optimizer_step("line", -self.drawn[-1] * self.weights[ranks.rank()].sum(), 1)}

    def servables(self):
        return {}


class NoWomen:
    examples = ()


with ranks.joined():
    folder, line = Path(sys.argv[1]), Line()
    budget = loop.Budget(minutes=0.002)
    loop.train(line, loop.History("", 0), NoWomen(), run=folder, budget=budget, report=lambda *_: None)
    np.savez(folder / f"{ranks.rank()}.npz", drawn=line.drawn, weights=[one.item() for one in line.weights])
