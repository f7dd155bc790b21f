"""Paths and cross-validation beside scikit-learn. Each score is the mean validation risk or objective."""

from functools import lru_cache

import fastrisk as fr
import numpy as np
import pytest
from sklearn import linear_model
from sklearn.model_selection import KFold
from workloads import correlated, short

data = lru_cache(1)(correlated)
CONTENDERS = ["scikit-learn", "fastrisk"]


def method(loss, penalty, lam=None, intercept=True):
    return fr.Method(fr.Linear(intercept), fr.SRM(loss, penalty, lam))


def lasso_grid(X, y):
    return 2 * abs(y @ X).max() / len(y) * np.geomspace(1, 1e-3, 100)


@pytest.mark.parametrize("contender", CONTENDERS)
def test_lasso_path(contender, race, rows):
    X, y = data("squared", rows(10**6), 100)
    lams = lasso_grid(X, y)
    calls = {
        "scikit-learn": lambda: linear_model.lasso_path(X, y, alphas=lams / 2, tol=1e-6)[1].T,
        "fastrisk": lambda: fr.path(method("squared", "l1", intercept=False), X, y, lams).coefs,
    }

    def objective(coefs):
        return np.mean([np.mean((y - X @ coefs[k]) ** 2) + lams[k] * abs(coefs[k]).sum() for k in (10, 50, 99)])

    assert race(f"selection: lasso path, 100 lams, {short(len(y))} x 100", contender, calls[contender], objective).any()


@pytest.mark.parametrize("contender", CONTENDERS)
def test_lasso_selection(contender, race, rows):
    X, y = data("squared", rows(500_000), 100)
    lams = lasso_grid(X, y)
    calls = {
        "scikit-learn": lambda: linear_model.LassoCV(alphas=lams / 2, cv=KFold(5), tol=1e-6).fit(X, y).mse_path_,
        "fastrisk": lambda: fr.select(method("squared", "l1"), X, y, lams, KFold(5)).scores,
    }
    name = f"selection: 5-fold lasso, 100 lams, {short(len(y))} x 100"
    assert race(name, contender, calls[contender], np.mean).min() < y.var()


@pytest.mark.parametrize("contender", CONTENDERS)
def test_logistic_selection(contender, race, rows):
    (X, y), lams = data("logistic", rows(200_000), 100), np.geomspace(1e-1, 1e-6, 10)
    options = {"solver": "newton-cholesky", "tol": 1e-5, "scoring": "neg_log_loss", "use_legacy_attributes": False}
    rival = linear_model.LogisticRegressionCV(Cs=1 / (lams * 0.8 * len(y)), cv=KFold(5), l1_ratios=(0,), **options)
    calls = {
        "scikit-learn": lambda: -rival.fit(X, y).scores_,
        "fastrisk": lambda: fr.select(method("logistic", "l2"), X, y, lams, KFold(5)).scores,
    }
    name = f"selection: 5-fold logistic, 10 lams, {short(len(y))} x 100"
    assert race(name, contender, calls[contender], np.mean).min() < np.log(2)


@pytest.mark.parametrize("contender", ["five fastrisk fits", "fastrisk"])
def test_leave_one_out(contender, race, rows):
    (X, y), logistic = data("logistic", rows(10**6), 100), method("logistic", "l2", 1e-6)
    calls = {
        "five fastrisk fits": lambda: [logistic.fit(X, y).empirical_risk for _ in range(5)][-1],
        "fastrisk": lambda: fr.cross_validate(logistic, X, y, "loo").value,
    }
    assert race(f"selection: logistic leave-one-out, {short(len(y))} x 100", contender, calls[contender]) > 0
