"""Runners that take some models from a run's checkpoints, so that experiments use the serving stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bilatera.inference.bundle import Bundle
from bilatera.inference.runner import Runner, Tensors
from bilatera_training.recipes.recipe import Servable


@dataclass(frozen=True)
class Replaced:
    runner: Runner
    bundle: Bundle
    networks: Mapping[str, Callable[..., Tensor | tuple[Tensor, ...]]]

    @classmethod
    def of(cls, runner: Runner, servables: Mapping[str, Servable]) -> "Replaced":
        models = runner.bundle.manifest.models
        changed = {
            model: models[model].model_copy(update={"canvas": one.canvas, "cell": one.cell})
            for model, one in servables.items()
        }
        manifest = runner.bundle.manifest.model_copy(update={"models": models | changed})
        networks = {model: one.network.eval() for model, one in servables.items()}
        return cls(runner, replace(runner.bundle, manifest=manifest), networks)

    def run(self, model: str, examples: Sequence[Tensors]) -> list[Tensors]:
        if model not in self.networks:
            return self.runner.run(model, examples)
        names, results = self.bundle.manifest.models[model], list[Tensors]()
        for example in examples:
            with torch.no_grad():
                outputs = self.networks[model](
                    *(torch.from_numpy(np.array([example[n]])) for n in names.inputs)
                )
            tensors = outputs if isinstance(outputs, tuple) else (outputs,)
            results.append({name: one[0].numpy() for name, one in zip(names.outputs, tensors, strict=True)})
        return results
