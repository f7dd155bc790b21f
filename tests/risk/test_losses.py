"""Every registered loss against its formula in many digits."""

import fastrisk as fr
import mpmath
import numpy as np
import pytest
from fastrisk.losses import EpsilonInsensitive, Huber, Quantile, Tweedie
from formulas import FORMULAS, SCALAR_LOSSES, exact, values
from pytest import approx
from scipy import stats
from support import close, targets

SCORES = [sign * size for size in (1e-300, 1e-9, 0.013, 0.6, 1.1, 7.3, 19.0, 38.0, 200.0, 700.0) for sign in (-1, 1)]
TINIEST = 5e-324


@pytest.fixture(autouse=True)
def many_digits():
    """Enough for the naive formulas to survive their cancellation."""
    with mpmath.workdps(800):
        yield


def grid(loss):
    ys = {"identity": [-3.3, 0, 1e6], "margin": [-1, 0, 1], "logit": [-1, 0, 0.3, 1], "log": [1e-5, 1, 2.5, 1e6]}
    takes_zero = loss.name == "poisson" or getattr(loss, "power", 2) < 2
    points = [(y, z) for y in ys[loss.link] + [0] * takes_zero for z in SCORES]
    return [(y, z) for y, z in points if exact(loss, y, z) < 1e300]


def slope(loss, y, z):
    return fr.risk_gradient(loss, fr.Constant().at(intercept=float(z)), None, [y]).intercept


def test_every_loss_has_a_formula():
    assert set(fr.losses.REGISTRY) == {*FORMULAS, "log", "softmax"}


@pytest.mark.parametrize("loss", SCALAR_LOSSES, ids=repr)
def test_value_far_into_the_tails(loss):
    for y, z in grid(loss):
        expected = approx(float(exact(loss, y, z)), rel=1e-12, abs=1e-320)
        assert fr.mean_loss(loss, [y], score=[z]).value == expected, (y, z)


@pytest.mark.parametrize("loss", [loss for loss in SCALAR_LOSSES if loss.name != "zero_one"], ids=repr)
def test_derivative_far_into_the_tails(loss):
    h = mpmath.mpf("1e-350")
    for y, z in grid(loss):
        expected = (exact(loss, y, z + h) - exact(loss, y, z - h)) / (2 * h)
        assert slope(loss, y, z) == approx(float(expected), rel=1e-12, abs=1e-320), (y, z)


@pytest.mark.parametrize(
    "loss, y, z, expected",
    [
        ("absolute", 2, 2, 0),
        (Quantile(0.9), 2, 2, 0),
        (EpsilonInsensitive(0.5), 2, 2.5, 0),
        (EpsilonInsensitive(0.5), 2, 1.5, 0),
        (EpsilonInsensitive(0), 2, 2, 0),
        (Huber(0.5), 2, 2.5, 0.5),
        ("hinge", 1, 1, 0),
        ("hinge", 0, -1, 0),
        ("squared_hinge", 1, 1, 0),
        ("perceptron", 1, 0, -1),
        ("perceptron", -1, 0, 1),
    ],
)
def test_derivative_at_a_kink(loss, y, z, expected):
    assert slope(loss, y, z) == expected


@pytest.mark.parametrize("n", [1, 7, 8, 9, 1001])
@pytest.mark.parametrize("loss", SCALAR_LOSSES, ids=repr)
def test_padding_of_a_register_adds_nothing(loss, n, rng):
    z = rng.standard_normal(n)
    y = targets(rng, loss, z)
    assert fr.mean_loss(loss, y, score=z).value == approx(values(loss, y, z).mean(), rel=1e-11)


def test_exp_and_log_are_within_two_ulp(rng):
    with mpmath.workdps(40):
        for z in np.r_[rng.uniform(-745, 709, 300), rng.uniform(-1, 1, 300), 709.78]:
            got = fr.mean_loss("exponential", [0], score=[z]).value
            assert abs(got - mpmath.exp(z)) <= 2 * np.spacing(got), z
        for p in np.r_[np.exp(rng.uniform(-744, 0, 300)), rng.random(300), 1 - 2.0**-53, TINIEST]:
            got = fr.mean_loss("log", [1], proba=[p]).value
            assert abs(got + mpmath.log(p)) <= 2 * np.spacing(got), p


def test_huge_scores():
    assert fr.mean_loss("logistic", [0, 1], score=[1e300, 1e300]).value == 5e299
    assert fr.mean_loss("exponential", [0, 1], score=[800, 0]).value == np.inf
    assert fr.mean_loss("poisson", [0], score=[-1e5]).value == 0


@pytest.mark.parametrize("z", [[0, 0], [40, 0, -3], [-700, 0, 3], [1e4, 1e4 + 1, 1e4 - 50], list(range(-50, 60, 10))])
def test_softmax_far_into_the_tails(z):
    total = sum(map(mpmath.exp, z))
    for y in range(len(z)):
        value, _, slopes = fr.risk_gradient("softmax", fr.Constant().at(intercept=z), None, [y])
        assert value == approx(float(mpmath.log(total) - z[y]), rel=1e-12, abs=0)
        assert slopes == approx([float(mpmath.exp(s) / total - (k == y)) for k, s in enumerate(z)], rel=1e-12, abs=0)


@pytest.mark.parametrize("power, name", [(1, "poisson"), (2, "gamma")])
def test_tweedie_meets_its_special_cases(power, name, rng):
    y, z = rng.gamma(2, size=50), rng.standard_normal(50)
    for nearby, tol in [(0, 1e-13), (1e-9, 1e-7)]:
        close(fr.mean_loss(Tweedie(power + nearby), y, score=z).value, values(name, y, z).mean(), tol)


def test_log_loss_of_probabilities():
    assert fr.mean_loss("log", [0, 1], proba=[0.2, 0.6]).value == approx(-np.log(0.8 * 0.6) / 2)
    assert fr.mean_loss("log", [2, 0], proba=[[0.2, 0.3, 0.5], [1, 0, 0]]).value == approx(np.log(2) / 2)
    assert fr.mean_loss("log", [0], proba=[1e-20]).value == approx(1e-20, rel=1e-14, abs=0)
    assert fr.mean_loss("log", [0, 1], proba=[0, 1]).value == 0
    assert fr.mean_loss("log", [1, 1], proba=[0, 1]).value == np.inf


@pytest.mark.parametrize(
    "family, law",
    [
        (fr.families.Gaussian(2), lambda z: stats.norm(z, 2)),
        (fr.families.Laplace(0.5), lambda z: stats.laplace(z, 0.5)),
        (fr.families.StudentT(3, 2), lambda z: stats.t(3, z, 2)),
        (fr.families.Bernoulli(), lambda z: stats.bernoulli(1 / (1 + np.exp(-z)))),
        (fr.families.Poisson(), lambda z: stats.poisson(np.exp(2 + z))),
        (fr.families.Gamma(3), lambda z: stats.gamma(3, scale=np.exp(2 + z) / 3)),
        (fr.families.Gamma(500), lambda z: stats.gamma(500, scale=np.exp(2 + z) / 500)),
    ],
)
def test_log_loss_of_a_family_is_its_negative_log_density(family, law, rng):
    x = rng.standard_normal(200)
    y, shift = law(x).rvs(random_state=rng), 2.0 * (family.link == "log")
    expected = -(law(x).logpdf(y) if hasattr(law(x), "logpdf") else law(x).logpmf(y)).mean()
    for f in fr.Conditional(fr.Linear(), family).at([1.0], shift), fr.Conditional(lambda X: X[:, 0] + shift, family):
        assert fr.empirical_risk("log", f, x, y).value == approx(expected, rel=1e-11)
