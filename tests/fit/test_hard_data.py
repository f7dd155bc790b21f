"""Ordinary data on which fits are easily wrong: odd units, dependent columns and separated classes."""

import fastrisk as fr
import numpy as np
import pytest
from formulas import CONVEX_LOSSES
from pytest import approx
from scipy import sparse
from support import close, fit, params, problem, sparse_problem, with_ones

EXACT = ["auto", "newton", "coordinate_descent", "lbfgs", "gd"]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", CONVEX_LOSSES, ids=repr)
def test_units_and_timestamps_change_nothing(loss, storage):
    X, y = problem(loss, 300, 4, correlation=0.9)
    X = np.round(X * 1024) / 1024
    raw = storage(X * [2.0**-40, 1, 2.0**40, 4096] + [0, 1000, 0, 1.7e9])
    plain, f = fit(loss, X, y), fit(loss, raw, y)
    assert f.status == "converged" and f.rank == 4
    assert abs(f.objective - plain.objective) <= f.gap + plain.gap + 1e-9
    close(fr.empirical_risk(loss, f, raw, y).value, f.objective, 1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("loss, power", [("squared", 2), ("absolute", 1), ("poisson", 1), ("gamma", 0)])
def test_units_of_y_change_nothing(loss, power, unit):
    X, y = problem(loss, 300, 4)
    f = fit(loss, X, y * unit)
    assert f.status == "converged"
    close(f.objective, fit(loss, X, y).objective * unit**power, 1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute", fr.losses.Huber(1)])
def test_a_huge_mean_of_y_changes_nothing(loss):
    X, y = problem(loss, 300, 4)
    close(fit(loss, X, y + 1.7e9).objective, fit(loss, X, y).objective, 1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_float32_is_only_storage(loss):
    X, y = problem(loss, 5000, 9, correlation=0.99)
    stored = (X + 1000).astype(np.float32)
    close(params(fit(loss, stored, y)), params(fit(loss, stored.astype(float), y)), 1e-8)


@pytest.mark.parametrize("condition", [1e4, 1e7, 1e10])
def test_ill_conditioned_least_squares(condition, rng):
    U, V = np.linalg.qr(rng.standard_normal((500, 8)))[0], np.linalg.qr(rng.standard_normal((8, 8)))[0]
    y = rng.standard_normal(500)
    f = fit("squared", U * np.geomspace(1, 1 / condition, 8) @ V, y, model=fr.Linear(intercept=False))
    assert f.rank == 8 and f.objective == approx(np.mean((y - U @ (U.T @ y)) ** 2), rel=1e-15 * condition)


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_dependent_columns_give_the_minimum_norm(loss, storage, algorithm):
    Z, y = problem(loss, 200, 3)
    mixing = np.array([[1, 0, 0, 10, 1, 0], [0, 1, 0, 0, -2, 0], [0, 0, 1, 0, 0, 0]])
    f = fit(loss, storage(Z @ mixing + [0, 0, 0, 5, 0, 7]), y, algorithm=algorithm)
    assert f.rank == 3 and f.status == "converged"
    close(f.coef, np.linalg.pinv(mixing) @ fit(loss, Z, y).coef, 1e-4)


def test_all_indicators_beside_an_intercept(rng):
    level, y = rng.integers(0, 4, 200), rng.standard_normal(200)
    f, means = fit("squared", np.eye(4)[level], y), np.bincount(level, y) / np.bincount(level)
    assert f.rank == 3
    close(f.coef, means - means.mean(), 1e-10)


def test_rank_follows_the_storage_type(rng):
    celsius = rng.uniform(0, 30, 200)
    X = np.c_[celsius, celsius + 273.15].astype(np.float32)
    assert fit("squared", X, celsius).rank == 1
    assert fit("squared", X.astype(float), celsius).rank == 2


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("n, d", [(1, 3), (20, 50), (30, 3000)])
def test_more_columns_than_rows_interpolate_with_minimum_norm(n, d, storage, rng):
    X, y = rng.standard_normal((n, d)) * rng.uniform(0.1, 10, d), rng.standard_normal(n)
    f = fit("squared", storage(X), y, model=fr.Linear(intercept=False))
    assert f.status == "converged" and f.rank == n
    close(f.coef, np.linalg.pinv(X) @ y, 1e-9)
    if n > 1:
        close(fit("squared", storage(X), y).coef, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y, 1e-9)


@pytest.mark.parametrize("algorithm", [*EXACT, "sgd", "adam", "svrg"])
@pytest.mark.parametrize("loss, score", [("squared", 3), ("absolute", 3), ("poisson", np.log(3))])
def test_constant_target_and_columns(loss, score, algorithm, rng):
    X = np.c_[rng.standard_normal(50), np.full(50, 0.1), np.zeros(50)]
    f = fit(loss, X, np.full(50, 3.0), algorithm=algorithm)
    assert f.status == "converged" and params(f) == approx([score, 0, 0, 0], abs=1e-7)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
def test_rows_of_no_weight_count_for_nothing(loss):
    X, y = problem(loss, 200, 3)
    X[:50] *= 1e9
    f = fit(loss, X, y, "l2", lambda n: 1 / n, standardize=True, sample_weight=np.arange(200) >= 50)
    assert f.n == 150
    close(params(f), params(fit(loss, X[50:], y[50:], "l2", 1 / 150, standardize=True)), 1e-8)


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize("loss", ["logistic", "exponential", "softmax", "poisson"])
def test_quasi_separation_names_its_column(loss, algorithm):
    X, y = problem(loss, 300, 3)
    X[:, 1], y[:4] = np.arange(300) < 4, 0
    with pytest.warns(fr.ConvergenceWarning, match="separation .* column 1 "):
        f = fit(loss, X, y, algorithm=algorithm)
    assert f.status == "no_minimizer" and not f.certified and np.isfinite(f.coef).all()


@pytest.mark.parametrize("n, d", [(100, 3), (20, 50), (50_000, 3)])
def test_complete_separation(n, d, rng):
    X = rng.standard_normal((n, d))
    y = X.sum(axis=1) > 0.2
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        assert fit("logistic", X, y).status == "no_minimizer"
    assert fit("logistic", X, y, "l2", 1e-8).status == "converged"
    assert fit("logistic", X, y, model=fr.Linear(lower=-5, upper=5)).status == "converged"
    assert fit("hinge", X, y).objective < 1e-7


def test_separation_within_bounds():
    X, y = sparse_problem("softmax", 60, 90, 3)
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        assert fit("softmax", X, y, model=fr.Linear(lower=0)).status == "no_minimizer"


def test_nearly_separated_classes_have_a_minimiser():
    x = np.r_[-np.geomspace(1e-3, 1, 50), np.geomspace(1e-3, 1, 50), 1e-6, -1e-6]
    y = np.r_[np.zeros(50), np.ones(50), 0, 1]
    f = fit("logistic", x, y)
    assert f.status == "converged"
    assert abs(with_ones(x).T @ (f.predict_proba(x)[:, 1] - y)).max() < 1e-8


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_of_y_are_right_or_refused(unit):
    X, y = problem("absolute", 200, 3)
    try:
        close(fit("absolute", X, y * unit).objective / unit, fit("absolute", X, y).objective, 1e-6)
    except ValueError as error:
        assert "rescale" in str(error)


def test_all_zero_counts_have_no_minimiser(rng):
    with pytest.warns(fr.ConvergenceWarning, match="no minimiser"):
        assert fit("poisson", rng.standard_normal(20), np.zeros(20)).status == "no_minimizer"
