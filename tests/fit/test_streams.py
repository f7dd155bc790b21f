"""Mini-batches on partitions, and fits that go on with more rows. Each must equal one run in memory."""

import pickle

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.algorithms import SGD, SVRG, Adam
from fastrisk.schedules import InversePower
from fastrisk.sklearn import RiskClassifier, RiskRegressor
from scipy import sparse
from support import close, params, problem, sparse_problem

ONCE = {"epochs": 1, "shuffle": False, "tol": 0}
RULES = [
    SGD(1, 0.01, **ONCE),
    SGD(20, InversePower(0.1, 0.1), momentum=0.5, average=True, **ONCE),
    Adam(20, 0.01, **ONCE),
]


def written(tmp_path, X, y, group, **columns):
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, **columns)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=group)
    return tmp_path / "rows.parquet"


@pytest.mark.parametrize("loss", ["squared", "softmax"])
@pytest.mark.parametrize(
    "algorithm", [*RULES, SVRG(16, 0.02, 2, shuffle=False, tol=0), SGD(16, epochs=2, shuffle=False, tol=0, every=7)]
)
def test_partitions_in_order_equal_the_run_in_memory(algorithm, loss, tmp_path, rng):
    X, y = problem(loss, 1003, 4)
    method, weight = fr.Method(fr.Linear(), fr.SRM(loss, "l2", 0.01), algorithm), rng.uniform(0, 2, 1003)
    want = params(method.fit(X, y, sample_weight=weight))
    close(params(method.fit(da.from_array(X, (101, 4)), y, sample_weight=weight)), want, 1e-9)
    close(
        params(method.fit(fr.scan_parquet(written(tmp_path, X, y, 101, w=weight), "y", sample_weight="w"))), want, 1e-9
    )


@pytest.mark.parametrize("store", ["parquet", "dask"])
def test_partitions_and_their_rows_are_shuffled(store, tmp_path):
    # Row i moves only coefficient i, by the step of its update, which so records when the row came.
    X, y, states = np.eye(60), np.ones(60), []
    rows = (da.from_array(X, (10, 60)), y) if store == "dask" else (fr.scan_parquet(written(tmp_path, X, y, 10), "y"),)
    sgd = SGD(1, lambda t: 1e-6 * (t % 60 + 1), 2, tol=0, callback=states.append)
    fr.Method(fr.Linear(intercept=False), fr.ERM("absolute"), sgd).fit(*rows)
    first, second = (np.rint(1e6 * coef) for coef in (states[0].coef, states[1].coef - states[0].coef))
    assert sorted(first) == sorted(second) == list(range(1, 61)) and first.tolist() != second.tolist()
    assert (np.diff(first.reshape(6, 10)) < 0).any(axis=1).all() and (np.diff(first.reshape(6, 10).mean(1)) < 0).any()


def test_sgd_is_validated_on_partitions(tmp_path):
    X, y = problem("squared", 4000, 3)
    method = fr.Method(fr.Linear(), fr.ERM("squared"), SGD(8, 0.01, 3, average=0.5))
    risk = fr.cross_validate(method, fr.scan_parquet(written(tmp_path, X, y, 700), "y"), folds=3)
    assert risk.value == pytest.approx(fr.Method(fr.Linear(), fr.ERM("squared")).fit(X, y).objective, rel=0.02)


def test_partitions_cannot_be_drawn_with_replacement():
    with pytest.raises(ValueError, match=r"replace.*partitions"):
        fr.Method(fr.Linear(), fr.ERM("squared"), SGD(shuffle="replace")).fit(da.ones((9, 2), chunks=3), np.arange(9))


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2), fr.RandomFeatures(9)])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
@pytest.mark.parametrize("algorithm", RULES)
def test_updates_equal_one_run_across_a_save(algorithm, loss, model, tmp_path):
    X, y = problem(loss, 600, 3)
    method = fr.Method(model, fr.SRM(loss, "l1", 1e-3), algorithm)
    first = method.fit(X[:200] / 2, y[:200])
    first.update(X[200:400] / 2, y[200:400]).save(tmp_path / "fit.json")
    last = pickle.loads(pickle.dumps(fr.load(tmp_path / "fit.json"))).update(X[400:] / 2, y[400:])
    close(params(last), params(method.fit(X / 2, y)), 1e-11)
    assert last.n == 200 and last.method == method
    close(params(first), params(method.fit(X[:200] / 2, y[:200])), 0)


@pytest.mark.parametrize("algorithm", RULES)
def test_updates_on_sparse_rows(algorithm):
    X, y = sparse_problem("logistic", 800, 900, 3)
    method = fr.Method(fr.Linear(), fr.ERM("logistic"), algorithm)
    close(
        params(method.fit(X[:400], y[:400]).update(sparse.csc_array(X[400:]), y[400:])), params(method.fit(X, y)), 1e-10
    )


def test_an_update_is_the_next_shuffled_epoch():
    X, y = problem("squared", 100, 3)
    one, three = (
        fr.Method(fr.Linear(), fr.ERM("squared"), SGD(8, 0.05, n, momentum=0.5, tol=0)).fit(X, y) for n in (1, 3)
    )
    close(params(one.update(X, y).update(X, y)), params(three), 1e-13)


def test_weights_keep_their_scale_between_updates():
    f = fr.Method(fr.Constant(), fr.ERM("squared"), SGD(1, 0.1, **ONCE)).fit(None, [1.0], sample_weight=[3])
    # The mean weight is 2 by now, so this row's slope of 2 × (0.2 − 1) counts half.
    close(f.update(None, [1.0], sample_weight=[1]).intercept, 0.2 + 0.1 * 1.6 / 2)


def test_frames_are_matched_by_name_and_new_levels_and_classes_refused(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(80), "g": pd.Categorical(list("ab") * 40, list("abc"))})
    y, method = rng.choice(["no", "yes"], 80), fr.Method(fr.Linear(), fr.SRM("logistic", "l2", 0.1), RULES[2])
    half = method.fit(frame[:40], y[:40])
    close(params(half.update(frame[40:][["g", "x"]], y[40:])), params(method.fit(frame, y)), 1e-12)
    with pytest.raises(ValueError, match="undeclared"):
        half.update(frame.assign(g="undeclared"), y)
    with pytest.raises(ValueError, match="maybe"):
        half.update(frame, ["maybe"] * 80)


@pytest.mark.parametrize(
    "strategy, algorithm, cause",
    [
        (fr.ERM("squared"), "auto", "given step"),
        (fr.ERM("squared"), SGD(epochs=1), "given step"),
        (fr.ERM("squared"), SGD(4, 0.01, 1, average=0.5), "tail"),
        (fr.SRM("squared", "l2", 0.1, standardize=True), RULES[0], "penalty would change"),
    ],
)
def test_fits_without_a_state_say_why(strategy, algorithm, cause):
    X, y = problem("squared", 50, 2)
    with pytest.raises(ValueError, match=f"no state.*{cause}"):
        fr.Method(fr.Linear(), strategy, algorithm).fit(X, y).update(X, y)


def test_an_update_with_other_columns_is_refused():
    X, y = problem("squared", 50, 3)
    with pytest.raises(ValueError, match=r"2 columns.*takes 3"):
        fr.Method(fr.Linear(), fr.ERM("squared"), RULES[0]).fit(X, y).update(X[:, :2], y)


def test_partial_fit_equals_fit():
    X, y = problem("softmax", 400, 3)
    order = np.argsort(y == 2, kind="stable")  # the first chunk lacks a class
    X, y = X[order], np.array(["a", "b", "c"])[y[order].astype(int)]
    for make, targets, classes in [(RiskClassifier, y, {"classes": list("cab")}), (RiskRegressor, X[:, 0] + 1, {})]:
        whole, parts = make(algorithm=RULES[1]).fit(X, targets), make(algorithm=RULES[1])
        for first in range(0, 400, 100):
            parts = pickle.loads(pickle.dumps(parts)).partial_fit(
                X[first : first + 100], targets[first : first + 100], **classes
            )
        close(parts.coef_, whole.coef_, 1e-12)
    assert not hasattr(RiskRegressor(), "partial_fit")
    with pytest.raises(ValueError, match="has changed"):
        parts.set_params(algorithm=RULES[0]).partial_fit(X, targets)


@pytest.mark.parametrize("algorithm", [SGD(2, 0.05, momentum=0.5, average=True, **ONCE), Adam(2, 0.05, **ONCE)])
@pytest.mark.parametrize("strategy", [fr.ERM("squared"), fr.SRM("softmax", "l2", 0.1)])
def test_declared_levels_may_arrive_later(algorithm, strategy, rng, tmp_path):
    kinds, sizes = (
        pd.Categorical(list("abab" + "cabc" + "dacd"), list("abcde")),
        pd.Categorical(list("stst" + "uuts" * 2)),
    )
    X, y = pd.DataFrame({"kind": kinds, "x": rng.standard_normal(12), "size": sizes}), np.arange(12) % 3
    method = fr.Method(fr.Linear(), strategy, algorithm)
    method.fit(X[:4], y[:4]).update(X[4:8], y[4:8]).save(tmp_path / "fit.json")
    streamed, whole = fr.load(tmp_path / "fit.json").update(X[8:], y[8:]), method.fit(X, y)
    assert streamed.feature_names == whole.feature_names
    assert streamed.coef == pytest.approx(whole.coef) and streamed.decision(X) == pytest.approx(whole.decision(X))


def test_a_loaded_fit_updates_without_its_callback(tmp_path):
    fit = fr.Method(fr.Linear(), fr.ERM("squared"), SGD(1, 0.1, callback=lambda state: False, **ONCE)).fit(
        [1, 2], [2, 4]
    )
    fit.save(tmp_path / "fit.json")
    assert fr.load(tmp_path / "fit.json").update([3], [6]).coef == fit.update([3], [6]).coef
