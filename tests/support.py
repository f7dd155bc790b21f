"""Shorthand and data that several test files share."""

import os
import subprocess
import sys
import textwrap

import fastrisk as fr
import numpy as np
from scipy import sparse
from scipy.special import expit


def fit(loss, X, y, penalty=None, lam=None, *, model=None, algorithm=None, standardize=False, **data):
    strategy = fr.SRM(loss, penalty, lam, standardize) if penalty else fr.ERM(loss)
    return fr.Method(model or fr.Linear(), strategy, algorithm).fit(X, y, **data)


def params(f):
    """The intercept, then the coefficients."""
    return np.concatenate([[f.intercept], f.coef])


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def close(actual, expected, tol=1e-12):
    """Asserts equal shapes, and agreement relative to the largest expected entry."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max(initial=0), equal_nan=False)


def targets(rng, loss, z):
    """Noisy targets in the loss's domain, around the scores z."""
    loss = fr.losses.as_loss(loss)
    if loss.link == "softmax":
        return np.argmax(np.multiply.outer(z, [-1, 0, 1]) + rng.gumbel(size=(len(z), 3)), axis=1)
    if loss.link in ("logit", "margin"):
        return (rng.random(len(z)) < expit(z)).astype(float)
    if loss.name == "poisson":
        return rng.poisson(np.exp(z / 2)).astype(float)
    if loss.link == "log":
        return rng.gamma(2, np.exp(z / 2) / 2)
    return z + rng.standard_t(5, len(z))


def problem(loss, n, d, seed=0, correlation=0.0):
    """X and y from a linear truth. Every pair of columns has this correlation."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, d)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    return X, targets(rng, loss, X @ rng.standard_normal(d) / np.sqrt(d) + 0.3)


def sparse_problem(loss, n, d, per_row, seed=0):
    """A CSR matrix whose first columns are common and whose last are rare, and its targets."""
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(n), per_row), (d * rng.random(n * per_row) ** 2).astype(int)
    X = sparse.csr_array((rng.uniform(0.5, 1.5, n * per_row), places), shape=(n, d))
    return X, targets(rng, loss, X @ rng.standard_normal(d) / np.sqrt(per_row))


def python(code, **environment):
    """Runs code in a new interpreter, and returns what it printed."""
    script = "import numpy as np, fastrisk as fr\n" + textwrap.dedent(code)
    env = os.environ | environment
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
