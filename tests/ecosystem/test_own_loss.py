import fastrisk as fr
import numpy as np
import pytest
from ecosystem_cases import Quartic, fit, params
from fastrisk.testing import check_loss
from pytest import approx
from scipy import optimize, special

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 3))
scores = X @ [1, -0.5, 0] + 0.3
real, counts, binary = scores + rng.normal(size=500), rng.poisson(np.exp(scores)), scores + rng.logistic(size=500) > 0


def own(value, derivative, link=None, **more):
    methods = {name: staticmethod(f) for name, f in {"value": value, "derivative": derivative, **more}.items()}
    return type("Own", (fr.losses.Loss,), {"link": link, **methods})()


def logistic(link):
    return own(lambda y, z: np.logaddexp(0, z) - y * z, lambda y, z: special.expit(z) - y, link)


def poisson(link):
    return own(lambda y, z: special.xlogy(y, y) - y * z - y + np.exp(z), lambda y, z: np.exp(z) - y, link)


squared = own(lambda y, z: (y - z) ** 2, lambda y, z: 2 * (z - y), curvature=lambda y, z: np.full_like(z, 2))
huber = own(lambda y, z: special.huber(0.5, y - z), lambda y, z: np.clip(z - y, -0.5, 0.5))
absolute = own(lambda y, z: abs(y - z), lambda y, z: np.sign(z - y))
TWINS = [
    (squared, "squared", real),
    (huber, fr.losses.Huber(0.5), real),
    (huber, fr.losses.Huber(0.5), 1e6 + 100 * real),
    (logistic(None), "logistic", binary),
    (logistic("logit"), "logistic", 2 * binary - 1),
    (poisson(None), "poisson", 1000 * counts),
    (poisson("log"), "poisson", counts),
    (own(lambda s, z: np.exp(-s * z), lambda s, z: -s * np.exp(-s * z), "margin"), "exponential", binary),
]


@pytest.mark.parametrize(("loss", "twin", "y"), TWINS)
def test_risks_equal_the_built_in_ones(loss, twin, y):
    check_loss(loss)
    f, data = fr.Linear().at([0.5, 0.1, -0.2], 0.1), {"sample_weight": np.arange(500), "offset": X[:, 0] / 9}
    got, want = (fr.empirical_risk(each, f, X, y, **data) for each in (loss, twin))
    assert (got.value, got.stderr) == approx((want.value, want.stderr))
    assert fr.risk_gradient(loss, f, X, y).coef == approx(fr.risk_gradient(twin, f, X, y).coef)
    assert fr.mean_loss(loss, y, score=scores).value == approx(fr.mean_loss(twin, y, score=scores).value)


@pytest.mark.parametrize("algorithm", ["auto", "newton", "lbfgs", "gd", "coordinate_descent"])
@pytest.mark.parametrize("penalty", [None, "l1"])
@pytest.mark.parametrize(("loss", "twin", "y"), TWINS)
def test_fits_equal_the_built_in_ones(loss, twin, y, penalty, algorithm):
    got = fit(loss, X, y, penalty, 0.01, algorithm=algorithm)
    assert got.objective == approx(fit(twin, X, y, penalty, 0.01).objective, rel=1e-6)
    assert (got.status, got.certified) == ("converged", False)


@pytest.mark.parametrize("algorithm", [fr.algorithms.SGD, fr.algorithms.Adam, fr.algorithms.SVRG])
def test_recursions_equal_the_built_in_ones(algorithm):
    got, want = (fit(loss, X, real, algorithm=algorithm(32, 0.01, 3)) for loss in (squared, "squared"))
    assert params(got) == approx(params(want))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_new_loss_in_any_unit(unit):
    best = optimize.minimize(lambda w: np.mean((real - w[0] - X @ w[1:]) ** 4), np.zeros(4), tol=1e-10).x
    assert params(fit(Quartic(), X, unit * real)) / unit == approx(best, abs=1e-5)


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_a_kink_is_never_passed_off_as_converged():
    got, want = fit(absolute, X, real), fit("absolute", X, real)
    assert got.objective == approx(want.objective, rel=1e-6 if got.status == "converged" else 1e-2)


def test_a_loss_that_is_concave_at_the_start():
    cauchy = own(lambda y, z: np.log1p((y - z) ** 2), lambda y, z: 2 * (z - y) / (1 + (y - z) ** 2))
    want = fr.Method(fr.Conditional("linear", fr.families.StudentT(1, scale=1)), fr.MLE()).fit(X, real + 50)
    assert params(fit(cauchy, X, real + 50)) == approx(params(want), abs=1e-4)


def test_a_link_gives_predictions_and_labels():
    assert fit(poisson("log"), X, counts).predict(X) == approx(fit("poisson", X, counts).predict(X), rel=1e-5)
    labels = np.where(binary, "yes", "no")
    assert np.array_equal(fit(logistic("logit"), X, labels).predict(X), fit("logistic", X, labels).predict(X))


@pytest.mark.parametrize("algorithm", ["auto", "sgd"])
def test_an_exception_arrives_intact(algorithm):
    error = KeyError("mine")

    def fail(y, z):
        raise error

    with pytest.raises(KeyError) as caught:
        fit(own(squared.value, fail), X, real, algorithm=algorithm)
    assert caught.value is error
    assert caught.traceback[-1].name == "fail"


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (own(lambda y, z: np.mean(y - z), squared.derivative), "a number for each of the 500 rows"),
        (own(lambda y, z: np.sqrt(y - z), squared.derivative), "value returned NaN at y="),
        (own(squared.value, lambda y, z: np.sqrt(z - y)), "derivative returned NaN"),
        (own(squared.value, None), "must define derivative"),
        (own(squared.value, squared.derivative, "inverse"), "link"),
    ],
)
def test_broken_losses_are_named(loss, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(loss, X, real)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (own(squared.value, lambda y, z: 2 * (y - z)), "derivative is wrong"),
        (own(squared.value, lambda y, z: 2.001 * (z - y)), "derivative is wrong"),
        (own(huber.value, lambda y, z: np.clip(z - y, -0.5, 0.6)), "derivative is wrong"),
        (own(squared.value, squared.derivative, curvature=lambda y, z: np.ones_like(z)), "curvature is wrong"),
        (own(lambda y, z: (y - z) ** 2 / len(y), squared.derivative), "other rows"),
        (own(lambda y, z: np.sum(y - z), squared.derivative), "a number for each"),
        (own(lambda y, z: np.log(z), lambda y, z: 1 / z), "narrower domain"),
    ],
)
def test_check_loss_catches(loss, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(loss)


@pytest.mark.parametrize(
    "loss", [absolute, Quartic(), "hinge", "logistic", "gamma", fr.losses.Quantile(0.2), fr.losses.Tweedie(1.5)]
)
def test_check_loss_passes(loss):
    assert check_loss(loss) is None


@pytest.mark.parametrize("link", ["logit", None])
def test_separation_is_detected(link):
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        found = fr.Method(fr.Linear(), fr.ERM(logistic(link))).fit(X, (scores > 0).astype(float))
    assert found.status == "no_minimizer"


def test_the_probit_link_is_only_for_its_family():
    with pytest.raises(ValueError, match="link"):
        fr.Method(fr.Linear(), fr.ERM(own(squared.value, squared.derivative, "probit"))).fit([0, 1, 2], [0, 1, 0])


@pytest.mark.parametrize("algorithm", [fr.algorithms.Auto(), fr.algorithms.Newton(), fr.algorithms.LBFGS()], ids=repr)
def test_a_wrong_derivative_gives_no_small_gap(algorithm):
    """The derivative vanishes at the mean plus 1/2, where the risk is 1/4 above its minimum."""
    x, y = np.linspace(-1, 1, 50), np.cos(np.arange(50.0))
    loss = own(squared.value, lambda y, z: 2 * (z - y) - 1)
    with pytest.warns(fr.ConvergenceWarning):
        found = fr.Method(fr.Linear(), fr.ERM(loss), algorithm).fit(x, y)
    least = np.mean((np.polyval(np.polyfit(x, y, 1), x) - y) ** 2)
    assert found.status == "stopped" and found.gap >= found.objective - least
