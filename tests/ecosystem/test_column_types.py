"""Every type of column gives the fit of the plain matrix that it stands for."""

import pickle
import tracemalloc
from decimal import Decimal

import dask
import dask.dataframe as dd
import fastrisk as fr
import formulaic
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from ecosystem_cases import INPUTS, METHODS, fit, one_hot, params, table
from fastrisk._data import parquet
from fastrisk._data.adapters import as_inputs
from pytest import approx

rows = table()
X, y = rows[INPUTS], rows.real.to_numpy()
rng = np.random.default_rng(0)
vectors = rng.normal(size=(len(rows), 3))


def least_squares(matrix, y):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), matrix], y)[0]


def on_arrow(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def test_a_wrapped_frame_is_matched_by_name():
    result = fit("squared", formulaic.model_matrix("0 + age + visits", rows), y)
    assert result.feature_names == ("age", "visits")
    assert result.predict(formulaic.model_matrix("0 + visits + age", rows)) == approx(result.predict(X))
    targets, inputs = formulaic.model_matrix("real ~ 0 + age + visits", rows)
    assert params(fit("squared", inputs, targets)) == approx(least_squares(X[["age", "visits"]], y))
    with pytest.raises(ValueError, match="index of y differs"):
        fit("squared", inputs, rows.real[::-1])


def with_sparse_columns():
    """Sparse columns of several types, before, between and after the others."""
    rng = np.random.default_rng(1)
    a, b, c = (rng.random((3, len(X))) < 0.2) * rng.uniform(1, 4, (3, len(X)))
    dense = X.assign(a=a, b=b.astype(int), c=c > 0, d=np.where(a > 3, 2.0, 1.0))
    dense = dense[["age", "a", "city", "b", "visits", "d", "plan", "c"]]
    kinds = {"a": pd.SparseDtype(float, 0), "b": "Sparse[int]", "c": "Sparse[bool]", "d": pd.SparseDtype(float, 1)}
    return dense, dense.astype(kinds)


@pytest.mark.parametrize(("method", "target"), METHODS.values(), ids=METHODS)
def test_sparse_columns_agree_with_dense_ones(method, target):
    dense, sparse = with_sparse_columns()
    got, want = method.fit(sparse, rows[target]), method.fit(dense, rows[target])
    assert (got.feature_names, got.objective) == (want.feature_names, approx(want.objective, rel=1e-6))
    assert want.decision(sparse) == approx(want.decision(dense))


def test_sparse_columns_in_folds_summaries_and_partitions():
    (dense, sparse), method = with_sparse_columns(), METHODS["least squares"][0]
    got, want = method.fit(sparse, y), method.fit(dense, y)
    assert params(got) == approx(least_squares(one_hot(dense), y))
    assert got.summary(sparse, y).stderr == approx(want.summary(dense, y).stderr)
    assert want.summary(sparse, y).stderr == approx(want.summary(dense, y).stderr)
    assert fr.cross_validate(method, sparse, y).value == approx(fr.cross_validate(method, dense, y).value)
    assert params(method.fit(dd.from_pandas(sparse, 3), y)) == approx(params(want))


def test_sparse_columns_are_not_made_dense():
    matrix = scipy.sparse.random(20_000, 200, 0.002, "csc", random_state=0)
    columns = {f"w{j}": pd.arrays.SparseArray(matrix[:, [j]].toarray()[:, 0], fill_value=0) for j in range(200)}
    frame, y = pd.DataFrame(columns).assign(x=np.arange(20_000.0), k=["a", "b"] * 10_000), np.sin(np.arange(20_000))
    tracemalloc.start()
    fit("squared", frame, y, "l2", 1e-3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 200


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_missing_value_of_a_sparse_column_is_placed(fill):
    column = pd.arrays.SparseArray([0, 1, 0, np.nan, 2], fill_value=fill)
    with pytest.raises(ValueError, match="NaN at row 3, column 'w'"):
        fit("squared", pd.DataFrame({"w": column}), y[:5])


def arrow_lists(kind):
    def convert(X, lists):
        column = pa.array([lists[0], *lists], kind)[1:]
        return pa.table(X).add_column(1, "v", pa.chunked_array([column[:7], column[7:]]))

    return convert


VECTORS = {
    "pandas lists": lambda X, lists: X.assign(v=lists)[["city", "v", "age"]],
    "pandas on arrow": lambda X, lists: on_arrow(arrow_lists(pa.list_(pa.float64()))(X, lists)),
    "polars list": lambda X, lists: pl.from_pandas(X).insert_column(1, pl.Series("v", lists)),
    "arrow list": arrow_lists(pa.list_(pa.float64())),
    "arrow large list": arrow_lists(pa.large_list(pa.float64())),
    "arrow list view": arrow_lists(pa.list_view(pa.float64())),
}
FIXED_VECTORS = {
    "pandas arrays": lambda X, lists: X.assign(v=list(np.array(lists)))[["city", "v", "age"]],
    "polars array": lambda X, lists: pl.from_pandas(X).insert_column(1, pl.Series("v", np.array(lists))),
    "arrow fixed": arrow_lists(pa.list_(pa.float64(), 3)),
    "arrow tensor": arrow_lists(pa.fixed_shape_tensor(pa.float64(), [3])),
}
beside = X[["city", "age"]]


@pytest.mark.parametrize("convert", (VECTORS | FIXED_VECTORS).values(), ids=VECTORS | FIXED_VECTORS)
def test_vectors_are_features(convert):
    frame = convert(beside, vectors.tolist())
    result = fit("squared", frame, y)
    assert result.feature_names == ("city[Oslo]", "city[Pune]", "v[0]", "v[1]", "v[2]", "age")
    assert params(result) == approx(least_squares(np.c_[one_hot(X[["city"]]), vectors, X.age], y))
    matrix = np.c_[one_hot(X[["city"]], ()), vectors, X.age]
    assert fr.Linear().at(np.arange(7.0)).predict(frame) == approx(matrix @ np.arange(7.0))


@pytest.mark.parametrize("convert", VECTORS.values(), ids=VECTORS)
@pytest.mark.parametrize("bad", [None, [1.0, None, 2.0], [1.0, np.inf, 2.0], [1.0, 2.0], []])
def test_a_bad_vector_is_placed(convert, bad):
    lists = vectors.tolist()
    lists[17] = bad
    with pytest.raises(ValueError, match="row 17, column 'v'"):
        fit("squared", convert(beside, lists), y)


def test_a_bare_column_of_vectors_is_a_matrix():
    lists = vectors.tolist()
    for column in (pa.array(lists), pa.array(lists, pa.list_(pa.float64(), 3)), pl.Series(lists), pd.Series(lists)):
        assert params(fit("squared", column, y)) == approx(least_squares(vectors, y))
    with pytest.raises(ValueError, match="row 1 differs in length"):
        fit("squared", pa.array([[1, 2], [3], [4, 5, 6]]), y[:3])


def test_a_fit_remembers_the_length_of_its_vectors(tmp_path):
    fit("squared", pl.DataFrame({"v": vectors}), y).save(tmp_path / "fit.json")
    result = fr.load(tmp_path / "fit.json")
    assert result.predict(pl.DataFrame({"v": vectors})) == approx(result.predict(vectors))
    for other in (np.c_[vectors, y], y):
        with pytest.raises(ValueError, match="must hold vectors of length 3"):
            result.predict(pl.DataFrame({"v": other}))


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.list_(pa.float64(), 3)])
def test_vectors_in_partitions(kind, tmp_path, monkeypatch):
    frame = arrow_lists(kind)(rows[["city", "real"]], vectors.tolist())
    pq.write_table(frame, tmp_path / "a.parquet")
    want = least_squares(np.c_[one_hot(X[["city"]]), vectors], y)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 9 * 300)
    scan = fr.scan_parquet(tmp_path, "real")
    assert list(scan.store.map(lambda part: len(part.X), None, True)) == [300, 300]
    assert params(fit("squared", scan)) == approx(want)
    with dask.config.set({"dataframe.convert-string": False}):
        assert params(fit("squared", dd.from_pandas(frame.to_pandas()[["city", "v"]], 3), y)) == approx(want)
    pq.write_table(pa.table({"city": ["Oslo"], "v": [[1.0]], "real": [0.0]}), tmp_path / "b.parquet")
    with pytest.raises((TypeError, ValueError), match="vectors of length 3"):
        fit("squared", fr.scan_parquet(tmp_path, "real"))


DECIMALS = pa.decimal32(5, 2), pa.decimal64(12, 2), pa.decimal128(30, 2), pa.decimal256(50, 2)
NUMBERS = {
    **{str(kind): lambda v, kind=kind: pa.array(map(Decimal, v), kind) for kind in DECIMALS},
    **{
        f"pandas {kind}": lambda v, kind=kind: pd.Series(map(Decimal, v), dtype=pd.ArrowDtype(kind))
        for kind in DECIMALS
    },
    **{
        f"polars {kind}": lambda v, kind=kind: pl.Series(v).cast(kind)
        for kind in (pl.Int8, pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal(9, 2))
    },
    "arrow float16": lambda v: pa.array(np.array(v, np.float16)),
    "arrow runs": lambda v: pa.array(v, pa.run_end_encoded(pa.int32(), pa.int64())),
    "bfloat16": lambda v: np.array(v, ml_dtypes.bfloat16),
    "float8": lambda v: np.array(v, ml_dtypes.float8_e4m3fn),
    "pandas bfloat16": lambda v: pd.Series(np.array(v, ml_dtypes.bfloat16)),
    "pandas UInt8": lambda v: pd.Series(v, dtype="UInt8"),
}


@pytest.mark.parametrize("convert", NUMBERS.values(), ids=NUMBERS)
def test_numbers_of_every_type_in_every_role(convert):
    x, target, weight, offset = [1, 2, 4, 7, 8], [3, 5, 4, 9, 2], [1, 2, 1, 3, 2], [0, 1, 0, 2, 1]
    want = np.polyfit(x, np.subtract(target, offset), 1, w=np.sqrt(weight))[::-1]
    column = convert(x)
    library = (
        pl.DataFrame if isinstance(column, pl.Series) else pa.table if isinstance(column, pa.Array) else pd.DataFrame
    )
    for inputs in (column, library({"x": column})):
        result = fit("squared", inputs, convert(target), sample_weight=convert(weight), offset=convert(offset))
        assert params(result) == approx(want)
    assert fit("logistic", x, convert([0, 1, 0, 1, 0])).classes.tolist() == [0, 1]


TEXT_TYPES = pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view(), pa.dictionary(pa.int8(), pa.binary())


@pytest.mark.parametrize("kind", TEXT_TYPES, ids=str)
def test_string_views_and_bytes_are_text(kind, tmp_path):
    cities = ["Köln" if city == "Oslo" else city for city in X.city]
    columns = {"city": sorted(cities), "label": rows.label.tolist()}
    want = fit("logistic", pd.DataFrame(columns)[["city"]], rows.label)
    frame = pa.table({name: pa.array(values, kind) for name, values in columns.items()})
    pq.write_table(frame, tmp_path / "a.parquet")
    results = [fit("logistic", fr.scan_parquet(tmp_path, "label"))]
    results += [fit("logistic", frame.select(["city"]), frame["label"])]
    results += [fit("logistic", frame.select(["city"]).to_pandas(), rows.label)]
    if not pa.types.is_dictionary(kind):
        results += [fit("logistic", pl.from_arrow(frame.select(["city"])), pl.from_arrow(frame["label"]))]
    for result in results:
        assert (result.feature_names, result.classes.tolist()) == (want.feature_names, ["no", "yes"])
        assert params(result) == approx(params(want), abs=1e-5)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_other_bytes_are_refused(library):
    with pytest.raises(ValueError, match="'k' of X holds bytes that are not UTF-8"):
        fit("squared", library({"k": [b"a", b"\xff"]}), [1, 2])


def test_dictionaries_may_outgrow_their_index_type():
    codes = (np.arange(200) % 100).astype(np.int8)
    column = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, [f"{c}{j}" for j in range(100)]) for c in "ab"])
    frame, y = pa.table({"k": column}), np.r_[codes, -codes]
    assert fit("squared", frame, y).predict(frame) == approx(y, abs=1e-6)
    assert len(fit("softmax", None, column, model=fr.Constant()).classes) == 200


@pytest.mark.parametrize("name", [None, "id"])
def test_a_stored_index_is_no_feature(name, tmp_path):
    frame = rows[["age", "real"]].sample(frac=1, random_state=0).rename_axis(name)
    frame.to_parquet(tmp_path / "a.parquet")
    stored, want = pq.read_table(tmp_path / "a.parquet"), least_squares(X.age, y)
    assert params(fit("squared", stored.drop_columns("real"), stored.drop_columns("age"))) == approx(want)
    assert params(fit("squared", fr.scan_parquet(tmp_path, "real"))) == approx(want)
    if name is None:
        assert params(fit("squared", pl.read_parquet(tmp_path / "a.parquet").drop("real"), frame.real)) == approx(want)
    else:
        assert fit("squared", fr.scan_parquet(tmp_path, "real", columns=["id", "age"])).feature_names == ("id", "age")


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.table])
def test_a_refusal_lists_all_bad_columns(convert):
    holed = X.assign(age=X.age.mask(X.index == 5), visits=X.visits.mask(X.index == 9))
    with pytest.raises(ValueError, match=r"(?s)'age'.*'visits'"):
        fit("squared", convert(holed), y)
    with pytest.raises(ValueError, match="3 columns of X cannot be used") as caught:
        fit("squared", convert(X.assign(age=holed.age, day=pd.Timestamp("2020"), price=X.visits.astype(str))), y)
    for words in ("row 5, column 'age'", "'day' of X holds dates", "'price' of X holds numbers as text"):
        assert words in str(pickle.loads(pickle.dumps(caught.value)))
    with pytest.raises(ValueError, match=r"(?s)'Rome' at row 0, column 'city'.*'c' at row 0, column 'plan'"):
        fit("squared", X, y).predict(convert(X.assign(city="Rome", plan="c")))


def test_a_refusal_of_several_columns_counts_rows_over_all_partitions():
    holed = X.assign(city=X.city.mask(X.index == 450), plan=X.plan.mask(X.index == 460))
    with pytest.raises(ValueError, match=r"(?s)row 450, column 'city'.*row 460, column 'plan'"):
        fit("squared", dd.from_pandas(holed, 3), y)


def test_rounding_travels_with_each_column(tmp_path):
    single, double = np.finfo(np.float32).eps, np.finfo(float).eps
    frame = X.astype({"age": np.float32})[["plan", "age", "visits"]]
    frame.astype({"age": float}).to_parquet(tmp_path / "a.parquet")
    frame.to_parquet(tmp_path / "b.parquet")
    for source in (frame, dd.from_pandas(frame, 2), fr.scan_parquet(tmp_path)):
        data = as_inputs(source).bind()
        assert data.epsilons == [double, double, single, double]
        terms = [[(2, 1)], [(2, 2)], [(2, 1), (3, 1)], [(3, 2)]]
        powers = fr._fastrisk.FeatureMap.polynomial(np.zeros(4), np.ones(4), False, terms, None)
        assert data.mapped(powers).epsilons == approx([single, 2 * single, single, double], rel=1e-6, abs=0)


@pytest.mark.parametrize(("low", "degree"), [(0, 12), (1990, 6)])
def test_rounding_costs_a_polynomial_no_rank(low, degree):
    x = np.linspace(low, low + 30, 600, dtype=np.float32)
    got, want = (fit("squared", x.astype(kind), y, model=fr.Polynomial(degree)) for kind in (np.float32, float))
    assert (got.rank, got.objective) == (degree, approx(want.objective))
