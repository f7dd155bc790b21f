"""A status and a gap are statements about the minimum. Each of these cases has an independent answer."""

import time

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import GD, LBFGS, SGD, Auto, CoordinateDescent, Newton
from pytest import approx
from scipy import optimize, sparse
from support import close, fit, params, problem, sparse_problem

MISSING = 99999999.0


@pytest.mark.parametrize("far", [1e5, MISSING, 1e12])
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge", "exponential"])
def test_a_far_row_on_its_own_side_only_adds_a_loss_of_zero(loss, far):
    X, y = problem(loss, 300, 3)
    near = fit(loss, X, y)
    row = [np.copysign(far, near.coef[0]), 0, 0]
    found = fit(loss, np.vstack([X, row]), np.append(y, 1))
    assert found.status == "converged"
    assert found.objective == approx(near.objective * 300 / 301, rel=1e-6)


def test_a_far_row_with_no_count_is_not_separation():
    X, y = problem("poisson", 300, 3)
    near = fit("poisson", X, y)
    found = fit("poisson", np.vstack([X, [-np.copysign(MISSING, near.coef[0]), 0, 0]]), np.append(y, 0))
    assert (found.status, params(found)) == ("converged", approx(params(near), abs=1e-4))


@pytest.mark.parametrize("levels", [50, 3000])
def test_a_level_of_one_class_is_separation_at_any_size(levels):
    level = np.arange(levels).repeat(4)
    y = np.where(level == 7, 1, np.arange(len(level)) % 2)
    X = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), level)))
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        assert fit("logistic", X, y, model=fr.Linear(intercept=False)).status == "no_minimizer"


@pytest.mark.parametrize("algorithm", [Auto(), Newton(), LBFGS()], ids=repr)
def test_a_high_start_does_not_loosen_the_tolerance(algorithm):
    X, y = problem("poisson", 200, 2)
    best = fit("poisson", X, y)
    found = fit("poisson", X, y, algorithm=algorithm, start=fr.Linear().at([8, 8], 5))
    assert found.objective - best.objective < 1e-9 and found.gap < 1e-9


def test_bounds_far_from_zero_do_not_overflow_the_start():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, 300)
    X, y = np.column_stack([x, x + rng.standard_normal(300)]), rng.poisson(1, 300)
    found = fit("poisson", X, y, model=fr.Linear(lower=[1, -np.inf]))
    assert (found.status, found.coef[0]) == ("converged", 1)
    assert found.objective == approx(fit("poisson", X[:, 1], y, offset=x, start=fr.Linear().at([-1])).objective)


def test_the_sparse_support_vector_machine_begins_at_its_start():
    X, y = sparse_problem("hinge", 3000, 5000, 10)
    first = fit("hinge", X, y, "l2", 1e-3)
    again = fit("hinge", X, y, "l2", 1e-3, start=first)
    assert again.history["objective"][0] == approx(first.objective, rel=1e-12)


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_the_grid_of_a_kinked_loss_begins_at_the_least_lam_that_zeroes_the_model(loss):
    X, y = problem(loss, 120, 4)
    top = fr.path(fr.Method(fr.Linear(), fr.SRM(loss, "l1")), X, np.round(y), 3).lams[0]
    assert not fit(loss, X, np.round(y), "l1", 1.001 * top).coef.any()
    assert fit(loss, X, np.round(y), "l1", 0.95 * top).coef.any()


class LogCosh(fr.losses.Loss):
    def value(self, y, z):
        return np.logaddexp(z - y, y - z)

    def derivative(self, y, z):
        return np.tanh(z - y)


class Cosine(fr.losses.Loss):
    def value(self, y, z):
        return np.cos(z - y)

    def derivative(self, y, z):
        return -np.sin(z - y)


def test_a_users_loss_is_the_same_far_from_zero():
    X, y = problem("squared", 200, 2)
    far = fit(LogCosh(), X, y + 1000)
    assert (far.status, far.coef) == ("converged", approx(fit(LogCosh(), X, y).coef, abs=1e-4))


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_a_users_loss_does_not_converge_at_its_maximum():
    found = fit(Cosine(), np.linspace(-1, 1, 20), np.zeros(20))
    assert found.status != "converged" or found.objective < 0.9


@pytest.mark.parametrize("algorithm", [GD(max_iter=5, tol=0), LBFGS(max_iter=5, tol=0)], ids=repr)
def test_a_few_steps_on_a_kink_are_a_few_steps(algorithm):
    X, y = problem("hinge", 500, 100, correlation=0.5)
    found = fit("hinge", X, y, "l2", 1e-4, algorithm=algorithm)
    assert (len(found.solver), found.status, found.certified) == (1, "stopped", False)
    assert found.passes < 30 and found.objective > 1.001 * fit("hinge", X, y, "l2", 1e-4).objective


def test_coordinate_descent_needs_more_steps_than_newton_on_correlated_columns():
    X, y = problem("squared", 300, 40, correlation=0.9999)
    by_coordinates, newton = (fit("squared", X, y, algorithm=one(max_iter=1)) for one in (CoordinateDescent, Newton))
    assert by_coordinates.objective > 1.001 * newton.objective


@pytest.mark.parametrize("algorithm", [GD, SGD, Auto])
def test_a_callback_is_off_the_clock(algorithm):
    X, y = problem("logistic", 50, 2)
    calls = []

    def callback(state):
        time.sleep(0.02)
        calls.append(state)
        return len(calls) == 3

    began = time.perf_counter()
    found = fit("logistic", X, y, algorithm=algorithm(callback=callback))
    assert found.history["seconds"][-1] <= time.perf_counter() - began - 0.02 * len(calls)


@pytest.mark.filterwarnings("ignore:the best lam")
@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(4)], ids=repr)
def test_writing_out_the_default_tolerance_changes_nothing(model):
    X, y = problem("squared", 400, 2)
    methods = [fr.Method(model, fr.SRM("squared", "l1"), algorithm) for algorithm in (Auto(), Auto(tol=1e-10))]
    plain, written = (fr.select(method, X, y, 8) for method in methods)
    close(written.scores, plain.scores, 0)
    assert written.best.passes == plain.best.passes


def test_a_null_model_that_starts_high_does_not_loosen_the_tolerance():
    X, y = problem("exponential", 60, 2)
    found = fit("exponential", X, y, "l2", 0.1, offset=67)
    assert found.objective == approx(fit("exponential", X, y, "l2", 0.1).objective, rel=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_a_zero_count_among_more_columns_than_rows_is_separation(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((6, 25)) * (rng.random((6, 25)) < 0.4) * 10 ** rng.uniform(-2, 4, 25)
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        fit("poisson", X, [3, 1, 0, 2, 1, 4], model=fr.Linear(intercept=False))


@pytest.mark.parametrize("lower", [None, 0])
def test_a_rare_column_that_lacks_a_class_is_separation_under_large_offsets(lower, rng):
    X, y = problem("softmax", 80, 2)
    y[:2] = 0, 1
    X = np.column_stack([np.arange(80) < 2, X])
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        fit("softmax", X, y, model=fr.Linear(False, lower=lower), offset=100 * rng.standard_normal((80, 3)))


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_separation_under_bounds_and_large_offsets_agrees_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    X, y, signs = rng.standard_normal((18, 5)), np.arange(18) % 3, rng.integers(-1, 2, 5)
    model = fr.Linear(lower=np.where(signs > 0, -0.1, -np.inf), upper=np.where(signs < 0, 0.1, np.inf))
    f = fit("softmax", X, y, model=model, offset=300 * rng.standard_normal((18, 3)))
    gains = [
        np.kron(x, np.eye(3)[own] - np.eye(3)[k])
        for x, own in zip(np.c_[X, np.ones(18)], y, strict=True)
        for k in range(3)
    ]
    box = [(-1.0 * (sign <= 0), 1.0 * (sign >= 0)) for sign in np.repeat([*signs, 0], 3)]
    best = optimize.linprog(-np.sum(gains, axis=0), -np.array(gains), np.zeros(len(gains)), bounds=box)
    assert (f.status == "no_minimizer") == (-best.fun > 1e-6)


@pytest.mark.parametrize("n, d", [(200, 130), (200, 30), (60, 90)])
def test_a_weak_ridge_on_separable_data_gives_the_hard_margin_machine(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    signs = np.sign(X @ rng.standard_normal(d))
    f = fr.Method(fr.Linear(intercept=False), fr.SRM("squared_hinge", "l2", 1e-9)).fit(X, signs)
    # The least vector with margins of 1, by Lawson and Hanson's reduction to non-negative least squares.
    rows, last = np.vstack([X.T * signs, np.ones(n)]), np.eye(d + 1)[d]
    residual = rows @ optimize.nnls(rows, last)[0] - last
    assert f.status == "converged" and f.passes < 1500
    assert f.coef == pytest.approx(-residual[:d] / residual[d], abs=1e-3)
