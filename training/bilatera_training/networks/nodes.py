"""The lymph-node window classifier, and the same weights as one fully convolutional pass."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from bilatera.stages.lymph_node import NODE_CLASSES

ConvLayer = tuple[int, int, int]
"""Channels, kernel size and stride."""


class NodeClassifier(nn.Module):
    """Convolutions and three dense layers. Nothing pads or normalises a window, so windows can share work."""

    def __init__(self, window: tuple[int, int], layers: Sequence[ConvLayer], dense_width: int) -> None:
        super().__init__()
        self.window = window
        self.stride = math.prod(stride for _, _, stride in layers)
        blocks: list[nn.Module] = []
        channels, rows, columns = 1, *window
        for width, kernel, stride in layers:
            blocks += [
                nn.Conv2d(channels, width, kernel, stride, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
            ]
            channels, rows, columns = width, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
        self.convolutions = nn.Sequential(*blocks)
        self.feature_shape = (channels, rows, columns)
        self.first = nn.Linear(channels * rows * columns, dense_width)
        self.second = nn.Linear(dense_width, dense_width)
        self.third = nn.Linear(dense_width, len(NODE_CLASSES))

    def classify(self, windows: Tensor) -> Tensor:
        """The classes' probabilities for separate windows, as published."""
        hidden = F.relu(self.first(self.convolutions(windows).flatten(1)))
        return F.softmax(self.third(F.relu(self.second(hidden))), dim=1)

    def slide(self, image: Tensor) -> Tensor:
        """The logits of every window that fits in the image and starts at a multiple of the stride."""
        features = self.convolutions(image)
        features = F.relu(
            F.conv2d(features, self.first.weight.view(-1, *self.feature_shape), self.first.bias)
        )
        features = F.relu(F.conv2d(features, self.second.weight[..., None, None], self.second.bias))
        logits = F.conv2d(features, self.third.weight[..., None, None], self.third.bias)
        rows, columns = (
            (size - side) // self.stride + 1 for size, side in zip(image.shape[-2:], self.window, strict=True)
        )
        return logits[..., :rows, :columns]

    def padded(self, image: Tensor) -> Tensor:
        """The image with air around it, so that one window is centred on each cell of the grid."""
        tall, wide = (side - self.stride for side in self.window)
        return F.pad(image, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))

    def forward(self, image: Tensor) -> Tensor:
        """The classes' probabilities on a grid that covers the image."""
        return F.softmax(self.slide(self.padded(image)), dim=1)
