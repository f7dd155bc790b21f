import datetime
import tracemalloc
from decimal import Decimal

import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ecosystem_cases import INPUTS, METHODS, fit, inputs, one_hot, params, table
from pytest import approx

BACKENDS = {
    "pandas": lambda X: X,
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype({name: "category" for name in ("city", "plan") if name in X}),
    "nullable": lambda X: X.convert_dtypes(),
    "pandas on arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars categorical": lambda X: pl.from_pandas(X).with_columns(pl.col(pl.String).cast(pl.Categorical)),
    "arrow": pa.table,
    "arrow chunks": lambda X: pa.Table.from_batches(pa.table(X).to_batches(70)),
    "arrow batch": pa.record_batch,
}
every_backend = pytest.mark.parametrize("convert", BACKENDS.values(), ids=BACKENDS)
rows = table()
X, y = rows[INPUTS], rows.real.to_numpy()


@every_backend
def test_least_squares_on_the_indicator_matrix(convert):
    matrix = one_hot(X)
    result = fit("squared", convert(X), y)
    want = np.linalg.lstsq(np.c_[np.ones(len(y)), matrix], y)[0]
    assert result.feature_names == tuple(matrix) == ("city[Oslo]", "city[Pune]", "age", "plan[b]", "visits")
    assert params(result) == approx(want, rel=1e-9)
    few = rows[rows.city == "Pune"][["visits", "real", "plan", "age", "city"]]
    assert result.predict(convert(few.reset_index(drop=True))) == approx(want[0] + matrix.loc[few.index] @ want[1:])


@pytest.mark.parametrize(("method", "target"), METHODS.values(), ids=METHODS)
def test_every_method_agrees_with_the_matrix(method, target):
    free = isinstance(method.strategy, fr.ERM | fr.MLE)
    matrix, y, w = one_hot(X, X.columns if free else ()).to_numpy(), rows[target], rows.weight
    got, want = method.fit(X, y, sample_weight=w), method.fit(matrix, y, sample_weight=w)
    assert got.objective == approx(want.objective, rel=1e-6)
    assert got.decision(X) == approx(want.decision(matrix), abs=2e-3)
    assert fr.structural_risk(method.strategy, got, X, y, sample_weight=w) == approx(got.objective, rel=1e-9)


@pytest.mark.parametrize("algorithm", [fr.algorithms.SGD(16, 1e-4, 3), fr.algorithms.GD(1e-4, max_iter=5)])
def test_recursions_and_starts_use_the_users_order(algorithm):
    start, seen = fr.Linear().at([0.1, 0.2, 0.01, 0.4, 0.5]), []
    watched = type(algorithm)(**vars(algorithm) | {"callback": lambda state: seen.append(state.coef)})
    got = fit("squared", X, y, algorithm=watched, start=start)
    assert params(got) == approx(params(fit("squared", one_hot(X).to_numpy(), y, algorithm=algorithm, start=start)))
    assert seen[-1] == approx(got.coef)


def test_a_start_is_matched_by_name():
    first = fit("squared", X, y)
    again = fit("squared", X[INPUTS[::-1]], y, algorithm=fr.algorithms.GD(1e-9, max_iter=0), start=first)
    assert again.predict(X) == approx(first.predict(X))
    with pytest.raises(ValueError, match="start has the features"):
        fit("squared", X.rename(columns={"age": "years"}), y, start=first)


def test_gradient_is_in_the_users_order():
    result, matrix = fit("squared", X, y, "l2", 1.0), one_hot(X, ()).to_numpy()
    want = -2 * matrix.T @ (y - result.predict(X)) / len(y)
    assert fr.risk_gradient("squared", result, X, y).coef == approx(want)
    assert fr.risk_gradient("squared", fr.Linear().at(result.coef, result.intercept), X, y).coef == approx(want)


def test_a_fit_on_the_matrix_reads_the_frame():
    matrix = one_hot(X, ()).to_numpy()
    result = fit("squared", matrix, y, "l2", 0.1)
    assert result.predict(X) == approx(result.predict(matrix))


def test_without_an_intercept_the_first_block_keeps_all_levels():
    result = fit("squared", X, y, model=fr.Linear(intercept=False))
    assert result.feature_names == tuple(one_hot(X, ["plan"]))


@pytest.mark.parametrize("factors", [[0, 2, 3, 4], [0, 0, 2, 3, 3, 4], [0, 0, 0, 2, 3, 3, 4]])
def test_factors_by_column_by_feature_or_by_level(factors):
    strategy = fr.SRM("squared", fr.penalties.L2(factors), 0.1)
    got, matrix = fr.Method("linear", strategy).fit(X, y), one_hot(X, ["city"])
    assert got.feature_names == tuple(matrix)
    assert params(got) == approx(params(fit("squared", matrix.to_numpy(), y, fr.penalties.L2([0, 0, 2, 3, 3, 4]), 0.1)))
    assert fr.structural_risk(strategy, got, X, y) == approx(got.objective)


def test_groups_and_bounds_follow_the_features():
    groups, model = fr.penalties.GroupLasso([[0, 1, 2], [5]]), fr.Linear(upper=[9, 9, 9, 0.01, 9, 9])
    matrix = one_hot(X, ["plan"]).to_numpy()
    assert params(fit("squared", X, y, groups, 0.1)) == approx(params(fit("squared", matrix, y, groups, 0.1)), abs=1e-5)
    got, want = (fit("squared", data, y, fr.penalties.L2([1, 1, 1, 1, 0, 1]), 0.1, model) for data in (X, matrix))
    assert got.coef[3] == 0.01
    assert params(got) == approx(params(want), abs=1e-6)


def test_declared_order_without_unused_levels():
    order, sizes = ["tiny", "small", "large", "huge"], ["large", "small", "huge", "small"]
    frame = pd.DataFrame({"size": pd.Categorical(sizes, order)})
    for data in (frame, pa.table(frame), pl.DataFrame({"size": pl.Series(sizes, dtype=pl.Enum(order))})):
        result = fit("squared", data, [5, 1, 9, 3])
        assert result.feature_names == ("size[large]", "size[huge]")
        assert params(result) == approx([2, 3, 7])
        assert result.predict(data) == approx([5, 2, 9, 2])


def test_rows_of_no_weight_give_no_level():
    weight = X.city != "Lima"
    got, want = fit("squared", X, y, sample_weight=weight), fit("squared", X[weight], y[weight])
    assert (got.feature_names, params(got)) == (want.feature_names, approx(params(want)))
    assert fr.empirical_risk("squared", got, X, y, sample_weight=weight).value == approx(want.objective)


@pytest.mark.parametrize(
    "convert",
    [pd.Series, pd.Categorical, pl.Series, pa.array, lambda y: pa.chunked_array([y, y[:0]]).dictionary_encode()],
)
def test_text_targets(convert):
    labels = rows.label.tolist()
    assert fit("logistic", X, convert(labels)).hypothesis == fit("logistic", X, labels).hypothesis
    with pytest.raises(ValueError, match="row 2"):
        fit("logistic", [1, 2, 3], convert(["a", "b", None]))


def test_numbers_as_declared_levels():
    result = fit("squared", pd.DataFrame({"zone": pd.Categorical([3, 10, 3, 10])}), [1, 5, 1, 5])
    assert result.feature_names == ("zone[10]",)
    assert result.predict(pd.DataFrame({"zone": [10.0, 3.0]})) == approx([5, 1])


def test_booleans_decimals_and_series():
    frame = pd.DataFrame({"on": pd.array([True, False, True, False]), "cost": list(map(Decimal, "1124"))})
    for data in (frame, pl.from_pandas(frame), pa.table(frame)):
        assert params(fit("squared", data, [12, 2, 14, 8])) == approx([0, 10, 2], abs=1e-9)
    assert fit("squared", X.city, y).feature_names == ("city[Oslo]", "city[Pune]")
    by_age = fit("squared", pl.Series("age", X.age), y)
    assert by_age.predict(pd.Series([30.0])) == by_age.predict([30.0]) == by_age.predict(X.assign(age=30.0)[:1])


def test_polynomial_names():
    assert fit("squared", X[["age", "visits"]], y, model=fr.Polynomial(2)).feature_names == (
        ("age", "visits", "age^2", "age*visits", "visits^2")
    )


def test_float32_does_not_blur_other_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"f": rng.random(200, np.float32), "time": 1_700_000_000 + np.arange(200)})
    assert fit("squared", frame, 2 * frame.f.astype(float) + 0.5 * np.arange(200)).coef == approx([2, 0.5])


def test_thousands_of_levels_need_no_matrix():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 5000, 100_000), rng.normal(size=5000)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "x": rng.normal(size=len(codes))})
    y = effects[codes] + 2 * frame.x
    tracemalloc.start()
    result = fit("squared", frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.predict(frame) == approx(y.to_numpy(), abs=1e-3)
    assert peak < 10e6


def test_sampled_fits_of_long_frames():
    long = table(60_000)
    got = fit("poisson", long[INPUTS], long["count"])
    assert got.objective == approx(fit("poisson", one_hot(long[INPUTS]).to_numpy(), long["count"]).objective, rel=1e-10)


def test_separation_names_the_level():
    with pytest.warns(fr.ConvergenceWarning, match=r"column 'city\[Pune\]'"):
        fit("poisson", X, rows["count"].where(X.city != "Pune", 0))


@every_backend
@pytest.mark.parametrize("name", INPUTS)
def test_a_missing_value_is_placed(convert, name):
    holed = convert(X.assign(**{name: X[name].where(X.index != 417)}))
    for call in (lambda: fit("squared", holed, y), lambda: fit("squared", X, y).predict(holed)):
        with pytest.raises(ValueError, match=f"row 417, column '{name}'.*fill them in"):
            call()


@every_backend
def test_an_unseen_level_is_placed(convert):
    with pytest.raises(ValueError, match=r"'Rome' at row 9, column 'city'.*'Lima', 'Oslo', 'Pune'"):
        fit("squared", X, y).predict(convert(X.assign(city=X.city.where(X.index != 9, "Rome"))))


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020", periods=40), "dates or times"),
        ([datetime.date(2020, 1, 1)] * 40, "dates or times"),
        (["2020-01-02", "2020-03-04"] * 20, "dates as text"),
        (["1.5", "2", "N/A", "-3e4"] * 10, "numbers as text.*'N/A'"),
        (["1,5", "$1,200", "12 %", " 7"] * 10, "numbers as text"),
        ([f"id-{i}" for i in range(40)], "row id"),
        ([["a", "b"]] * 40, "numbers, text or categories"),
        (np.r_[np.inf, np.ones(39)], "finite"),
        (np.arange(40) * 1e200, "rescale"),
    ],
)
def test_unusable_columns_are_named(convert, column, message):
    with pytest.raises((ValueError, TypeError), match=f"'odd'.*{message}"):
        fit("squared", convert(inputs(40).assign(odd=column)), y[:40])


def test_other_bad_frames():
    result = fit("squared", X, y)
    for call, message in [
        (lambda: fit("squared", X[["age", "age"]], y), "2 columns named 'age'"),
        (lambda: fit("squared", pa.table([y, y], ["a", "a"]), y), "2 columns named 'a'"),
        (lambda: fit("squared", pd.DataFrame({"a": [1, "x", 2]}), y[:3]), "'x' at row 1, column 'a'.*int and str"),
        (lambda: fit("squared", X[:0], y[:0]), "empty"),
        (lambda: fit("squared", pl.from_pandas(X).lazy(), y), "collect"),
        (lambda: result.predict(X.drop(columns="plan")), "lacks the column 'plan'"),
        (lambda: result.predict(X.assign(age="old")), "'age' of X must hold numbers"),
        (lambda: result.predict(one_hot(X).to_numpy()), "must be a data frame"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_different_indexes_are_refused():
    result, turned = fit("logistic", X, rows.label), rows[::-1]
    for call in [
        lambda: fit("logistic", X, turned.label),
        lambda: fit("squared", X.age.to_numpy(), rows.real, sample_weight=fr.Counts(turned.weight)),
        lambda: fr.empirical_risk("zero_one", result, X, turned.label),
        lambda: result.predict(X, offset=turned["shift"]),
        lambda: fr.mean_loss("squared", rows.real, turned.real),
    ]:
        with pytest.raises(ValueError, match=r"index of .* differs"):
            call()


@every_backend
@pytest.mark.parametrize("length", [1, 50, 5000])
def test_many_columns_of_each_type(convert, length):
    rng = np.random.default_rng(0)
    kinds = [float, np.float32, np.int64, bool] * 9
    wide = pd.DataFrame({f"x{j}": rng.uniform(-3, 3, length).round(1).astype(kind) for j, kind in enumerate(kinds)})
    coef = pd.Series(rng.normal(size=len(kinds)), wide.columns).sample(frac=1, random_state=0)[:-1]
    want = wide[coef.index].to_numpy(float) @ coef.to_numpy()
    assert fr.Linear().at(coef)(convert(wide.assign(city="Oslo"))) == approx(want, abs=1e-5)


@every_backend
def test_a_missing_value_among_many_columns_is_named(convert):
    wide = pd.DataFrame(np.full((3, 12), 0.5)).add_prefix("x")
    wide.loc[2, "x7"] = np.nan
    with pytest.raises(ValueError, match=r"row 2.*'x7'|'x7'.*row 2"):
        fr.Linear().at(pd.Series(1.0, wide.columns))(convert(wide))
