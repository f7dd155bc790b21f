"""Factors with many levels, against dense solves of the one-hot matrix."""

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr
from scipy.special import expit
from sources import SOURCES, arguments

ROWS = 4000
DERIVATIVES = {
    "squared": lambda y, z: (2 * (z - y), np.full(len(y), 2.0)),
    "poisson": lambda y, z: (np.exp(z) - y, np.exp(z)),
    "logistic": lambda y, z: (expit(z) - y, expit(z) * expit(-z)),
    "gamma": lambda y, z: (1 - y * np.exp(-z), y * np.exp(-z)),
}


def crossed(rng, *levels, rows=ROWS):
    """Codes of independent factors, in which every level has a row."""
    return [rng.permutation(np.r_[:count, rng.integers(count, size=rows - count)]) for count in levels]


def careers(rng, workers=500, firms=120, years=8, mobility=0.02):
    """Workers who seldom change firm, which leaves many connected components."""
    moves = rng.random((workers, years)) < mobility
    employers = rng.integers(firms, size=(workers, years))
    firm = np.take_along_axis(employers, moves.cumsum(axis=1) % years, axis=1)
    return [np.repeat(np.arange(workers), years), firm.ravel(), np.tile(np.arange(years), workers)]


def nested(rng):
    town, product = crossed(rng, 500, 90)
    return [town // 10, town, product, product // 9]


def chain(rng):
    """Each level of the first factor links two neighbours of the second."""
    link = np.arange(ROWS) % 400
    return [link, link + rng.permutation(ROWS) % 2]


DESIGNS = {
    "one": lambda rng: crossed(rng, 600),
    "two": lambda rng: crossed(rng, 20, 600),
    "three large": lambda rng: crossed(rng, 250, 300, 200),
    "seven": lambda rng: crossed(rng, 3, 4, 600, 5, 6, 7, 2),
    "careers": careers,
    "nested": nested,
    "chain": chain,
}


def table(rng, codes):
    """A frame of two numbers and these factors, and true scores."""
    rows = len(codes[0])
    X = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(50, 3, rows)})
    scores = 0.3 * X.a.to_numpy() + 0.1 * (X.b.to_numpy() - 50)
    for index, code in enumerate(codes):
        X[f"f{index}"] = pd.Categorical(code).rename_categories(lambda level: f"n{level}")
        scores += 0.3 * rng.normal(size=code.max() + 1)[code]
    return X, scores


def targets(rng, loss, scores):
    if loss == "squared":
        return scores + rng.normal(size=len(scores))
    if loss == "logistic":
        return rng.beta(4 * expit(scores), 4 * expit(-scores)).clip(0.01, 0.99)
    return rng.poisson(np.exp(scores + 3)).astype(float) if loss == "poisson" else rng.gamma(3, np.exp(scores) / 3)


def one_hot(X, fit):
    """The columns of the fit, in its order."""
    named = pd.get_dummies(X, prefix_sep="[", dtype=float)
    return named[[name.removesuffix("]") for name in fit.feature_names]].to_numpy()


def dense_newton(loss, A, y, weight=None, offset=0.0, ridge=0.0):
    """The coefficients of least norm, the intercept, and the rank of the centred columns."""
    weight = np.ones(len(y)) / len(y) if weight is None else weight / weight.sum()
    mean = weight @ A
    values, vectors = np.linalg.eigh((A - mean).T @ ((A - mean) * weight[:, None]))
    is_real = values > 1e-12 * values.max()
    basis = np.eye(len(mean)) if np.any(ridge) else vectors[:, is_real]
    B = np.c_[(A - mean) @ basis, np.ones(len(y))]
    ridges = np.r_[np.broadcast_to(ridge, basis.shape[1]), 0]
    params = np.r_[np.zeros(basis.shape[1]), np.log(y.mean()) if loss in ("poisson", "gamma") else 0]
    for _ in range(40):
        slope, curvature = DERIVATIVES[loss](y, B @ params + offset)
        rooted = B * np.sqrt(weight * curvature)[:, None]
        step = np.linalg.solve(rooted.T @ rooted + np.diag(ridges), B.T @ (weight * slope) + ridges * params)
        params -= step / (1 if loss == "squared" else max(1, np.abs(B @ step).max() / 2))
        if np.abs(step).max() < 1e-8:
            coef = basis @ params[:-1]
            return coef, params[-1] - mean @ coef, is_real.sum()
    raise AssertionError("the reference has not converged")


def fitted(loss, X, y=None, penalty=None, lam=0.0, **data):
    return fr.Method(fr.Linear(), fr.SRM(loss, penalty, lam) if penalty else fr.ERM(loss)).fit(X, y, **data)


def assert_complete(fit, expected, passes):
    coef, intercept, rank = expected
    assert (fit.solver, fit.status, fit.certified) == (("elimination",), "converged", True)
    assert fit.coef == approx(coef, abs=1e-6)
    assert fit.intercept == approx(intercept, abs=1e-5)
    assert fit.rank == rank
    assert fit.passes <= passes


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_has_the_dense_answer(design, loss, rng):
    X, scores = table(rng, DESIGNS[design](rng))
    y = targets(rng, loss, scores)
    fit = fitted(loss, X, y)
    assert_complete(fit, dense_newton(loss, one_hot(X, fit), y), 8 if loss == "squared" else 20)


@pytest.mark.parametrize("loss", DERIVATIVES)
def test_weights_and_offsets(loss, rng):
    X, scores = table(rng, careers(rng))
    weight, offset = rng.lognormal(size=ROWS) * (rng.random(ROWS) < 0.9), rng.normal(0, 0.3, ROWS)
    y = targets(rng, loss, scores + offset)
    fit = fitted(loss, X, y, sample_weight=weight, offset=offset)
    assert_complete(fit, dense_newton(loss, one_hot(X, fit), y, weight, offset), 25)


@pytest.mark.parametrize("lam", [1e-3, 1e-7])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_ridge(loss, lam, rng):
    X, scores = table(rng, careers(rng))
    y = targets(rng, loss, scores)
    fit = fitted(loss, X, y, "l2", lam)
    coef, intercept, _ = dense_newton(loss, one_hot(X, fit), y, ridge=lam)
    assert_complete(fit, (coef, intercept, None), 12)


def test_a_ridge_on_one_factor_alone(rng):
    X, scores = table(rng, crossed(rng, 600, 20))
    y = targets(rng, "poisson", scores)
    fit = fitted("poisson", X, y, fr.penalties.L2([0, 0, 1, 0]), 0.01)
    ridge = 0.01 * np.char.startswith(fit.feature_names, "f0")
    assert_complete(fit, dense_newton("poisson", one_hot(X, fit), y, ridge=ridge), 20)


def test_numbers_that_the_factors_explain(rng):
    worker, firm, year = codes = careers(rng)
    X, scores = table(rng, codes)
    born = rng.integers(40, size=500)[worker]
    X = X.assign(age=(year - born) / 10, size=rng.normal(size=120)[firm], twice=2 * X.a - 1, constant=3.0)
    y = targets(rng, "squared", scores)
    fit = fitted("squared", X, y)
    assert_complete(fit, dense_newton("squared", one_hot(X, fit), y), 10)


def test_a_column_that_is_only_nearly_explained_keeps_its_coefficient(rng):
    X, scores = table(rng, codes := crossed(rng, 600, 20))
    within = rng.normal(size=ROWS)
    y = scores + within + rng.normal(size=ROWS)
    plain = fitted("squared", X.assign(c=within), y)
    fit = fitted("squared", X.assign(c=rng.normal(size=600)[codes[0]] + 1e-6 * within), y)
    assert (fit.status, fit.certified) == ("converged", True)
    assert fit.objective == approx(plain.objective, rel=1e-8)


def test_a_start_does_not_change_the_least_norm(rng):
    X, scores = table(rng, nested(rng))
    y = targets(rng, "poisson", scores)
    method = fr.Method(fr.Linear(), fr.ERM("poisson"))
    start = fr.Method(fr.Linear(), fr.ERM("poisson"), fr.algorithms.GD(max_iter=3)).fit(X, y)
    assert method.fit(X, y, start=start).coef == approx(method.fit(X, y).coef, abs=1e-7)


def test_no_intercept(rng):
    X, scores = table(rng, crossed(rng, 20, 600))
    y = targets(rng, "squared", scores)
    fit = fr.Method(fr.Linear(intercept=False), fr.ERM("squared")).fit(X, y)
    assert (fit.solver, fit.certified, fit.rank) == (("elimination",), True, len(fit.coef))
    assert fit.coef == approx(np.linalg.lstsq(one_hot(X, fit), y)[0], abs=1e-8)


@pytest.mark.parametrize("loss", [fr.losses.Huber(1.0), fr.losses.Tweedie(1.5), "squared_hinge"], ids=str)
def test_other_smooth_losses_agree_with_the_dense_hessian(loss, rng):
    X, scores = table(rng, crossed(rng, 500, 20))
    y = np.exp(scores + rng.normal(size=ROWS))
    y = y > 1 if loss == "squared_hinge" else y
    fit, dense = fitted(loss, X, y), fr.Method(fr.Linear(), fr.ERM(loss), "newton").fit(X, y)
    assert (fit.solver, fit.status, fit.certified) == (("elimination",), "converged", True)
    assert fit.objective == approx(dense.objective, rel=1e-9)


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
@pytest.mark.parametrize("factor", [0, 1], ids=["eliminated", "other"])
def test_separated_levels_are_named(loss, factor, rng):
    X, scores = table(rng, codes := crossed(rng, 600, 20))
    is_separated = np.isin(codes[factor], [7, 11])
    y = targets(rng, loss, scores) * ~is_separated
    with pytest.warns(fr.ConvergenceWarning, match=rf"columns 'f{factor}\[n7\]', 'f{factor}\[n11\]' lets"):
        fit = fitted(loss, X, y)
    assert (fit.solver, fit.status) == (("elimination",), "no_minimizer")
    assert fit.passes <= 30
    assert fit.coef[:2] == approx(fitted(loss, X[~is_separated], y[~is_separated]).coef[:2], abs=1e-6)


@pytest.mark.parametrize("design", ["two", "careers", "nested"])
def test_a_separated_baseline_is_found(design, rng):
    X, scores = table(rng, codes := DESIGNS[design](rng))
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        fit = fitted("poisson", X, targets(rng, "poisson", scores) * (codes[1] != codes[1].min()))
    assert (fit.solver, fit.status) == (("elimination",), "no_minimizer")
    assert fit.passes <= 80


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_eliminates(source, rng, tmp_path):
    X, scores = table(rng, careers(rng))
    y = targets(rng, "poisson", scores)
    text = X.astype({"f0": str, "f1": str, "f2": str})
    fit = fitted("poisson", **arguments(source, text.assign(y=y), tmp_path, "y"))
    assert (fit.solver[-1], fit.status, fit.certified) == ("elimination", "converged", True)
    assert fit.rank == fitted("poisson", X, y).rank
    assert fit.predict(text) == approx(fitted("poisson", X, y).predict(X), rel=1e-7)


def test_too_many_levels_for_any_dense_matrix(rng):
    worker, firm, _ = careers(rng, 30_000, 6000, 4, 0.05)
    X, scores = table(rng, [worker, firm])
    y = targets(rng, "squared", scores)
    fit = fitted("squared", X, y)
    assert (fit.solver, fit.status, fit.certified) == (("elimination",), "converged", True)
    assert fit.passes <= 8

    firm = X.f1.cat.codes.to_numpy(int) + 30_000
    graph = sparse.coo_array((np.ones(len(y)), (worker, firm)), shape=(firm.max() + 1,) * 2)
    assert fit.rank == 2 + firm.max() - connected_components(graph, directed=False)[0]
    residual = y - fit.predict(X)
    assert np.abs(np.r_[np.bincount(worker, residual), np.bincount(firm, residual), residual @ X.a]).max() < 1e-7


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_sparse_matrix_of_indicators(loss, rng):
    X, scores = table(rng, careers(rng))
    y, A = targets(rng, loss, scores), pd.get_dummies(X, dtype=float).to_numpy()
    A = np.roll(A, -1, axis=1)  # a number on each side of the indicators
    assert_complete(fitted(loss, sparse.csr_array(A), y), dense_newton(loss, A, y), 25)


def test_a_row_with_two_levels_is_no_factor(rng):
    X, scores = table(rng, crossed(rng, 600))
    y, A = targets(rng, "squared", scores), pd.get_dummies(X, dtype=float).to_numpy(copy=True)
    A[-1, [10, 500]], A[-2, 550] = 1, 0.5
    fit = fitted("squared", sparse.csr_array(A), y)
    assert fit.certified
    assert fit.coef == approx(dense_newton("squared", A, y)[0], abs=1e-6)


def test_median_regression_against_a_linear_programme(rng):
    X, scores = table(rng, crossed(rng, 500, 20))
    y = targets(rng, "squared", scores)
    fit = fitted("absolute", X, y)
    A = sparse.csr_array(np.c_[one_hot(X, fit), np.ones(ROWS)])
    dual = linprog(-y / ROWS, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(-1, 1))
    assert (fit.solver, fit.status, fit.certified) == (("elimination",), "converged", True)
    assert fit.objective == approx(-dual.fun, rel=1e-6)


def test_thousands_of_irregular_dependences_still_give_the_least_norm(rng):
    X, scores = table(rng, crossed(rng, 3000, 3000, 2500, rows=10_000))
    y, A = targets(rng, "squared", scores), sparse.csr_array(pd.get_dummies(X.iloc[:, 2:], dtype="int8"), dtype=float)
    fit = fr.Method(fr.Linear(intercept=False), fr.ERM("squared")).fit(A, y)
    assert (fit.solver, fit.status, fit.certified) == (("elimination",), "converged", True)
    assert fit.coef == approx(lsqr(A, y, atol=1e-14, btol=1e-14)[0], abs=1e-6)
