"""Levels with no training rows, polynomials of indicators, and the constant column of a model matrix."""

import itertools

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from sources import SOURCES, arguments

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "kind": rng.choice(list("bcd"), 150, p=[0.6, 0.3, 0.1]),
        "x": rng.normal(3, 1, 150),
        "side": rng.choice(["left", "right"], 150, p=[0.3, 0.7]),
    }
)
y = (X.x + X.kind.map({"b": 0, "c": 2, "d": -3}) * (1 + 0.2 * X.x) + (X.side == "left")).to_numpy()
y = y + rng.normal(size=150)
LABELS = np.digitize(y + 3 * rng.logistic(size=150), [2, 5])
WEIGHT = rng.uniform(0.2, 3, 150)
DECLARED = X.astype({"kind": pd.CategoricalDtype(list("abcde")), "side": pd.CategoricalDtype(["left", "right", "up"])})
NEW = pd.DataFrame({"kind": list("aceb"), "x": [2.0, 2.5, 3.0, 4.0], "side": ["left", "up", "up", "right"]})
OLS = fr.Method(fr.Linear(), fr.ERM("squared"))

UNPENALISED = {
    "linear": (OLS, y),
    "no intercept": (fr.Method(fr.Linear(intercept=False), fr.ERM("squared")), y),
    "softmax": (fr.Method(fr.Linear(), fr.ERM("softmax")), LABELS),
    "free columns": (fr.Method(fr.Linear(), fr.SRM("squared", fr.penalties.L2([0, 1, 0]), 0.1)), y),
    "polynomial": (fr.Method(fr.Polynomial(2), fr.ERM("squared")), y),
    "legendre": (fr.Method(fr.Polynomial(2, "legendre"), fr.ERM("squared"), "newton"), y),
    "random features": (fr.Method(fr.RandomFeatures(12, 2.0), fr.ERM("squared")), y),
}
every_model = pytest.mark.parametrize(("method", "target"), UNPENALISED.values(), ids=UNPENALISED)


def mean_over_levels(fit, new, train, weight):
    """By brute force: each row is scored with every trained level in place of its untrained ones."""
    scores = []
    for _, row in new.iterrows():
        options = []
        for name in ("kind", "side"):
            shares = pd.Series(weight).groupby(train[name].to_numpy(str)).sum() / weight.sum()
            options.append([(row[name], 1)] if shares.get(row[name], 0) else list(shares[shares > 0].items()))
        total = 0
        for (kind, first), (side, second) in itertools.product(*options):
            total += first * second * fit.decision(pd.DataFrame({"kind": [kind], "x": [row.x], "side": [side]}))[0]
        scores.append(total)
    return np.array(scores)


@every_model
def test_a_declared_level_scores_as_the_weighted_mean(method, target, tmp_path):
    fit = method.fit(DECLARED, target, sample_weight=WEIGHT)
    assert fit.coef == approx(method.fit(X, target, sample_weight=WEIGHT).coef)
    assert fit.decision(NEW) == approx(mean_over_levels(fit, NEW, X, WEIGHT))
    fit.save(tmp_path / "fit.json")
    assert fr.load(tmp_path / "fit.json").decision(NEW).tobytes() == fit.decision(NEW).tobytes()


@every_model
def test_a_level_of_zero_weight_scores_as_the_mean(method, target):
    weight = WEIGHT * (X.kind != "b").to_numpy()
    fit, rows = method.fit(X, target, sample_weight=weight), X[:6]
    assert fit.decision(rows) == approx(mean_over_levels(fit, rows, X, weight))


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)])
def test_under_a_penalty_the_effect_is_zero(model):
    fit = fr.Method(model, fr.SRM("squared", "l2", 0.1)).fit(DECLARED, y)
    coef = dict(zip(fit.feature_names, fit.coef, strict=True))
    assert fit.predict(NEW)[2] == approx(fit.intercept + 3 * coef["x"] + 9 * coef.get("x^2", 0))


def test_a_path_averages_only_where_lam_is_zero():
    path = fr.path(fr.Method(fr.Linear(), fr.SRM("squared", "l2")), DECLARED, y, [0.1, 0])
    ridge, plain = path.fits
    assert ridge.predict(NEW)[2] == approx(ridge.intercept + 3 * ridge.coef[3])
    assert plain.predict(NEW) == approx(OLS.fit(DECLARED, y).predict(NEW))


def test_another_new_level_needs_asking():
    for fit in (OLS.fit(X, y), OLS.fit(DECLARED, y)):
        with pytest.raises(ValueError, match=r"'z' at row 1, column 'kind'.*unseen='average'"):
            fit.predict(X[:2].assign(kind=["b", "z"]))
    with pytest.raises(ValueError, match="unseen must be"):
        fr.Linear(unseen="zero")


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_learns_and_applies_the_average(source, tmp_path):
    method = fr.Method(fr.Linear(unseen="average"), fr.ERM("squared"))
    fit = method.fit(**arguments(source, X.assign(y=y, w=WEIGHT), tmp_path, "y", sample_weight="w"))
    want = mean_over_levels(OLS.fit(X, y, sample_weight=WEIGHT), NEW, X, WEIGHT)
    assert np.asarray(fit.predict(**arguments(source, NEW, tmp_path))) == approx(want)
    scored = arguments(source, NEW.assign(y=1.0, o=0.5), tmp_path, "y", offset="o")
    assert fr.empirical_risk("squared", fit, **scored).value == approx(np.mean((want - 0.5) ** 2))
    scored = arguments(source, NEW.assign(y=1.0), tmp_path, "y")
    assert fr.empirical_risk("squared", fit, **scored, offset=2).value == approx(np.mean((want + 1) ** 2))


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_keeps_declared_levels(source, tmp_path):
    table = DECLARED.assign(y=y)
    if source == "polars":  # its Categorical declares nothing, so a level needs a row
        table = pd.concat([table, NEW.assign(y=0.0)]).assign(w=[1] * 150 + [0] * 4)
    roles = {"sample_weight": "w"} if "w" in table else {}
    fit = fr.Method(fr.Polynomial(2), fr.ERM("squared")).fit(**arguments(source, table, tmp_path, "y", **roles))
    want = mean_over_levels(fit, NEW, X, np.ones(150))
    assert np.asarray(fit.predict(**arguments(source, NEW, tmp_path))) == approx(want)


def test_a_sample_of_new_levels_is_scored():
    fit, sample = OLS.fit(DECLARED, y), fr.Empirical(NEW, np.arange(4.0)).sample(30)
    rows, targets = sample.arrays()
    assert fr.empirical_risk("squared", fit, sample).value == approx(np.mean((fit.predict(rows) - targets) ** 2))


@every_model
@pytest.mark.parametrize("rare", ["a", "z"], ids=["baseline", "other"])
@pytest.mark.parametrize("column", ["kind", "side"])
def test_a_sample_that_lacks_a_level_scores_it_as_the_mean(method, target, rare, column):
    population = X.assign(**{column: X[column].where(X.index != 0, rare)})
    samples = (fr.Empirical(population, target).sample(400, seed) for seed in itertools.count())
    sample = next(one for one in samples if rare not in one.arrays()[0][column].tolist())
    fit, rows = method.fit(sample), sample.arrays()[0]
    assert fit.decision(population[:3]) == approx(mean_over_levels(fit, population[:3], rows, np.ones(400)), abs=1e-7)
    assert fit.empirical_risk == approx(fr.empirical_risk(method.strategy.loss, fit, sample).value)


@pytest.mark.parametrize("name", ["linear", "no intercept", "softmax", "free columns", "polynomial", "legendre"])
@pytest.mark.parametrize("lacking", ["b", "c"], ids=["baseline", "other"])
def test_a_fold_that_lacks_a_level_equals_a_fit_to_its_rows(name, lacking):
    method, target = UNPENALISED[name]
    train, test = np.flatnonzero(X.kind != lacking), np.flatnonzero(X.kind == lacking)
    alone = method.fit(DECLARED.iloc[train], target[train], sample_weight=WEIGHT[train])
    want = fr.empirical_risk(method.strategy.loss, alone, X.iloc[test], target[test], sample_weight=WEIGHT[test])
    assert fr.cross_validate(method, X, target, [(train, test)], sample_weight=WEIGHT).value == approx(want.value, 1e-5)


def test_a_polynomial_has_the_terms_of_the_formula():
    fit = fr.Method(fr.Polynomial(2), fr.ERM("squared")).fit(X, y)
    peer = smf.ols("y ~ (kind + x + side) ** 2 + I(x ** 2)", X.assign(y=y)).fit()
    assert len(fit.coef) + 1 == len(peer.params)
    assert fit.predict(X) == approx(peer.fittedvalues.to_numpy())
    place = fit.feature_names.index("kind[d]*x")
    assert fit.coef[place] == approx(peer.params["kind[T.d]:x"])
    assert fit.summary(X, y, "model").stderr[place + 1] == approx(peer.bse["kind[T.d]:x"])


@pytest.mark.parametrize("degree", range(5))
def test_a_penalised_polynomial_has_one_level_of_a_column_in_a_term(degree):
    fit = fr.Method(fr.Polynomial(degree), fr.SRM("squared", "l2", 0.1)).fit(X, y)
    inputs = pd.get_dummies(X, dtype=float)[["kind_b", "kind_c", "kind_d", "x", "side_left", "side_right"]]
    products = [
        inputs[list(term)].prod(axis=1)
        for total in range(1, degree + 1)
        for term in itertools.combinations_with_replacement(inputs, total)
        if all(sum(name.startswith(column) for name in term) <= 1 for column in ("kind", "side"))
    ]
    features = np.array(products).reshape(-1, 150).T
    centred = features - features.mean(axis=0)
    want = np.linalg.solve(centred.T @ centred / 150 + 0.05 * np.eye(len(products)), centred.T @ y / 150)
    assert fit.coef == approx(want, abs=1e-6)


@pytest.mark.parametrize("source", SOURCES)
def test_the_constant_column_of_a_model_matrix_is_the_intercept(source, tmp_path):
    peer = smf.ols("y ~ kind + x", X.assign(y=y)).fit()
    matrix = pd.DataFrame(peer.model.exog, columns=peer.model.exog_names).assign(y=y)
    data = arguments(source, matrix, tmp_path, "y")
    summary = OLS.fit(**data).summary(**data)
    assert summary.names == ("intercept", "kind[T.c]", "kind[T.d]", "x")
    assert (summary.estimate, summary.stderr) == (approx(peer.params.to_numpy()), approx(peer.bse.to_numpy()))


def test_other_columns_named_intercept_stay():
    assert OLS.fit(pd.DataFrame({"Intercept": X.x}), y).feature_names == ("Intercept",)
    ones = pd.DataFrame({"Intercept": np.ones(150)})
    assert fr.Method(fr.Linear(intercept=False), OLS.strategy).fit(ones, y).coef == approx([y.mean()])
    assert OLS.fit(ones, y).predict(ones[:1]) == approx([y.mean()])
