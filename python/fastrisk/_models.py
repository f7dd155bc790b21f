"""Models: hypothesis spaces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._bases import FourierBasis, PolynomialBasis, count_terms
from fastrisk._data.arrays import numeric, refuse_first
from fastrisk._data.dataset import Dataset
from fastrisk._data.schema import Column, Schema
from fastrisk._hypotheses import Hypothesis, Parametric, Scored, as_hypothesis
from fastrisk._links import BERNOULLI_LINKS, Link
from fastrisk._names import ByName, by_feature
from fastrisk._values import Floats, Value, flag, labels_of, named, per_feature, real, whole
from fastrisk.families import Family, as_family
from fastrisk.terms import Term, as_term, column_of, margins_of


class Model(Value):
    """The base of all models."""

    def at(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> Parametric:
        """Picks a hypothesis by its coefficients.

        Args:
            coef: Shape (d,), or (d, K) for K classes.
            intercept: A number, or one for each class.

        Returns:
            The hypothesis.

        Examples:
            >>> fr.Polynomial(2).at([0.0, 1.0], 1.0)([3])
            array([10.])
        """
        if labels_of(coef):
            raise TypeError(f"the coefficients of {self!r} go by position, not by name: pass coef.to_numpy()")
        return self._hypothesis(_stack(coef, intercept))

    def _hypothesis(self, params: Floats) -> Parametric:
        raise TypeError(f"{self!r} has no coefficients")


def _stack(coef: Any, intercept: Any) -> Floats:
    coef = numeric("coef", coef)
    several = np.size(intercept) if type(intercept) is not float and coef.shape == (0,) else 1
    params = np.empty((len(coef) + 1, coef.shape[1] if coef.ndim == 2 else several))
    if type(intercept) is not float or not params.shape[1]:
        intercept = numeric("intercept", np.atleast_1d(intercept))
        if intercept.shape not in [(1,), params.shape[1:]] or not params.shape[1]:
            raise ValueError(f"intercept has shape {intercept.shape}, but coef has shape {coef.shape}")
    params[:-1], params[-1] = coef[:, None] if coef.ndim == 1 else coef, intercept
    if not np.isfinite(params).all():
        refuse_first("coef", ~np.isfinite(coef), coef, "values must be finite")
        raise ValueError(f"intercept must be finite, not {intercept}")
    return params


class Bounded(Value):
    """A base of the models whose coefficients may have bounds."""

    lower: Any
    upper: Any

    def _check_bounds(self, checked: Callable[[str, Any], Any] = per_feature) -> None:
        if self.lower is None and self.upper is None:
            return
        for side in ("lower", "upper"):
            if (bound := getattr(self, side)) is not None:
                self._set(**{side: checked(side, bound)})
        if any(isinstance(bound, ByName) for bound in self._bounds):
            return  # they are compared once a fit has matched the names
        lower, upper = map(np.asarray, self._bounds)
        if lower.ndim and upper.ndim and len(lower) != len(upper):
            raise ValueError(f"lower has {len(lower)} entries, but upper has {len(upper)}")
        crossed = (lower > upper) | (lower == math.inf) | (upper == -math.inf)
        if crossed.any():
            raise ValueError(f"the bounds cross at feature {np.argmax(crossed)}: lower must not exceed upper")

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -math.inf if self.lower is None else self.lower, math.inf if self.upper is None else self.upper


def _check_unseen(unseen: Any) -> None:
    if unseen not in ("error", "average"):
        raise ValueError(f"unseen must be 'error' or 'average', not {unseen!r}")


@dataclass(frozen=True, repr=False)
class Linear(Model, Bounded):
    """Decision functions x·w + b.

    Attributes:
        intercept: Whether b is fitted, or fixed at zero.
        lower: A lower bound on w: one number, one for each feature, or a dict by column or feature.
        upper: An upper bound on w.
        unseen: What becomes of a level that the fitted column neither had nor declared: an `"error"`, or the
            `"average"` of that column.

    Examples:
        >>> fr.Method(fr.Linear(upper=1), fr.ERM("squared")).fit([0, 1, 2], [1, 3, 5]).coef.round(6)
        array([1.])
    """

    intercept: bool = True
    lower: Any = None
    upper: Any = None
    unseen: Literal["error", "average"] = "error"

    def __post_init__(self) -> None:
        flag("intercept", self.intercept)
        _check_unseen(self.unseen)
        self._check_bounds(by_feature)

    def at(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> Parametric:
        """Picks a hypothesis by its coefficients.

        Args:
            coef: Shape (d,), or (d, K) for K classes. If it has a pandas index of names, frames are matched to it.
            intercept: A number, or one for each class.

        Returns:
            The hypothesis.

        Examples:
            >>> fr.Linear().at([1.0, 2.0], 0.5)([[1, 1]])
            array([3.5])
        """
        f, names = self._hypothesis(_stack(coef, intercept)), labels_of(coef)
        return replace(f, schema=Schema(tuple(map(Column, names)))) if names else f

    def _hypothesis(self, params: Floats) -> Parametric:
        if not self.intercept and params[-1].any():
            raise ValueError("intercept must be 0 in a model without one")
        return Parametric(self, params, len(params) - 1)


@dataclass(frozen=True, repr=False)
class Additive(Model, Bounded):
    """A sum of terms, each a function of a column or two. Columns that no term reads are ignored.

    Attributes:
        terms: Those of `fr.terms`. A bare name, or a column's number in an array, is that column as `Linear` takes it.
        intercept: Whether one is fitted.
        unseen: What becomes of a level that the fitted column neither had nor declared: an `"error"`, or the
            `"average"` of that column.
        lower: A lower bound on the coefficients: one number, one for each term, or a dict by term or feature.
        upper: An upper bound on them.

    Examples:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"x": np.linspace(0, 6, 100), "side": ["left", "right"] * 50})
        >>> method = fr.Method(fr.Additive([fr.terms.Spline("x"), "side"]), fr.SRM("squared", "roughness", lam="reml"))
        >>> method.fit(X, np.sin(X.x) + (X.side == "right")).predict(X.assign(x=np.pi / 2)[:2]).round(2)
        array([1., 2.])
    """

    terms: Sequence[Term | str | int]
    intercept: bool = True
    unseen: Literal["error", "average"] = "error"
    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.terms, str | set) or not np.iterable(self.terms):
            raise TypeError(f"terms must be a list of terms and columns, not {self.terms!r}")
        self._set(terms=tuple(map(as_term, self.terms)))
        if not self.terms:
            raise ValueError("terms is empty: for the intercept alone, use Constant()")
        seen: set[tuple[tuple[str, str], ...]] = set()
        for term in self.terms:
            kinds = tuple(sorted((type(own).__name__, str(column_of(own))) for own in margins_of(term)))
            if kinds in seen:
                raise ValueError(f"terms has {term!r}, or its like on the same columns, more than once: keep one")
            seen.add(kinds)
        flag("intercept", self.intercept)
        _check_unseen(self.unseen)
        self._check_bounds(by_feature)

    def _hypothesis(self, params: Floats) -> Parametric:
        raise TypeError("the features of an Additive model depend on its training rows, so it has no at(): fit it")


@dataclass(frozen=True, repr=False)
class Constant(Model):
    """The intercept alone. X may be None.

    Examples:
        >>> round(fr.Method(fr.Constant(), fr.ERM("squared")).fit(None, [1, 2, 6]).intercept, 6)
        3.0
    """

    def at(self, coef: ArrayLike = (), intercept: ArrayLike = 0.0) -> Parametric:
        """Picks a hypothesis by its intercept.

        Args:
            coef: Must be empty.
            intercept: A number, or one for each class.

        Returns:
            The hypothesis.

        Examples:
            >>> fr.Constant().at(intercept=2.0)([5, 6])
            array([2., 2.])
        """
        if np.size(coef):
            raise ValueError("Constant has no coef: write Constant().at(intercept=...)")
        return super().at(coef, intercept)

    def _hypothesis(self, params: Floats) -> Parametric:
        return Parametric(self, params, 0)


@dataclass(frozen=True, repr=False)
class Polynomial(Model):
    """All monomials up to a degree, ordered by total degree: a, b, a², ab, b², ...

    A term has at most one indicator of each categorical column.

    Attributes:
        degree: The highest total degree.
        basis: What `coef` multiplies: `"monomial"` powers of x, or `"legendre"` polynomials of x.

    Examples:
        >>> fr.Method(fr.Polynomial(2), fr.ERM("squared")).fit([0, 1, 2], [0, 3, 10]).coef.round(6)
        array([1., 2.])
    """

    degree: int
    basis: Literal["monomial", "legendre"] = "monomial"

    def __post_init__(self) -> None:
        self._set(degree=whole("degree", self.degree, 0))
        if self.basis not in ("monomial", "legendre"):
            raise ValueError(f"basis must be 'monomial' or 'legendre', not {self.basis!r}")

    def _hypothesis(self, params: Floats) -> Parametric:
        inputs, count = 0, len(params) - 1
        while self.degree and count_terms(inputs, self.degree) < count:
            inputs += 1
        if count_terms(inputs, self.degree) != count:
            raise ValueError(f"coef has {count} entries, and no polynomial of degree {self.degree} has that many terms")
        return Parametric(self, params, inputs, PolynomialBasis.plain(inputs, self.degree, self.basis == "legendre"))


@dataclass(frozen=True, repr=False)
class RandomFeatures(Model):
    """Linear functions of random Fourier features for the kernel exp(−‖x − x′‖²/(2·bandwidth²)).

    Attributes:
        n_features: How many features there are.
        bandwidth: The kernel's length scale, in the units of X.
        seed: The seed of the frequencies and the phases.

    Examples:
        >>> x = np.linspace(0, 6, 50)
        >>> fit = fr.Method(fr.RandomFeatures(40), fr.SRM("squared", "l2", 1e-8)).fit(x, np.sin(x))
        >>> fit.predict([np.pi / 2]).round(2)
        array([1.])
    """

    n_features: int
    bandwidth: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        self._set(n_features=whole("n_features", self.n_features, 1), seed=whole("seed", self.seed, 0))
        self._set(bandwidth=real("bandwidth", self.bandwidth, "finite and positive"))

    def _hypothesis(self, params: Floats) -> Parametric:
        if len(params) - 1 != self.n_features:
            raise ValueError(f"coef has {len(params) - 1} entries, but there are {self.n_features} features")
        return Parametric(self, params, None, FourierBasis(self.n_features, self.bandwidth, self.seed))


@dataclass(frozen=True, repr=False)
class Finite(Model):
    """A finite set of hypotheses, minimised exactly under any loss. The first of equal risks wins.

    Attributes:
        hypotheses: Each is `model.at(coef)`, a `Fit`, or a callable from rows to scores.

    Examples:
        >>> cuts = fr.Finite([fr.Linear().at([1.0], -cut) for cut in (0.5, 1.5)])
        >>> fr.Method(cuts, fr.ERM("zero_one")).fit([0, 1, 2], [0, 0, 1]).index
        1
    """

    hypotheses: Sequence[Hypothesis | Callable[[Any], ArrayLike]]

    def __post_init__(self) -> None:
        self._set(hypotheses=tuple(self.hypotheses))
        if not [as_hypothesis(f) for f in self.hypotheses]:
            raise ValueError("hypotheses is empty")

    def __len__(self) -> int:
        return len(self.hypotheses)


@dataclass(frozen=True, repr=False, init=False)
class Conditional(Model, Hypothesis):
    """P(Y given X): a family whose score comes from a model. With a callable as the model, it is a hypothesis.

    Attributes:
        model: A model of the scores, or a callable from rows to scores.
        family: The distribution of y given the score, or its name.

    Examples:
        >>> method = fr.Method(fr.Conditional(fr.Linear(), "poisson"), fr.MLE())
        >>> method.fit([0, 0, 1], [1, 3, 8]).predict([0, 1]).round(4)
        array([2., 8.])
    """

    model: Any
    family: Family

    def __init__(self, model: Any, family: Family | str) -> None:
        self._set(family=as_family(family), model=model if callable(model) else as_model(model))
        if isinstance(self.model, Conditional):
            raise TypeError("the model of a Conditional must give scores, not be a Conditional itself")
        if not isinstance(self.model, Model):
            self._set(family=self.family._given())

    @property
    def link(self) -> Link:  # type: ignore[override]
        """What its scores are, as the family has it."""
        return self.family.link

    @property
    def classes(self) -> NDArray[Any] | None:  # type: ignore[override]
        """0 and 1 under a Bernoulli family, and otherwise None."""
        return np.array([0, 1]) if self.link in BERNOULLI_LINKS else None

    def at(self, coef: ArrayLike = (), intercept: ArrayLike = 0.0, **layers: ArrayLike) -> Parametric:
        """Picks a conditional probability by its coefficients.

        Args:
            coef: Shape (d,), or (d, K) for K classes.
            intercept: A number, or one for each class.
            **layers: For a `Network`, its `weights`, `output` and `biases` in place of `coef`.

        Returns:
            The hypothesis, with this family.

        Examples:
            >>> fr.Conditional(fr.Linear(), "bernoulli").at([1.0]).predict_proba([0])
            array([[0.5, 0.5]])
        """
        if not isinstance(self.model, Model):
            raise TypeError("a Conditional of a callable is already a hypothesis")
        at: Callable[..., Parametric] = self.model.at
        scores = at(intercept=intercept, **layers) if layers and not np.size(coef) else at(coef, intercept, **layers)
        if (scores.outputs > 1) != (self.link == Link.SOFTMAX):
            name, rows = ("output", "hidden") if layers else ("coef", "d")
            shape = f"({rows}, K)" if self.link == Link.SOFTMAX else f"({rows},)"
            raise ValueError(f"under {self.family!r}, {name} must have shape {shape}")
        given = replace(self, family=self.family._given())
        return replace(scores, model=given, link=self.link, family=given.family, classes=self.classes)

    def _score(self, rows: Dataset) -> Scored:
        return self._scores._score(rows)

    @property
    def _scorer(self) -> Hypothesis:
        return self._scores._scorer

    @property
    def _scores(self) -> Hypothesis:
        if isinstance(self.model, Model):
            raise TypeError(f"{self!r} is a model, not a hypothesis: use .at(coef), or fit it")
        return as_hypothesis(self.model)

    def _knowing(self, data: Dataset) -> tuple[Hypothesis, Schema | None]:
        if not isinstance(self.model, Hypothesis):
            return self, None
        scores, schema = self.model._knowing(data)
        return replace(self, model=scores), schema


def as_model(model: Model | str) -> Model:
    return named("model", model, Model, {"linear": Linear, "constant": Constant})
