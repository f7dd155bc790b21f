"""Groups in folds, out-of-fold predictions, selection by AUC, and the edge of a grid."""

import pickle

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, RepeatedKFold
from support import problem

OLS, LOGISTIC = (fr.Method(fr.Linear(), fr.ERM(loss)) for loss in ("squared", "logistic"))
MEAN = fr.Method(fr.Constant(), fr.ERM("squared"))
RIDGE, SOFT = (fr.Method(fr.Linear(), fr.SRM(loss, "l2")) for loss in ("squared", "logistic"))


def refitted(method, X, y, splits, output="predict"):
    pairs = [(test, getattr(method.fit(X[train], y[train]), output)(X[test])) for train, test in splits]
    rows, found = map(np.concatenate, zip(*pairs, strict=True))
    return found[np.argsort(rows)]


def test_whole_groups_go_to_folds_of_like_size(rng):
    person = rng.permutation(np.arange(60).repeat(rng.integers(1, 30, 60)))
    y = rng.standard_normal(len(person))
    first, second = (fr.cross_validate(MEAN, None, y, groups=person, seed=seed) for seed in (0, 1))
    fold = np.unique(first.predictions, return_inverse=True)[1]
    assert len(set(zip(person, fold, strict=True))) == 60 and first.scheme == "5-fold by groups"
    assert len(np.bincount(fold)) == 5 and np.ptp(np.bincount(fold)) < 30 and first.value != second.value
    held = fr.cross_validate(MEAN, None, y, 0.25, groups=person)
    is_tested = ~np.isnan(held.predictions)
    assert (len(set(person[is_tested])), len(set(person[~is_tested])), held.n) == (15, 45, is_tested.sum())


def test_the_groups_of_a_rare_class_are_spread(rng):
    person = np.arange(400) // 4
    y, X = np.isin(person, [3, 4, 5, 50, 99]), rng.standard_normal((400, 1))
    for seed in range(5):  # a fold without the class would have no AUC
        assert len(fr.cross_validate(LOGISTIC, X, y, loss="auc", groups=person, seed=seed).folds) == 5


def test_copies_of_a_row_add_no_information():
    X, y = problem("squared", 60, 20)
    person = np.arange(600) // 10
    grouped = fr.cross_validate(OLS, X[person], y[person], GroupKFold(5), groups=person)
    splits = [(np.unique(person[a]), np.unique(person[b])) for a, b in GroupKFold(5).split(person, groups=person)]
    single = fr.cross_validate(OLS, X, y, splits)
    assert grouped.value == approx(single.value) and grouped.interval() == approx(single.interval(), rel=0.02)


def test_the_error_is_clustered_and_loo_leaves_out_a_group(rng):
    person = rng.integers(0, 400, 6000)
    y, weight = rng.standard_normal(400)[person] + rng.standard_normal(6000), rng.random(6000)
    risk = fr.cross_validate(
        fr.Method(fr.Finite([lambda X: 0 * X[:, 0]]), fr.ERM("squared")), y, y, groups=person, sample_weight=weight
    )
    expected = fr.mean_loss("squared", y, 0 * y, groups=person, sample_weight=weight)
    assert (risk.value, risk.stderr) == approx((expected.value, expected.stderr))
    X, y = problem("squared", 90, 2)
    each, listed = (
        fr.cross_validate(OLS, X, y, folds, groups=person[:90] % 7) for folds in ("loo", LeaveOneGroupOut())
    )
    assert (each.value, each.stderr) == approx((listed.value, listed.stderr)) and each.scheme == "leave-one-group-out"


def test_nested_selection_keeps_groups_whole(rng):
    person = np.arange(300) // 10
    X, y = rng.standard_normal((30, 40))[person], rng.standard_normal(30)[person]
    lams, names = [1e3, 1e-3], np.array([f"p{code}" for code in person])
    assert fr.select(RIDGE, X, y, [*lams, 0]).lam < 1
    for folds in (4, GroupKFold(4)):
        chosen = fr.select(RIDGE, X, y, [1e4, *lams], folds, nested=3, groups=names)
        assert chosen.lam > 1 and chosen.risk.value > 0.8 * y.var()


@pytest.mark.parametrize("source", ["parquet", "dask"])
def test_partitions_get_the_folds_of_memory(source, tmp_path, rng):
    X, y = problem("logistic", 600, 2)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": rng.integers(0, 3, 600)})
    table["who"] = [f"p{code}" for code in np.r_[np.arange(300) // 30, rng.integers(0, 40, 300)]]
    table.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    if source == "parquet":
        rows, more = (
            [fr.scan_parquet(tmp_path / "a.parquet", "y", columns=["a", "b"], sample_weight="w")],
            {"groups": "who"},
        )
    else:
        lazy = dd.from_pandas(table, npartitions=2)
        rows, more = [lazy[["a", "b"]], lazy.y], {"groups": lazy.who, "sample_weight": lazy.w}
    here = {"groups": table.who, "sample_weight": table.w}
    found, expected = fr.cross_validate(LOGISTIC, *rows, **more), fr.cross_validate(LOGISTIC, X, y, **here)
    assert (*found.folds, found.stderr) == approx((*expected.folds, expected.stderr), rel=1e-4)
    with pytest.raises(ValueError, match="in memory"):
        _ = found.predictions
    if source == "parquet":
        settings = {"lams": [10, 0], "folds": 2, "nested": 2}
        found, expected = fr.select(SOFT, *rows, **settings, **more), fr.select(SOFT, X, y, **settings, **here)
        assert (*found.scores, *found.risk.interval()) == approx(
            (*expected.scores, *expected.risk.interval()), rel=1e-4
        )


def test_too_few_held_out_groups_say_why_there_is_no_error():
    (X, y), site = problem("logistic", 90, 2), np.arange(90) % 3
    for settings in [{"folds": 0.3}, {"folds": 3, "loss": "auc"}]:
        risk = fr.cross_validate(LOGISTIC, X, y, groups=site, **settings)
        assert np.isnan(risk.stderr) and "too few groups for a standard error" in repr(risk)
    assert "too few" not in repr(fr.cross_validate(LOGISTIC, X, y, 3, groups=site))
    with pytest.warns(UserWarning, match="rule='1se' takes the best score"):
        chosen = fr.select([MEAN, OLS], X, y, folds=0.3, rule="1se", groups=site)
    assert chosen.index == chosen.scores.argmin() and "grid" not in repr(chosen)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2, 3], "groups has 3: give one label for each row"),
        ([7] * 20, "only one cluster"),
        ([0, 1] * 10, r"more folds \(5\) than groups \(2\): use fewer"),
        ([range(20), range(20)], "one column"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        fr.cross_validate(OLS, *problem("squared", 20, 1), groups=groups)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic", "softmax"])
def test_predictions_are_those_of_the_other_folds(loss):
    (X, y), method = problem(loss, 90, 2), fr.Method(fr.Linear(), fr.ERM(loss))
    y = np.array(list("abc"))[y.astype(int)] if loss in ("logistic", "softmax") else y
    splits = list(KFold(3, shuffle=True, random_state=0).split(X))
    risk = pickle.loads(pickle.dumps(fr.cross_validate(method, X, y, splits)))
    assert risk.scores == approx(refitted(method, X, y, splits, "decision"), abs=1e-4)
    if y.dtype.kind == "f":
        assert risk.predictions == approx(refitted(method, X, y, splits), abs=1e-4)
    else:
        assert risk.predictions.tolist() == refitted(method, X, y, splits).tolist()
        assert fr.mean_loss("log", y, proba=risk.probabilities, classes=np.unique(y)).value == approx(risk.value)
        assert list(fr.cross_validate(method, X, y, 0.2).predictions).count(None) == 72


@pytest.mark.parametrize(
    ("loss", "n", "d"),
    [("squared", 40, 3), ("squared", 15, 30), ("logistic", 600, 2), ("softmax", 600, 2), ("absolute", 12, 1)],
)
def test_leave_one_out_keeps_its_scores(loss, n, d, rng):
    (X, y), weight = problem(loss, n, d), rng.random(n) * (np.arange(n) != 3)
    X[5] *= 30  # it is refitted
    risk = fr.cross_validate(fr.Method(fr.Linear(), fr.SRM(loss, "l2", 1e-3)), X, y, "loo", sample_weight=weight)
    assert np.flatnonzero(np.isnan(risk.scores.reshape(n, -1)[:, 0])).tolist() == [3]
    assert fr.mean_loss(loss, y, score=risk.scores, sample_weight=weight).value == approx(risk.value)


def test_a_row_that_is_tested_again_gets_the_mean():
    X, y = problem("squared", 30, 2)
    splits = list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(X))
    expected = (refitted(OLS, X, y, splits[:3]) + refitted(OLS, X, y, splits[3:])) / 2
    assert fr.cross_validate(OLS, X, y, splits).predictions == approx(expected)


def test_predictions_have_offsets_and_lone_levels(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(60), "area": ["z"] + ["a", "b"] * 29 + ["a"]})
    years = rng.uniform(1, 3, 60)
    y = 1 + rng.poisson(years)
    risk = fr.cross_validate(fr.Method(fr.Linear(), fr.ERM("poisson")), frame, y, offset=np.log(years))
    assert fr.mean_loss("poisson", y, risk.predictions).value == approx(risk.value)


def test_selection_by_auc(rng):
    X, y = problem("logistic", 200, 10)
    X, weight = X * np.geomspace(1, 100, 10), rng.random(200)
    lams, splits = [1e3, 1e-2, 0], list(KFold(4).split(X))
    chosen = fr.select(SOFT, X, y, lams, splits, loss="auc", sample_weight=weight)
    for lam, score in zip(lams, chosen.scores, strict=True):
        method = fr.Method(fr.Linear(), fr.SRM("logistic", "l2", lam))
        fits = [(method.fit(X[a], y[a], sample_weight=weight[a]), b) for a, b in splits]
        areas = [roc_auc_score(y[b], f.decision(X[b]), sample_weight=weight[b]) for f, b in fits]
        assert score == approx(np.average(areas, weights=[weight[b].sum() for _, b in splits]))
    assert chosen.index == chosen.scores.argmax() > 0 and chosen.plot().get_ylabel() == "validation AUC"
    blind = fr.Method(fr.Constant(), fr.ERM("logistic"))
    chosen = fr.select([blind, LOGISTIC], X, y, rule="1se", loss="auc", nested=3)
    assert (chosen.index, chosen.scores[0]) == (1, 0.5) and 0.5 < chosen.risk.interval()[0] < chosen.scores[1]
    for method, folds, message in [
        (LOGISTIC, "loo", "single row"),
        (OLS, 5, "fitted to classes"),
        (LOGISTIC, 150, "one class"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.cross_validate(method, X, y, folds, "auc")


@pytest.mark.filterwarnings("error")
def test_the_edge_of_a_grid_warns_only_where_the_scores_still_fall():
    X, y = problem("squared", 500, 4)
    assert fr.select(RIDGE, X, np.resize([1.0, -1.0], 500)).at_edge
    assert fr.select(RIDGE, X, y, np.geomspace(1e-5, 1e-9, 5)).at_edge
    assert fr.select(RIDGE, X, y, [1e-5, 1e-9]).at_edge and fr.select(RIDGE, X, X @ [1, 2, 3, 4]).at_edge
    for lams in ([100, 10, 1], [1e8, 1e7, 1e6]):
        with pytest.warns(UserWarning, match="a smaller one"):
            fr.select(RIDGE, X, y, lams)
    with pytest.warns(UserWarning, match="a larger one"):
        fr.select(RIDGE, *problem("squared", 50, 38), [1e-2, 1e-3, 1e-4])
