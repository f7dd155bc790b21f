"""Inputs on which a plausible solver says "converged" and is wrong, or gives up."""

from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from scipy.optimize import linprog, lsq_linear
from sklearn.linear_model import QuantileRegressor
from sklearn.svm import LinearSVC
from support import fit, params, problem, sparse_problem


@pytest.mark.parametrize("loss", ["absolute", fr.losses.Quantile(0.8), fr.losses.Huber(0.5)], ids=str)
@pytest.mark.parametrize("n", [200, 30_000])
@pytest.mark.parametrize("size", [999_999_999, 1e12])
def test_the_size_of_an_outlier_does_not_move_a_robust_fit(loss, n, size):
    X, y = problem("squared", n, 3)
    assert params(fit(loss, X, np.r_[size, y[1:]])) == approx(params(fit(loss, X, np.r_[1e3, y[1:]])), abs=1e-3)


def test_a_dominant_column_does_not_hide_the_others():
    X, y = problem("squared", 200, 3)
    assert params(fit("absolute", X, y + 1e7 * X[:, 0])) - [0, 1e7, 0, 0] == approx(
        params(fit("absolute", X, y)), abs=1e-4
    )
    X, y = problem("poisson", 200, 3)
    own_column = fit("poisson", np.c_[X, np.arange(200) == 0], np.r_[1e11, y[1:]])
    assert own_column.coef[:3] == approx(fit("poisson", X[1:], y[1:]).coef, abs=1e-4)


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
@pytest.mark.parametrize("seed", range(4))
def test_separation_by_a_rare_column_of_tall_data(loss, seed):
    X, y = problem(loss, 200_000, 4, seed)
    rare = np.random.default_rng(seed).integers(0, len(y), 100)
    X[:, 3], y[rare] = 0, 0
    X[rare, 3] = 1
    with pytest.warns(fr.ConvergenceWarning, match="column 3"):
        assert fit(loss, X, y).status == "no_minimizer"


@pytest.mark.parametrize("seed", range(6))
def test_first_order_fits_of_dependent_float32_columns(seed):
    X, y = problem("gamma", 400, 3, seed)
    X = np.c_[X, 3 * X[:, 0]].astype(np.float32)
    first_order = fit("gamma", X, y, algorithm=fr.algorithms.LBFGS())
    assert first_order.objective == approx(fit("gamma", X, y).objective, rel=1e-8)


@pytest.mark.parametrize("factor, outlier", [(1, 1e12), (100, 0), (1000, 0)])
def test_student_t_far_from_its_scale(factor, outlier):
    X, y = problem("squared", 200, 3)
    y = factor * y + outlier * (np.arange(200) == 0)
    robust = fr.Method(fr.Conditional(fr.Linear(), fr.families.StudentT(3)), fr.MLE()).fit(X, y)
    assert robust.status == "stationary"
    assert abs(fr.risk_gradient("log", robust, X, y).coef).max() < 1e-6
    assert robust.coef == approx(fit("absolute", X, y).coef, abs=0.5 * factor)


def test_a_polynomial_that_rounding_cannot_resolve_says_so():
    x, y = problem("squared", 200, 1)
    x[0] = 1e3
    with pytest.warns(fr.ConvergenceWarning, match="rounding"):
        assert fit("squared", x, y, model=fr.Polynomial(9)).status == "stopped"


def test_a_ridge_below_rounding_gives_the_least_norm():
    X, y = problem("squared", 200, 2)
    X = np.c_[X, 10 * X[:, 0]]
    assert fit("squared", X, y, "l2", 1e-300).coef == approx(fit("squared", X, y).coef)


def test_a_warm_start_does_not_survive_in_an_empty_column():
    X, y = problem("squared", 50, 2)
    X[:, 1] = 0
    assert fit("squared", X, y, start=fr.Linear().at([0.0, 5.0])).coef[1] == 0


@pytest.mark.parametrize("intercept", [False, True])
def test_sparse_support_vector_machine(intercept, rng):
    (X, y), weights = sparse_problem("hinge", 1500, 6000, 20), rng.uniform(0.5, 2, 1500)
    ours = fit("hinge", X, y, "l2", 1e-3, model=fr.Linear(intercept), sample_weight=weights)
    X32 = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    peer = LinearSVC(
        loss="hinge", C=1e3 / weights.sum(), tol=1e-8, max_iter=10**6, fit_intercept=intercept, intercept_scaling=10
    )
    peer.fit(X32, y, weights)
    f = fr.Linear().at(peer.coef_[0], np.sum(peer.intercept_))
    reached = fr.structural_risk(ours.method.strategy, f, X, y, sample_weight=weights)
    assert ours.status == "converged" and ours.certified
    assert ours.objective - ours.gap <= reached and ours.objective == approx(reached, rel=1e-5)


def test_nested_categories_in_many_rows(rng):
    towns, y = rng.integers(0, 300, 120_000), rng.random(120_000)
    blocks = [sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes))) for codes in (towns, towns // 30)]
    nested = fit("squared", sparse.hstack(blocks).tocsr(), y)
    assert nested.rank == 299 and nested.status == "converged"
    assert nested.predict(sparse.hstack(blocks))[:50] == approx([y[towns == town].mean() for town in towns[:50]])
    # The least norm is orthogonal to moving a region's effect into its towns.
    assert nested.coef[:300].reshape(10, 30).sum(axis=1) == approx(nested.coef[300:], abs=1e-10)


def test_a_users_loss_on_separated_classes():
    class Softplus(fr.losses.Loss):
        def value(self, y, z):
            return np.logaddexp(0, -y * z)

        def derivative(self, y, z):
            return -y * np.exp(-np.logaddexp(0, y * z))

    with pytest.warns(fr.ConvergenceWarning, match="no minimiser"):
        assert fit(Softplus(), [0, 1, 2, 3], [-1, -1, 1, 1]).status == "no_minimizer"


def test_rows_of_no_weight_may_have_any_label():
    X, y = problem("softmax", 90, 2)
    two = fit("softmax", X, y, sample_weight=y != 1)
    assert fr.empirical_risk("softmax", two, X, y, sample_weight=y != 1).value == approx(two.empirical_risk)


@pytest.mark.parametrize("family", ["poisson", fr.families.Gamma(2)], ids=str)
def test_a_callback_sees_the_log_loss(family):
    (X, y), seen = problem("gamma", 100, 2), []
    newton = fr.algorithms.Newton(callback=seen.append)
    result = fr.Method(fr.Conditional(fr.Linear(), family), fr.MLE(), newton).fit(X, y)
    assert seen[-1].objective == approx(result.objective)


@pytest.mark.parametrize(
    "algorithm", [fr.algorithms.Auto(), fr.algorithms.SGD(epochs=200), fr.algorithms.GD(0.01, max_iter=3000)], ids=repr
)
def test_a_users_loss_may_be_negative(algorithm, rng):
    class Unnormalised(fr.losses.Loss):
        def value(self, y, z):
            return np.exp(z) - y * z

        def derivative(self, y, z):
            return np.exp(z) - y

    x = rng.standard_normal(500)
    y = rng.poisson(np.exp(3 + 0.3 * x))
    own = fit(Unnormalised(), x, y, algorithm=algorithm, start=fr.Linear().at([0.0], 3.0))
    assert own.objective < 0 and params(own) == approx(params(fit("poisson", x, y)), abs=0.01)


def test_targets_too_small_to_square_are_refused():
    X, y = problem("squared", 50, 2)
    with pytest.raises(ValueError, match="too small"):
        fit("squared", X, 1e-170 * y)


NEARLY_DEPENDENT = {
    "groups": (
        fr.losses.EpsilonInsensitive(0.1),
        fr.penalties.GroupLasso(np.arange(24).reshape(8, 3)),
        fr.Linear(False),
    ),
    "bounds": (fr.losses.Huber(1.0), "l2", fr.Linear(lower=0)),
    "weights": ("absolute", "l2", fr.Linear(False, lower=0)),
    "elastic": ("absolute", fr.penalties.ElasticNet(0.5), fr.Linear(False)),
    "null_slope": ("hinge", "l1", fr.Linear(False)),
    "giants": ("squared", "l1", fr.Linear(False)),
    "faint_ridge": ("hinge", fr.penalties.ElasticNet(0.5), fr.Linear(False)),
    "large_pivots": ("squared", fr.penalties.ElasticNet(0.5), fr.Linear(False)),
    "damped": (fr.losses.Quantile(0.8), "l1", fr.Linear(False)),
    "damped_bounds": (fr.losses.Quantile(0.8), "l2", fr.Linear(False, lower=0)),
    "graded": ("squared", "l2", fr.Linear(False)),
    "bounded_groups": (
        "hinge",
        fr.penalties.GroupLasso(np.split(np.arange(20), range(3, 20, 3))),
        fr.Linear(False, lower=0),
    ),
}


@pytest.mark.parametrize("name", NEARLY_DEPENDENT)
@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_no_certificate_hides_a_distant_minimum(name):
    """Random problems. `reached` is the objective of Clarabel's answer on columns orthonormalised in long double."""
    stored, (loss, penalty, model) = np.load(Path(__file__).with_name("nearly_dependent.npz")), NEARLY_DEPENDENT[name]
    X, y, weight, offset, lam, reached = (
        stored[f"{name}_{part}"] for part in ["X", "y", "weight", "offset", "lam", "reached"]
    )
    result = fit(loss, X, y, penalty, float(lam), model=model, sample_weight=weight, offset=offset)
    # Each term of a score is rounded at the size of the target, which is 1e4 in some of the problems.
    rounding = max(1e-12, X.shape[1] * np.finfo(float).eps * np.average(abs(y), weights=weight))
    is_bounded = result.objective - result.gap <= reached + rounding
    assert is_bounded or (result.status, result.certified) == ("stopped", False)


def test_a_huge_column_does_not_hide_the_others_of_a_wide_ridge():
    X, y = problem("squared", 30, 3000)
    X[:, 0] *= 1e14
    # So large a column is as good as unpenalised, and can be projected out with the intercept.
    free = np.linalg.qr(np.c_[np.ones(30), X[:, 0] / 1e14], mode="complete")[0][:, 2:]
    A, b = free.T @ X[:, 1:], free.T @ y
    expected = A.T @ np.linalg.solve(A @ A.T + 15 * np.eye(28), b)
    assert fit("squared", X, y, "l2", 1.0).coef[1:] == approx(expected, abs=1e-9)


def test_a_lasso_on_near_twins_is_certified_when_it_uses_only_one():
    X, y = problem("squared", 200, 3)
    twins = np.c_[X[:, :2], 0.5 * (X[:, 0] + 1e-10 * X[:, 2])]
    result = fit("squared", twins, y, "l1", 1e-5)
    assert result.status == "converged"
    assert result.coef == approx([*fit("squared", X[:, :2], y, "l1", 1e-5).coef, 0], abs=1e-9)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("seed", range(3))
def test_a_faint_lasso_on_wide_data_is_basis_pursuit(loss, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((60, 500)), rng.standard_normal(60)
    parts = linprog(np.ones(1000), A_eq=np.c_[X, -X], b_eq=y).x
    result = fit(loss, X, y, "l1", 1e-7, model=fr.Linear(False))
    assert result.status == "converged"
    assert result.coef == approx(parts[:500] - parts[500:], abs=1e-4)
    assert np.count_nonzero(result.coef) == 60


@pytest.mark.parametrize("bound", ["lower", "upper"])
def test_a_shift_of_all_classes_is_no_separation(bound):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 40)), rng.integers(3, size=300)
    result = fit("softmax", X, y, model=fr.Linear(**{bound: 0}))
    assert (result.status, result.objective) == ("converged", approx(fit("softmax", X, y).objective, rel=1e-9))


@pytest.mark.parametrize("seed", range(10))
def test_one_large_column_does_not_stop_a_wide_quantile_fit(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 100))
    y = X[:, 0] + rng.standard_normal(30)
    X[:, -1] = rng.lognormal(10, 1, 30)
    assert fit(fr.losses.Quantile(0.5), X, y, fr.penalties.ElasticNet(0.5), 1e-3).status == "converged"


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_quantile_lasso_has_the_zeros_of_its_linear_program(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 100))
    y = X[:, 0] + rng.standard_normal(30)
    vertex = QuantileRegressor(alpha=1e-3).fit(X, y).coef_
    assert (fit(fr.losses.Quantile(0.5), X, y, "l1", 1e-3).coef != 0).tolist() == (vertex != 0).tolist()


@pytest.mark.parametrize("n", [2000, 40_000])
def test_the_median_of_mostly_zeros(n, rng):
    X = rng.standard_normal((n, 2))
    y = np.round(0.2 * X[:, 0] + 0.3 * rng.standard_normal(n))
    found = fit("absolute", X, y)
    assert (found.status, found.objective) == ("converged", approx(np.abs(y).mean(), rel=1e-12))


@pytest.mark.parametrize("lam", 10.0 ** np.arange(-15, -8))
def test_a_faint_group_is_certified_where_bounds_bear_its_slopes(lam):
    X, y = problem("squared", 100, 6)
    lower = np.linalg.lstsq(X, y)[0] + [1, 2, -9, 1, -9, 3]
    penalty = fr.penalties.GroupLasso([[0], [1, 2], [3, 4, 5]])
    result = fit("squared", X, y, penalty, lam, model=fr.Linear(False, lower=lower))
    assert result.status == "converged"
    assert result.coef == approx(lsq_linear(X, y, (lower, np.inf), "bvls").x, abs=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_groups_leave_in_few_steps_among_far_wide_columns(seed):
    """With one column in each group it is the lasso. A group that only nears zero would block every later step."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((6, 20)) + 10 ** rng.uniform(0, 6, 20), rng.standard_normal(6)
    groups, slopes = fr.penalties.GroupLasso([[j] for j in range(20)]), fr.Linear(False)
    result = fit("squared", X, y, groups, 0.01, model=slopes)
    assert result.status == "converged" and result.passes < 1000
    assert result.objective == approx(fit("squared", X, y, "l1", 0.01, model=slopes).objective, rel=1e-7)


@pytest.mark.parametrize("n", [200, 5000])
@pytest.mark.parametrize("fill", [1e20, -1e30, 9.97e36])
@pytest.mark.parametrize("loss", ["absolute", fr.losses.Quantile(0.8), fr.losses.EpsilonInsensitive(0.3)], ids=str)
def test_a_fill_value_moves_a_robust_fit_no_more_than_any_outlier(loss, fill, n):
    X, y = problem("absolute", n, 5)
    y[:3] = np.copysign(1000, fill)
    expected = fit(loss, X, y)
    y[:3] = fill
    found = fit(loss, X, y)
    assert found.status == "converged" and found.coef == approx(expected.coef, abs=2e-3)


@pytest.mark.parametrize("spread", [1, 8, 14])
def test_a_ridge_shares_out_twin_columns_however_high_the_start(spread):
    """Under factors of 1 and 4, a column and its double get equal parts of the score."""
    X, y = problem("gamma", 80, 4)
    X = np.c_[X, 2 * X[:, 0]].astype(np.float32)
    penalty = fr.penalties.L2([1, 1, 1, 1, 4])
    result = fit("gamma", X, y, penalty, 1e-4, offset=spread * X[:, 1].astype(float))
    assert result.status == "converged" and result.coef[0] == approx(2 * result.coef[4], rel=1e-3)
