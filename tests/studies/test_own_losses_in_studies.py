"""A user's loss gets the exact risks that the same built-in loss gets."""

import math

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import families, losses, studies


class Own(losses.Loss):
    def __init__(self, value, derivative, link=None):
        self.value, self.derivative, self.link = value, derivative, link


class Expectile(losses.Loss):
    def __init__(self, q):
        self.q = q

    def value(self, y, z):
        return np.where(y > z, self.q, 1 - self.q) * (y - z) ** 2

    def derivative(self, y, z):
        return 2 * np.where(y > z, self.q, 1 - self.q) * (z - y)


LINEX = Own(lambda y, z: np.exp(y - z) - (y - z) - 1, lambda y, z: 1 - np.exp(y - z))
COUNTS = Own(lambda y, z: np.exp(z) - y * z, lambda y, z: np.exp(z) - y)
LOGISTIC = Own(lambda y, z: np.logaddexp(0, z) - y * z, lambda y, z: 1 / (1 + np.exp(-z)) - y)
HINGE = Own(lambda y, z: np.maximum(1 - y * z, 0), lambda y, z: -y * (y * z < 1), "margin")
TUBE = Own(lambda y, z: np.maximum(abs(y - z) - 0.37, 0), lambda y, z: np.sign(z - y) * (abs(y - z) > 0.37))

AMOUNTS = fr.Joint(fr.designs.Fixed([0.0, 1, 3]), fr.Conditional(fr.Linear(), families.Gamma(0.7)).at([0.5]))


def plane(family, coef=(1, -0.5), intercept=0.2):
    return fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), family).at(coef, intercept))


@pytest.mark.parametrize(
    ("own", "built_in", "P"),
    [
        (TUBE, losses.EpsilonInsensitive(0.37), plane(families.Laplace(0.05))),
        (TUBE, losses.EpsilonInsensitive(0.37), AMOUNTS),
        (HINGE, "hinge", plane(families.Bernoulli())),
        (LOGISTIC, "logistic", plane(families.Bernoulli())),
        (LOGISTIC, "logistic", plane(families.Bernoulli(), (5, -3))),
    ],
)
def test_quadrature_finds_the_kinks(own, built_in, P):
    f = fr.Linear().at([0.3, 0.1][: P.design.d], 0.1)
    for risk in (fr.expected_risk, fr.excess_risk):
        found = risk(own, f, P)
        assert found.method == "quadrature"
        assert found.value == pytest.approx(risk(built_in, f, P).value, rel=1e-10)


@pytest.mark.parametrize(
    ("family", "mean_of_exp"),
    [
        (families.Gaussian(0.7), math.exp(0.49 / 2)),
        (families.Gaussian(8), math.exp(32)),
        (families.Laplace(0.9), 1 / (1 - 0.81)),
        (families.Laplace(1), math.inf),
        (families.Laplace(2), math.inf),
        (families.StudentT(9), math.inf),
    ],
)
def test_an_exponential_loss_is_finite_where_the_noise_allows(family, mean_of_exp):
    risk = fr.expected_risk(LINEX, fr.Linear().at([1, 0], 0.5), plane(family))
    assert risk.value == pytest.approx(mean_of_exp * math.exp(-0.3 + 0.125) - 0.7, rel=1e-10)


def test_quantiles_of_exponential_amounts():
    P = fr.Joint(fr.designs.Fixed([0.0]), fr.Conditional(fr.Linear(), families.Gamma(1)).at([0]))
    loss, f, best = losses.Quantile(0.8), fr.Linear().at([0], 2), math.log(5)
    assert fr.expected_risk(loss, f, P).value == pytest.approx(math.exp(-2) + 0.2, rel=1e-12)
    assert fr.excess_risk(loss, f, P).value == pytest.approx(math.exp(-2) + 0.2 - 0.2 * best, rel=1e-11)


def test_rare_counts_have_their_bayes_score():
    P = fr.Joint(fr.designs.Uniform(1), fr.Conditional(fr.Linear(), families.Poisson()).at([1], -35))
    f = fr.Linear().at([1], -34)
    expected = math.exp(-35) * (math.e - 1) * (math.e - 2)
    assert fr.excess_risk(COUNTS, f, P).value == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_loss_with_no_best_score_has_no_excess_risk():
    with pytest.raises(ValueError, match="no Bayes score"):
        fr.excess_risk(COUNTS, fr.Linear().at([1, 0]), plane(families.Gaussian(1)), draws=100)


def test_equal_objects_of_a_class_are_one_loss():
    P = plane(families.Gaussian(1))
    methods = [fr.Method(fr.Linear(), fr.SRM(Expectile(0.8), "l2", lam)) for lam in (0.1, 1.0)]
    study = studies.complexity(methods, P, 30, repeats=2)
    assert (study.axis, study.grid.tolist()) == ("lam", [0.1, 1.0])
    with pytest.raises(ValueError, match="different losses"):
        studies.complexity([*methods, fr.Method(fr.Linear(), fr.ERM(Expectile(0.5)))], P, 30)
