"""Each call gives the same answer on every kind of data set that holds the same rows."""

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pytest
from ecosystem_cases import INPUTS, fit, table
from pytest import approx

rows = table(300)
rows = rows.assign(weight=np.where(rows.index < 100, 0, rows.weight))  # a whole partition has no weight
X = rows[INPUTS]
FULL, SMALL = fit("logistic", X, rows.label), fit("logistic", X[["age", "plan"]], rows.label)
WITHOUT_LIMA = fit("logistic", X[X.city != "Lima"], rows.label[X.city != "Lima"], model=fr.Linear(unseen="average"))


def by_age(X):
    return (np.asarray(X["age"]) - 40) / 30


def finite(*data, **options):
    return fit("logistic", *data, model=fr.Finite([by_age, lambda X: -by_age(X)]), **options).objective


CALLS = {
    "risk": lambda *data, **options: fr.empirical_risk("logistic", FULL, *data, **options).value,
    "new level": lambda *data, **options: fr.empirical_risk("logistic", WITHOUT_LIMA, *data, **options).value,
    "compare": lambda *data, **options: fr.compare("logistic", FULL, SMALL, *data, **options).stderr,
    "finite": finite,
    "fit": lambda *data, **options: fit("logistic", *data, **options).objective,
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_call
@pytest.mark.parametrize(("scale", "kind"), [(1, fr.Counts), (0.5, lambda w: w), (1e-200, lambda w: w)])
def test_partitions(call, scale, kind, tmp_path):
    scaled = rows.assign(weight=scale * rows.weight)
    want = call(X, rows.label, sample_weight=kind(scaled.weight), offset=0.5)
    parts = dd.from_pandas(scaled, 3)
    assert call(parts[INPUTS], parts.label, sample_weight=kind(parts.weight), offset=0.5) == approx(want)
    parts.to_parquet(tmp_path, write_index=False)
    assert call(fr.scan_parquet(tmp_path, "label", columns=INPUTS, sample_weight=kind("weight")), offset=0.5) == approx(
        want
    )


@every_call
@pytest.mark.parametrize("offset", [None, 0, 0.5])
def test_a_sample_of_a_frame(call, offset):
    sample = fr.Empirical(X, rows.label).sample(500)
    assert call(sample, offset=offset) == approx(call(*sample.arrays(), offset=offset))


@every_call
def test_a_sample_takes_no_other_columns(call):
    with pytest.raises(TypeError, match="carries all its own data"):
        call(fr.Empirical(X, rows.label).sample(300), sample_weight=rows.weight)


@every_call
def test_a_scan_says_where_its_other_columns_go(call, tmp_path):
    rows.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(TypeError, match="name their columns in scan_parquet"):
        call(fr.scan_parquet(tmp_path / "rows.parquet", "label", columns=INPUTS), offset=rows.weight)
