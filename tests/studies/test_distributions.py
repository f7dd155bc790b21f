"""Mixtures, samplers, heavy inputs, thresholds, uneven noise and networks, against formulas and plain simulation."""

import pickle

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies
from pytest import approx
from scipy import integrate, special, stats

F, D = fr.families, fr.designs
LINE = fr.Linear()
OLS = fr.Method(LINE, fr.ERM("squared"))


def joint(family, w=(1.0, -0.5), design=None):
    return fr.Joint(design or D.Gaussian(len(w)), fr.Conditional(LINE, family).at(w, 0.2))


def spread(X):
    return abs(X[:, 0]) + 0.1


def laplace_rows(rng, n):
    X = rng.standard_normal((n, 2))
    return X, X.sum(axis=1) + rng.laplace(size=n)


def signed_rows(rng, n):
    X = rng.standard_normal((n, 2))
    return X, np.sign(X[:, 0] + rng.logistic(size=n))


def network(activation, family, seed, hidden=3):
    rng = np.random.default_rng(seed)
    model = fr.Conditional(fr.Network(hidden, activation, bias=False), family)
    return model.at(weights=rng.standard_normal((2, hidden)), output=rng.standard_normal(hidden))


MIXTURE = fr.Mixture([[-1.0, 0.5], [1, 1]], cov=[[2, 0.5], [0.5, 1]], weights=[1, 3])
PLANE = LINE.at([0.7, 0.3], -0.1)
GENERATED = fr.Generated(laplace_rows, bayes=LINE.at([1.0, 1.0]))
CASES = {
    **{f"mixture, {loss}": (MIXTURE, loss, PLANE) for loss in ("zero_one", "logistic", "hinge", "squared")},
    "mixture on a line": (fr.Mixture([-1, 2], cov=[3.0]), "zero_one", lambda X: X[:, 0] ** 2 - 1),
    "three classes": (fr.Mixture(np.eye(3)[:, :2]), "zero_one", LINE.at([[1.0, 0, -1], [0, 1, 0]])),
    **{
        f"flips of {flip}, {loss}": (joint(F.Threshold(flip)), loss, PLANE)
        for flip in (0, 0.2)
        for loss in ("zero_one", "logistic", "exponential", "squared_hinge")
    },
    "flips, log": (joint(F.Threshold(0.7)), "log", fr.Conditional(LINE, "bernoulli").at([0.7, 0.3])),
    **{
        f"{name}, {loss}": (joint(F.Gaussian(sd)), loss, PLANE)
        for name, sd in [("no noise", 0), ("uneven noise", spread)]
        for loss in ("squared", fr.losses.Quantile(0.8), fr.losses.Huber(0.5))
    },
    "no noise, log": (joint(F.Gaussian(0)), "log", fr.Conditional(LINE, F.Gaussian(2)).at([0.7, 0.3])),
    "uneven noise, log": (joint(F.Gaussian(spread)), "log", fr.Conditional(LINE, F.Gaussian(2)).at([0.7, 0.3])),
    "uneven noise on a line": (joint(F.Gaussian(spread), [1.0]), "absolute", LINE.at([0.5])),
    "uneven noise, fixed": (joint(F.Gaussian(spread), design=D.Fixed([[1, 2], [-3, 0]])), "squared", PLANE),
    "uniform": (joint(F.Laplace(1), design=D.Uniform(2, [1, -3], [2, 0])), "squared", PLANE),
    "student": (joint(F.Gaussian(1), design=D.StudentT(2, 6)), "squared", PLANE),
    "student on a line": (joint(F.Bernoulli(), [1.0], D.StudentT(1, 3)), "logistic", LINE.at([0.5])),
    **{
        name: (fr.Joint(D.Gaussian(2, [[2, 1], [1, 1]]), network(name, F.Gaussian(1), 0)), "squared", student)
        for name in ("relu", "erf", "tanh")
        for student in [network(name, F.Gaussian(1), 1, hidden=2)]
    },
}


@pytest.mark.parametrize("P, loss, f", CASES.values(), ids=CASES)
def test_an_expected_risk_is_the_mean_loss_of_a_sample(P, loss, f):
    expected, sampled = fr.expected_risk(loss, f, P, draws=2000), fr.empirical_risk(loss, f, P.sample(200_000))
    assert expected.value == approx(sampled.value, abs=4 * np.hypot(expected.stderr, sampled.stderr))


@pytest.mark.parametrize("P", [CASES[name][0] for name in ("three classes", "uneven noise, squared", "student", "erf")])
def test_a_shorter_sample_is_a_prefix(P):
    short, long = (np.column_stack(pickle.loads(pickle.dumps(P)).sample(n, 3).arrays()) for n in (37, 3000))
    assert np.array_equal(short, long[:37])


def test_a_mixture_has_its_classes_and_an_exact_error_rate():
    X, y = MIXTURE.sample(100_000).arrays()
    assert y.mean() == approx(0.75, abs=0.006)
    means, cov = np.array([[-1.0, 0.5], [1, 1]]), np.array([[2, 0.5], [0.5, 1]])
    for k in (0, 1):
        assert X[y == k].mean(axis=0) == approx(means[k], abs=0.04) and np.cov(X[y == k].T) == approx(cov, abs=0.07)
    margins = PLANE(means) / np.sqrt(PLANE.coef @ cov @ PLANE.coef)
    wrong = 0.25 * stats.norm.cdf(margins[0]) + 0.75 * stats.norm.cdf(-margins[1])
    assert fr.expected_risk("zero_one", PLANE, MIXTURE).value == approx(wrong, rel=1e-9)
    far = fr.Mixture([[-8.0, 0, 1], [8, 0, 1]], cov=[1, 1, 0])
    assert fr.expected_risk("zero_one", far.truth, far).value == approx(stats.norm.cdf(-8), rel=1e-8)


def test_student_columns_are_independent_and_their_tails_make_risks_infinite():
    X, _ = joint(F.Gaussian(1), [1.0] * 3, D.StudentT(3, 2.5)).sample(20_000).arrays()
    assert all(stats.kstest(column, "t", (2.5,)).pvalue > 1e-3 for column in X.T)
    assert abs(stats.spearmanr(abs(X)).statistic - np.eye(3)).max() < 0.03
    for df, loss, is_finite in [(2, "squared", False), (1, "absolute", False), (1.5, "absolute", True)]:
        P = joint(F.Gaussian(1), design=D.StudentT(2, df))
        assert np.isfinite(fr.excess_risk(loss, PLANE, P, draws=100).value) == is_finite
        assert fr.excess_risk(loss, P.truth, P, draws=100).value == 0
    assert fr.expected_risk("exponential", PLANE, joint(F.Bernoulli(), design=D.StudentT(2, 30))).value == np.inf


def test_excess_risks_without_noise_and_with_uneven_noise():
    off = LINE.at([2.0, -0.5], 0.2)
    assert fr.excess_risk("absolute", off, joint(F.Gaussian(0))).value == approx(np.sqrt(2 / np.pi), rel=1e-10)
    P = joint(F.Gaussian(spread), [1.0])
    assert fr.excess_risk("squared", LINE.at([3.0], 0.2), P).value == approx(4, rel=1e-12)
    # The 80% quantile is not the truth's score, whose loss is 0.4 sd where the least is the density at the quantile.
    mean_spread = np.sqrt(2 / np.pi) + 0.1
    regret = mean_spread * (stats.norm.pdf(0) - stats.norm.pdf(stats.norm.ppf(0.8)))
    assert fr.excess_risk(fr.losses.Quantile(0.8), P.truth, P).value == approx(regret, rel=1e-6)


@pytest.mark.parametrize("name, unit", [("relu", lambda z: max(z, 0)), ("erf", lambda z: special.erf(z / 2**0.5))])
def test_the_squared_risk_of_a_network_is_exact(name, unit):
    model = fr.Conditional(fr.Network(2, name, bias=False), F.Gaussian(0))
    teacher, student = (
        model.at(weights=[[1, 0], [0, 0]], output=[1, 5]),
        model.at(weights=[[2, -1], [0, 0]], output=[1, 3]),
    )
    halves = [(-20, 0), (0, 20)]
    square = lambda x: (unit(2 * x) + 3 * unit(-x) - unit(x)) ** 2 * stats.norm.pdf(x, scale=2)  # noqa: E731
    risk = fr.excess_risk("squared", student, fr.Joint(D.Gaussian(2, [4, 1]), teacher))
    assert (risk.method, risk.value) == ("closed_form", approx(sum(integrate.quad(square, *h)[0] for h in halves)))


def test_a_sampler_gives_lazy_samples_and_risks_with_their_errors():
    X, y = GENERATED.sample(5000, 1).arrays()
    assert np.array_equal(X[:200], GENERATED.sample(200, 1).arrays()[0]) and len(np.unique(y)) == 5000
    assert not np.isin(y, GENERATED.sample(5000, 1, replicate=1).arrays()[1]).any()
    for method in (OLS, fr.Method(LINE, fr.ERM("squared"), fr.algorithms.SGD(8, 0.01, 2, tol=0))):
        assert method.fit(GENERATED.sample(5000, 1)).coef == approx(method.fit(X, y).coef, rel=1e-9)
    error = 0.3**2 + 0.7**2 + 0.1**2
    for risk, value in [(fr.excess_risk, error), (fr.expected_risk, error + 2)]:
        found = risk("squared", PLANE, GENERATED, draws=100_000)
        assert found.method == "monte_carlo" and abs(found.value - value) < 4 * found.stderr < 0.1


def test_every_study_takes_a_sampler():
    gaps = studies.convergence("squared", PLANE, GENERATED, [300], 2, draws=1000)
    assert gaps["empirical_risk"][1, 0] == approx(
        fr.empirical_risk("squared", PLANE, GENERATED.sample(300, replicate=1)).value
    )
    parts = studies.complexity([OLS], GENERATED, 40, 100, draws=20_000).bias_variance()
    assert parts["variance"][0] == approx(2 * (1 / 40 + 41 / 40 * 2 / 36), rel=0.3)
    P, logistic = fr.Generated(signed_rows), fr.Method(LINE, fr.ERM("logistic"))
    study = studies.learning_curve(logistic, P, [3000], 3, loss="zero_one")
    bayes = 2 * integrate.quad(lambda x: special.expit(-x) * stats.norm.pdf(x), 0, 20)[0]
    assert np.isnan(study["excess_risk"]).all() and study["expected_risk"] == approx(bayes, abs=0.012)
    assert "expected_risk over 3" in repr(study) and "no bayes" in repr(study)


def test_a_sampler_may_have_constant_and_rare_columns():
    def sampler(rng, n):
        return rng.random((n, 60)) < np.linspace(0, 1, 60) ** 4, np.ones(n)

    X, _ = fr.Generated(sampler).sample(300).arrays()
    assert X.flags.writeable and not X[:, 0].any() and X[:, -1].all()


def late(fault):
    """A sampler that goes wrong only in a long sample."""
    return fr.Generated(lambda rng, n: fault(*laplace_rows(rng, n)) if n > 200 else laplace_rows(rng, n)).sample(999)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fr.Generated(3), "sampler must be a function"),
        (lambda: fr.Generated(lambda rng, n: np.ones((n, 2))), r"sampler must return \(X, y\)"),
        (lambda: fr.Generated(lambda _, n: laplace_rows(np.random.default_rng(), n)), "other rows for the same rng"),
        (lambda: fr.Generated(lambda _, n: laplace_rows(np.random.default_rng(0), n)), "same for every rng"),
        (lambda: fr.Generated(lambda rng, n: (rng.random(n), np.arange(n) > n / 5)), "sampler's y follows an order"),
        (lambda: fr.Generated(lambda rng, n: (rng.random(n), np.arange(n) % 2)), "sampler's y follows an order"),
        (lambda: fr.Generated(lambda rng, n: (np.sort(rng.random(n)), rng.random(n))), "column 0 .* follows an order"),
        (lambda: fr.Joint(D.Gaussian(2), fr.Conditional(lambda X: np.exp(X, out=X)[:, 0], "poisson")), "read-only"),
        (lambda: fr.excess_risk("squared", lambda X: np.exp(X, out=X)[:, 0], GENERATED, draws=9), "read-only"),
        (lambda: OLS.fit(late(lambda X, y: (X[:, :1], y))), r"sampler's X has shape \(256, 1\)"),
        (lambda: OLS.fit(late(lambda X, y: (X, y[1:]))), "sampler's y"),
        (lambda: OLS.fit(late(lambda X, y: (X, y * np.nan))), "sampler's y has NaN"),
        (lambda: fr.Generated(laplace_rows, bayes=LINE.at([1.0])), "bayes takes 1"),
        (lambda: fr.excess_risk("squared", PLANE, fr.Generated(laplace_rows)), "bayes="),
        (lambda: fr.Method(LINE, fr.ERM("hinge")).fit(GENERATED.sample(9)), "classes 0 to K - 1"),
        (lambda: fr.Mixture([[1.0, 2.0]]), "at least two classes"),
        (lambda: fr.Mixture([0, np.nan]), "means has NaN"),
        (lambda: fr.Mixture([0, 1], weights=[1, 0]), "weights must be 2 positive"),
        (lambda: fr.Mixture(np.eye(2), cov=np.ones((2, 2))), "no variance"),
        (lambda: D.StudentT(2, 0), "df must be"),
        (lambda: F.Threshold(1.5), "flip must be"),
        (lambda: F.Gaussian(-1), "sd must be"),
        (lambda: joint(F.Gaussian(lambda X: X[:, 0])), "function sd has -"),
        (lambda: joint(F.Gaussian(abs)), "function sd must have one value a row"),
        (lambda: fr.Method(fr.Conditional(LINE, F.Gaussian(0)), fr.MLE()), "only as the family of a truth"),
        (lambda: fr.expected_risk("log", (P := joint(F.Threshold())).truth, P), "only as the family of a truth"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_an_exception_in_a_sampler_arrives_intact():
    with pytest.raises(ZeroDivisionError):
        studies.learning_curve(OLS, late(lambda X, y: 1 / 0).P, [999], 2)


@pytest.mark.parametrize("angle", [1e-12, 1e-4, 1.0, 3.1])
def test_the_error_rate_of_a_turned_boundary_is_its_angle(angle):
    truth = fr.Conditional(LINE, F.Threshold(0.1)).at([1.0, 0.0])
    risk = fr.excess_risk("zero_one", LINE.at([np.cos(angle), np.sin(angle)]), fr.Joint(D.Gaussian(2), truth))
    assert risk.value == approx(0.8 * angle / np.pi, rel=1e-10, abs=0)


@pytest.mark.parametrize("family", [F.Bernoulli(), F.Threshold(0.2), F.Threshold(0.9)])
@pytest.mark.parametrize("truth", [(0.0, 0.0), (0.0, -1.0), (2.0, 0.3), (40.0, -300.0)])
def test_the_quick_error_rate_equals_that_of_a_callable(family, truth):
    P = fr.Joint(D.Gaussian(1), fr.Conditional(LINE, family).at([truth[0]], truth[1]))
    for f in (LINE.at([0.0]), LINE.at([-1.0], 0.5), LINE.at([1.0], -7.0), LINE.at([0.0], -1.0)):
        assert fr.excess_risk("zero_one", f, P).value == approx(
            fr.excess_risk("zero_one", f.decision, P).value, 1e-9, 0
        )
