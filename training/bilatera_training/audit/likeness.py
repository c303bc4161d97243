"""FID, KID, inception score, precision and recall, on the features of a named network."""

import warnings
from collections.abc import Callable

import timm
import torch
from sklearn.metrics import pairwise_distances
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.inception import InceptionScore
from torchmetrics.image.kid import KernelInceptionDistance

from bilatera.errors import InputError
from bilatera_training.audit.report import Row

_NEIGHBOURS = 3


class Features(nn.Module):
    """A timm classifier with its published weights, on grey images in 0..1."""

    def __init__(self, name: str) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no network called {name}; name one that it has")
        self.name, self.is_inception = name, name.startswith("inception_v3")
        self.network = timm.create_model(name, pretrained=True).eval()
        self.config = timm.data.resolve_model_data_config(self.network)  # type: ignore[attr-defined, no-untyped-call]

    @torch.no_grad()
    def forward(self, images: Tensor, tick: Callable[[], object] = lambda: None) -> tuple[Tensor, Tensor]:
        """The pooled features, and the classes' logits."""
        mean, spread = (torch.tensor(self.config[key])[:, None, None] for key in ("mean", "std"))
        pooled, network = [], self.network
        for batch in torch.split(images, 8):
            sized = F.interpolate(batch, size=self.config["input_size"][1:], mode="bilinear", antialias=True)
            maps = network.forward_features((sized - mean) / spread)  # type: ignore[operator]
            pooled.append(network.forward_head(maps, pre_logits=True))  # type: ignore[operator]
            tick()
        return torch.cat(pooled), network.get_classifier()(torch.cat(pooled))  # type: ignore[operator]


class _Given(nn.Identity):
    """A feature extractor that passes precomputed features through, so that the metrics share them."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.num_features = count


def likeness(real: Tensor, generated: Tensor, logits: Tensor, *, inception: bool) -> Row:
    """Compute all the metrics from two sets of features, and the generated images' logits."""
    torch.manual_seed(0)
    given = _Given(real.shape[1])
    frechet = FrechetInceptionDistance(given)
    with warnings.catch_warnings(action="ignore"):  # They warn that they keep the features.
        kernel = KernelInceptionDistance(given, subset_size=min(len(real), len(generated), 2000) // 2)
        score = InceptionScore(given, splits=min(10, len(logits) // 2))
    for metric in (frechet, kernel):
        metric.update(real, real=True)
        metric.update(generated, real=False)
    score.update(logits)
    names = (
        ("FID", "KID", "inception score")
        if inception
        else ("Fréchet distance", "kernel distance", "class score")
    )
    row: Row = {names[0]: max(frechet.compute().item(), 0.0)}
    for name, (mean, spread) in zip(names[1:], (kernel.compute(), score.compute()), strict=True):
        row |= {name: mean.item(), f"SD of {name}": spread.item()}
    return row | {"precision": covered(generated, by=real), "recall": covered(real, by=generated)}


def covered(points: Tensor, *, by: Tensor) -> float:
    """The share of points within some other's distance to its third neighbour (Kynkäänniemi et al.)."""
    radii = torch.from_numpy(pairwise_distances(by)).kthvalue(_NEIGHBOURS + 1).values
    return (torch.from_numpy(pairwise_distances(points, by)) <= radii).any(dim=1).double().mean().item()
