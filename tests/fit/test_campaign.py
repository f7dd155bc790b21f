"""Seeded problems with awkward columns. Each has a tidy twin with the same minimum, which cvxpy finds."""

import fastrisk as fr
import numpy as np
import pytest
from convex import Convex
from formulas import CONVEX_LOSSES
from scipy import sparse
from support import problem

REFERENCE_ERROR = 1e-7
"""How far above the minimum cvxpy's answer may be."""


def disguised(rng, X, is_penalised):
    """Columns that give the same minimum beside an intercept, and the penalty factor of each."""
    units = 10 ** rng.uniform(-6, 6, X.shape[1]) if rng.random() < 0.5 else np.ones(X.shape[1])
    if rng.random() < 0.3:
        X = X + 10 ** rng.uniform(0, 5, X.shape[1])
    X = X * units
    if not is_penalised and rng.random() < 0.4:
        X, units = np.column_stack([X, 4 * X[:, 0]]), np.append(units, 1)
    if rng.random() < 0.3:
        X, units = np.column_stack([X, np.full(len(X), rng.choice([0, 7.0]))]), np.append(units, 1)
    return X, units


@pytest.mark.parametrize("seed", range(150))
def test_no_status_or_bound_is_false(seed):
    rng = np.random.default_rng(seed)
    loss, power = CONVEX_LOSSES[rng.integers(len(CONVEX_LOSSES))], rng.integers(3)
    n, d = (12, 20) if power and rng.random() < 0.3 else (120, rng.integers(1, 8))
    X, y = problem(loss, n, d, seed, rng.choice([0, 0.99]))
    y[:3] = {"softmax": [0, 1, 2], "logit": [0, 1, 1], "margin": [0, 1, 1]}.get(loss.link, [1, 1, 2])
    weight, lam = rng.lognormal(size=n), 10 ** rng.uniform(-4, -1) if power else 0.0
    penalty = fr.penalties.L1 if power == 1 else fr.penalties.L2
    tidy = Convex(fr.Linear(), fr.SRM(loss, penalty(), lam), X, y, weight)
    minimum = tidy.minimum()

    awkward, units = disguised(rng, X, power > 0)
    storage = [np.asarray, np.asfortranarray, sparse.csr_array][rng.integers(3)]
    method = fr.Method(fr.Linear(), fr.SRM(loss, penalty(factors=units**power), lam))
    found = method.fit(storage(awkward), y, sample_weight=weight)
    assert (found.status, found.certified) == ("converged", True)
    assert found.objective - found.gap <= minimum * (1 + 1e-9)
    assert found.objective >= minimum - REFERENCE_ERROR * (1 + minimum)
