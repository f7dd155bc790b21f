"""Steps that change with the update t = 0, 1, 2, ... Any callable from t to a step is a schedule too."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrisk._values import Value, real

__all__ = ["Cosine", "Exponential", "InversePower", "Schedule"]


class Schedule(Value):
    """The base of the built-in schedules, which compute many steps in one call.

    Examples:
        >>> fr.algorithms.SGD(step=fr.schedules.InversePower(0.1))
        SGD(step=InversePower(first=0.1))
    """

    def __post_init__(self) -> None:
        self._set(**{name: real(name, value, "finite and positive") for name, value in vars(self).items()})

    def __call__(self, t: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class InversePower(Schedule):
    """first/(1 + decay·t)^power. Use a power of 1 for strongly convex objectives, and 0.5 for others.

    Attributes:
        first: The step at update 0.
        decay: The factor on t.
        power: The exponent.

    Examples:
        >>> fr.schedules.InversePower(1.0, power=0.5)(3)
        0.5
    """

    first: float
    decay: float = 1.0
    power: float = 1.0

    def __call__(self, t: Any) -> Any:
        return self.first / (1 + self.decay * t) ** self.power


@dataclass(frozen=True, repr=False)
class Exponential(Schedule):
    """Starts at `first`, and halves every `half_life` updates.

    Attributes:
        first: The step at update 0.
        half_life: The number of updates that halve the step.

    Examples:
        >>> fr.schedules.Exponential(1.0, half_life=100)(200)
        0.25
    """

    first: float
    half_life: float

    def __call__(self, t: Any) -> Any:
        return self.first * 0.5 ** (t / self.half_life)


@dataclass(frozen=True, repr=False)
class Cosine(Schedule):
    """Falls from `first` to zero along half a cosine, over this many updates.

    Attributes:
        first: The step at update 0.
        updates: The update from which the step is zero.

    Examples:
        >>> fr.schedules.Cosine(1.0, updates=100)(np.array([0, 50, 100])).tolist()
        [1.0, 0.5, 0.0]
    """

    first: float
    updates: float

    def __call__(self, t: Any) -> Any:
        return self.first * (1 + np.cos(np.pi * np.minimum(t / self.updates, 1))) / 2
