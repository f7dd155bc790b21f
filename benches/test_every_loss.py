"""The risk and gradient under each loss, beside NumPy. The full sweep of shapes and layouts is marked `huge`."""

import fastrisk as fr
import numpy as np
import pytest
from scipy.special import expit
from workloads import independent, short


def hinged(y, z):
    return np.maximum(1 - y * z, 0)


def huber(y, z):
    slope = np.clip(residual := z - y, -1, 1)
    return slope * (residual - slope / 2), slope


def tweedie(y, z):
    root = np.exp(z / 2)
    return 2 * (root + y / root) - 4 * np.sqrt(y), root - y / root


# Each loss's targets, given 0 and 1, and its values and slopes with no work done twice.
LOSSES = {
    "squared": ([0, 1], lambda y, z: ((r := z - y) * r, 2 * r)),
    "absolute": ([0, 1], lambda y, z: (abs(r := z - y), np.sign(r))),
    fr.losses.Huber(1): ([0, 1], huber),
    fr.losses.Quantile(0.25): ([0, 1], lambda y, z: ((slope := (z > y) - z.dtype.type(0.25)) * (z - y), slope)),
    fr.losses.EpsilonInsensitive(0.5): (
        [0, 1],
        lambda y, z: (v := np.maximum(abs(r := z - y) - 0.5, 0), np.sign(r * v)),
    ),
    "logistic": ([0, 1], lambda y, z: (np.logaddexp(0, z) - y * z, expit(z) - y)),
    "hinge": ([-1, 1], lambda y, z: (v := hinged(y, z), -y * (v > 0))),
    "squared_hinge": ([-1, 1], lambda y, z: ((v := hinged(y, z)) * v, -2 * y * v)),
    "perceptron": ([-1, 1], lambda y, z: ((slope := -y * (y * z <= 0)) * z, slope)),
    "exponential": ([-1, 1], lambda y, z: (v := np.exp(-y * z), -y * v)),
    "poisson": ([1, 2], lambda y, z: ((slope := np.exp(z) - y) + y * (np.log(y) - z), slope)),
    "gamma": ([1, 2], lambda y, z: ((ratio := y * np.exp(-z)) + z - np.log(y) - 1, 1 - ratio)),
    fr.losses.Tweedie(1.5): ([1, 2], tweedie),
}
SWEEP = [
    pytest.param(loss, n, d, storage, marks=pytest.mark.huge)
    for n in (10**2, 10**4, 10**6, 10**8)
    for d in (1, 100, 10_000)
    for storage in ("f64 C", "f64 F", "f32 C", "f32 F")
    for loss in ("squared", "logistic")
    if n * d <= 10**8
]


def contenders(loss, X, labels, coef):
    targets, terms = LOSSES[loss]
    y, f, coef = np.array(targets, X.dtype)[labels.astype(int)], fr.Linear().at(coef), coef.astype(X.dtype)

    def numpy():
        values, slopes = terms(y, X @ coef)
        return values.mean(), slopes @ X / len(y)

    return {"numpy": numpy, "fastrisk": lambda: fr.risk_gradient(loss, f, X, y)}


@pytest.mark.parametrize("contender", ["numpy", "fastrisk"])
@pytest.mark.parametrize(
    "loss, n, d, storage",
    [(loss, 10**6, 10, "f64 C") for loss in LOSSES]
    + [("squared", 1000, 10, "f64 C"), ("squared", 1000, 100, "f32 F"), ("squared", 2000, 10_000, "f64 F"), *SWEEP],
    ids=str,
)
def test_every_loss(loss, n, d, storage, contender, race, rows):
    X, labels, coef = independent(min(n, rows(n)), d, storage)
    calls = contenders(loss, X, labels, coef)
    result = race(f"every loss: {loss}, {short(len(labels))} x {d}, {storage}", contender, calls[contender])
    assert result[0] == pytest.approx(calls["numpy"]()[0], rel=1e-4)
