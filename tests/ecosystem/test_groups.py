"""Labels of groups, from every kind of column."""

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fastrisk._data.adapters import as_dataset

WORDS = ["b", "a", "c", "a", "b", "a"]
CODES = [1, 0, 2, 0, 1, 0]
X = pd.DataFrame({"x": np.arange(6.0), "word": WORDS, "side": [0, 0, 0, 1, 1, 1]})


@pytest.mark.parametrize(
    "labels",
    [
        WORDS,
        "word",
        np.array(WORDS),
        pd.Series(WORDS, dtype="category"),
        pd.Categorical(WORDS, categories=["z", "c", "b", "a"]),
        pl.Series(WORDS),
        pa.array(WORDS),
        np.array([0, -128, 127], np.int8)[[0, 1, 2, 1, 0, 1]],
        np.array(CODES, np.uint64) + np.uint64(2**63),
        np.array(CODES) * 10**12,
        np.array(CODES) * 2.0,
        np.array(CODES) / 7,
        pd.Series(pd.to_datetime(CODES, unit="D")),
    ],
)
def test_labels_of_any_type_give_the_same_codes(labels):
    (groups,) = as_dataset(X, X.x).grouped("groups", labels).groupings
    assert groups.codes.tolist() == CODES and groups.sizes.tolist() == [3, 2, 1]


def test_a_row_of_no_weight_has_no_group():
    (groups,) = as_dataset(X, X.x, [1, 1, 0, 0, 1, 1]).grouped("by", ["b", "a", "c", None, "b", "a"]).groupings
    assert groups.labels.tolist() == ["a", "b"] and groups.sizes.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (WORDS[:5], "6 rows, but groups has 5: give one label"),
        ([*WORDS[:5], None], "must not be missing"),
        ([1, 2, 3, 4, 5, np.nan], "must be finite"),
        (pd.Series(WORDS, index=range(1, 7)), "index of groups"),
        ("firm", "names the column 'firm'"),
        (3, "must be an array"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        as_dataset(X, X.x).grouped("groups", labels)


def test_partitions_agree_with_memory(tmp_path):
    for place in range(3):
        X[2 * place : 2 * place + 2].to_parquet(tmp_path / f"{place}.parquet")
    lazy = dd.from_pandas(X, npartitions=3)
    want = as_dataset(X, X.x).grouped("groups", "word", "side").groupings
    for rows in (
        as_dataset(fr.scan_parquet(tmp_path, "x", columns=["side"])).grouped("groups", "word", "side"),
        as_dataset(lazy, lazy.x).grouped("groups", "word", "side"),
        as_dataset(lazy[["x"]], lazy.x).grouped("groups", lazy.word, X.side.to_numpy()),
    ):
        parts = list(rows.map(lambda part: part.groups))
        for place, groups in enumerate(want):
            assert rows.groupings[place].sizes.tolist() == groups.sizes.tolist()
            assert np.concatenate([part[place].codes for part in parts]).tolist() == groups.codes.tolist()
