"""Penalties J(w). With K classes, a feature's factor or group covers all of its K coefficients."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrisk._names import ByName, FeatureNames, by_feature
from fastrisk._values import Floats, Value, named, real, spread
from fastrisk.terms import Term, name_of

__all__ = ["L1", "L2", "ElasticNet", "GroupLasso", "Parts", "Penalty", "Roughness"]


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


def _needs_a_fit(penalty: Penalty) -> TypeError:
    return TypeError(f"{penalty!r} depends on the features of a fit, which coef does not tell: use structural_risk")


class _Weighted(Penalty):
    factors: Any

    def __post_init__(self) -> None:
        if self.factors is not None:
            self._set(factors=by_feature("factors", self.factors))
            factors = list(self.factors.values()) if isinstance(self.factors, ByName) else self.factors
            for factor in (np.min(factors, initial=0), np.max(factors, initial=0)):
                real("factors", float(factor), "finite and not negative")


class _Mixture(_Weighted):
    l1_ratio: float

    def _parts(self, features: int) -> Parts:
        if isinstance(self.factors, ByName):
            raise _needs_a_fit(self)
        factors = spread("factors", 1.0 if self.factors is None else self.factors, features)
        return Parts(self.l1_ratio * factors, (1 - self.l1_ratio) * factors)


@dataclass(frozen=True, repr=False)
class L1(_Mixture):
    """Σ factor·|w|. A factor of 0 leaves its feature unpenalised.

    Attributes:
        factors: One number, one for each feature, or a dict by term, column or feature. The default is 1.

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
        factors: One number, one for each feature, or a dict by term, column or feature. The default is 1.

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
        factors: One number, one for each feature, or a dict by term, column or feature. The default is 1.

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
    """Σ ‖w[group]‖. A feature in no group is unpenalised.

    Attributes:
        groups: Lists of feature positions, or of the names of terms, columns and features. They must not overlap.
            A name on its own is a group. The default is a group for each term, or for each column.

    Examples:
        >>> fr.penalties.GroupLasso([[0, 1], [2]])([3, -4, 1])
        6.0
    """

    groups: Any = None

    def __post_init__(self) -> None:
        if self.groups is None:
            return
        given = list(self.groups) if np.iterable(self.groups) and not isinstance(self.groups, str) else []
        given = [[group] if isinstance(group, str | Term) else group for group in given]
        if given and all(map(_holds_names, given)):
            self._set(groups=tuple(tuple(map(name_of, group)) for group in given))
            return
        groups = [np.asarray(group) for group in given]
        if not groups or any(group.ndim != 1 or group.dtype.kind not in "iu" or not group.size for group in groups):
            raise ValueError("groups must be non-empty lists of feature positions, such as [[0, 1], [2]], or of names")
        members, counts = np.unique(np.concatenate(groups), return_counts=True)
        if members[0] < 0:
            raise ValueError(f"groups has the negative position {members[0]}")
        if counts.max() > 1:
            raise ValueError(f"groups overlap: feature {members[counts.argmax()]} appears {counts.max()} times")
        self._set(groups=tuple(tuple(group.tolist()) for group in groups))

    @property
    def _is_positional(self) -> bool:
        return self.groups is not None and not isinstance(self.groups[0][0], str)

    def _may_cover(self, names: Iterable[str]) -> bool:
        """Whether some feature of these names may be in a group."""
        if self.groups is None or self._is_positional:
            return True
        return not {member for group in self.groups for member in group}.isdisjoint(names)

    def _by_position(self, names: FeatureNames) -> Penalty:
        if self.groups is None:
            groups = [list(span) for _, span in names.terms]
        else:
            groups = [[place for name in group for place in names.find("groups", name)] for group in self.groups]
        return GroupLasso([group for group in groups if group]) if any(groups) else L1(0.0)

    def _parts(self, features: int) -> Parts:
        if not self._is_positional:
            raise _needs_a_fit(self)
        if (last := max(map(max, self.groups))) >= features:
            raise ValueError(f"groups has the position {last}, but there are {features} features")
        return Parts(np.zeros(features), np.zeros(features), self.groups)


def _holds_names(group: Any) -> bool:
    members = list(group) if np.iterable(group) else []
    return bool(members) and all(isinstance(member, str | Term) for member in members)


@dataclass(frozen=True, repr=False)
class Roughness(_Weighted):
    """½ Σ factor·∫ f″(x)² dx over the splines of an `Additive` model, in their columns' units. Other terms are free.

    Attributes:
        factors: One number, one for each spline, or a dict such as `fit.lams`. The default is 1.

    Examples:
        >>> x, stiff = np.arange(9.0), fr.SRM("squared", fr.penalties.Roughness({0: 1e9}), lam=1)
        >>> fr.Method(fr.Additive([fr.terms.Spline(0, knots=3)]), stiff).fit(x, x**2).predict([4, 5]).round(2)
        array([22.67, 30.67])
    """

    factors: Any = None

    def _parts(self, features: int) -> Parts:
        raise _needs_a_fit(self)


def as_penalty(penalty: Penalty | str) -> Penalty:
    """A penalty, given as one or by name."""
    return named("penalty", penalty, Penalty, {"l1": L1, "l2": L2, "roughness": Roughness})
