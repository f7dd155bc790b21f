"""Integrals whose mass lies far out or diverges, and kinks that no list names."""

from math import exp, inf, log, sqrt

import fastrisk as fr
import mpmath as mp
import numpy as np
import pytest
from fastrisk.families import Gamma, Gaussian, Laplace, Poisson, StudentT
from pytest import approx
from scipy import integrate, special, stats

LINE = fr.Linear()


class Own(fr.losses.Loss):
    def __init__(self, value, derivative, link=None):
        self.value, self.derivative, self.link = value, derivative, link


def linex(a):
    return Own(lambda y, z: np.expm1(a * (y - z)) - a * (y - z), lambda y, z: -a * np.expm1(a * (y - z)))


def huber(delta):
    def value(y, z):
        return np.where(abs(z - y) < delta, (z - y) ** 2 / 2, delta * (abs(z - y) - delta / 2))

    return Own(value, lambda y, z: (z - y).clip(-delta, delta))


TILT = Own(lambda y, z: np.exp(-y * z), lambda y, z: -y * np.exp(-y * z))
RELATIVE = Own(lambda y, z: (z - y) ** 2 / y, lambda y, z: 2 * (z - y) / y)
DOUBLED = Own(lambda y, z: (y - 2 * z) ** 2, lambda y, z: 4 * (2 * z - y))
LOG_SQUARE = Own(lambda y, z: (np.log(y) - z) ** 2, lambda y, z: 2 * (z - np.log(y)), "log")


def at_one_row(loss, z, family, t=0.0, risk=fr.expected_risk):
    return risk(loss, LINE.at([z]), fr.Joint(fr.designs.Fixed([1.0]), fr.Conditional(LINE, family).at([t]))).value


def normal(family, coef, model=LINE):
    return fr.Joint(fr.designs.Gaussian(len(coef) if model == LINE else 1), fr.Conditional(model, family).at(coef))


@pytest.mark.parametrize("shape", [0.05, 1, 3])
@pytest.mark.parametrize("share", [0.1, 0.9, 1, 1.1, 3])
def test_an_exponential_loss_under_gamma_noise(shape, share):
    a = share * shape
    risk, least = ((1 - share) ** -shape * exp(-a) - 1, -shape * log(1 - share) - a) if share < 1 else (inf, 0)
    assert at_one_row(linex(a), 1, Gamma(shape)) == approx(risk, rel=1e-9)
    assert at_one_row(linex(a), 1, Gamma(shape), risk=fr.excess_risk) == approx(risk - least, rel=1e-9)


@pytest.mark.parametrize(
    "loss, z, family, t, risk",
    [
        (linex(1), 100, Gamma(2), 1, inf),
        (linex(1), 100, Poisson(), log(100), exp(100 * (np.e - 2)) - 1),
        (linex(1), -60, Gaussian(1), 0, exp(60.5) - 61),
        (Own(lambda y, z: np.exp(y - z), lambda y, z: -np.exp(y - z)), 1, Gaussian(1), 0, exp(-0.5)),
        (TILT, 12, Gaussian(1), 0, exp(72)),
        (TILT, 0.99, Laplace(1), 0, 1 / (1 - 0.99**2)),
        (TILT, 1, Laplace(1), 0, inf),
        (TILT, 0.01, StudentT(5), 0, inf),
        (RELATIVE, 2, Gamma(0.5), 0, inf),
        (RELATIVE, 2, Gamma(1), 0, inf),
        (RELATIVE, 2, Gamma(1.02), 0, 201),
        (DOUBLED, 1, StudentT(2), 0, inf),
        (DOUBLED, 1, StudentT(2.05), 0, 45),
        (LOG_SQUARE, 0, Gamma(0.05), 0, special.polygamma(1, 0.05) + (special.digamma(0.05) - log(0.05)) ** 2),
        (huber(1000), 1010, Gaussian(1), 0, 510_000),
    ],
)
def test_far_mass_is_counted(loss, z, family, t, risk):
    assert at_one_row(loss, z, family, t) == approx(risk, rel=1e-10)


def test_a_tail_that_cannot_be_followed_is_refused():
    with pytest.raises(ValueError, match="too nearly infinite"):
        at_one_row(linex(2.97), 1, Gamma(3))


@pytest.mark.parametrize("risk", [fr.expected_risk, fr.excess_risk])
def test_some_inputs_have_an_infinite_risk(risk):
    for P in [normal(family, coef) for family in (Gamma(3), Poisson()) for coef in ([0.5], [0.5, 0.2])]:
        assert risk(linex(1e-3), LINE.at(np.full(P.design.d, 0.3), 1), P).value == inf
    P = fr.Joint(fr.designs.Uniform(1, 0, 2), normal(Gamma(3), [1.0]).truth)
    assert risk(linex(1), LINE.at([1]), P).value == inf
    assert risk("squared", LINE.at([1]), normal(Poisson(), [0.3, 0, 1e-4], fr.Polynomial(3))).value == inf
    assert risk("poisson", lambda X: X[:, 0] ** 2 / 2, normal(Poisson(), [0.3])).value == inf


def test_a_high_power_of_a_mild_polynomial_is_finite():
    P, f = normal(Gamma(3), [0, -0.05], fr.Polynomial(2)), fr.Polynomial(2).at([0, 0.03])
    # The regret is μ³/6 − μ·m²/2 + m³/3 for the means μ and m, and E exp(c·x²) is 1/√(1 − 2c).
    regret = 1 / (6 * sqrt(1.3)) - 1 / (2 * sqrt(0.98)) + 1 / (3 * sqrt(0.82))
    assert fr.excess_risk(fr.losses.Tweedie(-1), f, P).value == approx(regret, rel=1e-10)


def test_a_callable_may_cancel_a_steep_truth():
    P = normal(Gamma(2), [0, 0.6], fr.Polynomial(2))
    assert fr.excess_risk("gamma", lambda X: 0.6 * X[:, 0] ** 2 + 1, P).value == approx(exp(-1), rel=1e-10)


@pytest.mark.parametrize("a", [0.4, 0.5, 0.6])
def test_steep_losses_of_a_normal_error(a):
    loss = Own(lambda y, z: np.exp(a * (y - z) ** 2), lambda y, z: 2 * a * (z - y) * np.exp(a * (y - z) ** 2))
    risk = fr.expected_risk(loss, LINE.at([0.6]), normal(Gaussian(0.8), [0.0])).value
    assert risk == approx(1 / sqrt(1 - 2 * a) if a < 0.5 else inf, rel=1e-10)
    risk = fr.expected_risk(linex(1), LINE.at([10 * a]), normal(Gaussian(1), [0.0])).value
    assert risk == approx(exp(0.5 + 50 * a * a) - 1, rel=1e-10)


def test_a_formula_that_overflows_far_out_has_its_finite_risk():
    loss = Own(lambda y, z: np.log(np.cosh(y - z)), lambda y, z: np.tanh(z - y))
    risk = mp.quad(lambda y: mp.log(mp.cosh(y - 9)) * y * mp.exp(-y / 5) / 25, [0, 5, 9, 13, 30, 100, 500])
    assert at_one_row(loss, 9, Gamma(2), log(10)) == approx(float(risk), rel=1e-10)
    assert fr.expected_risk(loss, LINE.at([0.1], 1), normal(Gamma(2), [0.1])).value < 1


@pytest.mark.parametrize("place", [0, 0.3])
@pytest.mark.parametrize("power", [0.25, 0.5, 1])
def test_poles(place, power):
    P = fr.Joint(fr.designs.Uniform(1), fr.Conditional(fr.Constant(), Gaussian(1)).at())
    risk = fr.excess_risk("squared", lambda X: (abs(X[:, 0] - place) + 1e-150) ** -power, P).value
    assert risk == approx(2 * (sqrt(place) + sqrt(1 - place)) if power < 0.5 else inf, rel=1e-6)


@mp.workdps(60)
def huber_of_gamma(shape, mean, z):
    shape, unit, z = mp.mpf(shape), mp.mpf(mean) / shape, mp.mpf(z)

    def moments(*ends):
        ends = [max(end, 0) / unit for end in ends]
        return [unit**j * mp.gammainc(shape + j, *ends) / mp.gamma(shape) if ends[1] else 0 for j in range(3)]

    below, within, above = moments(0, z - 1), moments(z - 1, z + 1), moments(z + 1, mp.inf)
    linear = (z - 0.5) * below[0] - below[1] + above[1] - (z + 0.5) * above[0]
    return float(linear + (within[2] - 2 * z * within[1] + z * z * within[0]) / 2)


@pytest.mark.parametrize("shape", [0.1, 1, 30])
@pytest.mark.parametrize("mean", [1e-6, 0.5, 30, 1e7])
def test_huber_under_gamma_noise(shape, mean):
    for z in (-2, 0.5, 3, 150, 1.01 * mean):
        for loss in (fr.losses.Huber(1), huber(1)):
            found = at_one_row(loss, z, Gamma(shape), log(mean))
            assert found == approx(huber_of_gamma(shape, mean, z), rel=1e-10, abs=0), (z, loss)


def test_a_small_regret_across_the_jumps_of_counts():
    y = np.arange(20_000)
    regret = np.average(abs(y - 10_001.2) - abs(y - 10_000), weights=stats.poisson(10_000.3).pmf(y))
    assert at_one_row("absolute", 10_001.2, Poisson(), log(10_000.3), fr.excess_risk) == approx(regret, rel=1e-9)


@pytest.mark.parametrize("shape", [0.5, 1000])
def test_the_plane_has_the_bends_of_gamma_noise(shape):
    """The hypothesis reads only the column that the truth ignores, so y is a plain gamma variate."""
    law, P = stats.gamma(shape, scale=1 / shape), normal(Gamma(shape), [0.0, 0.0])
    edges = [0, *law.ppf([1e-9, 0.01, 0.5, 0.99]), law.isf(1e-18)]

    def integrand(y):
        return mp.mpf(stats.foldnorm(abs(float(y) - 1.2) / 0.6, scale=0.6).mean() * law.pdf(float(y)))

    risk = mp.quad(integrand, edges, maxdegree=4)
    assert fr.expected_risk("absolute", LINE.at([0, 0.6], 1.2), P).value == approx(float(risk), rel=1e-10)


@pytest.mark.parametrize("coef", [[19.5, 0], [-30, 0], [37, 0], [0, 25], [20, 20], [3, -36]])
def test_a_huge_exponential_risk_is_finite_though_the_loss_overflows(coef):
    P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(LINE, fr.families.Bernoulli()).at([1.0, 0.0]))
    # Tilting the normal density by exp(±z) leaves the chance of the other class at a shifted score.
    chance = integrate.quad(lambda x: stats.norm.pdf(x) * special.expit(x - coef[0]), -15, 15, epsabs=0, epsrel=1e-12)[
        0
    ]
    expected = 2 * chance * exp(np.dot(coef, coef) / 2)
    risk = fr.expected_risk("exponential", LINE.at(coef), P)
    assert abs(risk.value - expected) < max(1e-9 * expected, risk.stderr) < 1e-3 * expected


@pytest.mark.parametrize("coef", [[12, 0], [0, 10], [9, -14]])
def test_a_huge_squared_risk_of_a_mean_is_finite_though_the_loss_overflows(coef):
    counts, truth = fr.Conditional(LINE, Poisson()), np.array([0.5, 0.0])
    moments = [exp(w @ w / 2) for w in (2 * np.array(coef), truth + coef, 2 * truth)]
    risk = fr.excess_risk("squared", counts.at(coef), fr.Joint(fr.designs.Gaussian(2), counts.at(truth)))
    assert risk.value == approx(np.dot(moments, [1, -2, 1]), rel=1e-9)


@pytest.mark.parametrize("score", [lambda X: 38 * X[:, 0], lambda X: X[:, 0] ** 2, lambda X: X[:, 0] ** 3])
def test_a_risk_that_is_infinite_or_too_large_for_a_float_is_inf(score):
    P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(LINE, fr.families.Bernoulli()).at([0.0]))
    assert fr.expected_risk("exponential", score, P).value == inf
