"""Rows, indexes, masks and levels keep their meaning on every route into a call."""

import io
import json

import dask
import dask.array as da
import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from ecosystem_cases import INPUTS, METHODS, Quartic, fit, one_hot, params, table
from fastrisk._saving import digest
from fastrisk.sklearn import RiskClassifier, RiskRegressor
from pytest import approx

rows = table()
X, parts = rows[INPUTS], dd.from_pandas(rows, 3)
matrix = one_hot(X).to_numpy()


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_separate_shuffles_are_refused(method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        for frame in (parts.shuffle("visits"), parts.merge(parts[["age"]], on="age", broadcast=False)):
            for inputs in (frame[["age"]], frame[["age"]].values):
                with pytest.raises(ValueError, match="shuffles X and y separately"):
                    fit("squared", inputs, frame.real.values)


def test_columns_of_one_shuffled_frame_stay_together():
    frame, want = parts.shuffle("visits", ignore_index=True), fit("squared", X, rows.real)
    assert params(fit("squared", frame[INPUTS], frame.real)) == approx(params(want))
    assert fr.mean_loss("squared", frame.real, want.predict(frame)).value == approx(want.objective)


@pytest.mark.parametrize("inputs", [matrix, da.from_array(matrix, (100, -1))])
def test_masks_of_dask_targets_are_kept(inputs):
    y = da.from_array(np.ma.array(rows.real, mask=rows.index == 150), 70, asarray=False)
    with pytest.raises(ValueError, match="masked at row 150"):
        fit("squared", inputs, y)


def test_indexes_are_checked_on_every_route():
    backwards = parts.real.map_partitions(lambda part: part[::-1])
    for call in [
        lambda: fit("squared", X, backwards),
        lambda: fr.mean_loss("squared", backwards, rows.real),
        lambda: fr.mean_loss("squared", parts.real, backwards),
        lambda: fit("squared", X, rows.real).predict(parts, offset=backwards),
        lambda: fr.empirical_risk("squared", lambda frame: frame.age.sort_values(), X, rows.real),
        lambda: RiskRegressor().fit(X, rows[["real"]][::-1]),
        lambda: RiskClassifier().fit(matrix, rows.label, sample_weight=rows.weight[::-1]),
    ]:
        with pytest.raises(ValueError, match=r"index of .* differs"):
            call()


def test_estimators_refuse_masked_entries():
    masked, y = np.ma.masked_greater(matrix, 60), rows.real.to_numpy()
    for call in [
        lambda: RiskRegressor().fit(masked, y),
        lambda: RiskRegressor().fit(matrix, np.ma.masked_greater(y, 2)),
        lambda: RiskRegressor().fit(matrix, y).predict(masked),
    ]:
        with pytest.raises(ValueError, match="masked entries"):
            call()


def test_a_masked_loss_is_not_read_under_its_mask():
    class Masking(Quartic):
        def value(self, y, z):
            return np.ma.log(y - z)

    with pytest.raises(ValueError, match="returned NaN at y=-2"):
        fr.mean_loss(Masking(), [1.0, -2.0], [0.0, 0.0])


def test_a_dask_column_may_be_named_chunks():
    got = fit("squared", parts[INPUTS].rename(columns={"age": "chunks"}), parts.real)
    assert params(got) == approx(params(fit("squared", X, rows.real)))


def test_categories_of_numbers_are_in_their_order_over_partitions():
    frame = dd.from_pandas(rows.assign(size=4 + 4 * rows.visits).sort_values("size", ignore_index=True), 5)
    got = fit("squared", frame[["size"]].astype("category"), frame.real)
    assert got.feature_names == ("size[8]", "size[12]", "size[16]", "size[20]")


def test_lazy_predictions_locate_bad_values():
    holed = X.assign(age=X.age.mask(X.index == 450))
    with pytest.raises(ValueError, match="NaN at row 450"):
        fit("squared", matrix, rows.real).predict(da.from_array(one_hot(holed).to_numpy(), (200, -1))).compute()
    with pytest.raises(ValueError, match=r"(?s)NaN at row 50.*within partition 2"):
        fit("squared", X, rows.real).predict(dd.from_pandas(holed, 3)).compute()


@pytest.mark.parametrize("weigh", [lambda w: None, lambda w: w, fr.Counts])
def test_mean_loss_on_dask_agrees_with_memory(weigh):
    yes, codes = (rows.label == "yes").to_numpy(), rows.visits.to_numpy() % 3
    proba = np.random.default_rng(0).dirichlet(np.ones(3), len(rows))
    for loss, y, form, outputs in [
        ("squared", rows.real.to_numpy(), "prediction", rows.share.to_numpy()),
        ("poisson", rows["count"].to_numpy(), "prediction", rows.share.to_numpy()[:, None]),
        (Quartic(), rows.real.to_numpy(), "score", rows.share.to_numpy()),
        ("log", codes, "proba", proba),
        ("zero_one", yes, "proba", rows.share.to_numpy()),
        ("zero_one", np.where(yes, "u", "v"), "prediction", rows.kind.to_numpy(str)),
        ("zero_one", yes, "prediction", codes == 1),
    ]:
        weight, lazy = rows.weight.to_numpy(), {form: da.from_array(outputs, {0: (50, 0, 550)})}
        got = fr.mean_loss(loss, da.from_array(y, 77), **lazy, sample_weight=weigh(da.from_array(weight, 200)))
        want = fr.mean_loss(loss, y, **{form: outputs}, sample_weight=weigh(weight))
        assert (got.value, got.n, *got.interval()) == approx((want.value, want.n, *want.interval()))


def test_mean_loss_on_dask_checks_all_partitions():
    with pytest.raises(ValueError, match="0 and 1, and the other -1 and 1"):
        fr.mean_loss("zero_one", [0, 1, 1, 1], da.from_array(np.array([1, 1, -1, 1]), 2))
    with pytest.raises(ValueError, match="prediction has NaN at row 3"):
        fr.mean_loss("squared", [0, 1, 1, 1], da.from_array(np.array([1, 1, 1, np.nan]), 2))
    with pytest.raises(ValueError, match="score has 4 rows, but y has 3"):
        fr.mean_loss("hinge", [0, 1, 1], score=da.ones(4, chunks=2))


@pytest.mark.parametrize("form", ["%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%d/%b/%Y %H:%M"])
def test_dates_with_named_months_are_refused(form):
    days = pd.to_datetime(rows.visits * 40, unit="D").dt
    with pytest.raises(ValueError, match="'day' of X holds dates as text"):
        fit("squared", X.assign(day=days.strftime(form)), rows.real)
    assert "day[Jan 1970]" in fit("squared", X.assign(day=days.strftime("%b %Y")), rows.real).feature_names


def test_scans_refuse_what_they_would_misread(tmp_path):
    ids = np.where(rows.index < 100, "u" + rows.index.astype(str), "other")
    rows.assign(id=ids, weight=rows.index < 100).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="100 different texts in 100 rows"):
        fit("squared", fr.scan_parquet(tmp_path, "real", columns=["id"], sample_weight="weight"))
    rows.assign(visits=rows.visits.astype(str)).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(TypeError, match="y holds numbers in some partitions and text in others"):
        fit("softmax", fr.scan_parquet(tmp_path, "visits", columns=["age"]))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta"):
        fr.scan_parquet(tmp_path)
    with pytest.raises(FileNotFoundError, match="not a pattern"):
        fr.scan_parquet(tmp_path / "*.parquet")
    with pytest.raises(TypeError, match="not a BytesIO"):
        fr.scan_parquet(io.BytesIO(b"PAR1"))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("fourier", "basis", None),
        ("polynomial", "inputs", 2),
        ("logistic", "schema", 1.5),
        ("logistic", "shift", {"type": "array", "dtype": "float64", "shape": [1], "values": [0.0]}),
        ("softmax", "classes", {"type": "array", "dtype": "U", "shape": [2], "values": ["u", "v"]}),
    ],
)
def test_a_saved_fit_whose_parts_disagree_is_refused(name, key, value, tmp_path):
    (method, target), path = METHODS[name], tmp_path / "fit.json"
    method.fit(X, rows[target]).save(path)
    saved = json.loads(path.read_text())
    saved["fit"]["hypothesis"][key] = value
    path.write_text(json.dumps(saved | {"sha256": digest(saved["fit"])}))
    with pytest.raises(ValueError, match="edited or damaged"):
        fr.load(path)


def test_a_wide_scan_reads_the_schema_once_a_pass(tmp_path, monkeypatch):
    wide = pd.DataFrame(np.ones((2, 200))).add_prefix("x")
    wide.to_parquet(tmp_path / "wide.parquet")
    scan, reads, schema = fr.scan_parquet(tmp_path), [], pq.ParquetFile.schema_arrow
    monkeypatch.setattr(pq.ParquetFile, "schema_arrow", property(lambda file: reads.append(1) or schema.fget(file)))
    assert fr.Linear().at(np.ones(200)).predict(scan).tolist() == [200, 200]
    assert 0 < len(reads) < 10


def test_labelled_coefficients_are_matched_by_name():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [10.0, 20.0]})
    f = fr.Linear().at(pd.Series({"b": 1.0, "a": 3.0}))
    assert f.decision(frame).tolist() == [13, 26]
    assert fr.risk_gradient("squared", f, frame, [12, 26]).coef.tolist() == [10, 1]
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        f.decision(frame.rename(columns={"b": "c"}))


@pytest.mark.parametrize("make", [lambda values: fr.Linear(lower=values), fr.penalties.L1])
def test_the_labels_of_bounds_and_factors_are_names(make):
    assert make(pd.Series({"b": 1.0, "a": 0.0})) == make({"a": 0, "b": 1})
    assert make(pd.Series([1.0, 0.0])) == make([1, 0])


def test_labels_that_would_be_ignored_are_refused():
    make = fr.Polynomial(1).at
    with pytest.raises(TypeError, match="by position"):
        make(pd.Series({"b": 1.0, "a": 0.0}))
    assert make(pd.Series([1.0, 0.0])) == make([1, 0])
