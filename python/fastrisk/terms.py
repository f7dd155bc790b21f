"""The terms of an `Additive` model. A column is a name in a data frame, or a number in an array."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrisk._values import Value, whole

__all__ = ["Bins", "Factor", "Interaction", "Spline", "Term"]

MOST_KNOTS = 1000
"""The roughness penalty takes a dense decomposition of this size."""
HIGHEST_DEGREE = 5


class Term(Value):
    """The base of all terms.

    Examples:
        >>> isinstance(fr.terms.Spline("age"), fr.terms.Term)
        True
    """


def _column(column: Any) -> str | int:
    if isinstance(column, str):
        return str(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool):
        return whole("a column's number", column, 0)
    raise TypeError(f"{column!r} is no column: give a name in a data frame, or a column's number in an array")


def _ascending(what: str, given: Any) -> tuple[float, ...]:
    """`what` names the argument and its term."""
    values = np.asarray(given)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise TypeError(f"{what} must be a list of numbers, not {given!r}")
    values = values.astype(float)
    if not np.isfinite(values).all():
        raise ValueError(f"{what} must be finite: give only the inner ones, since the ends are implied")
    if (falls := np.flatnonzero(np.diff(values) <= 0)).size:
        first, second = values[falls[0] : falls[0] + 2]
        raise ValueError(f"{what} must be increasing, but {second:g} follows {first:g}: sort them, and drop repeats")
    return tuple(values.tolist())


@dataclass(frozen=True, repr=False)
class Spline(Term):
    """A smooth function of a numeric column: a B-spline over the range of the data, and linear beyond it.

    Attributes:
        column: Its name or number.
        knots: The number of interior knots, which go to the quantiles of the column's distinct values. Or their
            positions, of which those outside the range of the data are left out.
        degree: Of the polynomial pieces, from 1 to 5.

    Examples:
        >>> x = np.linspace(0, 6, 50)
        >>> fit = fr.Method(fr.Additive([fr.terms.Spline(0, knots=8)]), fr.ERM("squared")).fit(x, np.sin(x))
        >>> fit.predict([np.pi / 2]).round(2)
        array([1.])
    """

    column: str | int
    knots: Any = 20
    degree: int = 3

    def __post_init__(self) -> None:
        self._set(column=_column(self.column))
        own = f"of Spline({self.column!r})"
        is_count = isinstance(self.knots, numbers.Real)
        knots = whole(f"the knots {own}", self.knots, 0) if is_count else _ascending(f"the knots {own}", self.knots)
        self._set(knots=knots, degree=whole(f"the degree {own}", self.degree, 1))
        if (count := knots if isinstance(knots, int) else len(knots)) > MOST_KNOTS:
            raise ValueError(f"the knots {own} are {count:,}: use at most {MOST_KNOTS:,}")
        if self.degree > HIGHEST_DEGREE:
            raise ValueError(f"the degree {own} is {self.degree}: use at most {HIGHEST_DEGREE}, with more knots")


@dataclass(frozen=True, repr=False)
class Bins(Term):
    """A step function of a numeric column: indicators of the intervals (a, b], open at both ends.

    Attributes:
        column: Its name or number.
        edges: The inner edges, in increasing order.

    Examples:
        >>> model = fr.Additive([fr.terms.Bins(0, [2])])
        >>> fr.Method(model, fr.ERM("squared")).fit([1, 2, 3], [1, 3, 7]).predict([0, 9]).round(6)
        array([2., 7.])
    """

    column: str | int
    edges: Any

    def __post_init__(self) -> None:
        self._set(column=_column(self.column))
        self._set(edges=_ascending(f"the edges of Bins({self.column!r})", self.edges))
        if not self.edges:
            raise ValueError(f"the edges of Bins({self.column!r}) are empty: give at least one")


@dataclass(frozen=True, repr=False)
class Factor(Term):
    """Indicators of a column's distinct values, even if they are numbers.

    Attributes:
        column: Its name or number.

    Examples:
        >>> fr.Method(fr.Additive([fr.terms.Factor(0)]), fr.ERM("squared")).fit([1, 2, 3], [5, 9, 6]).feature_names
        ('x0[2]', 'x0[3]')
    """

    column: str | int

    def __post_init__(self) -> None:
        self._set(column=_column(self.column))


@dataclass(frozen=True, repr=False)
class Interaction(Term):
    """The products of two terms' features. That of a spline and a factor is a smooth for each level.

    As in R, a factor loses its first level if the model has the other term on its own.

    Attributes:
        a: A term or a column. Its features vary fastest.
        b: Another. Either may be an `Interaction`.

    Examples:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"supp": ["OJ", "OJ", "VC", "VC"], "dose": [1, 2, 1, 2]})
        >>> model = fr.Additive(["supp", "dose", fr.terms.Interaction("supp", "dose")])
        >>> fr.Method(model, fr.ERM("squared")).fit(X, [1, 2, 1, 4]).feature_names
        ('supp[VC]', 'dose', 'supp[VC]*dose')
    """

    a: Term | str | int
    b: Term | str | int

    def __post_init__(self) -> None:
        self._set(a=as_term(self.a), b=as_term(self.b))


Simple = Spline | Bins | Factor | str | int
"""A term of one column. A bare column stands for itself."""


def as_term(term: Any) -> Term | str | int:
    """A term, or a bare column."""
    return term if isinstance(term, Spline | Bins | Factor | Interaction) else _column(term)


def margins_of(term: Any) -> tuple[Simple, ...]:
    """The terms of one column whose product it is."""
    return (*margins_of(term.a), *margins_of(term.b)) if isinstance(term, Interaction) else (term,)


def column_of(term: Simple) -> str | int:
    """The column that a term reads."""
    return term if isinstance(term, str | int) else term.column


def name_of(term: Any) -> str:
    """The name by which penalties, bounds and tests refer to a term: its columns, joined by `*`."""
    return "*".join(str(column_of(margin)) for margin in margins_of(as_term(term)))
