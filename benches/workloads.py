"""Seeded data for the benchmarks, and the NumPy formulas that score every contender alike."""

from functools import lru_cache

import fastrisk as fr
import numpy as np
from scipy import signal, sparse
from scipy.special import expit, logsumexp, xlogy

QUANTILE = 0.9
RISKS = {
    "squared": lambda y, z: np.mean(np.square(z - y)),
    "logistic": lambda y, z: np.mean(np.logaddexp(0, z) - y * z),
    "poisson": lambda y, z: np.mean(np.exp(z) - y * z + xlogy(y, y) - y),
    "hinge": lambda y, z: np.mean(np.maximum(1 - (2 * y - 1) * z, 0)),
    "quantile": lambda y, z: np.mean((y - z) * (QUANTILE - (y < z))),
    "softmax": lambda y, z: np.mean(logsumexp(z, axis=1) - np.take_along_axis(z, y[:, None], 1)[:, 0]),
}


def short(n):
    """1M for a million."""
    return f"{n / 1e6:g}M" if n >= 1e6 else f"{n / 1e3:g}k" if n >= 1e3 else str(n)


def draw_targets(rng, loss, z):
    if loss == "softmax":
        return (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    if loss in ("logistic", "hinge"):
        return (z > rng.logistic(size=len(z))).astype(float)
    return rng.poisson(np.exp(z / 3)).astype(float) if loss == "poisson" else z + rng.standard_normal(len(z))


@lru_cache(1)
def independent(n, d, storage="f64 C"):
    """X, two classes, and the coefficients that drew them."""
    rng, (precision, layout) = np.random.default_rng(0), storage.split()
    dtype = np.float32 if precision == "f32" else np.float64
    X = rng.standard_normal((d, n), dtype).T if layout == "F" else rng.standard_normal((n, d), dtype)
    if layout in ("CSR", "CSC"):
        X = sparse.csr_array(X * (abs(X) > 1.645)).asformat(layout.lower())  # a tenth of the entries
    coef = rng.standard_normal(d).astype(dtype) / dtype(np.sqrt(d))
    return X, draw_targets(rng, "logistic", X @ coef).astype(dtype), coef


def correlated(loss, n, d, neighbours=0.9, support=None):
    """Columns along which the correlation decays from that of `neighbours`. Only `support` of them matter."""
    rng = np.random.default_rng(1)
    X = signal.lfilter([np.sqrt(1 - neighbours**2)], [1, -neighbours], rng.standard_normal((n, d)))
    coef = rng.standard_normal((d, 10) if loss == "softmax" else d)
    coef[rng.permutation(d)[support or d :]] = 0
    z = X @ coef
    return X, draw_targets(rng, loss, z * (5 if support else 1.5) / z.std() - 0.4)


def raw(X, y):
    """The same problem as it leaves a database: in mixed units, far from zero, and sorted by the target."""
    order, units = np.argsort(y, kind="stable"), np.geomspace(1e-2, 1e4, X.shape[1])
    X = X[order]
    X += np.arange(X.shape[1]) % 20
    X *= units
    return X, y[order]


def documents(n, d, words=50):
    """Unit rows of word counts, with a few common words and many rare ones, and two classes."""
    rng = np.random.default_rng(2)
    frequency = 1 / (np.arange(d) + 20)
    places = np.arange(n, dtype=np.int32).repeat(words), rng.choice(d, n * words, p=frequency / frequency.sum())
    X = sparse.csr_matrix((np.full(n * words, words**-0.5), places), shape=(n, d))
    return X, draw_targets(rng, "logistic", X @ rng.normal(0, 3, d))


def numpy_gradient(coef, X, y):
    """The logistic risk and its gradient."""
    z = X @ coef
    return RISKS["logistic"](y, z), (expit(z) - y) @ X / len(y)


def population(d):
    """Least squares on independent normal columns."""
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at(np.full(d, d**-0.5))
    return fr.Joint(fr.designs.Gaussian(d), truth)
