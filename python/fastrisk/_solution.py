"""What a fit sends to the engine, and what comes back."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._features import Features
from fastrisk._models import Bounded, Linear
from fastrisk._network import Network
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.families import Family
from fastrisk.penalties import Parts, as_penalty


class Constraints(NamedTuple):
    """The penalty, times lam, and the bounds, with an entry for each feature."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    groups: tuple[tuple[int, ...], ...]
    group_weight: float
    standardize: bool
    intercept: bool

    @classmethod
    def of(cls, features: Features, srm: SRM, family: Family | None) -> Self:
        """In the engine's order, and in the units of the family's base loss."""
        model, schema, is_chosen = features.model, features.schema, srm.lam == "reml"
        lam = 1.0 if is_chosen else srm.lam
        assert isinstance(lam, float)
        lam /= family._terms()[0] if family and family._is_complete else 1
        l1, l2, groups = features.penalty(as_penalty(srm.penalty), is_chosen)._parts(features.size)
        lower, upper = features.bounds(*(model if isinstance(model, Bounded) else Linear())._bounds)
        if schema is not None and schema.numbers_first:
            l1, l2, lower, upper = map(schema.to_engine, (l1, l2, lower, upper))
            places = np.argsort(schema.order)
            groups = tuple(tuple(places[list(group)].tolist()) for group in groups)
        intercept = bool(getattr(model, "intercept", True))
        return cls(lam * l1, lam * l2, lower, upper, groups, lam, srm.standardize, intercept)

    @property
    def is_plain_ridge(self) -> bool:
        """Whether they come down to Σ l2·w²/2 in the features' own units, which may be zero."""
        has_kinks = self.l1.any() or (self.groups and self.group_weight) or np.isfinite([self.lower, self.upper]).any()
        return not (has_kinks or self.standardize)

    def over(self, network: Network, outputs: int) -> Self:
        """Those of a network's inputs, with an entry for each of its parameters but the last."""
        l1, l2, groups = network._spread(Parts(self.l1, self.l2, self.groups), outputs)
        upper = np.full(len(l1), np.inf)
        return self._replace(l1=l1, l2=l2, lower=-upper, upper=upper, groups=groups)


class Solution(NamedTuple):
    """The engine's answer, under the family's base loss if there is a family."""

    params: Floats
    shift: Floats
    objective: float
    risk: float
    status: str
    columns: list[int]
    """Those along which the objective falls for ever."""
    gap: float
    certified: bool
    rank: int | None
    history: Floats
    solver: tuple[str, ...] = ()
    """The stages that ran, in order."""
    scale: float | None = None
    """That of Student's t, or the shape of the negative binomial, if it was estimated."""
    support: NDArray[np.uintp] | None = None
    """If given, `params` and `shift` have only these features, the last of which stands for the intercept."""
    memory: tuple[Any, ...] | None = None
    """The fields of a `Memory`, if one was asked for."""
    lams: list[float] | None = None
    """Those that REML chose, in the units of the base loss."""
    are_lams_settled: bool = True
    smoothness: tuple[Floats, Floats] | None = None
    """What REML found for `Smoothness.of`."""

    def whole(self) -> "Solution":
        """The same solution with every feature."""
        if self.support is None:
            return self
        params = scattered(self.params.reshape(len(self.support), -1), self.support)
        shift = scattered_shift(self.shift, self.support) if self.shift.size else self.shift
        return self._replace(params=params.ravel(), shift=shift, support=None)


def scattered(rows: Floats, places: NDArray[np.uintp]) -> Floats:
    """These rows at these ascending places, with zeros in between."""
    whole = np.zeros((int(places[-1]) + 1, *rows.shape[1:]))
    whole[places] = rows
    return whole


def scattered_shift(shift: Floats, support: NDArray[np.uintp]) -> Floats:
    """As `scattered`, for values that the intercept lacks."""
    return scattered(np.append(shift, 0), support)[:-1]
