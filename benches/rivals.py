"""One adapter for each library. It takes a `Task`, X and y, and returns the coefficients and the intercept.

Each rival runs its fastest solver for the task, at a tolerance that reaches about our default accuracy.
"""

from typing import NamedTuple

import fastrisk as fr
import numpy as np
from workloads import QUANTILE


class Task(NamedTuple):
    loss: str
    penalty: str = "l2"
    lam: float = 0.0
    intercept: bool = True


def fastrisk(task, X, y):
    loss = fr.losses.Quantile(QUANTILE) if task.loss == "quantile" else task.loss
    fit = fr.Method(fr.Linear(task.intercept), fr.SRM(loss, task.penalty, task.lam)).fit(X, y)
    assert fit.status == "converged"
    return fit.coef, fit.intercept


def _fitted(estimator, X, y):
    estimator.fit(X, y)
    return np.squeeze(estimator.coef_.T), np.squeeze(estimator.intercept_)


def scikit_learn(task, X, y):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

    strength = task.lam * len(y)
    estimators = {
        "squared": Ridge(strength / 2),
        "logistic": LogisticRegression(C=1 / strength, solver="newton-cholesky", tol=1e-5),
        "softmax": LogisticRegression(C=1 / strength, solver="lbfgs", tol=1e-6, max_iter=1000),
        "poisson": PoissonRegressor(alpha=task.lam, solver="newton-cholesky", tol=1e-5),
    }
    return _fitted(estimators[task.loss], X, y)


def glum(task, X, y):
    from glum import GeneralizedLinearRegressor

    family = "binomial" if task.loss == "logistic" else task.loss
    return _fitted(GeneralizedLinearRegressor(family=family, alpha=task.lam, l1_ratio=0, gradient_tol=1e-5), X, y)


def liblinear(task, X, y):
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    shared = {"C": 1 / (task.lam * len(y)), "fit_intercept": task.intercept, "random_state": 0}
    if task.loss == "hinge":
        return _fitted(LinearSVC(loss="hinge", tol=1e-2, max_iter=50_000, **shared), X, y)
    solver = {"dual": True, "tol": 0.1} if task.penalty == "l2" else {"l1_ratio": 1, "tol": 1e-5}
    return _fitted(LogisticRegression(solver="liblinear", **solver, **shared), X, y)


def statsmodels(task, X, y):
    from statsmodels.api import QuantReg, add_constant

    intercept, *coef = QuantReg(y, add_constant(X)).fit(QUANTILE, p_tol=1e-4).params
    return np.array(coef), intercept


def skglm(task, X, y):
    from skglm import Lasso

    return _fitted(Lasso(task.lam / 2, tol=1e-5), X, y)
