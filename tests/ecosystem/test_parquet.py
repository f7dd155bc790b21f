import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ecosystem_cases import INPUTS, METHODS, Quartic, fit, params, table
from pytest import approx

# In this order, no file has every class or every level.
rows = table().sort_values(["label", "city"], ignore_index=True)
X = rows[INPUTS]


def write(folder, frame=rows):
    for number, (first, last) in enumerate([(0, 50), (50, 50), (50, 400), (400, len(frame))]):
        frame[first:last].to_parquet(folder / f"part-{number}.parquet", row_group_size=120)
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("rows"))


@pytest.mark.parametrize(("method", "target"), METHODS.values(), ids=METHODS)
def test_every_method_agrees_with_memory(method, target, folder):
    offset = None if target == "kind" else "shift"
    scan = fr.scan_parquet(folder, target, columns=INPUTS, sample_weight="weight", offset=offset)
    data = {"sample_weight": rows.weight, "offset": rows.get(offset)}
    got, want = method.fit(scan), method.fit(X, rows[target], **data)
    assert (got.status, got.n, got.feature_names) == (want.status, want.n, want.feature_names)
    assert got.objective == approx(want.objective, rel=1e-6 if method.strategy.loss.name == "hinge" else 1e-9)
    assert got.decision(scan) == approx(want.decision(X, offset=data["offset"]), abs=2e-3)
    assert got.predict(scan) == approx(got.predict(X, offset=data["offset"]))
    assert fr.structural_risk(method.strategy, got, scan) == approx(got.objective, rel=1e-9)


@pytest.mark.parametrize("wrap", [lambda _: None, lambda weight: weight, fr.Counts])
def test_risks_with_their_intervals(wrap, folder):
    result = fit("logistic", X, rows.label)
    scan, weight = fr.scan_parquet(folder, "label", sample_weight=wrap("weight")), wrap(rows.weight)
    for loss in ("zero_one", "log", "squared", Quartic()):
        got, want = (
            fr.empirical_risk(loss, result, scan),
            fr.empirical_risk(loss, result, X, rows.label, sample_weight=weight),
        )
        assert (got.value, got.n, *got.interval()) == approx((want.value, want.n, *want.interval()), rel=1e-12)


def test_callables_finite_models_and_bare_coefficients(folder):
    scan = fr.scan_parquet(folder, "label", columns=INPUTS)
    rules = [lambda X, at=at: np.asarray(X["age"]) - at for at in (20, 38, 60)]
    method = fr.Method(fr.Finite(rules), fr.ERM("zero_one"))
    got, want = method.fit(scan), method.fit(X, rows.label)
    assert (got.index, got.objective) == (want.index, approx(want.objective))
    assert np.array_equal(got.predict(scan), want.predict(X))
    f, scan = fr.Linear().at(np.arange(7.0)), fr.scan_parquet(folder, "real", columns=INPUTS)
    assert f.predict(scan) == approx(f.predict(X))
    assert fr.risk_gradient("squared", f, scan).coef == approx(fr.risk_gradient("squared", f, X, rows.real).coef)
    coin = fr.Method(fr.Conditional("constant", "bernoulli"), fr.MAP(fr.priors.Beta(2, 5)))
    assert coin.fit(fr.scan_parquet(folder, "label")).intercept == approx(coin.fit(None, rows.label).intercept)


def test_weights_share_one_scale(tmp_path):
    tilted = rows.assign(weight=np.where(rows.index < 50, 1e-40, rows.weight))
    got = fit("squared", fr.scan_parquet(write(tmp_path, tilted), "real", columns=INPUTS, sample_weight="weight"))
    assert params(got) == approx(params(fit("squared", X, rows.real, sample_weight=tilted.weight)))


def test_files_as_other_tools_write_them(tmp_path):
    frame, want = rows[[*INPUTS, "real"]], fit("squared", X, rows.real).objective
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "indexed.parquet")
    frame.astype({"city": "category"}).to_parquet(tmp_path / "categories.parquet", row_group_size=100)
    frame.to_parquet(tmp_path / "hive", partition_cols=["city", "visits"])
    pl.from_pandas(frame).write_parquet(tmp_path / "polars.parquet")
    for path in tmp_path.iterdir():
        result = fit("squared", fr.scan_parquet(path, "real"))
        assert (len(result.coef), result.objective) == (5, approx(want))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("age", np.inf, "infinity at row 444, column 'age'"),
        ("city", None, "row 444, column 'city'"),
        ("label", "maybe", "y has .* at row .*3 classes"),
        ("label", None, "y has None at row 444"),
        ("weight", -1, "sample_weight has -1.0 at row 444"),
    ],
)
def test_bad_values_are_placed_among_all_rows(name, value, message, tmp_path):
    spoilt = rows.assign(weight=1)
    spoilt.loc[444, name] = value
    with pytest.raises(ValueError, match=message):
        fit("logistic", fr.scan_parquet(write(tmp_path, spoilt), "label", columns=INPUTS, sample_weight="weight"))


@pytest.mark.parametrize(("loss", "target"), [("squared", "real"), ("logistic", "label")])
def test_rows_of_zero_weight_may_lack_targets_and_offsets(loss, target, tmp_path):
    whole = rows.assign(weight=rows.weight.where(rows.index >= 50, 0))  # the first file has no weight at all
    holed = whole.assign(**{name: whole[name].where(whole.weight > 0) for name in (target, "shift")})
    scan = fr.scan_parquet(write(tmp_path, holed), target, columns=["age"], sample_weight="weight", offset="shift")
    want = fit(loss, X[["age"]], rows[target], sample_weight=whole.weight, offset=rows["shift"])
    assert params(fit(loss, scan)) == approx(params(want), abs=1e-5)


def test_conventions_for_two_classes_cannot_mix_between_files(tmp_path):
    write(tmp_path, pd.DataFrame({"x": 1.0, "y": np.where(np.arange(600) < 400, 0, -1)}))
    with pytest.raises(ValueError, match=r"row 400.*not a mix"):
        fr.empirical_risk("hinge", fr.Linear().at([1.0]), fr.scan_parquet(tmp_path, "y"))


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-99], lambda raw: b"", lambda raw: raw[:4] + bytes(99) + raw[103:]]
)
def test_a_damaged_file_is_named(damage, number, tmp_path):
    victim = write(tmp_path) / f"part-{number}.parquet"
    victim.write_bytes(damage(victim.read_bytes()))
    with pytest.raises(ValueError, match=f"part-{number}.parquet is damaged"):
        fit("squared", fr.scan_parquet(tmp_path, "real", columns=INPUTS))


def test_other_bad_scans(folder, tmp_path):
    scan = fr.scan_parquet(write(tmp_path), "real", columns=INPUTS)
    rows.drop(columns="age").to_parquet(tmp_path / "part-3.parquet")
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), tmp_path / "_twice.parquet")
    for call, message in [
        (lambda: fit("squared", scan), "part-3.parquet has changed"),
        (lambda: fr.scan_parquet(tmp_path, "real"), "part-3.parquet lacks the column 'age'"),
        (lambda: fr.scan_parquet(tmp_path / "part-1.parquet"), "empty"),
        (lambda: fr.scan_parquet(tmp_path / "_twice.parquet"), "several columns named 'a'"),
        (lambda: fr.scan_parquet(tmp_path / "absent"), "absent"),
        (lambda: fr.scan_parquet(folder, "y"), "lacks the column 'y'"),
        (lambda: fit("squared", fr.scan_parquet(folder)), "target="),
        (lambda: fit("squared", fr.scan_parquet(folder, "real"), rows.real), "leave out y"),
        (lambda: fit("squared", X, rows.real).predict(fr.scan_parquet(folder, columns="age")), "lacks the columns"),
    ]:
        with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
            call()
