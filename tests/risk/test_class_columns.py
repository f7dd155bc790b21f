"""`mean_loss` matches the columns of probabilities and scores to the labels in y."""

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

PROBA = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.1, 0.3, 0.6], [0.5, 0.1, 0.4]])
PLACES = np.array([0, 1, 1, 2])
LOG_LOSS = -np.log([0.7, 0.5, 0.3, 0.4]).mean()


@pytest.mark.parametrize("classes", [["oak", "ash", "elm"], [2, 0, 1], [10.0, -1.0, 3.0]], ids=str)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, None])
def test_columns_are_matched_by_name(library, classes):
    def given(values):
        return values if library is None else library(dict(zip(map(str, classes), values.T, strict=True)))

    y, named = np.array(classes)[PLACES], {} if library else {"classes": classes}
    assert fr.mean_loss("log", y, proba=given(PROBA), **named).value == approx(LOG_LOSS)
    assert fr.mean_loss("softmax", y, score=given(np.log(PROBA)), **named).value == approx(LOG_LOSS)
    assert fr.mean_loss("zero_one", y, proba=given(PROBA), **named).value == 0.5


def test_partitions_are_matched_by_name():
    rows = pd.DataFrame(PROBA, columns=["oak", "ash", "elm"]).assign(y=["oak", "ash", "ash", "elm"])
    parts = dd.from_pandas(rows, 2)
    assert fr.mean_loss("log", parts.y, proba=parts[["elm", "oak", "ash"]]).value == approx(LOG_LOSS)


def test_other_names_leave_numbers_as_positions():
    assert fr.mean_loss("log", PLACES, proba=pd.DataFrame(PROBA, columns=list("abc"))).value == approx(LOG_LOSS)


def test_a_frames_own_order_wins_over_classes():
    proba, y = pd.DataFrame(PROBA, columns=list("cab")), np.array(list("cab"))[PLACES]
    assert fr.mean_loss("log", y, proba=proba, classes=list("abc")).value == approx(LOG_LOSS)


def test_two_classes():
    want = -np.log([0.9, 0.8]).mean()
    assert fr.mean_loss("log", ["ham", "spam"], proba=[0.9, 0.2], classes=["spam", "ham"]).value == approx(want)
    proba = pl.DataFrame({"true": [0.9, 0.2], "false": [0.1, 0.8]})
    assert fr.mean_loss("log", [True, False], proba=proba).value == approx(want)


def test_a_row_of_no_weight_needs_no_label():
    data = {"classes": list("abc"), "sample_weight": [1, 1, 0, 0]}
    assert fr.mean_loss("log", ["a", "b", None, "z"], proba=PROBA, **data).value == approx(-np.log(0.35) / 2)
    assert fr.mean_loss("zero_one", [0, 1, np.nan], [0, 0, np.nan], sample_weight=[1, 1, 0]).value == 0.5


@pytest.mark.parametrize(
    "loss, y, outputs, message",
    [
        ("log", list("abcd"), {"proba": pd.DataFrame(PROBA, columns=list("abc"))}, "'d' at row 3.*'a', 'b', 'c'"),
        ("log", PLACES, {"proba": pd.DataFrame(PROBA, columns=[1, 2, 3])}, "0 at row 0"),
        ("log", list("abca"), {"proba": PROBA}, "classes="),
        ("log", PLACES, {"proba": PROBA, "classes": [0, 1]}, "3 distinct labels"),
        ("log", PLACES, {"proba": PROBA, "classes": [0, 1, 1]}, "3 distinct labels"),
        ("zero_one", PLACES, {"prediction": PLACES, "classes": [0, 1, 2]}, "a prediction has none"),
        ("squared", [0, 1], {"score": [0, 1], "classes": [1, 0]}, "no loss for classes"),
    ],
)
def test_labels_without_a_column_are_refused(loss, y, outputs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.mean_loss(loss, y, **outputs)
