"""The paths that only large problems take: samples of the rows, working sets and solvers without a matrix."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import SGD
from fastrisk.penalties import L1, L2, ElasticNet, GroupLasso
from formulas import risk_and_gradient, values
from scipy import optimize, sparse
from scipy.special import expit
from support import close, fit, params, problem, sparse_problem, targets, with_ones


def newton_minimum(loss, X, y):
    """Of a logistic or Poisson risk, by Newton's method on standardised columns."""
    A = with_ones((X - X.mean(axis=0)) / X.std(axis=0))
    theta = np.zeros(A.shape[1])
    for _ in range(12):
        mean = expit(A @ theta) if loss == "logistic" else np.exp(A @ theta)
        curvature = mean * (1 - mean) if loss == "logistic" else mean
        step = np.linalg.solve(A.T * curvature @ A, A.T @ (mean - y))
        theta -= step / max(1, abs(A @ step).max() / 3)
    return values(loss, y, A @ theta).mean()


def awkward(loss, kind, n=150_000):
    rng, (X, y) = np.random.default_rng(1), problem(loss, n, 8, correlation=0.9)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        return X[order] * np.geomspace(1e-5, 1e5, 8) + 1e3, y[order]
    if kind == "rare columns":
        X[:, :3] = 0
        for j in range(3):
            rows = rng.choice(n, 6, replace=False)
            X[rows, j], y[rows] = 1, [0, 1, 1, 1, 1, 1]
    if kind == "periodic":
        X[:, :3] = np.arange(n)[:, None] % [2, 64, 512] == [1, 9, 77]
    if kind == "heavy tails":
        X[:, 0] = rng.lognormal(0, 3, n)
    if kind == "rare targets":
        y = 1.0 * (rng.random(n) < 2e-4)
    return X, y


@pytest.mark.parametrize("kind", ["plain", "sorted", "rare columns", "periodic", "heavy tails"])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_samples_do_not_mislead_a_tall_fit(loss, kind):
    X, y = awkward(loss, kind)
    f, minimum = fit(loss, X, y), newton_minimum(loss, X, y)
    assert f.status == "converged" and f.certified and f.rank == 8
    assert f.objective == pytest.approx(minimum, rel=2e-10) and f.objective - f.gap <= minimum + 1e-13


def test_rare_targets():
    X, y = awkward("logistic", "rare targets")
    close(fit("logistic", X, y).objective, newton_minimum("logistic", X, y), 2e-10)


def test_a_tall_fit_takes_few_passes():
    assert fit("logistic", *problem("logistic", 300_000, 10, correlation=0.9)).passes < 10


def test_separation_that_a_sample_misses():
    X, y = awkward("logistic", "plain")
    X[:, 5] = 0
    X[[70_001, 90_017], 5], y[[70_001, 90_017]] = 1, 1
    with pytest.warns(fr.ConvergenceWarning, match="column 5 "):
        assert fit("logistic", X, y).status == "no_minimizer"


@pytest.mark.parametrize("kind", ["plain", "rare columns", "periodic", "heavy tails"])
def test_tall_least_squares(kind):
    X, y = awkward("squared", kind)
    close(params(fit("squared", X, y)), np.linalg.lstsq(with_ones(X), y, rcond=None)[0], 1e-9)


def test_tall_quantile_regression_on_sorted_rows_and_a_rare_level(rng):
    level = np.repeat(np.arange(4), [60_000, 30_000, 10_000, 7])
    y, loss = rng.exponential(1 + level), fr.losses.Quantile(0.9)
    best = np.array([np.quantile(y[level == k], 0.9, method="inverted_cdf") for k in range(4)])
    f, minimum = fit(loss, np.eye(4)[level, 1:], y), values(loss, y, best[level]).mean()
    assert f.status == "converged" and f.certified
    assert f.objective - f.gap - 1e-13 <= minimum <= f.objective + 1e-13 <= minimum * (1 + 2e-7)


def least_piecewise_risk(A, targets, slopes, weight, l1):
    """The least of mean(weight·max(low·r, high·r)) + l1·|θ| over r = targets − Aθ, by HiGHS on its dual."""
    bounds = np.outer(weight / weight.sum(), slopes)
    balance = {"A_ub": np.vstack([A.T, -A.T]), "b_ub": np.tile(l1, 2) * len(A)}
    return -optimize.linprog(-targets, bounds=bounds * len(A), **balance).fun / len(A)


@pytest.mark.parametrize("kind", ["plain", "weights", "rare levels", "dependent", "lasso", "rare class"])
def test_a_kink_on_many_rows_is_finished_on_those_near_it(kind, rng):
    n, loss, lam = 4000, fr.losses.Quantile(0.8), 1e-3 * (kind == "lasso")
    X, weight = rng.standard_normal((n, 45)), rng.uniform(0.5 if kind == "weights" else 1, 1, n)
    if kind == "rare levels":
        X[:, 25:] = np.arange(n)[:, None] // 2 == np.arange(20)
    if kind == "dependent":
        X[:, -1] = X[:, 0]
    y = X[:, :9].sum(axis=1) / 3 + rng.logistic(size=n)
    A, goals, slopes = np.c_[X, np.ones(n)], y, (-0.2, 0.8)
    if kind == "rare class":
        loss, y = "hinge", 3 * X[:, 0] + rng.logistic(size=n) > 5
        A, goals, slopes = A * np.where(y, 1, -1)[:, None], np.ones(n), (0, 1)
    f = fit(loss, X, y, "l1" if lam else None, lam, sample_weight=weight)
    minimum = least_piecewise_risk(A, goals, slopes, weight, np.append(np.full(45, lam), 0))
    assert (f.status, f.certified, f.solver[-1]) == ("converged", True, "near_kink") and f.passes < 120
    assert f.objective - f.gap - 1e-10 <= minimum and f.objective == pytest.approx(minimum, rel=2e-7)
    if kind == "dependent":
        assert f.rank == 44 and f.coef[-1] == pytest.approx(f.coef[0])


def test_tall_hinge_against_liblinear():
    from sklearn.svm import LinearSVC

    X, y = problem("hinge", 40_000, 5)
    w = LinearSVC(loss="hinge", C=1 / 400, fit_intercept=False, tol=1e-6, max_iter=100_000, random_state=0)
    w = w.fit(X, y).coef_[0]
    f = fit("hinge", X, y, "l2", 0.01, model=fr.Linear(intercept=False))
    minimum = values("hinge", y, X @ w).mean() + 0.005 * w @ w
    assert f.status == "converged" and f.objective - f.gap <= minimum + 1e-13
    close(f.objective, minimum, 2e-7)


def assert_stationary(f, loss, X, y, penalty, lam):
    """The fit is a fixed point of the proximal gradient step, and its objective is true."""
    risk, gradient, intercept = risk_and_gradient(loss, f.coef, f.intercept, X, y)
    if isinstance(penalty, GroupLasso):
        moved = (f.coef - gradient).reshape(len(penalty.groups), -1)
        moved *= 1 - lam / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), lam)
    else:
        moved = f.coef - gradient - lam * (1 - penalty.l1_ratio) * f.coef
        moved = np.sign(moved) * np.maximum(abs(moved) - lam * penalty.l1_ratio, 0)
    assert f.status == "converged" and f.certified
    assert abs(moved.ravel() - f.coef.ravel()).max() < 1e-5 and np.abs(intercept).max() < 1e-5
    close(f.objective, risk + lam * penalty(f.coef), 1e-11)


@pytest.mark.parametrize("penalty", [L2(), L1(), ElasticNet(0.5), GroupLasso(np.arange(3000).reshape(-1, 5))])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
@pytest.mark.parametrize("shape", ["wide", "sparse", "tall sparse"])
def test_more_parameters_than_a_hessian_holds(shape, loss, penalty):
    if shape == "wide":
        (X, y), lam = problem(loss, 100, 3000, correlation=0.2), 0.05
    elif shape == "sparse":
        (X, y), lam = sparse_problem(loss, 2500, 3000, 10), 1e-3
    else:
        (X, y), lam = sparse_problem(loss, 20_000, 3000, 5), 1e-4
    assert_stationary(fit(loss, X, y, penalty, lam), loss, X, y, penalty, lam)


def test_tall_softmax():
    X, y = problem("softmax", 60_000, 6, correlation=0.8)
    assert_stationary(fit("softmax", X, y, "l2", 1e-5), "softmax", X, y, L2(), 1e-5)


def test_large_sparse_least_squares_has_minimum_norm():
    X, y = sparse_problem("squared", 8000, 1100, 5)
    X = sparse.hstack([X, 2 * X], format="csr")
    f = fit("squared", X, y, model=fr.Linear(intercept=False))
    assert f.status == "converged"
    close(f.coef, sparse.linalg.lsqr(X, y, atol=1e-14, btol=1e-14)[0], 1e-3)


def test_large_sparse_hinge_meets_its_dual():
    (X, y), lam = sparse_problem("hinge", 1000, 5000, 8), 1e-2
    A = sparse.diags_array(2 * y - 1) @ X / 1000

    def negative_dual(alpha):
        w = A.T @ alpha / lam
        return 1000 * lam * w @ w / 2 - alpha.sum(), 1000 * A @ w - 1

    options = {"ftol": 1e-15, "gtol": 1e-10}
    dual = optimize.minimize(negative_dual, np.zeros(1000), jac=True, bounds=[(0, 1)] * 1000, options=options)
    f = fit("hinge", X, y, "l2", lam, model=fr.Linear(intercept=False))
    assert f.status == "converged"
    close(f.objective, -dual.fun / 1000, 3e-7)


def test_large_non_negative_least_squares(rng):
    X = rng.random((60, 2500))
    y = targets(rng, "squared", X[:, 0])
    f = fit("squared", X, y, model=fr.Linear(intercept=False, lower=0))
    assert f.status == "converged" and f.coef.min() == 0
    close(f.objective, optimize.nnls(X, y)[1] ** 2 / 60, 1e-9)


def test_sgd_with_its_own_step_on_sparse_rows():
    X, y = sparse_problem("logistic", 20_000, 3000, 5)
    best = fit("logistic", X, y, "l2", 1e-4).objective
    assert fit("logistic", X, y, "l2", 1e-4, algorithm=SGD(8, epochs=20)).objective < 1.01 * best


def test_ruling_out_separation_takes_few_passes_on_correlated_columns(rng):
    """Ordered classes leave some rows with next to no curvature, so the Hessian alone does not rule it out."""
    X = rng.standard_normal((6000, 120))
    X[:, 1:] += 0.9 * X[:, :-1]
    y = np.digitize(X[:, :9].sum(axis=1) + rng.logistic(size=6000), [-2, 0, 2])
    f = fit("softmax", X, y)
    assert f.status == "converged" and f.passes < 200
    X[:, 4] = X[:, 5] + (y == 0) * (rng.random(6000) < 0.02)
    with pytest.warns(fr.ConvergenceWarning, match="columns 4, 5 lets"):
        assert fit("softmax", X, y).status == "no_minimizer"
