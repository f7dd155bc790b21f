"""Problems with too many columns for a Hessian at every step. The answers are NumPy's, cvxpy's or Newton's."""

import fastrisk as fr
import numpy as np
import pytest
from convex import Convex
from pytest import approx
from scipy import sparse
from scipy.sparse.linalg import lsqr
from support import close, fit, params, problem, sparse_problem, with_ones


def chained(loss, n, d, correlation):
    """Neighbouring columns are correlated, which spreads the eigenvalues evenly."""
    X, y = problem(loss, n, d)
    for j in range(1, d):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, y


@pytest.mark.parametrize("correlation, most_passes", [(0, 30), (0.99, 45)])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
def test_a_ridge_takes_few_passes_however_correlated_the_columns(loss, correlation, most_passes):
    X, y = chained(loss, 6000, 150 if loss == "softmax" else 400, correlation)
    found, newton = (fit(loss, X, y, "l2", 1e-3, algorithm=algorithm) for algorithm in ("auto", "newton"))
    assert (found.solver, found.certified) == (("lbfgs",), True) and found.passes < most_passes
    assert found.objective - found.gap <= newton.objective * (1 + 1e-14)
    assert found.objective == approx(newton.objective, rel=1e-10)


@pytest.mark.parametrize("correlation", [0, 0.99])
@pytest.mark.parametrize("unit", [1, 1e-30])
def test_least_squares_keeps_its_rank_and_its_certificate(correlation, unit):
    X, y = chained("squared", 2500, 600, correlation)
    found = fit("squared", unit * (X + 50), y)
    assert (found.solver, found.rank, found.certified) == (("lbfgs",), 600, True)
    close(unit * found.coef, np.linalg.lstsq(with_ones(X), y)[0][1:], 1e-9)


def test_a_dependence_among_many_columns_gives_the_least_norm():
    X, y = chained("squared", 4000, 550, 0.5)
    X[:, 9] = X[:, 1] - 2 * X[:, 2]
    found = fit("squared", X, y)
    assert (found.rank, found.certified) == (549, True)
    close(found.coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0], 1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_wide_least_squares_has_the_least_norm(intercept, rng):
    X, y = chained("squared", 200, 1500, 0.9)
    weight = rng.random(200) * (np.arange(200) > 4)
    found = fit("squared", X + 3, y, model=fr.Linear(intercept), sample_weight=weight)
    assert (found.solver, found.rank, found.certified) == (("kernel_newton",), 195 - intercept, True)
    close(found.coef, np.linalg.lstsq(X[5:] - X[5:].mean(axis=0) if intercept else X[5:] + 3, y[5:])[0], 1e-8)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_wide_ridge_on_graded_columns_uses_the_kernel_matrix(loss):
    X, y = problem(loss, 250, 1200)
    X *= np.geomspace(1, 1e-12, 1200)
    found, newton = (fit(loss, X, y, "l2", 1e-6, algorithm=algorithm) for algorithm in ("auto", "newton"))
    assert found.solver[-1] == "kernel_newton" and found.objective == approx(newton.objective, rel=1e-9)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_support_vector_machines_begin_with_the_dual(loss):
    X, y = sparse_problem(loss, 2000, 500, 10)
    found, newton = (fit(loss, X, y, "l2", 1e-2, algorithm=algorithm) for algorithm in ("auto", "newton"))
    assert (found.solver, found.certified) == (("dual_coordinate_ascent",), True)
    assert found.objective == approx(newton.objective, rel=2e-7)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "absolute"])
def test_a_column_with_no_penalty_keeps_the_dual(loss):
    X, y = problem(loss, 200, 900)
    penalty = fr.penalties.L2(factors=np.arange(900) != 3)
    found, newton = (fit(loss, X, y, penalty, 0.1, algorithm=algorithm) for algorithm in ("auto", "newton"))
    assert found.solver[0] == "dual_coordinate_ascent" and "newton" not in found.solver
    assert found.certified and found.passes < 150
    assert found.objective - found.gap <= newton.objective and found.objective == approx(newton.objective, abs=2e-7)


def test_the_dual_reads_columns_as_it_reads_rows(rng):
    X, y = problem("hinge", 200, 900)
    rows = {"sample_weight": rng.random(200) * (np.arange(200) > 4), "offset": rng.normal(0, 0.3, 200)}
    by_rows, by_columns = (fit("hinge", np.asarray(X + 1, order=order), y, "l2", 0.1, **rows) for order in "CF")
    assert (by_columns.solver, by_columns.certified) == (("dual_coordinate_ascent",), True)
    close(params(by_columns), params(by_rows), 1e-6)


@pytest.mark.parametrize("outlier", [1e9, 1e15])
def test_an_outlier_does_not_end_the_dual_early(outlier):
    X, y = sparse_problem("absolute", 1000, 300, 10)
    near, far = (fit("absolute", X, np.append(first, y[1:]), "l2", 1e-2) for first in (100, outlier))
    assert far.solver[0] == "dual_coordinate_ascent"
    assert far.coef == approx(near.coef, abs=2e-3)


@pytest.mark.parametrize("loss", ["hinge", fr.losses.Quantile(0.2), fr.losses.EpsilonInsensitive(0.3)])
def test_many_rows_on_their_kinks_take_few_matrices(loss, rng):
    X, y = chained("hinge" if loss == "hinge" else "absolute", 240, 100, 0.9)
    rows = {"sample_weight": rng.random(240) * (np.arange(240) > 4), "offset": rng.normal(0, 0.3, 240)}
    method = fr.Method(fr.Linear(), fr.SRM(loss, "l2", 1e-5))
    found, judge = method.fit(X + 2, y, **rows), Convex(method.model, method.strategy, X + 2, y, **rows)
    assert (found.solver[-2:], found.certified) == (("interior_point", "newton"), True) and found.passes < 200
    assert judge.objective(found.coef, found.intercept) <= judge.minimum() * (1 + 2e-7)


def test_empty_columns_need_no_matrix():
    y = np.arange(100.0)
    found = fit("squared", sparse.eye_array(100, 1_000_000, format="csr"), y, "l2", 0.02)
    close(params(found)[:101], np.append(y.mean(), (y - y.mean()) / 2), 1e-9)


def test_an_exact_fit_without_a_matrix_has_the_least_norm():
    X, y = sparse_problem("squared", 1500, 20_000, 8)
    least = lsqr(X, y, atol=0, btol=0, conlim=0, iter_lim=2000)[0]
    close(fit("squared", X, y, model=fr.Linear(intercept=False)).coef, least, 1e-7)
