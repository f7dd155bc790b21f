"""The textbook formula of every loss. `m` supplies exp, log and maximum, from NumPy or from mpmath."""

from types import SimpleNamespace

import fastrisk as fr
import mpmath
import numpy as np
from scipy.special import expit, logsumexp, softmax

MPMATH = SimpleNamespace(exp=mpmath.exp, log=mpmath.log, maximum=max)


def _sign(y):
    return 2 * (y > 0) - 1


def _huber(m, y, z, delta):
    return ((y - z) ** 2 - m.maximum(abs(y - z) - delta, 0) ** 2) / 2


def _poisson(m, y, z):
    return y * (m.log(y + (y == 0)) - z) - y + m.exp(z)


def _tweedie(m, y, z, power):
    a, b = 2 - power, 1 - power
    return y**a / (a * b) - y * m.exp(b * z) / b + m.exp(a * z) / a


FORMULAS = {
    "zero_one": lambda m, y, z: 1.0 * (_sign(y) != _sign(z)),
    "squared": lambda m, y, z: (y - z) ** 2,
    "absolute": lambda m, y, z: abs(y - z),
    "huber": _huber,
    "quantile": lambda m, y, z, q: m.maximum(q * (y - z), (q - 1) * (y - z)),
    "epsilon_insensitive": lambda m, y, z, epsilon: m.maximum(abs(y - z) - epsilon, 0),
    "logistic": lambda m, y, z: m.log(1 + m.exp(z)) - m.maximum(y, 0) * z,
    "hinge": lambda m, y, z: m.maximum(1 - _sign(y) * z, 0),
    "squared_hinge": lambda m, y, z: m.maximum(1 - _sign(y) * z, 0) ** 2,
    "perceptron": lambda m, y, z: m.maximum(-_sign(y) * z, 0),
    "exponential": lambda m, y, z: m.exp(-_sign(y) * z),
    "poisson": _poisson,
    "gamma": lambda m, y, z: z - m.log(y) + y * m.exp(-z) - 1,
    "tweedie": _tweedie,
}
PARAMETERS = {"huber": [0.75], "quantile": [0.25], "epsilon_insensitive": [0.5], "tweedie": [1.5, 3.0, 0.0, -1.0]}

# These two take no single score, and have tests of their own.
SCALAR_LOSSES = [
    loss
    for name, cls in fr.losses.REGISTRY.items()
    if name not in ("log", "softmax")
    for loss in ([cls(value) for value in PARAMETERS[name]] if name in PARAMETERS else [cls()])
]
CONVEX_LOSSES = [
    loss
    for loss in [*SCALAR_LOSSES, fr.losses.Softmax()]
    if loss.name not in ("zero_one", "perceptron") and 1 <= getattr(loss, "power", 1) <= 2
]


def exact(loss, y, z):
    return FORMULAS[loss.name](MPMATH, mpmath.mpf(y), mpmath.mpf(z), **vars(loss))


def values(loss, y, z):
    """Each row's loss, in NumPy."""
    loss = fr.losses.as_loss(loss)
    if loss.name == "softmax":
        return logsumexp(z, axis=1) - z[np.arange(len(y)), y.astype(int)]
    return FORMULAS[loss.name](np, y, z, **vars(loss))


SLOPES = {
    "squared": lambda y, z: 2 * (z - y),
    "logistic": lambda y, z: expit(z) - y,
    "poisson": lambda y, z: np.exp(z) - y,
    "hinge": lambda y, z: -_sign(y) * (_sign(y) * z < 1),
    "softmax": lambda y, z: softmax(z, axis=1) - np.eye(z.shape[1])[y],
}


def risk_and_gradient(loss, coef, intercept, X, y, sample_weight=None, offset=0.0):
    share = np.ones(len(y)) / len(y) if sample_weight is None else sample_weight / sample_weight.sum()
    z = X @ coef + intercept + offset
    slope = (SLOPES[loss](y, z).T * share).T
    return share @ values(loss, y, z), X.T @ slope, slope.sum(axis=0)
