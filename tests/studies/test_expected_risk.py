"""Expected and excess risks against closed forms, mpmath, and large samples."""

from itertools import pairwise

import fastrisk as fr
import mpmath as mp
import numpy as np
import pytest
from fastrisk._fastrisk import CompiledLoss
from fastrisk._population import pointwise
from formulas import SCALAR_LOSSES, values
from pytest import approx
from scipy import integrate, special, stats

F, L = fr.families, fr.losses
COV = np.array([[1, 0.3], [0.3, 0.5]])


def joint(family, w, b=0.0, cov=None):
    return fr.Joint(fr.designs.Gaussian(len(w), cov), fr.Conditional(fr.Linear(), family).at(w, b))


def close(value, rel=1e-10):
    return approx(float(value), rel=rel, abs=0)


FAMILIES = [F.Gaussian(0.5), F.Laplace(0.5), F.StudentT(6, 0.5), F.Bernoulli(), F.Poisson(), F.Gamma(3)]


def takes(loss, family):
    if loss.link == "log":
        # Zero is in the domain if the formula has a value there.
        with np.errstate(all="ignore"):
            return family == F.Gamma(3) or (family == F.Poisson() and np.isfinite(values(loss, np.zeros(1), 0.0)[0]))
    return loss.link == "identity" or family == F.Bernoulli()


SCALAR_PAIRINGS = [(family, loss) for family in FAMILIES for loss in SCALAR_LOSSES if takes(loss, family)]
PAIRINGS = [*SCALAR_PAIRINGS, *((family, "log") for family in FAMILIES)]


@pytest.mark.parametrize("family, loss", [pair for pair in SCALAR_PAIRINGS if pair[1] != L.ZeroOne()], ids=repr)
def test_a_loss_needs_no_rule_of_its_own(family, loss, monkeypatch):
    """Under a new name, each loss is known only by its values and slopes."""
    new = type("_New", (type(loss),), {"name": f"new {loss.name}", "_kernel": lambda _: loss._kernel()})(**vars(loss))
    monkeypatch.setattr(
        pointwise, "CompiledLoss", lambda name, *parameters: CompiledLoss(name.removeprefix("new "), *parameters)
    )
    P, f = joint(family, [0.5], 0.2), fr.Conditional(fr.Linear(), family).at([0.2], -0.1)
    for risk in (fr.expected_risk, fr.excess_risk):
        known = risk(loss, f, P)
        assert risk(new, f, P).value == approx(known.value, rel=1e-9, abs=10 * known.stderr)


@pytest.mark.parametrize("family, loss", PAIRINGS, ids=repr)
def test_every_pairing_agrees_with_a_sample_and_with_monte_carlo(family, loss):
    P, f = joint(family, [0.5, -0.3], 0.2, COV), fr.Conditional(fr.Linear(), family).at([0.3, 0.2], -0.1)
    exact, sampled = fr.expected_risk(loss, f, P), fr.empirical_risk(loss, f, P.sample(400_000, seed=2))
    assert abs(exact.value - sampled.value) < 4 * np.hypot(sampled.stderr, exact.stderr)
    hidden = fr.Conditional(lambda X: f(X), family)
    for risk in (fr.expected_risk, fr.excess_risk):
        exact, random = risk(loss, f, P, draws=2000), risk(loss, hidden, P, draws=2000, seed=1)
        assert random.method == "monte_carlo" and 0 < random.stderr < 0.2 * random.value
        assert abs(exact.value - random.value) < 4 * np.hypot(random.stderr, exact.stderr)


@pytest.mark.parametrize("family, loss", PAIRINGS, ids=repr)
def test_excess_is_the_risk_above_the_best_score(family, loss):
    """At one fixed row, the best score is found by search over a risk that SciPy integrates."""
    from scipy.optimize import minimize_scalar

    P = fr.Joint(fr.designs.Fixed([[1.0]]), fr.Conditional(fr.Linear(), family).at([0.6]))
    law = {
        F.Gaussian: stats.norm(0.6, 0.5),
        F.Laplace: stats.laplace(0.6, 0.5),
        F.StudentT: stats.t(6, 0.6, 0.5),
        F.Bernoulli: stats.bernoulli(special.expit(0.6)),
        F.Poisson: stats.poisson(np.exp(0.6)),
        F.Gamma: stats.gamma(3, scale=np.exp(0.6) / 3),
    }[type(family)]

    def f(z):
        return (fr.Conditional(fr.Linear(), family) if loss == "log" else fr.Linear()).at([z])

    if hasattr(law.dist, "pmf"):
        y = np.arange(60.0 if family == F.Poisson() else 2.0)
        weights = law.pmf(y)
    else:
        # Panels that end at every kink of a score of 1.3.
        far = 0.6 + np.outer([-1, 1], 2.0 ** np.arange(-40, 12)).ravel()
        kinks = 1.3 + np.outer([-1, 0, 1], [1, *vars(L.as_loss(loss)).values()]).ravel()
        edges = np.unique(np.r_[far, 2.0 ** np.arange(-40, 0), 0, 0.6, kinks].clip(law.support()[0]))
        nodes, weights = np.polynomial.legendre.leggauss(30)
        y = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
        weights = (np.diff(edges)[:, None] * weights).ravel() * law.pdf(y)
    reference = fr.empirical_risk(loss, f(1.3), np.ones(len(y)), y, sample_weight=weights).value
    assert fr.expected_risk(loss, f(1.3), P).value == close(reference)
    least = minimize_scalar(lambda z: fr.expected_risk(loss, f(z), P).value, bounds=(-3, 3), options={"xatol": 1e-11})
    assert fr.excess_risk(loss, f(1.3), P).value == approx(reference - least.fun, abs=2e-8)


def plane_mean(function, w, v, splits):
    """E function(z, t) for t = w·x and z = v·x − 0.1 with standard x, by SciPy, split where z is at `splits`."""

    def inner(t):
        mean, sd = t * (w @ v) / (w @ w) - 0.1, np.sqrt(v @ v - (w @ v) ** 2 / (w @ w))
        edges = np.unique(np.clip([-12, *((np.array(splits) - mean) / sd), 12], -12, 12))
        pieces = pairwise(edges)
        return sum(
            integrate.quad(lambda e: function(mean + sd * e, t) * np.exp(-e * e / 2), *ends, epsabs=0, epsrel=1e-12)[0]
            for ends in pieces
        )

    def outer(x):
        return inner(np.linalg.norm(w) * x) * np.exp(-x * x / 2) / (2 * np.pi)

    return sum(integrate.quad(outer, *ends, epsabs=0, epsrel=1e-12)[0] for ends in [(-12, 0), (0, 12)])


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize(
    "loss, formula",
    [
        ("zero_one", lambda m: float(m < 0)),
        ("logistic", lambda m: np.logaddexp(0, -m)),
        ("hinge", lambda m: max(1 - m, 0)),
        ("squared_hinge", lambda m: max(1 - m, 0) ** 2),
    ],
)
def test_classification_risks_in_the_plane(loss, formula, size):
    w, v = size * np.array([1.0, 0.0]), size * np.array([0.7, 0.4])
    reference = plane_mean(
        lambda z, t: special.expit(t) * formula(z) + special.expit(-t) * formula(-z), w, v, [-1, 0, 1]
    )
    assert fr.expected_risk(loss, fr.Linear().at(v, -0.1), joint(F.Bernoulli(), w)).value == close(reference)


@pytest.mark.parametrize("step", [1e-3, 1e-9])
def test_tiny_excess_risks_keep_their_digits(step):
    """Against the leading term, whose relative error is the step's square here."""
    f, rel = fr.Linear().at([1.0, step]), max(10 * step**2, 1e-9)
    curvature = mp.quad(lambda x: mp.npdf(x) / (2 + 2 * mp.cosh(x)), [-12, 0, 12])
    for family, loss, factor in [
        (F.Bernoulli(), "logistic", curvature / 2),
        (F.Bernoulli(), "zero_one", stats.norm.pdf(0) / 4),
        (F.Gaussian(1), "squared", 1),
        (F.Gaussian(1), "absolute", stats.norm.pdf(0)),
        (F.StudentT(1), "absolute", 1 / np.pi),
        (F.StudentT(3), L.Huber(1), stats.t(3).cdf(1) - 0.5),
        (F.Poisson(), "poisson", np.exp(0.5) / 2),
        (F.Gamma(2), "gamma", 0.5),
    ]:
        assert fr.excess_risk(loss, f, joint(family, [1.0, 0.0])).value == close(factor * step**2, rel), (family, loss)
    student = fr.Conditional(fr.Linear(), F.StudentT(4)).at([1.0, step])
    assert fr.excess_risk("log", student, joint(F.StudentT(4), [1.0, 0.0])).value == close(5 / 14 * step**2, rel)


@pytest.mark.parametrize("error", [1e-3, 1, 1e4])
def test_location_closed_forms(error):
    f, spread = fr.Linear().at([1 + error], error / 2), np.hypot(error, 2)
    folded = stats.foldnorm(error / 2 / spread, scale=spread).mean()
    assert fr.expected_risk("absolute", f, joint(F.Gaussian(2), [1.0])).value == close(folded)
    laplace = mp.quad(
        lambda x: mp.npdf(x) * (abs(d := error * (x + 0.5)) + 2 * mp.exp(-abs(d) / 2)), [-12, -0.51, -0.5, -0.49, 12]
    )
    assert fr.expected_risk("absolute", f, joint(F.Laplace(2), [1.0])).value == close(laplace)


@pytest.mark.parametrize("df", [1.01, 1.5, 30])
def test_heavy_tails_are_integrated_to_their_end(df):
    P = joint(F.StudentT(df), [1.0])
    mean = 2 * np.sqrt(df) / ((df - 1) * special.beta(df / 2, 0.5))
    assert fr.expected_risk("absolute", fr.Linear().at([1.0]), P).value == close(mean)
    assert fr.expected_risk("log", P.truth, P).value == close(stats.t(df).entropy())


def test_infinite_risks():
    f = fr.Linear().at([0.5])
    assert fr.expected_risk(L.Huber(1), f, joint(F.StudentT(1), [1.0])).value == np.inf
    assert fr.excess_risk("squared", f, joint(F.StudentT(1.5), [1.0])).value == close(0.25)
    assert fr.expected_risk(L.Tweedie(3), f, joint(F.Gamma(0.5), [1.0])).value == np.inf
    counts = joint(F.Poisson(), [0.3])
    assert fr.expected_risk("poisson", fr.Polynomial(3).at([0.3, 0, 1e-4]), counts).value == np.inf
    assert fr.expected_risk("poisson", fr.Polynomial(2).at([0.3, 0.51]), counts).value == np.inf
    assert fr.expected_risk("poisson", lambda X: 0.6 * X[:, 0] ** 2, counts).value == np.inf
    mean = np.exp(0.045)
    finite = 1 / np.sqrt(1 - 0.8) - mean * (1 + 0.4 * 1.09 - 0.09)
    assert fr.excess_risk("poisson", fr.Polynomial(2).at([0, 0.4]), counts).value == close(finite)


def test_log_loss_counts_a_wrong_scale_or_family():
    P = joint(F.Gaussian(1), [1.0])
    wide = fr.Conditional(fr.Linear(), F.Gaussian(2)).at([1.5])
    assert fr.excess_risk("log", wide, P).value == close(np.log(2) + 1.25 / 8 - 0.5)
    laplace = fr.Conditional(fr.Linear(), F.Laplace(1)).at([1.0])
    assert fr.excess_risk("log", laplace, P).value == close(np.log(2) + np.sqrt(2 / np.pi) - stats.norm.entropy())


def test_one_column_models_with_their_own_kinks():
    P = fr.Joint(fr.designs.Uniform(1, -1, 2), fr.Conditional(lambda X: abs(X[:, 0] - 0.3), F.Gaussian(0.1)))
    risk = fr.excess_risk("squared", lambda X: 1.0 * (X[:, 0] > np.pi / 4), P)
    reference = mp.quad(lambda x: (abs(x - 0.3) - (x > mp.pi / 4)) ** 2 / 3, [-1, 0.3, mp.pi / 4, 2])
    assert (risk.method, risk.value) == ("quadrature", close(reference))
    P = fr.Joint(fr.designs.Gaussian(1, 4), fr.Conditional(lambda X: X[:, 0] ** 3 - 1, F.Bernoulli()))
    narrow = mp.quad(lambda x: mp.npdf(x, 0, 2) * mp.tanh((x**3 - 1) / 2), [1, 1 + 2.0**-12])
    assert fr.excess_risk("zero_one", fr.Linear().at([1.0], -1 - 2.0**-12), P).value == close(narrow)


def test_a_jump_is_found_wherever_it_lies():
    P = fr.Joint(fr.designs.Uniform(1), fr.Conditional(fr.Constant(), F.Gaussian(1)).at())
    for cut in [0.5 + 1e-5, 0.25 - 1e-7, 17 / 32 + 1e-6, *np.random.default_rng(0).random(20)]:
        assert fr.excess_risk("squared", lambda X, cut=cut: 1.0 * (X[:, 0] < cut), P).value == close(cut)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("loss", ["softmax", "zero_one", "log"])
def test_several_classes(loss, d):
    w, model = np.random.default_rng(0).normal(size=(2, d, 4)), fr.Conditional(fr.Linear(), F.Categorical())
    P, f = fr.Joint(fr.designs.Gaussian(d), model.at(w[0])), model.at(w[0] + 0.5 * w[1])
    risk, least = (fr.expected_risk(loss, each, P, draws=50_000) for each in (f, P.truth))
    sampled = fr.empirical_risk(loss, f, P.sample(300_000))
    assert abs(risk.value - sampled.value) < 4 * np.hypot(risk.stderr, sampled.stderr)
    assert fr.excess_risk(loss, f, P, draws=50_000).value == close(risk.value - least.value, 1e-9)


def test_intervals_cover_the_risk():
    P, f = joint(F.Bernoulli(), [1.0, -0.5]), fr.Linear().at([0.5, 0.1])
    truth = fr.expected_risk("logistic", f, P).value
    for estimate in [
        lambda seed: fr.empirical_risk("logistic", f, P.sample(300, seed)),
        lambda seed: fr.expected_risk("logistic", lambda X: f(X), P, draws=300, seed=seed),
    ]:
        lows, highs = np.array([estimate(seed).interval() for seed in range(1000)]).T
        assert np.mean((lows < truth) & (truth < highs)) == approx(0.95, abs=0.02)


def test_a_data_set_is_its_own_population():
    X, y = np.arange(10.0), np.arange(10.0) ** 2
    risk = fr.expected_risk("absolute", fr.Linear().at([3.0]), fr.Empirical(X, y))
    assert (risk.value, risk.stderr) == (close(np.mean(abs(y - 3 * X))), 0)
    with pytest.raises(ValueError, match="Bayes risk"):
        fr.excess_risk("absolute", fr.Linear().at([3.0]), fr.Empirical(X, y))


@pytest.mark.parametrize(
    "loss, family",
    [("logistic", F.Gaussian(1)), ("hinge", F.Poisson()), ("gamma", F.Poisson()), ("poisson", F.Laplace(1))],
)
def test_a_loss_must_fit_the_family(loss, family):
    with pytest.raises(ValueError, match="does not fit the family"):
        fr.expected_risk(loss, fr.Linear().at([1.0]), joint(family, [1.0]))
    with pytest.raises(ValueError, match="1 columns, but the hypothesis takes 2"):
        fr.expected_risk("squared", fr.Linear().at([1.0, 2.0]), joint(family, [1.0]))


class Own(L.Loss):
    """A built-in loss, written again in NumPy."""

    def __init__(self, name, link):
        self.which, self.link = name, link

    def value(self, y, z):
        if self.which == "huber":
            return np.where(abs(z - y) < 0.7, (z - y) ** 2 / 2, 0.7 * abs(z - y) - 0.245)
        return np.logaddexp(0, z) - y * z if self.which == "logistic" else special.xlogy(y, y) - y * z - y + np.exp(z)

    def derivative(self, y, z):
        if self.which == "huber":
            return (z - y).clip(-0.7, 0.7)
        return (special.expit(z) if self.which == "logistic" else np.exp(z)) - y


@pytest.mark.parametrize(
    "own, built_in, family",
    [
        (Own("huber", None), L.Huber(0.7), F.StudentT(3)),
        (Own("logistic", "logit"), "logistic", F.Bernoulli()),
        (Own("logistic", None), "logistic", F.Bernoulli()),
        (Own("poisson", "log"), "poisson", F.Poisson()),
        (Own("poisson", None), "poisson", F.Gamma(4)),
    ],
)
def test_a_users_loss_has_the_risks_and_the_studies_of_its_twin(own, built_in, family):
    P, f = joint(family, [0.5], 0.2), fr.Linear().at([0.5 + 1e-5], 0.2)
    for risk in (fr.expected_risk, fr.excess_risk):
        assert risk(own, f, P).value == close(risk(built_in, f, P).value, 1e-8)
    curves = [fr.studies.learning_curve(fr.Method(fr.Linear(), fr.ERM(loss)), P, [80], 3) for loss in (own, built_in)]
    assert curves[0]["excess_risk"] == approx(curves[1]["excess_risk"], rel=1e-4)
    gaps = [fr.studies.convergence(loss, f, P, [10, 100], 3)["gap"] for loss in (own, built_in)]
    assert gaps[0] == approx(gaps[1], abs=1e-9)
