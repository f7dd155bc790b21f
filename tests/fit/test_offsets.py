"""A fit remembers its offset, one number is an offset, and rows of zero weight may hold anything."""

import pickle

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import sparse
from sources import SOURCES, arguments

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 2)), columns=["a", "b"])
OFFSET = np.log(rng.uniform(0.5, 4, 120))
y = rng.poisson(np.exp(0.5 * X.a + OFFSET))
TABLE = X.assign(y=y, o=OFFSET)
POISSON = fr.Method(fr.Linear(), fr.ERM("poisson"))
PEER = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=OFFSET).fit().params.to_numpy()
SLOPE = fr.Linear().at([0.5, 0])

FITS = {
    "linear": lambda: POISSON.fit(X, y, offset=OFFSET),
    "array": lambda: POISSON.fit(X.to_numpy(), y, offset=OFFSET),
    "number": lambda: POISSON.fit(X, y, offset=1.5),
    "hypothesis": lambda: POISSON.fit(X, y, offset=OFFSET).hypothesis,
    "pickled": lambda: pickle.loads(pickle.dumps(POISSON.fit(X, y, offset=OFFSET))),
    "constant": lambda: fr.Method(fr.Constant(), POISSON.strategy).fit(X, y, offset=OFFSET),
    "finite": lambda: fr.Method(fr.Finite([SLOPE]), POISSON.strategy).fit(X, y, offset=OFFSET),
    "callable": lambda: fr.Method(fr.Finite([SLOPE.decision]), POISSON.strategy).fit(X, y, offset=OFFSET),
    "path": lambda: fr.path(fr.Method(fr.Linear(), fr.SRM("poisson", "l1")), X, y, 3, offset=OFFSET).fits[-1],
}


@pytest.mark.parametrize("make", FITS.values(), ids=FITS)
def test_every_kind_of_fit_asks_for_its_offset(make):
    f, rows = make(), X.to_numpy()
    calls = [
        lambda **offset: f.predict(rows, **offset),
        lambda **offset: f.decision(sparse.csr_array(rows).toarray(), **offset),
        lambda **offset: fr.empirical_risk("poisson", f, rows, y, **offset).value,
        lambda **offset: fr.structural_risk(POISSON.strategy, f, rows, y, **offset),
        lambda **offset: fr.compare("poisson", SLOPE, f, rows, y, **offset).value,
    ]
    for call in calls:
        with pytest.raises(ValueError, match="offset=0"):
            call()
        assert call(offset=0) == approx(call(offset=np.zeros(120)))
        assert call(offset=0.7) == approx(call(offset=np.full(120, 0.7)))


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_remembers_and_takes_a_number(source, tmp_path):
    with_offset, without = (
        arguments(source, TABLE, tmp_path, "y", offset="o"),
        arguments(source, X.assign(y=y), tmp_path, "y"),
    )
    fit, scores = POISSON.fit(**with_offset), PEER[0] + X.to_numpy() @ PEER[1:]
    for call in (lambda: fit.predict(without["X"]), lambda: fit.summary(**without)):
        with pytest.raises(ValueError, match="offset=0"):
            call()
    assert fit.summary(**with_offset).estimate == approx(PEER, abs=1e-6)
    for number in (0, -1.5):
        assert np.asarray(fit.decision(without["X"], offset=number)) == approx(scores + number, abs=1e-5)
        want = fr.mean_loss("poisson", y, score=scores + number).value
        assert fr.empirical_risk("poisson", fit, **without, offset=number).value == approx(want, rel=1e-5)
        moved = POISSON.fit(**without, offset=number)
        assert moved.had_offset == bool(number)
        assert moved.summary(**without, offset=number).estimate[0] == approx(POISSON.fit(X, y).intercept - number, 1e-5)


def test_a_number_takes_the_place_of_a_scans_offsets(tmp_path):
    scan = arguments("parquet", TABLE, tmp_path, "y", offset="o")["X"]
    fit = POISSON.fit(scan)
    assert fit.predict(scan) == approx(fit.predict(X, offset=OFFSET))
    assert fit.predict(scan, offset=0) == approx(fit.predict(X, offset=0))


def test_zero_is_no_offset():
    coin = fr.Method(fr.Conditional(fr.Constant(), "bernoulli"), fr.MAP(fr.priors.Beta(2, 2)))
    assert coin.fit(X[:3], [1, 1, 0], offset=0).predict_proba(X[:1])[0, 1] == approx(3 / 5)
    sample = fr.Empirical(X, y).sample(50)
    fit = POISSON.fit(X, y, offset=OFFSET)
    want = fr.empirical_risk("poisson", fit, *sample.arrays(), offset=0).value
    assert fr.empirical_risk("poisson", fit, sample, offset=0).value == approx(want)


def test_a_sample_takes_a_number():
    sample = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), "poisson").at([0.5, 0])).sample(80)
    rows, counts = sample.arrays()
    assert POISSON.fit(sample, offset=2).intercept == approx(POISSON.fit(sample).intercept - 2)
    want = fr.mean_loss("poisson", counts, score=0.5 * rows[:, 0] + 2).value
    for f in (SLOPE, SLOPE.decision):
        assert fr.empirical_risk("poisson", f, sample, offset=2).value == approx(want)


def test_a_number_is_added_to_every_class():
    fit = fr.Method(fr.Linear(), fr.ERM("softmax")).fit(X, y.clip(0, 2))
    assert fit.decision(X, offset=2) == approx(fit.decision(X) + 2)


WEIGHT = np.arange(120) % 3


@pytest.mark.parametrize("junk", [None, "n/a", pd.NA, np.nan, np.inf], ids=repr)
@pytest.mark.parametrize("container", [list, lambda values: np.array(values, object), pd.Series])
def test_rows_of_zero_weight_may_hold_anything(junk, container):
    def spoiled(values):
        return container([value if weight else junk for value, weight in zip(values.tolist(), WEIGHT, strict=True)])

    want = POISSON.fit(X, y, sample_weight=WEIGHT, offset=OFFSET)
    assert POISSON.fit(X, spoiled(y), sample_weight=WEIGHT, offset=spoiled(OFFSET)).coef == approx(want.coef)
    logistic = fr.Method(fr.Linear(), fr.ERM("logistic"))
    for labels in (np.where(y > 1, "many", "few"), 1 * (y > 1), 3 + (y > 1)):
        want = logistic.fit(X, labels, sample_weight=WEIGHT)
        fit = logistic.fit(X, spoiled(labels), sample_weight=WEIGHT)
        assert (fit.coef, fit.classes.tolist()) == (approx(want.coef), want.classes.tolist())
        risk = fr.empirical_risk("logistic", fit, X, spoiled(labels), sample_weight=WEIGHT)
        assert risk.value == approx(want.empirical_risk)


@pytest.mark.parametrize("method", [POISSON, fr.Method(fr.Linear(), fr.ERM("logistic"))])
def test_a_bad_target_of_positive_weight_keeps_its_row(method):
    targets = [None, 1, 0, None, None, 1]
    with pytest.raises(ValueError, match="y has None at row 4"):
        method.fit(X[:6], targets, sample_weight=WEIGHT[:6])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_every_source_may_leave_rows_of_zero_weight_empty(source, loss, tmp_path):
    method, live = fr.Method(fr.Linear(), fr.ERM(loss)), WEIGHT > 0
    targets = pd.Series(y if loss == "poisson" else np.where(y > 1, "many", "few"))
    table = X.assign(y=targets.where(live), o=np.where(live, OFFSET, np.nan), w=WEIGHT)
    fit = method.fit(**arguments(source, table, tmp_path, "y", offset="o", sample_weight="w"))
    want = method.fit(X[live], targets[live], offset=OFFSET[live], sample_weight=WEIGHT[live])
    assert fit.coef == approx(want.coef, abs=1e-5)
