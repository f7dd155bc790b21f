import json
import os
import pickle
from dataclasses import dataclass, fields, replace
from pathlib import Path

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from ecosystem_cases import INPUTS, METHODS, Quartic, fit, table
from fastrisk import _loading, _saved_format, _saving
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


VERSION_1 = Path(__file__).with_name("version_1")
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())
"""What the release that wrote those files predicted from them."""


@pytest.mark.parametrize("name", EXPECTED["fits"])
def test_version_1_keeps_its_predictions(name, path):
    old, new, want = fr.load(VERSION_1 / f"{name}.json"), pd.DataFrame(EXPECTED["rows"]), EXPECTED["fits"][name]
    # Another processor may round the sums in another order.
    assert old.decision(new) == approx(np.array(want["decision"]), rel=1e-12)
    assert old.coef == approx(np.array(want["coef"]), rel=1e-12)
    assert (old.solver, old.had_offset) == ((), False)
    assert reloaded(old, path).decision(new).tobytes() == old.decision(new).tobytes()


def holds(new, old):
    """Whether saved JSON has every entry of other saved JSON."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", EXPECTED["fits"])
def test_version_1_keeps_every_entry_to_the_bit(name, path):
    source = VERSION_1 / f"{name}.json"
    fr.load(source).save(path)
    assert holds(json.loads(path.read_text())["fit"], json.loads(source.read_text())["fit"])


def test_a_version_1_polynomial_keeps_its_squared_indicators():
    old = fr.load(VERSION_1 / "polynomial.json")
    assert "city[Oslo]^2" in old.feature_names
    assert old.hypothesis._feature_names == old.feature_names


def test_the_table_has_every_public_value_and_every_field():
    modules = fr, fr.algorithms, fr.families, fr.losses, fr.penalties, fr.priors, fr.schedules
    bases = fr.Method, fr.Linear.__base__, fr.ERM.__base__, fr.algorithms.Algorithm, fr.families.Family
    bases += fr.losses.Loss, fr.penalties.Penalty, fr.priors.Prior, fr.schedules.Schedule
    found = {cls for module in modules for cls in vars(module).values() if isinstance(cls, type)}
    public = {cls for cls in found if issubclass(cls, bases) and cls not in bases and cls.__name__[0] != "_"}
    assert public - {saved.cls for saved in _saved_format.TYPES.values()} == {fr.Nonlinear}  # which is code
    for saved in _saved_format.TYPES.values():
        assert set(saved.attributes.values()) == set(
            getattr(saved.cls, "_fields", None) or [field.name for field in fields(saved.cls)]
        )


def test_a_renamed_class_and_field_keep_the_format(path, monkeypatch):
    @dataclass(frozen=True)
    class Renamed:
        threshold: float

    result = fit(fr.losses.Huber(1.5), X, rows.real)
    result.save(path)
    before = path.read_bytes()
    row = _saved_format.SavedType(Renamed, "delta", {"delta": "threshold"})
    monkeypatch.setitem(_saved_format.TYPES, "losses.Huber", row)
    saved = json.loads(before)["fit"]["method"]["strategy"]["loss"]
    assert _saving._encode(Renamed(1.5)) == saved
    assert _loading._decode(saved, 2) == Renamed(1.5)


def test_a_missing_key_is_not_filled_with_a_default(path):
    fit("squared", X, rows.real, offset=rows["shift"]).save(path)
    saved = json.loads(path.read_text())
    del saved["fit"]["had_offset"]
    path.write_text(json.dumps(saved | {"sha256": _saving.digest(saved["fit"])}))
    with pytest.raises(ValueError, match=r"edited.*had_offset"):
        fr.load(path)


def test_the_stages_of_the_solver_are_saved(path):
    result = replace(fit("squared", X, rows.real), solver=("subsample", "newton"))
    assert reloaded(result, path).solver == ("subsample", "newton")


def test_a_read_only_file_is_not_replaced(path):
    path.write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"fit\.json.*read-only"):
        fit("squared", X, rows.real).save(path)
    assert path.read_text() == "precious"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "truncated"),
        (lambda text: "[1]", "not a saved fit"),
        (lambda text: text.replace("Oslo", "Rome"), "edited"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "newer"),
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
