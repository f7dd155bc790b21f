"""What the scikit-learn regressor and classifier share: parameters, checks of input, and fitted attributes."""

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
from fastrisk._data.labels import as_labels
from fastrisk._data.live_rows import live_numbers
from fastrisk._extras import require
from fastrisk._fit import Fit
from fastrisk._fitting.updating import begin, update
from fastrisk._method import Method
from fastrisk._models import Conditional, Linear, as_model
from fastrisk._nested_parameters import changed, nested, split
from fastrisk._strategies import ERM, SRM
from fastrisk._values import Floats
from fastrisk.algorithms import SGD, Adam, as_algorithm
from fastrisk.losses import Loss, as_loss
from fastrisk.penalties import as_penalty

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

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


class RiskEstimator(BaseEstimator):  # type: ignore[misc]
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
            if name not in (known := self.get_params(deep=False)):
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}: it has {list(known)}")
            value: Any = own.get(name, known[name])
            value = "linear" if name == "model" and value is None else value
            value = _BY_NAME[name](value) if name in _BY_NAME and isinstance(value, str) else value
            is_estimator = hasattr(value, "set_params")
            own[name] = value.set_params(**parameters) if is_estimator else changed(name, value, parameters)
        super().set_params(**own)
        return self

    @property
    def coef_(self) -> Floats:
        """One for each of the fit's features.

        scikit-learn's selectors read it as one for each column of X, and use `feature_importances_` in its absence.
        """
        f = self.fit_._parametric()
        if isinstance(f.basis, AdditiveBasis):
            raise AttributeError("an Additive model's coefficients follow its terms, not the columns: use fit_.coef")
        # Levels are not columns, and a selector has no other way to learn that: it would keep the wrong ones.
        is_for_selector = sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection")
        if is_for_selector and (spans := self._spans()) and spans != [[j] for j in range(len(spans))]:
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
        if isinstance(f.basis, AdditiveBasis):
            names = self._labels if f.schema else range(self.n_features_in_)
            spans: dict[str, list[int]] = {str(name): [] for name in names}
            for product, span in zip(f.basis.products, f.basis.spans, strict=True):
                for margin in product.margins:
                    spans[margin.name if f.schema else str(margin.position)].extend(span)
            return list(spans.values())
        if f.basis is None and f.inputs:
            return [list(span) for _, span in f._layout.names().terms]
        return None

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
        if reset and is_frame(X):
            # feature_names_in_ is set only if the labels are text.
            self._labels = tuple(X.column_names if hasattr(X, "column_names") else X.columns)
        return X, y if np.ndim(y) == 1 else column_or_1d(y, warn=True)

    def _inputs(self, X: Any, offset: Any) -> Any:
        check_is_fitted(self)
        check_indexes(X=X, offset=offset)
        as_given = is_frame(X) or _is_ready(X)
        return validate_data(self, _checked("X", X), reset=False, skip_check_array=as_given, **_ARRAYS)

    def _method(self, loss: Loss) -> Method:
        if self.penalty is None and self.lam:
            raise ValueError(f"lam is {self.lam!r}, but there is no penalty: set penalty='l2', or another")
        if self.penalty is not None and self.lam is None:
            raise ValueError(f"lam is missing: the penalty {self.penalty!r} needs a weight, such as lam=1e-3")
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
