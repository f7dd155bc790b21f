"""Data in the forms in which users hold it gives the answer of plain arrays, or an error that names the cause."""

import os
import tracemalloc
import warnings
from decimal import Decimal

import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ecosystem_cases import fit, params, table
from fastrisk.sklearn import RiskRegressor
from pytest import approx

rows = table(200)
X, real, positive = rows[["age", "visits"]].to_numpy(), rows.real.to_numpy(), (rows.label == "yes").to_numpy()

TEXT = {
    "list": list,
    "array": np.array,
    "objects": lambda words: np.array(words, object),
    "pandas": pd.Series,
    "pandas category": lambda words: pd.Series(pd.Categorical(words, ["unused", *sorted(set(words))[::-1]])),
    "pandas Arrow": lambda words: pd.Series(words, dtype=pd.ArrowDtype(pa.string())),
    "Polars": pl.Series,
    "Polars categorical": lambda words: pl.Series(words, dtype=pl.Categorical),
    "Polars enum": lambda words: pl.Series(words, dtype=pl.Enum(["unused", *sorted(set(words))[::-1]])),
    "Arrow": pa.array,
    "Arrow dictionary": lambda words: pa.chunked_array(
        [pa.array(w).dictionary_encode() for w in (words[:9], words[9:])]
    ),
}


@pytest.mark.parametrize("hold", TEXT.values(), ids=TEXT)
def test_text_labels_mean_their_sorted_positions(hold):
    words = rows.kind.tolist()
    names, codes = np.unique(words, return_inverse=True)
    found, expected = (fit("softmax", X, y, "l2", 0.1) for y in (hold(words), codes))
    assert found.classes.tolist() == names.tolist()
    assert params(found) == approx(params(expected))
    guess = found.predict(X)
    errors = np.mean(guess != np.array(words))
    assert fr.empirical_risk("zero_one", found, X, hold(words)).value == approx(errors)
    assert fr.mean_loss("zero_one", hold(words), guess).value == approx(errors)
    assert fr.mean_loss("zero_one", hold(words), ["w"] * 200).value == approx(np.mean(codes != 2))
    with pytest.raises(ValueError, match="'new' at row 12"):
        fr.empirical_risk("zero_one", found, X, hold([*words[:12], "new", *words[13:]]))


@pytest.mark.parametrize("form", ["pandas", "pandas category", "Polars", "Arrow"])
def test_long_labels_are_not_written_out_for_each_row(form, rng):
    n, words = 20_000, ["a" * 500, "b" * 500]
    x, y = rng.normal(size=n), TEXT[form](words * (n // 2))
    method = fr.Method(fr.Linear(), fr.ERM("logistic"))
    tracemalloc.start()
    fr.cross_validate(method, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * n


@pytest.mark.parametrize("values", [("0", "1"), ("0.2", "0.7"), ("3", "5")])
def test_decimal_targets_mean_what_floats_do(values):
    text = np.array(values)[positive.astype(int)]
    expected = fit("logistic", X, text.astype(float))
    decimals = list(map(Decimal, text))
    assert params(fit("logistic", X, decimals)) == approx(params(expected))
    assert fr.empirical_risk("logistic", expected, X, pl.Series(decimals)).value == approx(expected.objective)


@pytest.mark.parametrize("levels", [["z", "m", "a", "unused"], [30, 20, 10, 0]])
def test_an_arrow_dictionary_is_categorical_inside_pandas_too(levels):
    codes = (rows.visits % 3).to_numpy()
    arrow = pa.table({"c": pa.DictionaryArray.from_arrays(pa.array(codes), pa.array(levels))})
    found = fit("squared", arrow.to_pandas(types_mapper=pd.ArrowDtype), real)
    means = [real[codes == code].mean() for code in range(3)]
    assert found.feature_names == (f"c[{levels[1]}]", f"c[{levels[2]}]")
    assert params(found) == approx([means[0], means[1] - means[0], means[2] - means[0]])


@pytest.mark.parametrize(
    ("inputs", "y", "message"),
    [
        (list(np.ma.masked_equal([[1, 2], [3, -9], [5, 7]], -9)), [1, 2, 3], "masked at row 1, column 1"),
        ([1, 2, 3], pa.table({"y": pa.array([4, None, 5]).dictionary_encode()}), "y has None at row 1"),
        ([[np.datetime64("NaT"), 1.0], [2.0, 3.0]], [1, 2], "NaT.* at row 0, column 0"),
        (np.array([1, np.complex64(2j)], object), [1, 2], "at row 1: values must be numbers"),
        (
            pd.DataFrame({"t": pd.Series([np.timedelta64(1, "D"), np.timedelta64(1, "h")], dtype=object)}),
            [1, 2],
            "times",
        ),
        (pd.Categorical([1, 2, 7]), [1, 2, 3], "column of a data frame"),
        (np.zeros(3, [("a", float)]), [1, 2, 3], "make it a data frame"),
    ],
)
def test_what_numpy_would_turn_into_plausible_numbers_is_refused(inputs, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit("squared", inputs, y)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="StringDType came with NumPy 2")
def test_a_missing_string_is_no_class():
    with pytest.raises(ValueError, match="NaN at row 1: labels must not be missing"):
        fit("softmax", [1, 2, 3], np.array(["a", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan)))


def test_estimators_refuse_dates():
    with pytest.raises(TypeError, match="dates"):
        RiskRegressor().fit(np.array([["2020"], ["NaT"], ["2022"]], "M8[D]"), [1, 2, 3])


def test_the_likelihood_of_a_weighted_scan_is_that_of_statsmodels(tmp_path):
    import statsmodels.api as sm

    rows.to_parquet(tmp_path / "rows.parquet")
    scan = fr.scan_parquet(tmp_path / "rows.parquet", "real", columns=["age", "visits"], sample_weight="weight")
    live = rows.weight.to_numpy() > 0
    expected = sm.WLS(real[live], sm.add_constant(X[live]), rows.weight.to_numpy()[live]).fit().llf
    assert fit("squared", scan).summary(scan).log_likelihood == approx(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_a_finite_model_may_mix_fits_with_plain_hypotheses(order):
    fitted = fit("logistic", X, rows.label)
    found = fit("logistic", X, rows.label, model=fr.Finite([fitted, lambda X: X[:, 1]][::order]))
    assert found.objective == approx(fitted.objective)
    assert found.predict(X).tolist() == fitted.predict(X).tolist()
    assert fr.risk_gradient("logistic", found, X, rows.label).coef == approx([0, 0], abs=1e-6)


def test_a_beta_prior_needs_no_second_class_among_the_rows_with_weight():
    method = fr.Method(fr.Conditional(fr.Constant(), "bernoulli"), fr.MAP(fr.priors.Beta(2, 2)))
    assert method.fit(None, [1, 1, 1, 0], sample_weight=[1, 1, 1, 0]).intercept == approx(np.log(4))


def test_each_line_of_the_user_gets_its_warning():
    years = np.linspace(2000, 2020, 200)
    polynomial = fit("squared", years, real, model=fr.Polynomial(9))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        first = polynomial.coef
        second = polynomial.coef
        fr.cross_validate(fr.Method(fr.Linear(), fr.ERM("logistic")), years, years > 2010)
    assert np.array_equal(first, second)
    assert len({warning.lineno for warning in caught}) == 3
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_save_replaces_only_regular_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(OSError, match="not a regular file"):
            fit("squared", X, real).save(path)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_fit_survives_a_windows_editor(encoding, tmp_path):
    frame, path = pd.DataFrame({"größe": np.where(positive, "中", "é")}), tmp_path / "fit.json"
    (saved := fit("squared", frame, real)).save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert np.array_equal(fr.load(path).predict(frame), saved.predict(frame))
