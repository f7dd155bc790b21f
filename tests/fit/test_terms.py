"""The terms of additive models, against design matrices that SciPy and pandas build."""

import pickle

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.terms import Bins, Factor, Interaction, Spline
from pytest import approx
from scipy import sparse
from scipy.interpolate import BSpline
from support import close, fit, targets

KNOTS = [0.3, 0.5, 0.8]


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"g": rng.choice(list("abc"), n), "x": rng.random(n), "h": rng.choice(list("uv"), n)})
    X = X.assign(z=rng.standard_normal(n), k=rng.integers(3, 7, n), note=[f"row {i}" for i in range(n)], gap=np.nan)
    return X, np.sin(5 * X.x) * (1 + (X.g == "b")) + X.z + 0.3 * rng.standard_normal(n)


def b_splines(x, knots=KNOTS, degree=3):
    breaks = np.pad([min(x), *knots, max(x)], degree, mode="edge")
    return BSpline.design_matrix(np.asarray(x), breaks, degree).toarray()


def dummies(values):
    return pd.get_dummies(values).to_numpy(float)


def products(a, b):
    return np.einsum("ni,nj->nij", a.reshape(len(a), -1), b.reshape(len(b), -1)).reshape(len(a), -1)


def additive(terms, X, y, loss="squared", penalty=None, lam=None, **data):
    return fit(loss, X, y, penalty, lam, model=fr.Additive(terms), **data)


S = Spline("x", KNOTS)
SPANS = [
    ([S, "g", "z"], lambda X: [b_splines(X.x), dummies(X.g), X.z]),
    ([Bins("k", [3, 5.5]), Factor("h")], lambda X: [dummies(pd.cut(X.k, [0, 3, 5.5, 9])), dummies(X.h)]),
    ([Factor("k"), Interaction("k", "z")], lambda X: [dummies(X.k), X.k * X.z]),
    ([Interaction("g", "h")], lambda X: [dummies(X.g + X.h)]),
    ([Interaction("g", "h"), "h"], lambda X: [dummies(X.g + X.h)]),
    ([Interaction("g", "z")], lambda X: [products(dummies(X.g), X.z.to_numpy())]),
    ([Interaction(Interaction("g", "h"), "z"), "z"], lambda X: [products(dummies(X.g + X.h), X.z.to_numpy())]),
    ([Interaction(S, "g")], lambda X: [products(b_splines(X.x), dummies(X.g))]),
    (["g", Interaction("g", S)], lambda X: [products(b_splines(X.x), dummies(X.g))]),
    ([S, "g", Interaction(S, "g")], lambda X: [products(b_splines(X.x), dummies(X.g))]),
    ([S, "g", Interaction("x", "g")], lambda X: [b_splines(X.x), dummies(X.g), products(dummies(X.g), X.x.to_numpy())]),
    ([Interaction(S, Spline("z", 0, 2))], lambda X: [products(b_splines(X.x), b_splines(X.z, [], 2))]),
]


@pytest.mark.parametrize("penalty", [None, "roughness"])
@pytest.mark.parametrize(("terms", "columns"), SPANS, ids=lambda value: repr(value) if isinstance(value, list) else "")
def test_terms_span_their_design_matrix_with_no_spare_feature(terms, columns, penalty):
    X, y = table()
    design = np.column_stack([np.ones(len(X)), *columns(X)])
    f = additive(terms, X, y, penalty=penalty, lam=0)
    close(f.predict(X), design @ np.linalg.lstsq(design, y, rcond=1e-11)[0], 1e-9)
    assert len(f.coef) == len(set(f.feature_names)) == np.linalg.matrix_rank(design) - 1


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_coefficients_are_those_of_b_splines_which_go_on_along_their_tangents(degree):
    X, y = table()
    f = fit("squared", X, y, model=fr.Additive([Spline("x", KNOTS, degree)], intercept=False))
    ends = np.array([X.x.min(), X.x.max()])
    curve = BSpline(np.pad([ends[0], *KNOTS, ends[1]], degree, mode="edge"), f.coef, degree)
    close(f.predict(X), curve(X.x))
    close(f.predict(pd.DataFrame({"x": np.add(ends, [-2, 3])})), curve(ends) + [-2, 3] * curve(ends, 1), 1e-11)


def test_names_follow_r():
    X, y = table()
    names = additive(["g", "z", Interaction("g", "z"), Bins("x", [0.25, 0.5]), Factor("k")], X, y).feature_names
    assert names[:5] == ("g[b]", "g[c]", "z", "g[b]*z", "g[c]*z")
    assert names[5:] == ("x[(0.25, 0.5]]", "x[(0.5, inf)]", "k[4]", "k[5]", "k[6]")
    assert additive(["g"], X, y, penalty="l2", lam=1).feature_names == ("g[a]", "g[b]", "g[c]")


@pytest.mark.parametrize("loss", ["logistic", "poisson", "softmax", "hinge", "absolute", fr.losses.Huber(0.5)])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_every_loss_fits_as_on_the_expanded_matrix(loss, penalty):
    X, z = table()
    y, weight = targets(np.random.default_rng(1), loss, z.to_numpy()), 1 + X.k.to_numpy()
    expanded = np.column_stack([b_splines(X.x), dummies(X.g), X.z])
    f = additive([S, "g", "z"], X, y, loss, penalty, 0.01, sample_weight=weight)
    assert f.objective == pytest.approx(fit(loss, expanded, y, penalty, 0.01, sample_weight=weight).objective, rel=1e-6)


def test_all_sources_give_one_fit(tmp_path):
    import dask.dataframe as dd
    import polars as pl

    X, y = table()
    X = X[["note", "z", "k", "x"]].assign(y=y)
    X.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    parts, numbers = dd.from_pandas(X, 3), X[["y", "z", "k", "x"]].to_numpy()

    def fitted(columns, *data):
        z, k, x = columns
        model = fr.Additive([Factor(k), Spline(x, 6), Interaction(z, Bins(x, [0.5]))])
        return fr.Method(model, fr.SRM("squared", "roughness", "reml")).fit(*data)

    expected = fitted("zkx", X, y).predict(X)
    for data in [(fr.scan_parquet(tmp_path / "a.parquet", "y"),), (parts, parts.y), (pl.from_pandas(X), y)]:
        close(fitted("zkx", *data).predict(X), expected, 1e-7)
    for matrix in (numbers, sparse.csc_array(numbers), np.where([1, 0, 0, 0], np.nan, numbers)):
        close(fitted([1, 2, 3], matrix, y).predict(matrix), expected, 1e-7)
    close(fitted("zkx", X, y).predict(parts).compute(), expected)


def test_knots_ignore_ties_order_and_rows_of_no_weight():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(400) < 0.9, 0, rng.random(400))
    y, counts = np.sin(4 * x) + rng.standard_normal(400) / 10, rng.integers(0, 3, 400)
    method = fr.Method(fr.Additive([Spline(0, 8)]), fr.SRM("squared", "roughness", "reml"))
    counted, repeated = (
        method.fit(x, y, sample_weight=fr.Counts(counts)),
        rng.permutation(np.repeat(range(400), counts)),
    )
    close(counted.predict(x), method.fit(x[repeated], y[repeated]).predict(x), 1e-7)


def test_a_sample_of_many_distinct_values_does_not_depend_on_the_order_of_the_rows():
    x = np.random.default_rng(0).random(300_000)
    first, second = (additive([Spline(0, 3)], rows, rows)._parametric().basis for rows in (x, np.sort(x)))
    breaks = first.products[0].margins[0].breaks
    assert breaks == second.products[0].margins[0].breaks and (breaks[0], breaks[-1]) == (x.min(), x.max())
    assert breaks[1:-1] == pytest.approx([0.25, 0.5, 0.75], abs=0.01)


@pytest.mark.parametrize(("column", "new"), [("g", "d"), ("k", 99)])
def test_a_new_level_is_refused_or_scores_as_the_average(column, new):
    X, y = table()
    terms, rows = [S, Factor(column), Interaction(Factor(column), "z")], X[:5].assign(**{column: new})
    with pytest.raises(ValueError, match=f"row 0, column '{column}'.*unseen='average'"):
        additive(terms, X, y).predict(rows)
    f = fit("squared", X, y, "roughness", 1e-4, model=fr.Additive(terms, unseen="average"))
    shares = X[column].value_counts(normalize=True)
    close(f.predict(rows), sum(share * f.predict(rows.assign(**{column: own})) for own, share in shares.items()))


@pytest.mark.parametrize("strategy", [fr.ERM("squared"), fr.SRM("squared", "roughness", "reml")])
def test_a_fold_has_its_own_knots_and_smoothness_and_may_lack_a_level(strategy):
    X, y = table()
    X.loc[0, ["g", "k"]], X.loc[1, "x"] = ("rare", 0), 1.5
    terms, test = [Spline("x", 5), "g", Factor("k")], np.arange(len(X)) < 50
    alone = fr.Method(fr.Additive(terms, unseen="average"), strategy).fit(X[~test], y[~test])
    split = [(np.flatnonzero(~test), np.flatnonzero(test))]
    validated = fr.cross_validate(fr.Method(fr.Additive(terms), strategy), X, y, folds=split)
    assert validated.value == pytest.approx(fr.empirical_risk("squared", alone, X[test], y[test]).value, rel=1e-6)


def test_a_fit_survives_saving_and_pickling(tmp_path):
    X, y = table()
    X = X.rename(columns={"x": "type"})
    terms = [Spline("type"), Interaction(Spline("z", 4), "h"), Bins("z", [0]), Factor("k"), "g"]
    f = additive(terms, X, y, "squared", fr.penalties.Roughness({"type": 2}), "reml")
    f.save(tmp_path / "fit.json")
    for copy in (fr.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(f))):
        assert np.array_equal(copy.predict(X), f.predict(X))
        assert (copy.method, copy.hypothesis, copy.lams, copy.edf) == (f.method, f.hypothesis, f.lams, f.edf)
        assert hash(copy.method) == hash(f.method)


def test_the_estimators_take_an_additive_model():
    from fastrisk.sklearn import RiskRegressor
    from sklearn.base import clone

    X, y = table()
    estimator = clone(RiskRegressor(penalty="roughness", lam="reml", model=fr.Additive([S, "g"])))
    close(estimator.fit(X, y).predict(X), additive([S, "g"], X, y, "squared", "roughness", "reml").predict(X))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda: [Spline("age")], r"Spline\(column='age'\) needs a column that X lacks: use one of 'g'"),
        (lambda: [Spline("g")], r"Spline\(column='g'\) needs numbers.*such as 'a'.*bare name"),
        (lambda: [Interaction("z", Bins("h", [1]))], r"Bins\(column='h'.*needs numbers"),
        (lambda: [Spline("x", [0.5, 0.2])], r"knots of Spline\('x'\) must be increasing.*sort them"),
        (lambda: [Bins("x", [1, 1])], r"edges of Bins\('x'\) must be increasing"),
        (lambda: [Spline("k")], r"Spline\(column='k'\) needs 24 distinct values.*has 4: use knots=0 or fewer"),
        (
            lambda: [Interaction(Interaction(Factor("x"), Factor("z")), Spline("x"))],
            "Interaction.*too large for memory",
        ),
        (lambda: [Spline("gap")], "NaN at row 0, column 'gap'"),
        (lambda: ["z", "z"], "more than once"),
        (lambda: [Spline("x", 4), Spline("x", 5)], "more than once"),
        (lambda: [], "terms is empty"),
        (lambda: "x", "list"),
        (lambda: [1.5], "is no column"),
    ],
)
def test_a_bad_term_is_named(terms, message):
    with pytest.raises((TypeError, ValueError), match=message):
        additive(terms(), *table())


def test_an_array_has_numbered_columns():
    X = np.random.default_rng(0).random((50, 2))
    with pytest.raises(ValueError, match="X has no names"):
        additive([Spline("x")], X, X[:, 0])
    with pytest.raises(ValueError, match="from 0 to 1"):
        additive([2], X, X[:, 0])
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 1"):
        additive([Bins(1, [0.5])], X, X[:, 0])


@pytest.mark.parametrize("hold", [np.asarray, np.float64, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize("term", [Bins(0, [0.1, 0.2, 0.3, 0.7]), Factor(0)], ids=["bins", "factor"])
def test_float32_values_fall_on_the_edges_and_levels_that_they_were_rounded_from(term, hold):
    doses = np.tile([0.1, 0.2, 0.3, 0.7, 0.9], 4)[:, None]
    y = np.tile([5.0, 1, 4, 2, 3], 4)
    method = fr.Method(fr.Additive([term], unseen="average"), fr.ERM("squared"))
    both = [hold(doses), hold(doses.astype(np.float32))]
    mixed = hold(np.vstack([doses[:10], doses[10:].astype(np.float32)]))
    fits = [method.fit(X, y) for X in [*both, mixed]]
    assert len({f.feature_names for f in fits}) == 1
    assert all(f.predict(X) == approx(y) for f in fits for X in both)


def test_other_numbers_that_round_alike_stay_apart():
    """In float32 the edges would be 0.5, 1,234,567.125 and 1,700,000,128."""
    edges = [0.5 - 1e-9, 1_234_567.1, 1_700_000_100]
    x, y = np.array([0.25, 0.5, 1_234_567.12, 1_700_000_128]), [0, 1, 2, 3]
    assert fr.Method(fr.Additive([Bins(0, edges)]), fr.ERM("squared")).fit(x, y).predict(x) == approx(y)
    codes = np.array([1 / 3, 0.5, 0.5 + 1e-9, 2.0**30 + 1])
    f = fr.Method(fr.Additive([Factor(0)]), fr.ERM("squared")).fit(codes, y)
    assert f.predict(codes) == approx(y)
    with pytest.raises(ValueError, match="no such value"):
        f.predict([2.0**30])


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_a_factor_keeps_all_its_own_values(dtype, rng):
    x = np.unique(np.r_[np.arange(1, 1024) / 1024, rng.random(500), 1_234_567.1, 1_234_567.125].astype(dtype))
    y = np.arange(len(x))
    assert fr.Method(fr.Additive([Factor(0)]), fr.ERM("squared")).fit(x, y).predict(x) == approx(y, abs=1e-6)


@pytest.mark.parametrize("edges", [np.linspace(0, 1, 11)[1:-2], np.float32(np.arange(1, 9) / 10)])
def test_computed_edges_cut_tenths_alike_in_both_precisions(edges):
    x = np.arange(1, 10) / 10
    f = fr.Method(fr.Additive([Bins(0, edges)]), fr.ERM("squared")).fit(x, 10 * x)
    assert f.predict(x) == approx(10 * x) and f.predict(np.float32(x)) == approx(10 * x)
