"""What the risk calls return, and how scores and predictions are kept apart."""

import dataclasses
import math
import pickle

import fastrisk as fr
import numpy as np
import pytest
from formulas import SCALAR_LOSSES, risk_and_gradient, values
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from support import close, fit, problem


def test_standard_error(rng):
    losses = rng.exponential(size=5000)
    risk = fr.mean_loss("absolute", losses, np.zeros(5000))
    assert (risk.n, risk.method, float(risk)) == (5000, "sample", risk.value)
    assert (risk.value, risk.stderr) == approx((losses.mean(), stats.sem(losses)), rel=1e-12)


def test_sums_do_not_cancel(rng):
    losses = 1e9 + rng.random(1_000_000)
    risk = fr.mean_loss("absolute", losses, np.zeros(len(losses)))
    assert risk.value == approx(math.fsum(losses) / len(losses), rel=2e-15)
    assert risk.stderr == approx(stats.sem(losses - 1e9), rel=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_only_the_ratios_of_weights_matter(scale, rng):
    losses, w = rng.exponential(size=3000), rng.random(3000) * (rng.random(3000) < 0.8)
    risk = fr.mean_loss("absolute", losses, np.zeros(3000), sample_weight=scale * w)
    mean, n = np.average(losses, weights=w), np.count_nonzero(w)
    stderr = np.linalg.norm(w * (losses - mean)) / w.sum() * np.sqrt(n / (n - 1))
    assert (risk.value, risk.stderr, risk.n) == approx((mean, stderr, n), rel=1e-12)


@pytest.mark.parametrize("loss", ["logistic", "zero_one"])
def test_counts_are_repeated_rows(loss, rng):
    y, z, counts = rng.integers(0, 2, 500), rng.standard_normal(500), rng.integers(0, 5, 500)
    counted = fr.mean_loss(loss, y, score=z, sample_weight=fr.Counts(counts))
    repeated = fr.mean_loss(loss, y.repeat(counts), score=z.repeat(counts))
    assert counted.n == counts.sum()
    assert (counted.value, counted.stderr) == approx((repeated.value, repeated.stderr), rel=1e-12)
    assert counted.interval() == approx(repeated.interval())


def test_a_row_of_no_weight_may_overflow():
    assert fr.mean_loss("exponential", [0, 0], score=[0, 1000], sample_weight=[1, 0]).value == 1


@pytest.mark.parametrize("errors", [0, 3, 20])
def test_error_rates_get_clopper_pearson(errors):
    risk = fr.mean_loss("zero_one", np.arange(20) < errors, np.zeros(20, bool))
    assert risk.interval() == approx(tuple(stats.binomtest(errors, 20).proportion_ci(method="exact")))


def test_printing():
    assert repr(fr.Risk(0.148712, 16281, 0.00279)) == "0.1487 ± 0.0028 (n=16,281)"
    assert f"{fr.Risk(0.148712, 16281, 0.00279):.2f}" == "0.15"
    assert math.isnan(fr.mean_loss("squared", [1], [3]).stderr)


@pytest.mark.parametrize("loss", [loss for loss in SCALAR_LOSSES if loss.link in ("margin", "logit")], ids=repr)
def test_binary_targets_in_every_convention(loss, rng):
    y, z = rng.random(100) < 0.5, rng.standard_normal(100)
    for written in y, 1.0 * y, 2 * y - 1:
        close(fr.mean_loss(loss, written, score=z).value, values(loss, 1.0 * y, z).mean())
    for negative in 0, -1:  # a batch of one class
        close(fr.mean_loss(loss, np.full(100, negative), score=z).value, values(loss, np.zeros(100), z).mean())


def test_zero_one_in_every_form():
    assert fr.mean_loss("zero_one", [0, 1], score=[0.0, 0.0], sample_weight=[3, 1]).value == 0.25
    assert fr.mean_loss("zero_one", [0, 1, 1, 1], proba=[0.5, 0.6, 0.4, 1]).value == 0.25
    assert fr.mean_loss("zero_one", [2, 0], score=[[0, 1, 2], [0, 1, 0]]).value == 0.5
    assert fr.mean_loss("zero_one", [1, 0], proba=[[0.1, 0.9], [0.3, 0.7]]).value == 0.5
    assert fr.mean_loss("zero_one", ["a", "b"], ["a", "c"]).value == 0.5


def test_predictions_of_a_log_link_are_means():
    assert fr.mean_loss("poisson", [0, 4], [1.0, 2.0]).value == approx((1 + 4 * np.log(2) - 2) / 2)


@pytest.mark.parametrize("loss, mean", [("poisson", np.exp), ("logistic", expit)])
def test_squared_risk_of_a_fit_compares_y_with_its_mean(loss, mean):
    X, y = problem(loss, 200, 3)
    f = fit(loss, X, y)
    z, h = X @ f.coef + f.intercept, 1e-5
    slopes = ((y - mean(z + h)) ** 2 - (y - mean(z - h)) ** 2) / (2 * h)
    close(fr.empirical_risk("squared", f, X, y).value, np.mean((y - mean(z)) ** 2))
    close(fr.risk_gradient("squared", f, X, y).coef, X.T @ slopes / 200, 1e-6)


def test_any_callable_is_a_hypothesis(rng):
    X, y = problem("squared", 100, 2)
    offset = rng.standard_normal(100)
    risk = fr.empirical_risk("squared", lambda X: np.sin(X[:, 0]), X, y, offset=offset)
    close(risk.value, np.mean((y - np.sin(X[:, 0]) - offset) ** 2))
    close(fr.empirical_risk("softmax", lambda X: X, X, 1 * (y > 0)).value, values("softmax", 1 * (y > 0), X).mean())


@pytest.mark.parametrize(
    "penalty, size",
    [
        ("l1", 9),
        ("l2", 14.5),
        (fr.penalties.ElasticNet(0.5), 11.75),
        (fr.penalties.L1(factors=[2, 0, 1]), 8),
        (fr.penalties.GroupLasso([[0, 1], [2]]), 7),
    ],
)
def test_structural_risk_leaves_the_intercept_unpenalised(penalty, size):
    f, X, y = fr.Linear().at([3, -4, 2], 5), np.zeros((2, 3)), [5, 7]
    assert fr.structural_risk(fr.SRM("squared", penalty, 0.1), f, X, y) == approx(2 + 0.1 * size)
    assert fr.structural_risk(fr.SRM("squared", penalty, lambda n: 1 / n), f, X, y) == approx(2 + size / 2)
    assert fr.structural_risk(fr.ERM("squared"), f, X, y) == 2


def test_gradient_of_a_fit_is_in_the_users_coefficients(rng):
    x = rng.uniform(2, 5, 100)
    f, y = fit("squared", x, np.sin(x), model=fr.Polynomial(3)), rng.standard_normal(100)
    expected = risk_and_gradient("squared", f.coef, f.intercept, x[:, None] ** [1, 2, 3], y)
    for got, wanted in zip(fr.risk_gradient("squared", f, x, y), expected, strict=True):
        close(got, wanted, 1e-9)


VALUES = [
    lambda: fr.Linear(lower=np.zeros(2)),
    lambda: fr.Polynomial(3, basis="legendre"),
    lambda: fr.RandomFeatures(10, 2.0, 1),
    lambda: fr.Conditional(fr.Constant(), fr.families.Gamma()),
    lambda: fr.Finite([fr.Linear().at([1.0])]),
    lambda: fr.losses.Huber(1),
    lambda: fr.penalties.ElasticNet(0.5, np.ones(2)),
    lambda: fr.penalties.GroupLasso([[0, 1]]),
    lambda: fr.MAP(fr.priors.Laplace(1)),
    lambda: fr.algorithms.SGD(step=fr.schedules.Cosine(1, 10)),
    lambda: fr.Method("linear", fr.SRM("hinge", "l2", 1), "lbfgs"),
]


@pytest.mark.parametrize("make", VALUES, ids=lambda make: type(make()).__name__)
def test_parts_are_frozen_comparable_picklable_values(make):
    value = make()
    assert value == make() == pickle.loads(pickle.dumps(value)) and hash(value) == hash(make())
    assert [other() for other in VALUES].count(value) == 1
    assert repr(value).startswith(f"{type(value).__name__}(") and "0x" not in repr(value)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, dataclasses.fields(value)[0].name, None)


@pytest.mark.parametrize("penalty, l1_ratio, factor", [("l2", 0, 2), ("l1", 1, 1)])
def test_the_documented_strength_of_softmax_on_two_classes(penalty, l1_ratio, factor):
    X, y = problem("logistic", 100, 3)
    peer = LogisticRegression(C=0.2, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=9999, random_state=0).fit(
        X, y
    )
    assert fit("softmax", X, y, penalty, factor / (100 * 0.2)).predict_proba(X) == approx(
        peer.predict_proba(X), abs=1e-4
    )
