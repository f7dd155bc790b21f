"""Methods as scikit-learn estimators, for pipelines and searches."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import as_array, check_indexes, is_dask, is_frame, is_plain, unwrapped, weights
from fastrisk._data.columns import DATE_REMEDY
from fastrisk._data.labels import as_labels, coded, discover, distinct, has_fractions
from fastrisk._data.live_rows import live_numbers
from fastrisk._extras import require
from fastrisk._fit import Fit
from fastrisk._fitting.updating import begin, update
from fastrisk._links import CLASS_LINKS, PROBABILITY_LINKS, Link
from fastrisk._method import Method
from fastrisk._models import Conditional, Linear, as_model
from fastrisk._nested_parameters import changed, nested, split
from fastrisk._strategies import ERM, SRM
from fastrisk._values import Floats
from fastrisk.algorithms import SGD, Adam, as_algorithm
from fastrisk.losses import Logistic, Loss, Softmax, as_loss
from fastrisk.penalties import as_penalty

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score, r2_score  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

__all__ = ["RiskClassifier", "RiskRegressor"]

_ARRAYS: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32)}
_BY_NAME: dict[str, Any] = {"loss": as_loss, "penalty": as_penalty, "algorithm": as_algorithm, "model": as_model}
"""For each parameter that has parameters of its own, what turns a name into its value."""


def _checked(name: str, values: Any) -> Any:
    """Refuses what scikit-learn's validation would turn into plausible numbers: masked entries, and dates in X."""
    values = unwrapped(values)
    if name == "X" and isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        raise TypeError(f"X holds dates or times: {DATE_REMEDY}")
    if isinstance(values, np.ma.MaskedArray) or (is_dask(values) and not is_frame(values)):
        return as_array(name, values)
    return values


def _is_ready(X: Any) -> bool:
    """Whether X needs none of scikit-learn's conversions. The pass checks its values, which spares one read of it."""
    return is_plain(X, 2) and X.size > 0


def _live(y: Any, sample_weight: Any) -> NDArray[np.bool_] | None:
    """The rows of positive weight, if only some are. Weights that do not suit y get their error later."""
    if sample_weight is None or not hasattr(y, "__len__"):
        return None
    live: NDArray[np.bool_] = weights(sample_weight) != 0
    return live if len(live) == len(y) and live.any() and not live.all() else None


class _Estimator(BaseEstimator):  # type: ignore[misc]
    fit_: Fit

    def __init__(self, loss: Any, penalty: Any, lam: Any, algorithm: Any, model: Any, standardize: bool) -> None:
        self.loss, self.penalty, self.lam = loss, penalty, lam
        self.algorithm, self.model, self.standardize = algorithm, model, standardize

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Lists the parameters.

        Args:
            deep: Whether to include those of the loss, the penalty, the algorithm and the model.

        Returns:
            The values by name.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> RiskRegressor(fr.losses.Huber(2)).get_params()["loss__delta"]
            2.0
        """
        parameters: dict[str, Any] = super().get_params(deep)
        for name in _BY_NAME if deep else ():
            parameters |= nested(name, parameters[name])
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Changes parameters. A penalty or another value is never changed itself, but replaced by a copy.

        Args:
            **params: The values by name, such as `lam` or `penalty__l1_ratio`.

        Returns:
            This estimator.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> RiskRegressor(penalty=fr.penalties.ElasticNet(0.5)).set_params(penalty__l1_ratio=0.9).penalty
            ElasticNet(l1_ratio=0.9)
        """
        own, inner = split(params)
        for name, parameters in inner.items():
            value: Any = own.get(name, getattr(self, name, None))
            value = "linear" if name == "model" and value is None else value
            value = _BY_NAME[name](value) if name in _BY_NAME and isinstance(value, str) else value
            is_estimator = hasattr(value, "set_params")
            own[name] = value.set_params(**parameters) if is_estimator else changed(name, value, parameters)
        super().set_params(**own)
        return self

    @property
    def coef_(self) -> Floats:
        """One for each of the fit's features."""
        # A selector takes coef_ to have an entry for each column of X, and uses feature_importances_ only in its
        # absence. Nothing else tells it that the features, such as the levels of a text column, are not the columns.
        is_selecting = sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection")
        if is_selecting and (spans := self._spans()) and spans != [[j] for j in range(len(spans))]:
            raise AttributeError("coef_ has no entry for each column of X: use feature_importances_")
        return self._coef

    @property
    def _coef(self) -> Floats:
        return self.fit_.coef

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X, the largest size among the coefficients that read it, summed over any classes."""
        if (spans := self._spans()) is None:
            raise AttributeError("only a Linear or an Additive model has coefficients for each column")
        sizes = abs(np.atleast_2d(self._coef)).sum(axis=0)
        return np.array([sizes[span].max(initial=0) for span in spans])

    def _spans(self) -> list[list[int]] | None:
        """For each column of X, the positions of the features that read it."""
        f = self.fit_._parametric()
        names = list(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))
        spans: dict[str, list[int]] = {name: [] for name in names}
        if isinstance(f.basis, AdditiveBasis):
            for product, span in zip(f.basis.products, f.basis.spans, strict=True):
                for margin in product.margins:
                    spans.setdefault(margin.name if f.schema else str(margin.position), []).extend(span)
        elif f.basis is None and f.inputs:
            spans |= {name: list(span) for name, span in f._layout.names().terms}
        else:
            return None
        return list(spans.values())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    @property
    def _link(self) -> Any:
        """None if the loss is not valid, which only `fit` may complain of."""
        try:
            return self._target.link
        except (TypeError, ValueError):
            return None

    @property
    def _target(self) -> Any:
        """What says which targets are taken: the family of a `Conditional` model, or else the loss."""
        return self.model.family if isinstance(self.model, Conditional) else as_loss(self.loss)

    def _targets(self, y: Any, sample_weight: Any) -> Any:
        """y with a valid value in each row of zero weight, since scikit-learn checks those rows too."""
        if (live := _live(y, sample_weight)) is None:
            return y
        read = as_labels if isinstance(self, ClassifierMixin) else live_numbers
        filled = read("y", y, sample_weight).copy()
        filled[~live] = filled[live.argmax()]
        return filled

    def _scored(self, metric: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        predictions, y = self.predict(X, offset), self._targets(y, sample_weight)
        weight = None if sample_weight is None else weights(sample_weight)
        if (live := _live(y, sample_weight)) is not None and weight is not None:
            predictions, y, weight = predictions[live], y[live], weight[live]
        return float(metric(y, predictions, sample_weight=weight))

    def _training(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, reset: bool = True, **rules: Any
    ) -> tuple[Any, Any]:
        # scikit-learn's validation drops indexes.
        check_indexes(X=X, y=y, sample_weight=getattr(sample_weight, "counts", sample_weight), offset=offset)
        X, y = _checked("X", X), _checked("y", self._targets(y, sample_weight))
        if not (is_frame(X) or (_is_ready(X) and is_plain(y, 1) and len(y) == len(X))):
            return validate_data(self, X, y, reset, **_ARRAYS, **rules)  # type: ignore[no-any-return]
        # A frame keeps its text columns, and y its index.
        validate_data(self, X, y, reset, skip_check_array=True)
        return X, y if np.ndim(y) == 1 else column_or_1d(y, warn=True)

    def _inputs(self, X: Any, offset: Any) -> Any:
        check_is_fitted(self)
        check_indexes(X=X, offset=offset)
        as_given = is_frame(X) or _is_ready(X)
        return validate_data(self, _checked("X", X), reset=False, skip_check_array=as_given, **_ARRAYS)

    def _method(self, loss: Loss) -> Method:
        if self.penalty is None and self.lam:
            raise ValueError(f"lam is {self.lam!r}, but there is no penalty: set penalty='l2', or another")
        strategy = ERM(loss) if self.penalty is None else SRM(loss, self.penalty, self.lam, self.standardize)
        return Method(Linear() if self.model is None else self.model, strategy, self.algorithm)

    def _keep(self, fit: Fit) -> Self:
        self.fit_, self.n_iter_ = fit, max(len(fit.history["objective"]) - 1, 1)
        self.intercept_ = fit.intercept
        return self

    def _can_update(self) -> bool:
        if not isinstance(self.algorithm, SGD | Adam) or self.algorithm.step is None:
            raise AttributeError("partial_fit needs SGD or Adam with a given step as the algorithm")
        return True

    def _update(self, loss: Loss, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any = None) -> Self:
        """One epoch, under the present settings."""
        is_first, method = not hasattr(self, "fit_"), self._method(loss)
        X, y = self._training(X, y, sample_weight, offset, reset=is_first, y_numeric=classes is None)
        rows = as_dataset(X, y, sample_weight, offset)
        if is_first:
            return self._keep(begin(method, rows, classes))
        now, then = ((m.model, type(m.algorithm), m.algorithm._recipe().average) for m in (method, self.fit_.method))
        if now != then:
            raise ValueError("the model, the kind of algorithm or its average has changed since the last fit: call fit")
        return self._keep(update(replace(self.fit_, method=method), rows, None))

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """Predicts y.

        Args:
            X: The rows.
            offset: Added to the scores. It is needed if `fit` had one.

        Returns:
            Labels, or means on y's scale.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> RiskRegressor().fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6)
            array([7.])
        """
        X = self._inputs(X, offset)
        return self.fit_.predict(X, offset=offset)


class RiskRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Minimises the mean loss plus `lam` × the penalty. Frames may hold text and categorical columns.

    Args:
        loss: A regression loss, or its name.
        penalty: A penalty, its name, or None.
        lam: The penalty's weight: a number, or a function of n.
        algorithm: An algorithm, or its name.
        model: The hypothesis space. The default is `Linear()`.
        standardize: Whether the penalty refers to columns of unit variance.

    Attributes:
        fit_: The `Fit`, with its status, gap and feature names.
        coef_: Shape (d,). Those of a `Network` or a `Nonlinear` model are `fit_.coef`.
        intercept_: A float.
        feature_importances_: For each column of X, the largest size among its coefficients.

    Examples:
        >>> from fastrisk.sklearn import RiskRegressor
        >>> RiskRegressor().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([2.])
    """

    def __init__(
        self,
        loss: Any = "squared",
        penalty: Any = None,
        lam: Any = None,
        algorithm: Any = "auto",
        *,
        model: Any = None,
        standardize: bool = False,
    ) -> None:
        super().__init__(loss, penalty, lam, algorithm, model, standardize)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._link == Link.LOG
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fits the method.

        Args:
            X: An array, a sparse matrix or a data frame.
            y: The targets.
            sample_weight: Only their ratios matter, so `lam` keeps its meaning when they are scaled.
            offset: Added to the scores. Predicting and scoring then need one too.

        Returns:
            This estimator.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> RiskRegressor("poisson").fit([[0], [1]], [2, 12], offset=np.log([1, 2])).predict([[1]], 0).round(4)
            array([6.])
        """
        method = self._method(self._loss())
        X, y = self._training(X, y, sample_weight, offset, y_numeric=True)
        return self._keep(method.fit(X, y, sample_weight=sample_weight, offset=offset))

    def _loss(self) -> Loss:
        if self._target.link in CLASS_LINKS:
            raise ValueError(f"{self._target!r} is for classes: use RiskClassifier")
        return as_loss(self.loss)

    @available_if(_Estimator._can_update)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Runs one more epoch of SGD or Adam with a given step, as `Fit.update` does.

        Args:
            X: More rows.
            y: Their targets.
            sample_weight: Their weights.
            offset: Added to the scores.

        Returns:
            This estimator.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> estimator = RiskRegressor(algorithm=fr.algorithms.SGD(1, 0.1))
            >>> estimator.partial_fit([[1]], [2]).partial_fit([[2]], [4]).coef_
            array([1.52])
        """
        return self._update(self._loss(), X, y, sample_weight, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Scores the predictions of y.

        Args:
            X: The rows.
            y: Their targets.
            sample_weight: Their weights.
            offset: Added to the scores. It is needed if `fit` had one.

        Returns:
            The coefficient of determination, R squared.

        Examples:
            >>> from fastrisk.sklearn import RiskRegressor
            >>> X, y, known = [[0], [1], [2]], [6, 3, 9], [5, 0, 4]
            >>> round(RiskRegressor().fit(X, y, offset=known).score(X, y, offset=known), 6)
            1.0
        """
        return self._scored(r2_score, X, y, sample_weight, offset)


class RiskClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """As `RiskRegressor`, for labels. With more than two classes, `"logistic"` becomes `"softmax"`.

    Args:
        loss: A loss for classes, or its name.
        penalty: A penalty, its name, or None.
        lam: The penalty's weight: a number, or a function of n.
        algorithm: An algorithm, or its name.
        model: The hypothesis space. The default is `Linear()`.
        standardize: Whether the penalty refers to columns of unit variance.

    Attributes:
        fit_: The `Fit`, with its status, gap and feature names.
        classes_: The sorted labels.
        coef_: Shape (1, d) for two classes, and otherwise (K, d). Of a `Network`, `fit_.coef` as one row.
        intercept_: Shape (1,) or (K,).
        feature_importances_: For each column of X, the largest size among its coefficients, summed over the classes.

    Examples:
        >>> from fastrisk.sklearn import RiskClassifier
        >>> RiskClassifier().fit([[0], [1], [2], [3]], ["no", "yes", "no", "yes"]).predict([[3]]).tolist()
        ['yes']
    """

    def __init__(
        self,
        loss: Any = "logistic",
        penalty: Any = None,
        lam: Any = None,
        algorithm: Any = "auto",
        *,
        model: Any = None,
        standardize: bool = False,
    ) -> None:
        super().__init__(loss, penalty, lam, algorithm, model, standardize)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._takes_many_classes()
        return tags

    def _takes_many_classes(self) -> bool:
        return self._link == Link.SOFTMAX or (self._link == Link.LOGIT and isinstance(self._target, Logistic))

    def _has_probabilities(self) -> bool:
        return self._link in PROBABILITY_LINKS

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fits the method.

        Args:
            X: An array, a sparse matrix or a data frame.
            y: The labels.
            sample_weight: Only their ratios matter, so `lam` keeps its meaning when they are scaled.
            offset: Added to the scores. Predicting and scoring then need one too.

        Returns:
            This estimator.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> RiskClassifier().fit([[0], [1], [2], [3]], ["no", "yes", "no", "yes"]).classes_.tolist()
            ['no', 'yes']
        """
        self._loss(2)  # refuses a wrong loss before the data are read
        X, y = self._training(X, y, sample_weight, offset)
        labels = coded("y", y)
        found = distinct(labels.numbers)
        # Two whole labels would pass this check, which takes longer than a small fit.
        if len(found) > 2 or has_fractions(found):
            check_classification_targets(labels.numbers)
        method, y = self._method(self._loss(len(found))), labels.numbers if labels.names is None else labels
        return self._keep(method.fit(X, y, sample_weight=sample_weight, offset=offset))

    def _loss(self, classes: int) -> Loss:
        target, loss = self._target, as_loss(self.loss)
        if target.link not in CLASS_LINKS:
            raise ValueError(f"{target!r} is not for classes: use RiskRegressor, or give your own loss a link")
        if classes > 2 and not self._takes_many_classes():
            raise ValueError(
                f"Only binary classification is supported. For more classes, use 'softmax', not {target!r}"
            )
        return Softmax() if classes > 2 and isinstance(loss, Logistic) else loss

    def _keep(self, fit: Fit) -> Self:
        super()._keep(fit)
        self.classes_ = fit.classes
        intercepts = np.atleast_1d(fit.intercept)
        self.intercept_ = np.diff(intercepts) if len(intercepts) == 2 else intercepts
        return self

    @property
    def _coef(self) -> Floats:
        coef = np.atleast_2d(self.fit_.coef.T)
        return np.diff(coef, axis=0) if len(coef) == 2 else coef

    @available_if(_Estimator._can_update)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Runs one more epoch of SGD or Adam with a given step, as `Fit.update` does.

        Args:
            X: More rows.
            y: Their labels.
            classes: All labels that will ever come. The default is those of the first call.
            sample_weight: Their weights.
            offset: Added to the scores.

        Returns:
            This estimator.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> estimator = RiskClassifier(algorithm=fr.algorithms.SGD(1, 1.0))
            >>> estimator.partial_fit([[1]], ["yes"], classes=["no", "yes"]).predict([[2]]).tolist()
            ['yes']
        """
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            classes = self._targets(y, sample_weight)
        if classes is not None:
            classes = discover(as_labels("classes", classes), None, False, False)[1]
            if known is not None and not np.array_equal(classes, known):
                raise ValueError(f"classes is {classes.tolist()}, but it was {known.tolist()} at the first call")
        classes = known if classes is None else classes
        return self._update(self._loss(len(classes)), X, y, sample_weight, offset, classes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Scores the predicted labels.

        Args:
            X: The rows.
            y: Their labels.
            sample_weight: Their weights.
            offset: Added to the scores. It is needed if `fit` had one.

        Returns:
            The accuracy.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
            >>> RiskClassifier().fit(X, y).score(X, y)
            0.5
        """
        return self._scored(accuracy_score, X, y, sample_weight, offset)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Gives the scores.

        Args:
            X: The rows.
            offset: Added to the scores. It is needed if `fit` had one.

        Returns:
            One score a row for two classes, and otherwise n × K.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> RiskClassifier().fit([[0], [1], [2], [3]], [0, 1, 0, 1]).decision_function([[0], [3]]).round(2)
            array([-1.36,  1.36])
        """
        X = self._inputs(X, offset)
        scores = self.fit_.decision(X, offset=offset)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Gives the probability of each class.

        Args:
            X: The rows.
            offset: Added to the scores. It is needed if `fit` had one.

        Returns:
            An n × K array, in the order of `classes_`.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> RiskClassifier().fit([[0], [1], [2], [3]], [0, 1, 0, 1]).predict_proba([[3]]).round(2)
            array([[0.2, 0.8]])
        """
        X = self._inputs(X, offset)
        return self.fit_.predict_proba(X, offset=offset)
