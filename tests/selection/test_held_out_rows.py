"""What a fold's fit may know, and what it does about the classes and levels that it has not seen."""

import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

OLS = fr.Method(fr.Linear(), fr.ERM("squared"))
SOFTMAX = fr.Method(fr.Linear(), fr.SRM("softmax", "l2", 0.05))
pytestmark = pytest.mark.filterwarnings("ignore:the best lam")


def each_row(n):
    return [(np.delete(np.arange(n), row), [row]) for row in range(n)]


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "strategy", "judged_by"),
    [
        (fr.Linear(), fr.ERM("hinge"), "zero_one"),
        (fr.Linear(), fr.ERM("squared_hinge"), "zero_one"),
        (fr.Linear(), fr.SRM("logistic", "l2", 1e-14), "zero_one"),
        (fr.Linear(), fr.ERM("absolute"), "absolute"),
        (fr.Linear(lower=0), fr.ERM("squared"), "squared"),
    ],
)
def test_leave_one_out_learns_nothing_from_noise(model, strategy, judged_by, rng):
    X, y, method = rng.standard_normal((24, 60)), np.arange(24) % 2, fr.Method(model, strategy)
    listed = fr.cross_validate(method, X, y, each_row(24), judged_by).value
    assert listed > 0.2
    assert fr.cross_validate(method, X, y, "loo", judged_by).value == approx(listed)
    assert fr.select([method], X, y, folds="loo", loss=judged_by).scores == approx([listed])


def test_no_step_is_taken_from_one_of_many_separators(rng):
    X = rng.standard_normal((510, 5))
    method = fr.Method(fr.Linear(), fr.ERM("squared_hinge"))
    assert fr.cross_validate(method, X, X[:, 0] > 0, "loo", "zero_one").scheme == "leave-one-out by refitting"
    assert fr.cross_validate(method, X, X[:, 0] > rng.normal(size=510), "loo").scheme.startswith("approximate")


@pytest.mark.parametrize("loss", ["squared", fr.losses.Huber(1.0)])
def test_a_repeated_column_changes_no_step(loss, rng):
    X, y, method = rng.standard_normal((600, 3)), rng.standard_normal(600), fr.Method(fr.Linear(), fr.ERM(loss))
    once, twice = (fr.cross_validate(method, X[:, columns], y, "loo") for columns in ([0, 1, 2], [0, 1, 2, 2]))
    assert (twice.value, twice.scheme) == (approx(once.value), once.scheme)


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")  # of the final fit, which has the outlier
def test_a_held_out_outlier_does_not_shape_the_basis(rng):
    x, y, train = np.append(rng.random(40), 1e4), rng.standard_normal(41), np.arange(30)
    method = fr.Method(fr.Polynomial(6), fr.ERM("squared"))
    expected = fr.empirical_risk("squared", method.fit(x[train], y[train]), x[30:40], y[30:40]).value
    assert fr.cross_validate(method, x, y, [(train, np.arange(30, 40))]).value == approx(expected)
    ridge = fr.Method(fr.Polynomial(6), fr.SRM("squared", "l2", 1e-6))
    expected = fr.empirical_risk("squared", ridge.fit(x[train], y[train]), x[30:40], y[30:40]).value
    assert fr.select(ridge, x, y, [1e-6], [(train, np.arange(30, 40))]).scores == approx([expected])


def rare_class(rng, each=20):
    codes = np.r_[0, np.tile([1, 2, 3], each)]
    X = rng.standard_normal((len(codes), 2)) + np.array([[3, 3], [0, 0], [3, 0], [0, 3]])[codes]
    return X, np.array(list("abcd"))[codes]


def test_a_missing_class_is_never_predicted(rng):
    (X, y), wrong = rare_class(rng), []
    splits = list(KFold(3).split(X))
    for train, test in splits:
        peer = LogisticRegression(C=1 / (0.05 * len(train)), tol=1e-10, max_iter=999).fit(X[train], y[train])
        wrong.append(np.mean(peer.predict(X[test]) != y[test]))
    assert fr.cross_validate(SOFTMAX, X, y, splits, "zero_one").folds == approx(wrong)
    pooled = np.average(wrong, weights=[len(test) for _, test in splits])
    assert fr.select(SOFTMAX, X, y, [0.05], splits, loss="zero_one").scores == approx([pooled])
    for folds in 3, "loo":
        chosen = fr.select(SOFTMAX, X, y, [0.05], folds, loss="zero_one", nested=splits)
        assert chosen.risk.folds == approx(wrong)
    with pytest.raises(ValueError, match=r"fold 0 lack the class 'a'.*infinite"):
        fr.cross_validate(SOFTMAX, X, y, splits)


def test_a_class_that_is_not_tested_either_costs_nothing(rng):
    (X, y), offset = rare_class(rng), rng.standard_normal((61, 4))
    fit = SOFTMAX.fit(X[1:40], y[1:40], offset=offset[1:40, 1:])
    expected = fr.empirical_risk("softmax", fit, X[40:], y[40:], offset=offset[40:, 1:]).value
    splits = [(np.arange(1, 40), np.arange(40, 61))]
    assert fr.cross_validate(SOFTMAX, X, y, splits, offset=offset).value == approx(expected)


def test_the_step_of_leave_one_out_skips_a_lone_class(rng):
    X, y = rare_class(rng, 170)
    risk = fr.cross_validate(SOFTMAX, X, y, "loo", "zero_one")
    assert risk.scheme == "approximate leave-one-out, 1 refitted"
    assert risk.value == approx(fr.cross_validate(SOFTMAX, X, y, each_row(511), "zero_one").value, abs=0.002)
    with pytest.raises(ValueError, match="lack the class 'a'"):
        fr.cross_validate(SOFTMAX, X, y, "loo")


@pytest.mark.parametrize("lone", ["a", "z"])
@pytest.mark.parametrize(
    ("loss", "judged_by", "risk"),
    [
        ("logistic", "zero_one", 0.25),
        ("logistic", "squared", 0.25),
        ("softmax", "zero_one", 0.25),
        ("hinge", "hinge", 0.5),
    ],
)
def test_a_fold_of_one_class_predicts_it(loss, judged_by, risk, lone):
    method, x, y = fr.Method(fr.Linear(), fr.SRM(loss, "l2", 0.1)), np.arange(8.0), ["m"] * 7 + [lone]
    splits = [(np.arange(4), np.arange(4, 8))]
    assert fr.cross_validate(method, x, y, splits, judged_by).value == approx(risk)
    assert fr.select(method, x, y, 3, splits, loss=judged_by).scores == approx([risk] * 3)
    assert fr.select(method, x, y, 3, 2, loss=judged_by, nested=splits).risk.value == approx(risk)


def test_a_finite_model_needs_no_row_of_a_class():
    method = fr.Method(fr.Finite([fr.Linear().at([1.0], -cut) for cut in (0.5, 3.5, 4.5)]), fr.ERM("zero_one"))
    assert fr.cross_validate(method, np.arange(6.0), list("aaaaab"), KFold(2)).folds == approx([0, 1 / 3])


def shops(rng, lone):
    kinds = np.array([lone, *np.resize(list("bcdd"), 119)])
    X = pd.DataFrame({"kind": kinds, "x": rng.standard_normal(120)})
    return X, X.x.to_numpy() + 3 * (kinds == "c") + rng.standard_normal(120)


@pytest.mark.parametrize("lone", ["a", "z"])
@pytest.mark.parametrize("folds", [KFold(3), "loo"])
def test_a_missing_level_has_the_mean_effect(lone, folds, rng):
    (X, y), errors = shops(rng, lone), np.empty(120)
    for train, test in each_row(120) if folds == "loo" else folds.split(X):
        Z = pd.get_dummies(X).to_numpy(float)
        if 0 in test:
            Z[0, 1:] = Z[train, 1:].mean(axis=0)
        errors[test] = y[test] - Z[test] @ np.linalg.lstsq(Z[train], y[train])[0]
    assert fr.cross_validate(OLS, X, y, folds).value == approx(np.mean(errors**2))
    assert fr.select([OLS], X, y, folds=folds).scores == approx([np.mean(errors**2)])
    free_levels = fr.Method(fr.Linear(), fr.SRM("squared", fr.penalties.L2([0, 1])))
    assert fr.select(free_levels, X, y, [1, 1e-12], folds).scores[1] == approx(np.mean(errors**2))


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)])
@pytest.mark.parametrize("lam", [0, 0.1])
@pytest.mark.parametrize("folds", [KFold(3), "loo"])
def test_folds_treat_a_missing_level_as_prediction_does(model, lam, folds, rng):
    (X, y), method, errors = shops(rng, "a"), fr.Method(model, fr.SRM("squared", "l2", lam)), np.empty(120)
    X = X.astype({"kind": "category"})
    for train, test in each_row(120) if folds == "loo" else folds.split(X):
        errors[test] = y[test] - method.fit(X.iloc[train], y[train]).predict(X.iloc[test])
    assert fr.cross_validate(method, X, y, folds).value == approx(np.mean(errors**2))
    assert fr.select(method, X, y, [lam], folds).scores == approx([np.mean(errors**2)])


@pytest.mark.parametrize("folds", [KFold(3), "loo"])
def test_a_prior_sees_the_exposure_of_each_fold(folds, rng):
    x, years = rng.standard_normal(60), rng.uniform(0.1, 9, 60)
    rates, losses = rng.poisson(years * np.exp(0.5 * x)) / years, np.empty(60)
    method = fr.Method(fr.Conditional(fr.Linear(), "poisson"), fr.MAP(fr.priors.Gaussian(0.1)))
    for train, test in each_row(60) if folds == "loo" else folds.split(x):
        fit = method.fit(x[train], np.round(rates * years)[train], offset=np.log(years[train]))
        losses[test] = (rates[test] - fit.predict(x[test], offset=0)) ** 2
    expected, options = np.average(losses, weights=years), {"loss": "squared", "sample_weight": years}
    assert fr.cross_validate(method, x, rates, folds, **options).value == approx(expected, rel=1e-4)
    assert fr.select(method, x, rates, [100 / years.sum()], folds, **options).scores == approx([expected], rel=1e-4)


def test_the_exact_step_rescales_a_prior_by_each_rows_weight(rng):
    X, y, weights = rng.standard_normal((30, 3)), rng.standard_normal(30), rng.lognormal(size=30)
    method = fr.Method(fr.Conditional(fr.Linear(), fr.families.Gaussian(1)), fr.MAP(fr.priors.Gaussian(0.2)))
    stepped, refitted = (fr.cross_validate(method, X, y, f, sample_weight=weights) for f in ("loo", each_row(30)))
    assert (stepped.scheme, stepped.value) == ("exact leave-one-out", approx(refitted.value))


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize(
    "candidates",
    [
        fr.Method(fr.Linear(), fr.SRM("squared", "l2")),
        [OLS, fr.Method(fr.Finite([fr.Linear().at([w]) for w in (0.0, 1.0)]), fr.ERM("squared"))],
    ],
)
def test_selection_scores_with_the_offset(candidates, folds, rng):
    x, noise, offset = rng.standard_normal((3, 50))
    given = fr.select(candidates, x, x + noise + 9 * offset, [1, 0.1], folds, nested=3, offset=9 * offset)
    removed = fr.select(candidates, x, x + noise, [1, 0.1], folds, nested=3)
    assert (*given.scores, given.risk.value) == approx((*removed.scores, removed.risk.value))


@pytest.mark.parametrize("kind", [np.array, sparse.csc_array, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_splitter_gets_the_users_rows(kind, rng):
    x, seen = np.arange(12.0), []
    X = kind(x[:, None] if kind in (np.array, sparse.csc_array) else {"x": x})

    class Alternating:
        def split(self, X, y, groups):
            column = X.toarray() if sparse.issparse(X) else np.asarray(X)
            seen.append((type(X), column.ravel().tolist(), list(y), groups))
            yield np.arange(0, len(y), 2), np.arange(1, len(y), 2)

    y = np.array(list("aabbbbaaaabb"))
    fr.select(SOFTMAX, X, y, [1], Alternating(), nested=Alternating())
    everything = type(X), x.tolist(), y.tolist(), None
    assert seen == [everything, everything, (type(X), x[::2].tolist(), y[::2].tolist(), None)]


def test_a_replicate_that_lacks_a_level_gives_it_the_mean_effect(rng):
    X, y = shops(rng, "a")
    P = fr.Empirical(X, y)
    apart = [fr.expected_risk("squared", OLS.fit(P.sample(30, replicate=r)), P).value for r in range(8)]
    assert fr.studies.learning_curve(OLS, P, [30], 8)["expected_risk"].ravel() == approx(apart)
