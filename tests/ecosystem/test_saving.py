import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from ecosystem_cases import INPUTS, METHODS, Quartic, fit, table
from pytest import approx

rows = table()
X = rows[INPUTS]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def reloaded(result, path):
    result.save(path)
    return fr.load(path)


@pytest.mark.parametrize(("method", "target"), METHODS.values(), ids=METHODS)
def test_every_model_survives_to_the_bit(method, target, path):
    result = method.fit(X, rows[target])
    for copy in (reloaded(result, path), pickle.loads(pickle.dumps(result))):
        assert copy.decision(X).tobytes() == result.decision(X).tobytes()
        assert np.array_equal(copy.predict(X), result.predict(X))
        assert (copy.method, copy.hypothesis, repr(copy)) == (method, result.hypothesis, repr(result))
        assert (copy.feature_names, copy.family) == (result.feature_names, result.family)


def test_a_polynomial_of_years_keeps_its_basis(path):
    years = np.arange(1990.0, 2025)
    result = fit("squared", years, np.sin(years / 5), "l2", 1e-9, fr.Polynomial(8))
    assert np.array_equal(reloaded(result, path).predict(years), result.predict(years))


@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1, 1], [2.0, 7.0], ["é\n", '<b>"$x$'], [b"a", b"\xff"], np.array(["2020", "2021"], "M8[D]")],
)
def test_classes_keep_their_type(labels, path):
    result = fit("logistic", [0, 1, 2, 3], np.array(labels)[[0, 1, 0, 1]])
    copy = reloaded(result, path).predict([0, 3])
    assert copy.dtype == result.classes.dtype
    assert np.array_equal(copy, labels)


def test_infinite_bounds_are_strict_json(path):
    result = fit("squared", [[0, 1], [1, 0], [2, 2]], [1, 2, 4], model=fr.Linear(lower=[-np.inf, 0]))
    assert reloaded(result, path).method == result.method
    json.loads(path.read_text(), parse_constant=pytest.fail)


def test_code_is_named_but_not_saved(path):
    result = fit(Quartic(), X, rows.real, "l2", lambda n: 1 / n, algorithm=fr.algorithms.Auto(callback=lambda _: None))
    copy = reloaded(result, path)
    assert np.array_equal(copy.predict(X), result.predict(X))
    assert "<unsaved Quartic>" in repr(copy.method)
    with pytest.raises(TypeError, match="holds no code"):
        copy.method.fit(X, rows.real)


def test_finite_models(path):
    method = fr.Method(fr.Finite([lambda X: X[:, 0], fr.Linear().at([2.0])]), fr.ERM("squared"))
    copy = reloaded(method.fit([1, 2], [2, 4]), path)
    assert (copy.index, copy.predict([3])) == (1, 6)
    with pytest.raises(TypeError, match="holds no code"):
        method.fit([1, 2], [1, 2]).save(path)


def test_a_version_1_file_still_loads():
    result = fr.load(Path(__file__).with_name("fit_version_1.json"))
    assert result.feature_names == ("city[Pune]", "age")
    new = pd.DataFrame({"age": [30, 50, 50], "city": ["Lima", "Lima", "Pune"]})
    # The training rows had these shares of "yes", and the model is saturated.
    assert result.predict_proba(new)[:, 1] == approx([1 / 3, 2 / 3, 1 / 4])
    assert result.predict(new).tolist() == ["no", "yes", "no"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "truncated"),
        (lambda text: "[1]", "not a saved fit"),
        (lambda text: text.replace("Oslo", "Rome"), "edited"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer"),
    ],
)
def test_damage_is_refused(damage, message, path):
    fit("squared", X, rows.real).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=f"fit.json.*{message}"):
        fr.load(path)


def test_layout_is_no_damage(path):
    result = fit("squared", X, rows.real)
    result.save(path)
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert fr.load(path).hypothesis == result.hypothesis


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    result = fit("squared", X, rows.real)
    result.save(path)
    before = path.read_bytes()

    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        replace(result, n=1).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
