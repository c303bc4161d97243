"""Lee and Nishikawa's schedule: 128 epochs at most, the rate halved every 10, and early stopping."""

import math

import torch
from torch import Tensor, nn

EPOCHS = 128
_HALVED_EVERY = 10
_PATIENCE = 10
"""Epochs without improvement before stopping. The paper gives no figure."""


class Schedule(nn.Module):
    """An epoch is a 128th of the budget. It is a module so that a checkpoint holds its state."""

    epoch: Tensor
    best_epoch: Tensor
    best_loss: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("epoch", torch.tensor(-1))
        self.register_buffer("best_epoch", torch.tensor(0))
        self.register_buffer("best_loss", torch.tensor(math.inf))

    @staticmethod
    def factor(progress: float) -> float:
        return math.pow(0.5, int(progress * EPOCHS) // _HALVED_EVERY)

    def is_due(self, progress: float) -> bool:
        return int(progress * EPOCHS) > int(self.epoch)

    def is_best(self, progress: float, loss: float) -> bool:
        """Record an epoch's loss on the held-out women, and return whether it is the lowest so far."""
        self.epoch.fill_(int(progress * EPOCHS))
        if best := loss < float(self.best_loss):
            self.best_epoch.copy_(self.epoch)
            self.best_loss.fill_(loss)
        return best

    @property
    def exhausted(self) -> bool:
        return int(self.epoch - self.best_epoch) >= _PATIENCE
