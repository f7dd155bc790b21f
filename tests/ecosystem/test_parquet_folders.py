"""Folders named key=value give the columns that were written, however the files are named to a scan."""

import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ecosystem_cases import fit, params
from pytest import approx


def grouped(levels):
    """The effect of k is not linear in k."""
    rng = np.random.default_rng(0)
    codes, x = np.arange(90) % len(levels), rng.normal(size=90)
    y = x + np.array([0, 5, -3])[codes] + rng.normal(size=90)
    return pd.DataFrame({"x": x, "k": pd.Series(levels).take(codes).array, "y": y})


def assert_same(got, want):
    assert got.feature_names == want.feature_names
    assert params(got) == approx(params(want))


KEYS = {
    "text": ["a", "b", "c"],
    "escaped": ["a/b", "c=d 50%", "é+ü"],
    "integers": [-1, 2, 10],
    "fractions": [1e-7, 0.5, 2.0],
    "booleans": [False, True],
    "categories of integers": pd.Categorical([1, 2, 10]),
    "categories of digits": pd.Categorical(["010", "021", "094"]),
    "categories of versions": pd.Categorical(["1.1", "1.10", "2.0"]),
    "categories of booleans": pd.Categorical([False, True]),
}


@pytest.mark.parametrize("levels", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("pattern", [None, "*", "*/*.parquet"])
def test_keys_keep_their_types(levels, pattern, tmp_path):
    table = grouped(levels)
    table.to_parquet(tmp_path, partition_cols=["k"])
    got = fit("squared", fr.scan_parquet(sorted(tmp_path.glob(pattern)) if pattern else tmp_path, "y"))
    want = fit("squared", table[["x", "k"]], table.y)
    assert_same(got, want)
    assert got.predict(table) == approx(want.predict(table))


@pytest.mark.parametrize("levels", [["010", "021", "100"], [str(10**20), str(10**20 + 1)]])
def test_digits_that_are_no_quantity_are_categories(levels, tmp_path):
    table = grouped(levels)
    pq.write_to_dataset(pa.table(table).replace_schema_metadata(), tmp_path, ["k"])
    want = fit("squared", table[["x", "k"]].astype({"k": "category"}), table.y)
    assert_same(fit("squared", fr.scan_parquet(tmp_path, "y")), want)


def test_a_key_named_as_categorical_keeps_its_text(tmp_path):
    table = grouped(["1.1", "1.10", "2.0"])
    table.to_parquet(tmp_path, partition_cols=["k"])
    want = fit("squared", table[["x", "k"]].astype({"k": "category"}), table.y)
    assert_same(fit("squared", fr.scan_parquet(tmp_path, "y", categorical=["k"])), want)
    one_folder = fr.scan_parquet(tmp_path / "k=1.10", categorical=["k"])
    assert want.predict(one_folder) == approx(want.predict(table[1::3]))


def test_an_infinite_key_is_no_level(tmp_path):
    grouped([1.0, np.inf]).to_parquet(tmp_path, partition_cols=["k"])
    with pytest.raises(ValueError, match=r"infinity at row 45, column 'k'"):
        fit("squared", fr.scan_parquet(tmp_path, "y"))


def test_a_column_in_the_files_wins_over_its_folders(tmp_path):
    table = grouped([1, 2, 10])
    pl.from_pandas(table).write_parquet(tmp_path, partition_by="k")
    assert_same(fit("squared", fr.scan_parquet(tmp_path, "y")), fit("squared", table[["x", "k"]], table.y))


def test_a_key_may_be_the_target(tmp_path):
    table = grouped([True, False])
    table.to_parquet(tmp_path, partition_cols=["k"])
    got = fit("logistic", fr.scan_parquet(tmp_path, "k", columns=["x"]))
    assert got.classes.tolist() == [False, True]
    assert params(got) == approx(params(fit("logistic", table[["x"]], table.k)), abs=1e-6)


def test_only_folders_of_the_data_set_give_columns(tmp_path):
    root, table = tmp_path / "run=3" / "data", grouped(["a", "b"]).assign(year=2024)
    table.to_parquet(root, partition_cols=["year", "k"])
    files = sorted(root.rglob("*.parquet"))
    for path, columns in [
        (root, "x year k"),
        (files, "x year k"),
        (files[:1], "x year k"),
        (root / "year=2024", "x k"),
    ]:
        assert fr.scan_parquet(path, "y").store.header.column_names == columns.split()
    result = fit("squared", table[["x", "k"]], table.y)
    assert result.predict(fr.scan_parquet(files[1], columns=["x", "k"])) == approx(result.predict(table[1::2]))


@pytest.mark.parametrize("levels", [["a", None], pd.array([1, None]), pd.array([None], "string")])
def test_a_null_partition_is_a_missing_value(levels, tmp_path):
    grouped(levels).to_parquet(tmp_path, partition_cols=["k"])
    with pytest.raises(ValueError, match="column 'k': values must not be missing"):
        fit("squared", fr.scan_parquet(tmp_path, "y"))
    assert fit("squared", fr.scan_parquet(tmp_path, "y", columns=["x"])).n == 90


def test_half_floats_can_be_categorical(tmp_path):
    pq.write_table(pa.table({"k": np.float16([2, 0.5, 1]), "y": [7, 1, 3]}), tmp_path / "a.parquet")
    got = fit("squared", fr.scan_parquet(tmp_path, "y", categorical="k"))
    assert dict(zip(got.feature_names, got.coef, strict=True)) == approx({"k[1]": 2, "k[2]": 6})


@pytest.mark.parametrize("levels", [[10, 2, 1], [0.5, 10.0, 2.0], ["10", "2", "1"], [True, False]])
def test_any_column_can_be_categorical(levels, tmp_path):
    table = grouped(levels).sort_values("k", ascending=False)
    table[:40].to_parquet(tmp_path / "a.parquet")
    table[40:].to_parquet(tmp_path / "b.parquet")
    got = fit("squared", fr.scan_parquet(tmp_path, "y", categorical=["k"]))
    assert_same(got, fit("squared", table[["x", "k"]].astype({"k": "category"}), table.y))
    assert got.predict(fr.scan_parquet(tmp_path)) == approx(got.predict(table))
    with pytest.raises(ValueError, match="categorical names 'y', but the columns of X are 'x', 'k'"):
        fr.scan_parquet(tmp_path, "y", categorical=["y"])


def test_a_nan_is_no_category(tmp_path):
    pq.write_table(pa.table({"k": [1.0, 2.0, np.nan], "y": [1, 2, 3]}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="row 2, column 'k'"):
        fit("squared", fr.scan_parquet(tmp_path, "y", categorical="k"))


def test_a_delta_table_is_read_only_as_a_list_of_files(tmp_path):
    root, table = tmp_path / "table", grouped(["a", "b"])
    table.to_parquet(root, partition_cols=["k"])
    (root / "_delta_log").mkdir()
    files = sorted(root.glob("*/*.parquet"))
    for path in (tmp_path, root, root / "k=a", [root / "k=a", root / "k=b"], files[0]):
        with pytest.raises(ValueError, match="Delta"):
            fr.scan_parquet(path, "y")
    assert_same(fit("squared", fr.scan_parquet(files, "y")), fit("squared", table[["x", "k"]], table.y))


def test_a_link_into_a_delta_table_is_refused(tmp_path):
    grouped(["a", "b"]).to_parquet(tmp_path / "table", partition_cols=["k"])
    (tmp_path / "table" / "_delta_log").mkdir()
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "k=a").symlink_to(tmp_path / "table" / "k=a")
    with pytest.raises(ValueError, match="Delta"):
        fr.scan_parquet(tmp_path / "view", "y")


@pytest.mark.parametrize("metadata", [b"{", b"\xff", b"[]", b'{"index_columns": 1}'])
def test_damaged_metadata_names_its_file(metadata, tmp_path):
    table = pa.table(grouped(["a"]))
    pq.write_table(table, tmp_path / "a.parquet")
    pq.write_table(table.replace_schema_metadata({"pandas": metadata}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet is damaged"):
        fr.scan_parquet(tmp_path, "y")
