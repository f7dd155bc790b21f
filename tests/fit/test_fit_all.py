"""Fits and risks that share their passes must equal separate ones."""

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.algorithms import GD, SGD, SVRG, Adam, Auto
from fastrisk.schedules import InversePower
from scipy import sparse
from support import close, params, problem

pytestmark = pytest.mark.filterwarnings("ignore:.*ended above its start")
STEPS = [0.002, 0.01, InversePower(0.05, 0.1), 0.02, 0.03]
SWEEP = [
    *fr.grid(SGD, batch_size=[1, 7], step=STEPS, epochs=2, tol=0),
    *fr.grid(SGD, batch_size=5, step=STEPS, epochs=3, momentum=0.5, average=[True, 0.4], shuffle="replace"),
    *fr.grid(Adam, batch_size=3, step=STEPS, epochs=2, shuffle=False),
    *fr.grid(GD, step=[0.05, 0.1, 0.2, 0.25], momentum=0.3, max_iter=200, tol=1e-6),
    SGD(8, 0.01, 5),
    SGD(8, epochs=2),
    SVRG(8, 0.01, 2),
    Auto(),
]


def assert_same(fits, methods, *data, **options):
    for found, method in zip(fits, methods, strict=True):
        alone = method.fit(*data, **options)
        close(params(found), params(alone), 1e-9)
        close(found.history["objective"], alone.history["objective"], 1e-9)
        assert (found.method, found.status, found.solver) == (method, alone.status, alone.solver)
        assert found.passes == pytest.approx(alone.passes)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "hinge"])
@pytest.mark.parametrize("stored", [np.ascontiguousarray, np.asfortranarray, sparse.csc_array])
def test_a_sweep_equals_separate_fits(stored, loss, rng):
    X, y = problem(loss, 203, 9)
    strategies = fr.ERM(loss), fr.SRM(loss, "l1", 0.01), fr.SRM(loss, "l2", 0.1)
    methods = [fr.Method(fr.Linear(lower=-0.3), strategies[k % 3], each) for k, each in enumerate(SWEEP)]
    options = {"sample_weight": rng.integers(0, 3, 203), "offset": None if loss == "softmax" else rng.random(203)}
    assert_same(fr.fit_all(methods, stored(X), y, **options), methods, stored(X), y, **options)


@pytest.mark.parametrize("model", [fr.Linear(intercept=False), fr.Polynomial(2), fr.Network(3), fr.Constant()])
def test_other_models_in_a_sweep(model):
    X, y = problem("squared", 150, 2)
    methods = [
        fr.Method(model, fr.ERM("squared"), each) for each in fr.grid(SGD, batch_size=4, step=STEPS, epochs=2, tol=0)
    ]
    assert_same(fr.fit_all(methods, X / 2, y), methods, X / 2, y)


def test_a_sweep_on_a_frame_can_be_updated(rng):
    X, y = pd.DataFrame({"x": rng.random(90), "g": list("abc") * 30}), rng.random(90)
    sweep = fr.grid(SGD, batch_size=2, step=STEPS, epochs=1, momentum=0.3, average=True, tol=0)
    methods = [fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam), each) for each in sweep for lam in (0, 0.1)]
    for found, method in zip(fr.fit_all(methods, X, y), methods, strict=True):
        close(params(found.update(X, y)), params(method.fit(X, y).update(X, y)), 1e-10)


def test_a_diverged_run_spoils_no_other():
    X, y = problem("poisson", 300, 4)
    sweep = [*fr.grid(SGD, batch_size=1, step=[1e-3, 1e3, 2e-3, 1e200, 3e-3], epochs=3), SVRG(1, 1e3)]
    methods = [fr.Method(fr.Linear(), fr.ERM("poisson"), each) for each in sweep]
    fits = fr.fit_all(methods, X, y)
    assert [fit.status for fit in fits[1::2]] == ["diverged"] * 3
    assert_same(fits[::2], methods[::2], X, y)
    risks = [risk.value for risk in fr.empirical_risk("poisson", fits, X, y)]
    close(risks[::2], [fit.objective for fit in fits[::2]])
    assert risks[3] == np.inf


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_bad_rows_are_named_and_not_taken_for_divergence(loss):
    X, y = problem(loss, 50_000, 3)
    X[49_999, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 49999"):
        fr.fit_all([fr.Method(fr.Linear(), fr.ERM(loss), each) for each in SWEEP[:5]], X, y)
    with pytest.raises(ValueError, match="NaN at row 49999"):
        fr.empirical_risk(loss, [fr.Linear().at([k, 0, 0]) for k in range(5)], X, y)


def test_the_reads_of_partitions_do_not_grow_with_the_sweep():
    (X, y), reads = problem("logistic", 400, 3), []
    counted = da.from_array(X, (200, 3)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])

    def count(call):
        reads.clear()
        return call(), len(reads)

    sweep = [*fr.grid(SGD, batch_size=8, step=np.geomspace(0.01, 1, 40), epochs=2, shuffle=False, tol=0)]
    methods = [fr.Method(fr.Linear(), fr.ERM("logistic"), each) for each in sweep]
    fits, shared = count(lambda: fr.fit_all(methods, counted, y))
    assert_same(fits, methods, X, y)
    assert shared <= count(lambda: methods[0].fit(counted, y))[1]
    assert (
        count(lambda: fr.empirical_risk("hinge", fits, counted, y))[1]
        == count(lambda: fr.empirical_risk("hinge", fits[0], counted, y))[1]
    )


@pytest.mark.parametrize("loss", ["zero_one", "logistic", "hinge"])
@pytest.mark.parametrize("stored", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("weights", [None, "plain", "counts", "masked"])
def test_the_risks_of_a_list_equal_separate_ones(loss, stored, weights, rng):
    X, y = problem("logistic", 1301, 9)
    X, weight = stored(X + 5), None if weights is None else rng.integers(0, 3, 1301)
    fits = [fr.Method(fr.Linear(), fr.SRM("logistic", "l2", lam)).fit(X, y) for lam in (0.1, 1, 10)]
    hypotheses = [
        *fits,
        *(fr.Linear().at(coef, 1.0) for coef in rng.standard_normal((37, 9))),
        lambda X: X @ np.ones(9),
    ]
    y = np.where(weight == 0, np.nan, y) if weights == "masked" else y
    options = {"sample_weight": fr.Counts(weight) if weights == "counts" else weight, "offset": rng.random(1301)}
    for found, f in zip(fr.empirical_risk(loss, hypotheses, X, y, **options), hypotheses, strict=True):
        alone = fr.empirical_risk(loss, f, X, y, **options)
        close([found.value, found.stderr, *found.interval()], [alone.value, alone.stderr, *alone.interval()], 1e-11)


def test_grids():
    assert fr.grid(fr.Polynomial, degree=range(1, 3)) == [fr.Polynomial(1), fr.Polynomial(2)]
    assert fr.grid(fr.Linear, lower=(0, 1), intercept=np.array([False])) == [fr.Linear(False, (0, 1))]
    with pytest.raises(ValueError, match="step has no values"):
        fr.grid(SGD, step=[])
    with pytest.raises(MemoryError, match="over 1,000,000 points"):
        fr.grid(SGD, step=np.ones(1000), batch_size=range(1000), seed=range(1000))
    with pytest.raises(TypeError, match="list of Method"):
        fr.fit_all(SWEEP, [1], [1])
