"""Dask collections are matched row for row or refused, and only the columns in use are read."""

import dask
import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from ecosystem_cases import fit
from pytest import approx

rng = np.random.default_rng(0)
rows = pd.DataFrame({"id": rng.permutation(300), "x": rng.normal(size=300), "other": rng.normal(size=300)})
rows = rows.assign(y=2 * rows.x, tie=rows.id // 10)
parts, exact = dd.from_pandas(rows, 3), fr.Linear().at(pd.Series({"x": 2.0}))


def merged(frame=parts):
    return frame.merge(dd.from_pandas(pd.DataFrame({"id": range(300)}), 3), on="id", broadcast=False)


def risk(X, y, **data):
    return fr.empirical_risk("squared", exact, X, y, **data).value


@pytest.mark.parametrize("make", [merged, lambda: parts.shuffle("tie"), lambda: parts.set_index("tie")])
def test_separate_runs_of_a_shuffle_are_refused(make):
    frame = make()
    for X, y, data in [
        (frame, frame.y.persist(), {}),
        (frame, frame.y.compute(), {}),
        (frame, frame.y.compute().to_numpy(), {}),
        (frame.persist(), frame.y, {}),
        (frame.compute(), frame.y, {}),
        (frame, frame.y, {"sample_weight": frame.id.compute()}),
    ]:
        with pytest.raises(ValueError, match=r"shuffles .* separately"):
            risk(X, y, **data)
    with pytest.raises(ValueError, match=r"shuffles .* separately"):
        fr.mean_loss("squared", frame.y, 2 * frame.x.compute())


ids = dd.from_pandas(pd.DataFrame({"id": range(300)}), 2)
ORDERED_BY_THE_PLAN = {
    "broadcast join": lambda frame: frame.merge(ids, on="id", broadcast=True),
    "one partition on the left": lambda frame: ids.repartition(npartitions=1).merge(frame, on="id"),
    "sort with ties": lambda frame: frame.sort_values("tie", shuffle_method="tasks"),
    "index with ties": lambda frame: frame.set_index("tie", shuffle_method="tasks"),
}


@pytest.mark.parametrize("make", ORDERED_BY_THE_PLAN.values(), ids=ORDERED_BY_THE_PLAN)
def test_an_order_that_depends_on_the_columns_read_is_a_shuffle(make, tmp_path):
    """Dask puts more files in a partition when it reads fewer columns."""
    parts.to_parquet(tmp_path, write_index=False)
    frame = make(dd.read_parquet(tmp_path))
    assert risk(frame, frame.y) == fr.mean_loss("squared", frame.y, exact.predict(frame)).value == 0
    for X, y in [
        (frame, frame.y.values),
        (frame, frame.y.compute().to_numpy()),
        (frame[["x"]].compute(), frame.y),
        (frame[["x"]].values, frame.y.values),
    ]:
        with pytest.raises(ValueError, match=r"shuffles .* separately"):
            risk(X, y)


def test_a_join_to_a_lookup_table_keeps_its_order(tmp_path):
    parts.to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path).merge(ids.compute(), on="id")
    assert risk(frame, frame.y.values) == risk(frame, frame.y.compute().to_numpy()) == 0


def test_one_run_of_a_shuffle_is_matched():
    frame, held = merged(), merged().persist()
    assert risk(frame, frame.y, sample_weight=frame.id) == 0
    assert risk(frame, frame.y.repartition(npartitions=2)) == 0
    assert risk(held, held.y.compute()) == 0
    assert fr.mean_loss("squared", frame.y, exact.predict(frame)).value == 0
    assert fit("squared", None, frame.y, model=fr.Constant()).intercept == approx(rows.y.mean())


def test_a_sorted_index_without_ties_fixes_the_order():
    frame = parts.set_index("id")
    assert risk(frame, frame.y.compute()) == risk(frame.compute(), frame.y) == risk(frame, frame.y.persist()) == 0


@pytest.mark.parametrize("convert", [lambda y: y, lambda y: y.clear_divisions(), lambda y: y.values])
def test_equally_many_partitions_may_be_cut_at_other_rows(convert):
    y = convert(parts.y.repartition(divisions=[0, 10, 250, 299]))
    assert risk(parts, y) == risk(parts.clear_divisions(), y) == 0


def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch):
    parts.to_parquet(tmp_path, write_index=False)
    frame, seen, read = dd.read_parquet(tmp_path), set(), ArrowDatasetEngine._read_table.__func__

    def spy(*arguments, **options):
        table = read(*arguments, **options)
        seen.update(table.column_names)
        return table

    monkeypatch.setattr(ArrowDatasetEngine, "_read_table", classmethod(spy))
    joined = merged(frame)
    for call, columns in [
        (lambda: fit("squared", frame[["x"]], frame.y), {"x", "y"}),
        (lambda: fit("squared", frame[["x"]], rows.y.to_numpy()), {"x"}),
        (lambda: fit("squared", joined[["x"]], joined.y), {"id", "x", "y"}),
        (lambda: risk(frame, frame.y), {"x", "y"}),
        (lambda: fit("squared", frame, frame.y, model=fr.Finite([exact, exact])), {"x", "y"}),
        (lambda: fr.compare("squared", exact, exact, frame, frame.y), {"x", "y"}),
        (lambda: dask.compute(exact.predict(frame)), {"x"}),
    ]:
        seen.clear()
        call()
        assert seen == columns
