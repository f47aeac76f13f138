"""The control of Adiabatic Replay's neighbourhood radius, sigma, as in its authors' code."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from lethe_ray.models.gmm import GridMixture

_FLOOR = 0.01
_SETTLED = 0.011
_SLOWING = 0.5
_PATIENCE = 128


@dataclass
class Annealing:
    """Shrinks sigma whenever the later half of a phase gained less than half as much as its earlier half."""

    sigma: float
    decay: float
    losses: list[float] = field(default_factory=list)
    """The mean loss of each window since sigma last shrank. A new task does not clear it."""
    idle_epochs: int = 0

    def restart(self, sigma: float) -> None:
        self.sigma, self.idle_epochs = max(sigma, _FLOOR), 0

    def observe(self, loss: float) -> bool:
        """Record a window's mean loss, and return whether sigma shrank."""
        self.losses.append(loss)
        if len(self.losses) < 3:
            return False
        middle = self.losses[(len(self.losses) - 1) // 2]
        earlier, later = self.losses[0] - middle, middle - loss
        if earlier and later / earlier >= _SLOWING:
            return False
        self.losses = [loss]
        self.restart(self.decay * self.sigma)
        return True

    @property
    def finished(self) -> bool:
        return self.sigma <= _SETTLED or self.idle_epochs >= _PATIENCE

    @property
    def shrinks_left(self) -> int:
        return max(0, math.ceil(math.log(_SETTLED / self.sigma, self.decay)))


class AnnealedMixture(nn.Module):
    """The mixture together with its annealing, so that one checkpoint holds both."""

    def __init__(self, mixture: GridMixture, annealing: Annealing) -> None:
        super().__init__()
        self.mixture = mixture
        self.annealing = annealing

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self.annealing)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.annealing = Annealing(**state)
