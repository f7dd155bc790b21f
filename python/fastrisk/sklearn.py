"""Methods as scikit-learn estimators, for pipelines and searches."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastrisk._data.labels import as_labels, coded, discover, distinct, has_fractions
from fastrisk._extras import require
from fastrisk._fit import Fit
from fastrisk._links import CLASS_LINKS, PROBABILITY_LINKS, Link, log_odds
from fastrisk._sklearn_base import RiskEstimator
from fastrisk._values import Floats
from fastrisk.losses import Logistic, Loss, Softmax, as_loss

require("sklearn", "sklearn")

from sklearn.base import ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score, r2_score  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402

__all__ = ["RiskClassifier", "RiskRegressor"]


class RiskRegressor(RegressorMixin, RiskEstimator):  # type: ignore[misc]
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
        coef_: Shape (d,). Of a `Network` or a `Nonlinear` model, `fit_.coef`. Absent under an `Additive` model.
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

    @available_if(RiskEstimator._can_update)  # type: ignore[untyped-decorator]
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


class RiskClassifier(ClassifierMixin, RiskEstimator):  # type: ignore[misc]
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
            Absent under an `Additive` model.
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

    @available_if(RiskEstimator._can_update)  # type: ignore[untyped-decorator]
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
            For two classes, one score a row, which is above 0 where the second is predicted. Under the probit and the
            complementary log-log it is the log-odds. For more classes, n × K.

        Examples:
            >>> from fastrisk.sklearn import RiskClassifier
            >>> RiskClassifier().fit([[0], [1], [2], [3]], [0, 1, 0, 1]).decision_function([[0], [3]]).round(2)
            array([-1.36,  1.36])
        """
        X = self._inputs(X, offset)
        scores: Floats = log_odds(self.fit_.link, self.fit_.decision(X, offset=offset))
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
