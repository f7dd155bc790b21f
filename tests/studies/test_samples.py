"""Lazy samples against SciPy's distributions and against their own arrays."""

import pickle

import fastrisk as fr
import numpy as np
import pytest
import scipy.sparse
from pytest import approx
from scipy import special, stats

F = fr.families
COV = 0.5 ** np.abs(np.subtract.outer(range(3), range(3))) * np.outer([1, 1e3, 1e-3], [1, 1e3, 1e-3])


def constant(family, score):
    return fr.Joint(fr.designs.Uniform(1), fr.Conditional(fr.Constant(), family).at(intercept=score))


@pytest.mark.parametrize(
    "family, score, law",
    [
        (F.Gaussian(2), 1.0, stats.norm(1, 2)),
        (F.Laplace(0.5), -1.0, stats.laplace(-1, 0.5)),
        (F.StudentT(0.7), 0.0, stats.t(0.7)),
        (F.StudentT(2.5, 3), 1.0, stats.t(2.5, 1, 3)),
        (F.StudentT(1e9), 0.0, stats.norm()),
        (F.Gamma(0.3), 1.0, stats.gamma(0.3, scale=np.e / 0.3)),
        (F.Gamma(7), 0.0, stats.gamma(7, scale=1 / 7)),
        (F.Bernoulli(), -2.0, stats.bernoulli(special.expit(-2))),
        *[(F.Poisson(), np.log(mean), stats.poisson(mean)) for mean in (0.2, 15.9, 16.1, 300, 1e4, 1e9)],
    ],
    ids=lambda value: "law" if hasattr(value, "cdf") else repr(value),
)
def test_y_follows_its_family(family, score, law):
    y = constant(family, score).sample(400_000, seed=1).arrays()[1]
    edges = np.unique(law.ppf(np.r_[1e-4, 1e-3, np.linspace(0.01, 0.99, 50), 1 - 1e-3, 1 - 1e-4]))
    edges = edges[law.sf(edges) > 0]
    expected = len(y) * np.diff(np.r_[0, law.cdf(edges), 1])
    assert stats.chisquare(np.bincount(np.searchsorted(edges, y), minlength=len(expected)), expected).pvalue > 1e-3


def test_classes_follow_the_softmax():
    scores = np.array([0.0, 1.0, -1.0, 0.5])
    y = constant(F.Categorical(), scores).sample(200_000).arrays()[1]
    assert stats.chisquare(np.bincount(y.astype(int)), len(y) * special.softmax(scores)).pvalue > 1e-3


def test_inputs_have_their_covariance_and_are_independent_of_the_noise():
    P = fr.Joint(fr.designs.Gaussian(3, COV), fr.Conditional(fr.Linear(), F.Gaussian(1)).at([0, 0, 0]))
    X, y = P.sample(400_000).arrays()
    white = np.column_stack([np.linalg.solve(np.linalg.cholesky(COV), X.T).T, y])
    other = P.sample(400_000, replicate=1).arrays()[1]
    assert np.cov(np.column_stack([white, other, np.roll(y, 1)]).T) == approx(np.eye(6), abs=0.008)
    assert min(stats.kstest(column, "norm").pvalue for column in white.T) > 1e-3


def test_singular_covariance_and_uniform_ends():
    truth = fr.Conditional(fr.Constant(), F.Gaussian(1)).at()
    X = fr.Joint(fr.designs.Gaussian(3, [[1, 2, 0], [2, 4, 0], [0, 0, 0]]), truth).sample(10_000).arrays()[0]
    assert X[:, 1] == approx(2 * X[:, 0], abs=1e-12) and not X[:, 2].any() and X[:, 0].std() == approx(1, abs=0.03)
    X = fr.Joint(fr.designs.Uniform(3, [0, -5, 1], 2), truth).sample(50_000).arrays()[0]
    assert min(stats.kstest(x, "uniform", (low, 2 - low)).pvalue for x, low in zip(X.T, [0, -5, 1], strict=True)) > 1e-3


def wave(X):
    return np.sin(X[:, 0])


GRID = np.arange(21.0).reshape(7, 3) / 10
POPULATIONS = [
    fr.Joint(fr.designs.Gaussian(3, COV), fr.Conditional(fr.Linear(), F.StudentT(5)).at([1, 1e-3, 1e3], 2)),
    fr.Joint(fr.designs.Uniform(3), fr.Conditional(fr.Polynomial(2), F.Gamma(2)).at(np.linspace(-1, 1, 9))),
    fr.Joint(fr.designs.Gaussian(3), fr.Conditional(wave, F.Poisson())),
    fr.Joint(fr.designs.Fixed(GRID), fr.Conditional(wave, F.Laplace(1))),
    fr.Empirical(np.random.default_rng(0).normal(size=(50, 3)), np.arange(50.0)),
    fr.Empirical(scipy.sparse.random(50, 3, 0.5, "csc", random_state=0), np.arange(50.0)),
]


@pytest.mark.parametrize("P", POPULATIONS, ids=range(len(POPULATIONS)))
def test_a_sample_is_its_arrays_in_every_call(P):
    sample, f = pickle.loads(pickle.dumps(P.sample(40_001, seed=3))), fr.Linear().at([0.1, 0.2, 0.3])
    X, y = sample.arrays()
    dense = X.toarray() if scipy.sparse.issparse(X) else X
    for n in (1, 9, 513):
        head, targets = P.sample(n, seed=3).arrays()
        assert np.array_equal(targets, y[:n]) and (head != X[:n]).sum() == 0
    assert fr.empirical_risk("squared", f, sample).value == approx(np.mean((y - dense @ f.coef) ** 2), rel=1e-12)
    assert fr.risk_gradient("absolute", f, sample).coef == approx(fr.risk_gradient("absolute", f, X, y).coef, rel=1e-9)
    by_callable = fr.empirical_risk("squared", lambda X: X @ f.coef, sample)
    assert by_callable.value == approx(fr.empirical_risk("squared", f, sample).value, rel=1e-12)
    for algorithm in ("auto", fr.algorithms.SGD(epochs=1)):
        method = fr.Method(fr.Linear(), fr.ERM(fr.losses.Huber(1)), algorithm)
        assert method.fit(sample).objective == approx(
            method.fit(X, y).objective, rel=1e-9 if algorithm == "auto" else 0.01
        )


def test_fixed_rows_repeat_and_resampled_rows_are_uniform():
    assert np.array_equal(POPULATIONS[3].sample(16).arrays()[0], GRID[np.arange(16) % 7])
    y = POPULATIONS[4].sample(100_000).arrays()[1]
    assert stats.chisquare(np.bincount(y.astype(int))).pvalue > 1e-3


def test_text_labels_are_fitted_and_scored():
    X = np.random.default_rng(0).normal(size=(200, 2))
    sample = fr.Empirical(X, np.where(X[:, 0] + np.roll(X[:, 1], 1) > 0, "yes", "no")).sample(500)
    method = fr.Method(fr.Linear(), fr.ERM("logistic"))
    fit = method.fit(sample)
    assert fit.classes.tolist() == ["no", "yes"] and fit.coef == approx(method.fit(*sample.arrays()).coef)


def test_threads_do_not_change_a_sample():
    def risk(threads):
        fr.set_threads(threads)
        return fr.empirical_risk("absolute", fr.Linear().at([1, 0, 0]), POPULATIONS[0].sample(300_000))

    try:
        assert risk(1) == risk(3)
    finally:
        fr.set_threads(None)


def test_an_error_in_the_truth_reaches_the_caller():
    def truth(X):
        return X[:, 0] if len(X) < 100 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        fr.Joint(fr.designs.Gaussian(1), fr.Conditional(truth, F.Gaussian(1))).sample(1000).arrays()


LINE = fr.Conditional(fr.Linear(), F.Gaussian(1)).at([1.0, 1.0])
PLANE = fr.Joint(fr.designs.Gaussian(2), LINE)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fr.designs.Gaussian(2, [[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: fr.designs.Gaussian(2, [[1e-20, 2e-20], [2e-20, 1e-20]]), "positive semi-definite"),
        (lambda: fr.designs.Gaussian(2, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: fr.designs.Gaussian(3, np.eye(2)), "shape"),
        (lambda: fr.designs.Gaussian(2, [1, np.nan]), "NaN"),
        (lambda: fr.designs.Gaussian(0), "d must"),
        (lambda: fr.designs.Uniform(2, 1, 1), "low must be below"),
        (lambda: fr.designs.Fixed(np.empty((0, 2))), "empty"),
        (lambda: fr.Joint(fr.designs.Gaussian(3), LINE), "3 columns, but the truth takes 2"),
        (lambda: fr.Joint(fr.designs.Gaussian(2), fr.Linear().at([1, 1])), "needs a family"),
        (lambda: fr.Joint(fr.designs.Gaussian(1), fr.Conditional(wave, F.Gaussian())), "lacks sd"),
        (lambda: fr.Joint(fr.designs.Gaussian(1), fr.Conditional(wave, F.Categorical())), "each class"),
        (lambda: fr.Empirical([[1.0], [np.nan]], [1, 2]), "NaN at row 1"),
        (lambda: fr.Empirical([[1.0], [2.0]], [1, 2, 3]), "rows"),
        (lambda: PLANE.sample(1e15).arrays(), "too large for memory"),
        (lambda: PLANE.sample(2.5), "whole number"),
        (lambda: fr.Method(fr.Linear(), fr.ERM("logistic")).fit(PLANE.sample(10)), "needs classes"),
        (lambda: constant(F.Poisson(), 800.0).sample(3).arrays(), "overflows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("names", [["a", "b", "c"], [2, 5, 8]])
def test_a_lazy_sample_is_read_through_the_classes_of_the_fit(names):
    X, noise = np.random.default_rng(0).standard_normal((2, 200))
    y = np.take(names, np.digitize(X + noise, [-1, 1]))
    method = fr.Method(fr.Linear(), fr.ERM("softmax"))
    fit = method.fit(whole := fr.Empirical(X, y).sample(500))
    assert fit.classes.tolist() == names
    np.testing.assert_allclose(fit.coef, method.fit(*whole.arrays()).coef, atol=1e-6)
    part = fr.Empirical(X[y != names[0]], y[y != names[0]]).sample(500)
    assert fr.empirical_risk("zero_one", fit, part).value == fr.empirical_risk("zero_one", fit, *part.arrays()).value


def test_text_in_a_lazy_sample_is_no_regression_target():
    with pytest.raises(TypeError, match="not text"):
        fr.Method(fr.Linear(), fr.ERM("squared")).fit(fr.Empirical([1.0, 2, 3], ["a", "b", "a"]).sample(9))


def test_variances_give_the_rows_of_their_diagonal_matrix_at_any_width():
    def world(d, cov):
        return fr.Joint(
            fr.designs.Gaussian(d, cov), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at(np.ones(d))
        )

    variances = np.array([4.0, 9.0, 0.25])
    rows, expected = (np.column_stack(world(3, cov).sample(50).arrays()) for cov in (variances, np.diag(variances)))
    assert rows == pytest.approx(expected, abs=1e-14)
    d = 200_000
    wide = world(d, 0.5 ** np.arange(d))
    assert fr.excess_risk("squared", fr.Linear().at(np.zeros(d)), wide).value == pytest.approx(2, rel=1e-14)
