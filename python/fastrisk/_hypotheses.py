"""Hypotheses: functions from rows to scores, which may know what their scores mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import Basis, PolynomialBasis, under
from fastrisk._data.adapters import as_inputs
from fastrisk._data.dataset import Dataset
from fastrisk._data.partitions import Partitioned
from fastrisk._data.schema import Schema
from fastrisk._errors import warn
from fastrisk._estimators import reader
from fastrisk._fastrisk import Data
from fastrisk._features import Features
from fastrisk._links import BERNOULLI_LINKS, CLASS_LINKS, OTHER_BERNOULLI_LINKS, PROBABILITY_LINKS, Link, log_odds
from fastrisk._unseen import LevelAverages
from fastrisk._values import Floats
from fastrisk.families import Family
from fastrisk.losses import Loss, as_loss
from fastrisk.terms import name_of

ROUNDING, COEF_ACCURACY = 1e-16, 1e-6
"""`coef` warns if the rounding of a polynomial's terms may change its predictions by more than this share."""


class Scored(NamedTuple):
    """A data set, and the parameters that give a hypothesis's scores on it."""

    data: Data
    params: Floats
    shift: Floats | None
    outputs: int

    def values(self) -> Floats:
        """The scores of rows in memory."""
        scores = np.empty(self.data.rows if self.outputs == 1 else (self.data.rows, self.outputs))
        _fastrisk.scores(self.data, self.params, self.shift, scores)
        return scores


class Hypothesis(ABC):
    """A function from rows to scores.

    Attributes:
        link: What its scores are, if it knows: `"identity"`, `"log"`, `"logit"`, `"probit"`, `"cloglog"`, `"margin"`
            or `"softmax"`.
        family: The distribution of y given the score, if it is a conditional probability.
        classes: The sorted labels, if it was fitted to classes.
        had_offset: Whether it was fitted with an offset. It then needs `offset=` wherever it scores rows.

    Examples:
        >>> f = fr.Linear().at([2.0], 1.0)
        >>> f([0, 1])
        array([1., 3.])
    """

    link: Link | None
    family: Family | None
    classes: NDArray[Any] | None
    had_offset: bool = False

    @abstractmethod
    def _score(self, rows: Dataset) -> Scored:
        """Binds it to data. y is encoded by now."""

    def _require_offset(self, data: Dataset) -> None:
        if self.had_offset and not data.states_offset:
            raise ValueError(
                "this fit had an offset, so its scores need one: pass offset= for these rows, "
                "or offset=0 for the scores without it"
            )

    @property
    def _scorer(self) -> Hypothesis:
        """What computes the scores, inside any `Fit` or `Conditional`."""
        return self

    def _knowing(self, data: Dataset) -> tuple[Hypothesis, Schema | None]:
        """Itself with its schema fixed, so that it reads every partition alike, and that schema if it has one."""
        return self, None

    def _for_each_row(self, output: Callable[[Hypothesis, Dataset], NDArray[Any]], data: Dataset) -> Any:
        """The output on rows in memory, or joined over partitions."""
        if not isinstance(data, Partitioned):
            return output(self, data)
        self._require_offset(data)
        f, schema = self._knowing(data)
        return data.rowwise(partial(output, f), schema)

    def decision(self, X: Any, *, offset: ArrayLike | None = None) -> Floats:
        """Computes the scores.

        Args:
            X: The rows.
            offset: Added to the scores: one number, or one for each row. It is needed if the fit had one.

        Returns:
            One score for each row, or n × K. Like all predictions, those of Dask inputs are a lazy Dask array.

        Examples:
            >>> fr.Linear().at([2.0], 1.0).decision([0, 1], offset=10)
            array([11., 13.])
        """
        return self._for_each_row(_scores, as_inputs(X, offset))  # type: ignore[no-any-return]

    def __call__(self, X: Any) -> Floats:
        """The scores."""
        return self.decision(X)

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Predicts y.

        Args:
            X: The rows.
            offset: Added to the scores: one number, or one for each row. It is needed if the fit had one.

        Returns:
            Labels, or means on y's scale. Without a link, the scores themselves.

        Examples:
            >>> fr.Conditional(fr.Linear(), "poisson").at([np.log(2)]).predict([0, 3]).round(6)
            array([1., 8.])
        """
        return self._for_each_row(_predictions, as_inputs(X, offset))  # type: ignore[no-any-return]

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Floats:
        """Gives the probability of each class.

        Args:
            X: The rows.
            offset: Added to the scores: one number, or one for each row. It is needed if the fit had one.

        Returns:
            An n × K array, in the order of `classes`.

        Examples:
            >>> fr.Conditional(fr.Linear(), "bernoulli").at([np.log(3)]).predict_proba([1]).round(6)
            array([[0.25, 0.75]])
        """
        if self.link not in PROBABILITY_LINKS:
            raise ValueError("this hypothesis has no class probabilities: fit under 'logistic' or 'softmax' loss")
        return self._for_each_row(_probabilities, as_inputs(X, offset))  # type: ignore[no-any-return]


def _scores(f: Hypothesis, rows: Dataset) -> Floats:
    return f._score(rows).values()


def _class_scores(f: Hypothesis, rows: Dataset) -> Scored:
    """Log-odds or margins, or a score for each class."""
    if f.link not in OTHER_BERNOULLI_LINKS:
        return f._score(rows)
    odds = log_odds(f.link, _scores(f, rows))
    return Scored(Data(len(odds), None, None, odds), np.zeros(1), None, 1)


def _probabilities(f: Hypothesis, rows: Dataset) -> Floats:
    data, params, shift, outputs = _class_scores(f, rows)
    probabilities = np.empty((data.rows, max(outputs, 2)))
    _fastrisk.probabilities(data, params, shift, probabilities)
    return probabilities


def _labels(f: Hypothesis, rows: Dataset) -> NDArray[Any]:
    data, params, shift, _ = _class_scores(f, rows)
    codes = np.empty(data.rows, np.int64)
    _fastrisk.classes(data, params, shift, codes)
    return codes if f.classes is None else f.classes.take(codes)


def _predictions(f: Hypothesis, rows: Dataset) -> NDArray[Any]:
    if f.link in BERNOULLI_LINKS and f.classes is None:  # fitted to proportions
        return _probabilities(f, rows)[:, 1]
    if f.link in CLASS_LINKS:
        return _labels(f, rows)
    scores = _scores(f, rows)
    return np.exp(scores, out=scores) if f.link == Link.LOG else scores


@dataclass(frozen=True, eq=False, repr=False)
class Parametric(Hypothesis):
    """A linear function of the inputs or of features of them, unless its basis is an `Architecture`."""

    model: Any
    params: Floats
    """A row for each feature, then one for the intercept. A column for each class, or just one."""
    inputs: int | None
    """How many columns X must have. Zero if X is ignored, and None if any number will do."""
    basis: Basis | None = None
    shift: Floats | None = None
    """The features at which the intercept is the score. Centring keeps scores exact on columns such as timestamps."""
    link: Link | None = None
    family: Family | None = None
    classes: NDArray[Any] | None = None
    schema: Schema | None = None
    """The columns and levels of the frame that it was fitted to. `params` and `shift` are in the engine's order."""
    had_offset: bool = False

    @property
    def outputs(self) -> int:
        """The number of scores a row."""
        return int(self.params.shape[1])

    @property
    def needs_frame(self) -> bool:
        """Whether some level has an indicator but had no training rows, and `params` alone would score it wrongly."""
        columns = self.schema.columns if self.schema else ()
        return any(column.unused and not column._unused.isdisjoint(column.levels or ()) for column in columns)

    def _knowing(self, data: Dataset) -> tuple[Self, Schema | None]:
        schema = self._schema_for(data) or data.described()[1]
        return replace(self, schema=schema), schema

    def _schema_for(self, data: Dataset) -> Schema | None:
        return Schema(()) if self.inputs == 0 and data.has_names else self.schema

    @property
    def _feature_names(self) -> tuple[str, ...] | None:
        return None if self.schema is None and self.basis is None else self._layout.known_names()

    @property
    def _layout(self) -> Features:
        return Features(getattr(self.model, "model", self.model), self.schema, self.basis, len(self.params) - 1)

    def _term_features(self, term: Any) -> list[int]:
        """The positions in `coef` of a term, of a column by name or number, or of one feature by name."""
        if isinstance(self.basis, AdditiveBasis) and not isinstance(term, str | int):
            spans = dict(zip((own.term for own in self.basis.products), self.basis.spans, strict=True))
            if term in spans:
                return list(spans[term])
        return self._layout.names().find("term", name_of(term))

    @property
    def _in_legendre(self) -> bool:
        return bool(getattr(self.model, "model", self.model).basis == "legendre")

    @property
    def _user_basis(self) -> Basis | None:
        """The features that `coef` multiplies."""
        if not isinstance(basis := self.basis, PolynomialBasis) or basis.to_user is None:
            return basis
        return PolynomialBasis.plain(len(basis.centre), basis.degree, self._in_legendre, basis.blocks)

    def _features(self, data: Data) -> Data:
        if self.inputs is not None and data.columns != self.inputs:
            hint = ". A 1-D X is one column" if data.columns == 1 else ""
            raise ValueError(f"X has {data.columns} columns, but the hypothesis takes {self.inputs}{hint}")
        return data if self.basis is None else under(self.basis, data, self.outputs)

    def _score(self, rows: Dataset) -> Scored:
        self._require_offset(rows)
        outputs = self.outputs
        # Features are computed for a few rows at a time, which a sparse matrix can give only if it is stored by rows.
        layouts = None if self.basis is None else ("csr",)
        if self.schema is not None and self.schema.has_shares:
            rows = LevelAverages(self.schema, self.basis, self._unshifted()).applied(rows)
        else:
            rows = rows.matched(self._schema_for(rows))
        data = rows.bind(outputs, layouts)
        if self.inputs == 0:
            return Scored(without_columns(data), self.params, None, outputs)
        data = self._features(data)
        # The engine shifts only the stored entries of a sparse column, which is wrong if it has zeros.
        if self.shift is not None and data.is_sparse and self.shift[_fastrisk.dense_columns(data) :].any():
            return Scored(data, self._unshifted(), None, outputs)
        return Scored(data, self.params, self.shift, outputs)

    def _unshifted(self) -> Floats:
        if self.shift is None:
            return self.params
        return np.vstack([self.params[:-1], self.params[-1] - self.shift @ self.params[:-1]])

    def _in_user_units(self) -> Floats:
        """Shaped like `params`, in the order of the user's features."""
        params = self._unshifted() if self.schema is None else self.schema.to_user(self._unshifted())
        if self.basis is None or self.basis.to_user is None:
            return params
        converted = self.basis.to_user @ params[:-1]
        return np.vstack([converted[1:], params[-1] + converted[0]])

    @property
    def coef(self) -> Floats:
        """Shape (d,), or (d, K) for K classes."""
        coef = self._in_user_units()[:-1].copy()
        if isinstance(self.basis, PolynomialBasis) and self.basis.magnitudes is not None:
            stable = self.params[:-1] if self.basis.mixing is None else self.basis.mixing @ self.params[:-1]
            if not ROUNDING * (self.basis.magnitudes @ abs(coef)).sum() <= COEF_ACCURACY * abs(stable).sum():
                message = "on these inputs the polynomial's terms cancel, so coef cannot reproduce the predictions"
                warn(f"{message} in float64: use predict, or centre X")
        return coef[:, 0] if coef.shape[1] == 1 else coef

    @property
    def intercept(self) -> float | Floats:
        """A float, or shape (K,) for K classes."""
        intercept = self._in_user_units()[-1]
        return float(intercept[0]) if len(intercept) == 1 else intercept.copy()

    def _key(self) -> tuple[object, ...]:
        classes = None if self.classes is None else tuple(self.classes.tolist())
        meaning = self.model, self.link, self.family, classes, self.schema, self.had_offset
        terms = self.basis if isinstance(self.basis, AdditiveBasis) else None
        return *meaning, terms, self.params.shape, self._in_user_units().tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parametric) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        params = self._in_user_units()
        coef, intercept = (params[:-1, 0], params[-1, 0]) if params.shape[1] == 1 else (params[:-1], params[-1])
        shown = (np.array2string(np.asarray(part), separator=", ", threshold=12) for part in (coef, intercept))
        return f"{self.model!r}.at({', '.join(shown)})"


def without_columns(data: Data) -> Data:
    """The rows with no features. Their inputs are still checked."""
    return (
        data.mapped(PolynomialBasis.plain(data.columns, 0, False).feature_map(data.columns)) if data.columns else data
    )


@dataclass(frozen=True)
class Function(Hypothesis):
    """A user's callable from rows to scores."""

    function: Callable[[Any], ArrayLike]
    link: Link | None = None
    family: Family | None = None
    classes: NDArray[Any] | None = None

    def _score(self, rows: Dataset) -> Scored:
        data, outputs = rows.scored_by(self.function)
        return Scored(data, np.zeros(outputs), None, outputs)


class Estimated(Function):
    """Another library's fitted estimator. A class that it rules out is behind the others by a score of `NEVER`."""

    def _score(self, rows: Dataset) -> Scored:
        if rows.has_offset:
            raise ValueError(
                "an estimator's scores take no offset, since their scale depends on the loss: pass a function that "
                "gives the scores, such as lambda X: np.log(estimator.predict(X))"
            )
        return super()._score(rows)


def as_hypothesis(f: Any, loss: Loss | str | None = None) -> Hypothesis:
    """An estimator gives the form of scores that the loss needs."""
    if type(f) is Parametric or isinstance(f, Hypothesis):
        return f
    if isinstance(own := getattr(f, "fit_", None), Hypothesis):
        return own  # of one of our estimators
    if callable(f) and not isinstance(f, type):
        return Function(f)
    if hasattr(f, "predict") and not isinstance(f, type):
        function, link, classes = reader(f, type(f).__name__, None if loss is None else as_loss(loss))
        return Estimated(function, link, None, classes)
    kinds = "model.at(coef), a Fit, a fitted estimator, or a callable from rows to scores"
    raise TypeError(f"{f!r} is not a hypothesis: use {kinds}")
