"""Many columns, many classes, paths and large factors, each beside its best peer. NumPy scores every answer."""

import os
from functools import lru_cache

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn import linear_model, svm
from workloads import RISKS, correlated, documents


def method(loss, penalty, lam=None, intercept=True):
    return fr.Method(fr.Linear(intercept), fr.SRM(loss, penalty, lam))


def answer(fitted):
    """The coefficients and the intercept of a fit or an estimator."""
    if isinstance(fitted, fr.Fit):
        assert fitted.status == "converged"
        return fitted.coef, fitted.intercept
    return np.squeeze(fitted.coef_.T), np.squeeze(fitted.intercept_)


def under_ridge(loss, X, y, lam, peer, estimator, intercept=True):
    def objective(found):
        coef, intercept = answer(found)
        return RISKS[loss](y, X @ coef + intercept) + lam / 2 * np.square(coef).sum()

    ours = method(loss, "l2", lam, intercept)
    return {peer: lambda: estimator.fit(X, y), "fastrisk": lambda: ours.fit(X, y)}, objective


def classifier(loss, n, d, neighbours):
    X, y = correlated(loss, n, d, neighbours)
    lbfgs = linear_model.LogisticRegression(tol=1e-6, max_iter=5000)
    return under_ridge(loss, X, y, 1 / n, "scikit-learn", lbfgs)


def ridge(n, d):
    return under_ridge("squared", *correlated("squared", n, d), 2 / n, "scikit-learn", linear_model.Ridge())


def machine(X, y):
    liblinear = svm.LinearSVC(loss="hinge", fit_intercept=False, max_iter=100_000, random_state=0)
    return under_ridge("hinge", X, y, 1 / len(y), "liblinear", liblinear, False)


def dense_machine(n, d):
    X, y = correlated("hinge", n, d, 0.5)
    return machine(X / np.sqrt(d), y)


def sparse_path(loss, n, d, group=1):
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    adelie = pytest.importorskip("adelie")
    if cores:
        os.sched_setaffinity(0, cores)  # importing it pins the process to one core
    X, y = correlated(loss, n, d, 0.5, support=30)
    X, twice = np.asfortranarray(X), 2 if loss == "squared" else 1
    lams = np.linalg.norm(((y - y.mean()) @ X / n).reshape(-1, group), axis=1).max() * np.geomspace(1, 0.01, 50)
    penalty = fr.penalties.GroupLasso(np.arange(d).reshape(-1, group)) if group > 1 else "l1"

    def theirs():
        family = adelie.glm.gaussian(y) if loss == "squared" else adelie.glm.binomial(y)
        groups = {"groups": np.arange(0, d, group), "penalty": np.ones(d // group)}
        effort = {"tol": 1e-10, "irls_tol": 1e-10, "early_exit": False, "progress_bar": False}
        state = adelie.grpnet(X, family, lmda_path=lams, **groups, **effort)
        return state.betas[-1].toarray()[0], state.intercepts[-1]

    def ours():
        return answer(fr.path(method(loss, penalty), X, y, twice * lams).fits[-1])

    def objective(found):
        size = np.linalg.norm(found[0].reshape(-1, group), axis=1).sum()
        return RISKS[loss](y, X @ found[0] + found[1]) + twice * lams[-1] * size

    return {"adelie": theirs, "fastrisk": ours}, objective


def ridge_path(n, d):
    (X, y), alphas = correlated("squared", n, d), np.geomspace(1e4, 1, 50)

    def by_eigenvalues():
        centred = X - X.mean(axis=0)
        values, vectors = linalg.eigh(centred @ centred.T, driver="evd")
        return (vectors @ (((y - y.mean()) @ vectors)[:, None] / (values[:, None] + alphas))).T @ centred

    def objective(coefs):
        return np.var(y - X @ coefs[-1]) + alphas[-1] / n * coefs[-1] @ coefs[-1]

    ours = method("squared", "l2")
    return {"scipy": by_eigenvalues, "fastrisk": lambda: fr.path(ours, X, y, 2 * alphas / n).coefs}, objective


def ridge_left_out(n, d):
    (X, y), alphas = correlated("squared", n, d), np.geomspace(1e4, 1, 20)
    theirs, ours = linear_model.RidgeCV(alphas, store_cv_results=True), method("squared", "l2")
    return {
        "scikit-learn": lambda: theirs.fit(X, y).cv_results_,
        "fastrisk": lambda: fr.select(ours, X, y, 2 * alphas / (n - 1), "loo").scores,
    }, np.mean


def fixed_effects(loss, n, levels):
    pyfixest = pytest.importorskip("pyfixest")
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.standard_normal((n, 3)), columns=["a", "b", "c"])
    z = 2 + X.to_numpy() @ [0.2, -0.1, 0.3]
    for name, count in zip(("wide", "narrow"), levels, strict=True):
        codes = rng.permutation(n) % count
        X[name], z = pd.Categorical(codes), z + rng.normal(0, 0.3, count)[codes]
    y = z + rng.standard_normal(n) if loss == "squared" else rng.poisson(np.exp(z)).astype(float)
    solve, table = pyfixest.feols if loss == "squared" else pyfixest.fepois, X.assign(y=y)
    lean = {"fixef_rm": "none", "store_data": False, "copy_data": False}
    lean |= {} if loss == "squared" else {"separation_check": []}
    return {
        "pyfixest": lambda: solve("y ~ a + b + c | wide + narrow", table, **lean).coef().to_numpy(),
        "fastrisk": lambda: fr.Method(fr.Linear(), fr.ERM(loss)).fit(X, y).coef[:3],
    }, lambda coef: np.abs(coef).sum()


def tiny_fits(count, n, d):
    X, y = correlated("squared", count * n, d)
    groups = list(zip(np.split(X, count), np.split(y, count), strict=True))
    ours = fr.Method(fr.Linear(intercept=False), fr.ERM("squared"))
    return {
        "numpy": lambda: [np.linalg.lstsq(*group)[0] for group in groups],
        "fastrisk": lambda: [ours.fit(*group).coef for group in groups],
    }, np.linalg.norm


RACES = {
    "many columns: logistic, 20k x 1k, independent": lambda: classifier("logistic", 20_000, 1000, 0),
    "many columns: logistic, 20k x 1k, correlated": lambda: classifier("logistic", 20_000, 1000, 0.9),
    "many columns: logistic, 8k x 2.5k, independent": lambda: classifier("logistic", 8000, 2500, 0),
    "many columns: ridge, 8k x 2.5k": lambda: ridge(8000, 2500),
    "many columns: ridge, 800 x 15k": lambda: ridge(800, 15_000),
    "many columns: softmax of 10 classes, 30k x 200": lambda: classifier("softmax", 30_000, 200, 0.5),
    "many columns: hinge, 5k x 800": lambda: dense_machine(5000, 800),
    "many columns: hinge, 40k x 300": lambda: dense_machine(40_000, 300),
    "many columns: hinge, sparse, 20k x 50k": lambda: machine(*documents(20_000, 50_000)),
    "paths: lasso, 50 lams, 500 x 10k": lambda: sparse_path("squared", 500, 10_000),
    "paths: logistic lasso, 50 lams, 500 x 10k": lambda: sparse_path("logistic", 500, 10_000),
    "paths: groups of 10, 50 lams, 500 x 3k": lambda: sparse_path("squared", 500, 3000, 10),
    "paths: ridge, 50 lams, 600 x 4k": lambda: ridge_path(600, 4000),
    "paths: ridge leave-one-out, 20 lams, 400 x 1k": lambda: ridge_left_out(400, 1000),
    "large factors: least squares, 500k rows, 50k + 500 levels": lambda: fixed_effects(
        "squared", 500_000, (50_000, 500)
    ),
    "large factors: Poisson, 300k rows, 10k + 50 levels": lambda: fixed_effects("poisson", 300_000, (10_000, 50)),
    "tiny fits: 1,000 times least squares, 200 x 8": lambda: tiny_fits(1000, 200, 8),
}


@lru_cache(1)
def contenders(name):
    return RACES[name]()


@lru_cache
def scores(name):
    return []


@pytest.mark.parametrize("place", [0, 1], ids=["peer", "fastrisk"])
@pytest.mark.parametrize("name", RACES)
def test_shape(name, place, race):
    calls, score = contenders(name)
    contender = list(calls)[place]
    scores(name).append(score(race(name, contender, calls[contender], score)))
    assert scores(name)[-1] == pytest.approx(scores(name)[0], rel=1e-4)
