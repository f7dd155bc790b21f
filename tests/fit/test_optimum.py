"""Fits against cvxpy: every convex loss with every penalty, and every algorithm."""

import functools

import fastrisk as fr
import numpy as np
import pytest
from convex import Convex
from fastrisk import algorithms
from fastrisk.penalties import L1, L2, ElasticNet, GroupLasso
from formulas import CONVEX_LOSSES
from scipy import sparse
from support import close, problem

FACTORS = [0, 1, 3, 0.5, 1, 1]
GROUPS = GroupLasso([[0, 3], [1, 2, 5]])
BOX = fr.Linear(lower=[0, -np.inf, 0.1, -0.2, 0, -1], upper=[np.inf, 0, 0.1, 0.2, 0.3, 1])
SETTINGS = {
    "none": (fr.Linear(), L2(), 0, False),
    "l2": (fr.Linear(), L2(), 0.05, False),
    "l1": (fr.Linear(), L1(), 0.03, False),
    "elastic net": (fr.Linear(), ElasticNet(0.5, FACTORS), 0.05, False),
    "groups": (fr.Linear(), GROUPS, 0.05, False),
    "l1 through the origin": (fr.Linear(intercept=False), L1(FACTORS), 0.03, False),
    "standardized": (fr.Linear(), ElasticNet(0.7), 0.05, True),
    "standardized groups": (fr.Linear(intercept=False), GROUPS, 0.05, True),
    "bounds": (BOX, L2(), 0, False),
    "bounded l1": (BOX, L1(), 0.03, False),
    "bounded groups": (fr.Linear(lower=0), GROUPS, 0.03, False),
}


@functools.cache
def solved(loss, setting, extras, n=80):
    rng, (X, y) = np.random.default_rng(1), problem(loss, n, 6, correlation=0.5)
    X = (X + 0.3) * [1, 3, 0.3, 1, 2, 1] * (rng.random(X.shape) < 0.7)
    weight = rng.exponential(size=n) * (rng.random(n) < 0.9)
    offset = 0.3 * rng.standard_normal((n, 3) if fr.losses.as_loss(loss).name == "softmax" else n)
    model, *penalty = SETTINGS[setting]
    convex = Convex(model, fr.SRM(loss, *penalty), X, y, *((weight, offset) if extras else ()))
    return convex, convex.minimum()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights and offsets"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("loss", CONVEX_LOSSES, ids=repr)
def test_every_loss_with_every_penalty(loss, setting, extras, storage):
    convex, minimum = solved(loss, setting, extras)
    fit = convex.fit(storage=storage)
    convex.check(fit, minimum)
    assert fit.certified
    data = {"sample_weight": convex.sample_weight, "offset": convex.offset}
    close(fr.structural_risk(convex.strategy, fit, convex.X, convex.y, **data), fit.objective, 1e-11)


SMOOTH = [fr.losses.as_loss(name) for name in ("squared", "logistic", "poisson", "softmax", "squared_hinge")]
KINKED = [fr.losses.Hinge(), fr.losses.Quantile(0.25)]
SOME = ["none", "l2", "l1", "groups", "standardized", "bounded l1"]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("setting", SOME)
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
@pytest.mark.parametrize("algorithm", ["newton", "coordinate_descent", "lbfgs", "gd", "svrg"])
def test_every_exact_algorithm_reaches_the_optimum(algorithm, loss, setting, storage):
    convex, minimum = solved(loss, setting, True)
    convex.check(convex.fit(algorithm, storage), minimum)


@pytest.mark.parametrize("setting", ["none", "l2", "l1"])
@pytest.mark.parametrize("loss", KINKED, ids=repr)
@pytest.mark.parametrize("algorithm", ["newton", "coordinate_descent", "lbfgs"])
def test_kinks_under_other_algorithms(algorithm, loss, setting):
    convex, minimum = solved(loss, setting, True)
    convex.check(convex.fit(algorithm), minimum)


@pytest.mark.parametrize("setting", SOME)
@pytest.mark.parametrize("loss", SMOOTH[:4] + KINKED, ids=repr)
@pytest.mark.parametrize(
    "algorithm",
    [
        algorithms.SGD(8, epochs=300),
        algorithms.SGD(8, epochs=300, momentum=0.9, average=True),
        algorithms.Adam(8, epochs=300),
        algorithms.SVRG(8, epochs=300),
        algorithms.GD(max_iter=500),
    ],
    ids=repr,
)
def test_own_steps_come_close_and_report_an_honest_gap(algorithm, loss, setting):
    convex, minimum = solved(loss, setting, True)
    fit = convex.fit(algorithm)
    close(fit.objective, convex.objective(fit.coef, fit.intercept), 1e-10)
    assert fit.objective <= 1.02 * minimum
    assert fit.objective - fit.gap <= minimum + 1e-10


@pytest.mark.parametrize("setting", ["l2", "l1"])
@pytest.mark.parametrize("loss", SMOOTH[1:4] + KINKED, ids=repr)
@pytest.mark.parametrize("algorithm", [algorithms.Auto, algorithms.Newton, algorithms.LBFGS, algorithms.GD])
def test_a_fit_cut_short_says_so(algorithm, loss, setting):
    convex, minimum = solved(loss, setting, True)
    fit = convex.fit(algorithm(max_iter=1))
    assert fit.status == "stopped" and fit.gap > 0
    close(fit.objective, convex.objective(fit.coef, fit.intercept), 1e-10)
    assert not fit.certified or fit.objective - fit.gap <= minimum + 1e-12


@pytest.mark.parametrize("penalty", [L2(), L1(), ElasticNet(0.5), GroupLasso(np.arange(60).reshape(-1, 4))])
@pytest.mark.parametrize("loss", SMOOTH + KINKED, ids=repr)
def test_more_columns_than_rows(loss, penalty, rng):
    X, y = problem(loss, 25, 60, correlation=0.3)
    convex = Convex(fr.Linear(), fr.SRM(loss, penalty, 0.02), X * (rng.random(X.shape) < 0.6), y, rng.random(25))
    minimum = convex.minimum()
    for storage in np.asarray, sparse.csr_array:
        convex.check(convex.fit(storage=storage), minimum)
