"""Properties that hold on any problem."""

import fastrisk as fr
import numpy as np
from convex import Convex
from formulas import CONVEX_LOSSES, values
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from support import close, fit, problem

seeds = st.integers(0, 2**32 - 1)
losses = st.sampled_from(CONVEX_LOSSES)
penalties = st.sampled_from(["l1", "l2", fr.penalties.ElasticNet(0.5)])
lams = st.floats(-5, 0).map(lambda power: 10**power)
storages = st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])


@given(seeds, losses, st.integers(1, 600), st.integers(1, 40), storages, st.sampled_from([np.float32, np.float64]))
def test_layouts_agree(seed, loss, n, d, storage, dtype):
    X, y = problem(loss, n, d, seed)
    X = X.astype(dtype)
    coef = np.random.default_rng(seed).standard_normal((d, 3) if loss.name == "softmax" else d) / d
    got, plain = (fr.risk_gradient(loss, fr.Linear().at(coef), data, y) for data in (storage(X), X.astype(float)))
    np.testing.assert_allclose(got.value, values(loss, y, X @ coef).mean(), rtol=1e-11, atol=1e-14)
    close(got.coef, plain.coef, 1e-11)


@given(seeds, losses, penalties, lams, st.booleans())
def test_weights_are_repeated_rows(seed, loss, penalty, lam, standardize):
    (X, y), counts = problem(loss, 100, 4, seed), np.random.default_rng(seed).integers(0, 4, 100)
    weighted = fit(loss, X, y, penalty, lam, standardize=standardize, sample_weight=counts / 7)
    repeated = fit(loss, X.repeat(counts, axis=0), y.repeat(counts), penalty, lam, standardize=standardize)
    assert abs(weighted.objective - repeated.objective) <= max(weighted.gap, repeated.gap) + 1e-13


@given(seeds, st.sampled_from(["squared", "logistic", "poisson", "gamma", "softmax", "exponential"]), storages)
def test_predictions_ignore_row_order_and_units(seed, loss, storage):
    rng, (X, y) = np.random.default_rng(seed), problem(loss, 300, 4, seed, correlation=0.5)
    moved = (X + rng.standard_normal(4) * 10 ** rng.uniform(0, 5, 4)) * 10 ** rng.uniform(-10, 10, 4)
    order = rng.permutation(300)
    close(fit(loss, storage(moved[order]), y[order]).decision(moved), fit(loss, X, y).decision(X), 1e-6)


@settings(max_examples=150)
@given(seeds, losses, penalties, lams, st.integers(4, 8), st.integers(1, 15))
def test_tiny_problems(seed, loss, penalty, lam, n, d):
    X, y = problem(loss, n, d, seed)
    y[:3] = {"softmax": [0, 1, 2], "logit": [0, 1, 1], "margin": [0, 1, 1]}.get(loss.link, [1, 1, 2])
    convex = Convex(fr.Linear(), fr.SRM(loss, penalty, lam), X, y)
    convex.check(convex.fit(), convex.minimum())


@given(seeds, losses, penalties, lams, st.integers(1, 30), st.sampled_from([0, 0.9, 0.9999]), storages)
def test_the_gap_is_a_bound(seed, loss, penalty, lam, d, correlation, storage):
    weight = np.random.default_rng(seed).lognormal(0, 2, 60)
    convex = Convex(fr.Linear(), fr.SRM(loss, penalty, lam), *problem(loss, 60, d, seed, correlation), weight)
    convex.check(convex.fit(storage=storage), convex.minimum())
