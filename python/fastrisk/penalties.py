"""Penalties J(w). With K classes, a feature's factor or group covers all of its K coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrisk._values import Floats, Value, named, per_feature, real, spread

__all__ = ["L1", "L2", "ElasticNet", "GroupLasso", "Parts", "Penalty"]


class Parts(NamedTuple):
    """A penalty as Σ l1·|w| + Σ l2·w²/2 + Σ ‖w[group]‖.

    Attributes:
        l1: Each feature's factor on |w|.
        l2: Each feature's factor on w²/2.
        groups: The feature positions of each group.

    Examples:
        >>> class Heavy(fr.penalties.Penalty):
        ...     def _parts(self, features):
        ...         return fr.penalties.Parts(l1=np.full(features, 10.0), l2=np.zeros(features))
        >>> Heavy()([3, -4])
        70.0
    """

    l1: Floats
    l2: Floats
    groups: tuple[tuple[int, ...], ...] = ()

    def _value(self, w: Floats) -> float:
        norms = sum(np.linalg.norm(w[list(group)]) for group in self.groups)
        return float((self.l1 @ abs(w) + self.l2 @ w**2 / 2).sum() + norms)


class Penalty(Value):
    """The base of all penalties. Calling one on coefficients gives its value.

    Examples:
        >>> fr.penalties.L1()([3, -4])
        7.0
    """

    def _parts(self, features: int) -> Parts:
        raise NotImplementedError

    def __call__(self, coef: Any) -> float:
        """J(coef)

        Args:
            coef: One coefficient for each feature, or features × classes.

        Returns:
            The penalty, before it is multiplied by `lam`.

        Examples:
            >>> fr.penalties.L2()([3, -4])
            12.5
        """
        w = np.asarray(coef, float)
        return self._parts(len(w))._value(w[:, None] if w.ndim == 1 else w)


class _Mixture(Penalty):
    l1_ratio: float
    factors: Any

    def __post_init__(self) -> None:
        if self.factors is not None:
            self._set(factors=per_feature("factors", self.factors))
            for factor in (np.min(self.factors, initial=0), np.max(self.factors, initial=0)):
                real("factors", float(factor), "finite and not negative")

    def _parts(self, features: int) -> Parts:
        factors = spread("factors", 1.0 if self.factors is None else self.factors, features)
        return Parts(self.l1_ratio * factors, (1 - self.l1_ratio) * factors)


@dataclass(frozen=True, repr=False)
class L1(_Mixture):
    """Σ factor·|w|. A factor of 0 leaves its feature unpenalised.

    Attributes:
        factors: One number, or one for each feature. The default is 1.

    Examples:
        >>> fr.penalties.L1(factors=[0, 2])([3, -4])
        8.0
    """

    l1_ratio = 1.0
    factors: Any = None


@dataclass(frozen=True, repr=False)
class L2(_Mixture):
    """Σ factor·w²/2

    Attributes:
        factors: One number, or one for each feature. The default is 1.

    Examples:
        >>> fr.penalties.L2()([3, -4])
        12.5
    """

    l1_ratio = 0.0
    factors: Any = None


@dataclass(frozen=True, repr=False)
class ElasticNet(_Mixture):
    """Σ factor·(l1_ratio·|w| + (1 − l1_ratio)·w²/2)

    Attributes:
        l1_ratio: The share of the L1 part, from 0 to 1.
        factors: One number, or one for each feature. The default is 1.

    Examples:
        >>> fr.penalties.ElasticNet(l1_ratio=0.5)([3, -4])
        9.75
    """

    l1_ratio: float
    factors: Any = None

    def __post_init__(self) -> None:
        self._set(l1_ratio=real("l1_ratio", self.l1_ratio, "from 0 to 1"))
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class GroupLasso(Penalty):
    """Σ ‖w[group]‖, over lists of feature positions. A feature in no group is unpenalised.

    Attributes:
        groups: Lists of feature positions, which must not overlap.

    Examples:
        >>> fr.penalties.GroupLasso([[0, 1], [2]])([3, -4, 1])
        6.0
    """

    groups: Any

    def __post_init__(self) -> None:
        groups = [np.asarray(group) for group in self.groups] if np.iterable(self.groups) else []
        if not groups or any(group.ndim != 1 or group.dtype.kind not in "iu" or not group.size for group in groups):
            raise ValueError("groups must be non-empty lists of feature positions, such as [[0, 1], [2]]")
        members, counts = np.unique(np.concatenate(groups), return_counts=True)
        if members[0] < 0:
            raise ValueError(f"groups has the negative position {members[0]}")
        if counts.max() > 1:
            raise ValueError(f"groups overlap: feature {members[counts.argmax()]} appears {counts.max()} times")
        self._set(groups=tuple(tuple(group.tolist()) for group in groups))

    def _parts(self, features: int) -> Parts:
        if (last := max(map(max, self.groups))) >= features:
            raise ValueError(f"groups has the position {last}, but there are {features} features")
        return Parts(np.zeros(features), np.zeros(features), self.groups)


def as_penalty(penalty: Penalty | str) -> Penalty:
    """A penalty, given as one or by name."""
    return named("penalty", penalty, Penalty, {"l1": L1, "l2": L2})
