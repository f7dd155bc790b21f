"""Models beyond `Linear`, likelihoods and priors."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import families, priors
from numpy.polynomial import legendre
from pytest import approx
from scipy import sparse, stats
from scipy.special import expit
from sklearn.preprocessing import PolynomialFeatures
from support import close, fit, params, problem, with_ones


@pytest.mark.parametrize("inputs, degree", [(1, 1), (1, 5), (2, 3), (4, 2)])
@pytest.mark.parametrize("penalty, standardize", [(None, False), ("l2", False), ("l1", False), ("l2", True)])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_polynomial_is_linear_in_its_monomials(loss, penalty, standardize, inputs, degree):
    X, y = problem(loss, 400, inputs)
    X = np.tanh(X) + 0.5
    features, options = PolynomialFeatures(degree, include_bias=False).fit_transform(X), {"standardize": standardize}
    expected = fit(loss, features, y, penalty, 0.01, **options)
    for stored in X, sparse.csr_array(X):
        f = fit(loss, stored, y, penalty, 0.01, model=fr.Polynomial(degree), **options)
        close(params(f), params(expected), 1e-6)
        close(f.decision(stored), expected.decision(features), 1e-6)
        close(fr.structural_risk(f.method.strategy, f, stored, y), expected.objective, 1e-9)
    close(fr.Polynomial(degree).at(f.coef, f.intercept).decision(X), f.decision(X), 1e-10)


def test_legendre_basis(rng):
    x, y = rng.uniform(-1, 2, 100), rng.standard_normal(100)
    close(params(fit("squared", x, y, model=fr.Polynomial(6, "legendre"))), legendre.legfit(x, y, 6), 1e-9)


def test_polynomial_in_timestamps_predicts_well_and_warns_of_its_coef():
    t = np.linspace(-1, 1, 257)
    f = fit("squared", 1.7e9 + 65536 * t, t**6, model=fr.Polynomial(6))
    close(f.predict(1.7e9 + 65536 * t), t**6, 1e-11)
    with pytest.warns(UserWarning, match="cannot reproduce"):
        assert f.coef.shape == (6,)


def test_polynomial_with_more_terms_than_rows_has_minimum_norm(rng):
    x, y = np.linspace(-1, 1.5, 5), rng.standard_normal(5)
    powers = x[:, None] ** np.arange(1, 10)
    expected = np.linalg.pinv(powers - powers.mean(axis=0), 1e-12) @ y
    close(fit("squared", x, y, model=fr.Polynomial(9)).coef, expected, 1e-7)


def test_a_polynomial_of_low_rank_keeps_to_its_budget(rng):
    states = []
    algorithm = fr.algorithms.GD(max_iter=3, callback=states.append)
    fit("squared", rng.random(5), rng.random(5), model=fr.Polynomial(9), algorithm=algorithm)
    assert [state.iteration for state in states] == [1, 2, 3]


def test_random_features_approach_kernel_ridge_regression(rng):
    X = rng.standard_normal((40, 2))
    y, kernel = np.sin(2 * X[:, 0]), np.exp(-((X[:, None] - X) ** 2).sum(axis=2) / (2 * 0.7**2))
    system = np.block([[kernel + 40 * 0.02 / 2 * np.eye(40), np.ones((40, 1))], [np.ones(40), 0]])
    *dual, intercept = np.linalg.solve(system, np.r_[y, 0])
    first, again, other = (fit("squared", X, y, "l2", 0.02, model=fr.RandomFeatures(20_000, 0.7, s)) for s in (0, 0, 1))
    close(first.predict(X), kernel @ dual + intercept, 0.03)
    assert np.array_equal(first.coef, again.coef) and not np.array_equal(first.coef, other.coef)


@pytest.mark.parametrize(
    "loss, best",
    [
        ("squared", np.mean),
        ("absolute", np.median),
        (fr.losses.Quantile(0.8), lambda y: np.quantile(y, 0.8)),
        ("gamma", lambda y: np.log(y.mean())),
    ],
)
def test_constant_model(loss, best, rng):
    y = rng.exponential(size=101)
    for X in None, rng.standard_normal((101, 2)):
        f = fit(loss, X, y, model=fr.Constant())
        assert f.intercept == approx(best(y), rel=1e-5) and f.coef.shape == (0,)


def test_finite_model_is_minimised_exactly(rng):
    x, weight = rng.random(200), rng.random(200)
    y, cuts = np.where(x + 0.2 * rng.standard_normal(200) > 0.4, "yes", "no"), np.linspace(0, 1, 21)
    errors = [np.average((x > cut) != (y == "yes"), weights=weight) for cut in cuts]
    for rule in lambda cut: fr.Linear().at([1.0], -cut), lambda cut: lambda X: X[:, 0] - cut:
        f = fit("zero_one", x, y, model=fr.Finite(map(rule, cuts)), sample_weight=weight)
        assert (f.index, f.objective, f.gap, f.status) == (np.argmin(errors), approx(min(errors)), 0, "converged")
        assert f.predict([0.0, 1.0]).tolist() == ["no", "yes"]
        assert fr.empirical_risk("zero_one", f, x, y, sample_weight=weight).value == approx(min(errors))


def test_likelihood_over_a_finite_model():
    model = fr.Conditional(fr.Finite([fr.Constant().at(intercept=np.log(rate)) for rate in (1, 3, 9)]), "poisson")
    f = fr.Method(model, fr.MLE()).fit(np.zeros(3), [2, 3, 5])
    assert f.index == 1 and f.objective == approx(-stats.poisson(3).logpmf([2, 3, 5]).mean())


def likelihood(family, X, y, strategy="mle", **data):
    return fr.Method(fr.Conditional(fr.Constant() if X is None else fr.Linear(), family), strategy).fit(X, y, **data)


@pytest.mark.parametrize(
    "family, loss",
    [
        ("gaussian", "squared"),
        ("laplace", "absolute"),
        ("bernoulli", "logistic"),
        ("categorical", "softmax"),
        ("poisson", "poisson"),
        ("gamma", "gamma"),
    ],
)
def test_mle_is_erm(family, loss):
    X, y = problem(loss, 201, 3)
    f = likelihood(family, X, y)
    close(params(f), params(fit(loss, X, y)), 1e-6)
    close(f.objective, fr.empirical_risk("log", f, X, y).value, 1e-11)
    assert f.status == "converged" and f.history["objective"][-1] == f.objective == f.empirical_risk


def test_estimated_parameters(rng):
    y = rng.gamma(3, size=201)
    assert likelihood("gaussian", None, y).family.sd == approx(y.std(), rel=1e-10)
    assert likelihood("laplace", None, y).family.scale == approx(stats.laplace.fit(y)[1], rel=1e-6)
    assert likelihood("gamma", None, y).family.shape == approx(stats.gamma.fit(y, floc=0)[0], rel=1e-8)
    f = likelihood(families.StudentT(4, None), None, y)
    assert (f.intercept, f.family.scale) == approx(stats.t.fit(y, f0=4)[1:], rel=1e-3)


def test_student_t_ignores_outliers_and_claims_only_a_local_minimum(rng):
    x = rng.standard_normal(200)
    y = np.where(np.arange(200) < 20, 1e4, 2 * x + 0.1 * rng.standard_normal(200))
    f = likelihood(families.StudentT(3, 0.1), x, y)
    assert f.status == "stationary" and not f.certified and params(f) == approx([0, 2], abs=0.03)


@pytest.mark.parametrize("family", ["gaussian", "laplace", families.StudentT(3, None)])
def test_a_scale_that_collapses(family):
    with pytest.warns(fr.ConvergenceWarning, match="scale .* collapses"):
        assert likelihood(family, np.arange(9) / 7, 1 + 3 * np.arange(9) / 7).status == "no_minimizer"


def test_gaussian_prior_gives_the_posterior_mean(rng):
    (X, y), counts = problem("squared", 50, 3), rng.integers(0, 4, 50)
    A = with_ones(X)
    expected = np.linalg.solve(A.T * counts @ A / 2**2 + np.diag([0, 1, 1, 1]) / 0.3**2, A.T * counts @ y / 2**2)
    strategy = fr.MAP(priors.Gaussian(0.3))
    f = likelihood(families.Gaussian(2), X, y, strategy, sample_weight=fr.Counts(counts))
    close(params(f), expected, 1e-10)
    close(f.objective, fr.structural_risk(strategy, f, X, y, sample_weight=fr.Counts(counts)))


@pytest.mark.parametrize("prior, penalty, lam", [(priors.Gaussian(0.5), "l2", 0.04), (priors.Laplace(0.5), "l1", 0.02)])
def test_map_is_srm(prior, penalty, lam):
    X, y = problem("logistic", 100, 4)
    assert fr.MAP(prior).as_srm(100) == fr.SRM("log", penalty, lam)
    close(params(likelihood("bernoulli", X, y, fr.MAP(prior))), params(fit("logistic", X, y, penalty, lam)), 1e-10)


@pytest.mark.parametrize("heads", [0, 7, 10])
def test_beta_prior(heads):
    y, strategy = 1 * (np.arange(10) < heads), fr.MAP(priors.Beta(3, 2))
    f = likelihood("bernoulli", None, y, strategy)
    assert expit(f.intercept) == approx((heads + 2) / 13)
    assert f.objective == approx(fr.structural_risk(strategy, f, None, y))
