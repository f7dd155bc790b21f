"""Penalty factors, groups and bounds by name equal those by position."""

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.penalties import L1, L2, GroupLasso
from fastrisk.terms import Interaction, Spline
from support import close, fit

rng = np.random.default_rng(0)
X = pd.DataFrame({"g": rng.choice(list("abc"), 200), "x": rng.random(200), "z": rng.standard_normal(200)})
y = np.sin(5 * X.x) + (X.g == "b") - X.z + rng.standard_normal(200)


@pytest.mark.parametrize("model", [fr.Linear(), fr.Additive(["g", "x", "z"])])
@pytest.mark.parametrize(
    ("named", "positional"),
    [
        (L2({"z": 5, "g": 0}), L2([0, 1, 5])),
        (L1(pd.Series({"g[b]": 0, "g": 3})), L1([3, 0, 3, 1, 1])),
        (GroupLasso(), GroupLasso([[0, 1, 2], [3], [4]])),
        (GroupLasso([["x", "z"]]), GroupLasso([[2, 3]])),
        (GroupLasso(["g", ["z"]]), GroupLasso([[0, 1, 2], [4]])),
    ],
)
def test_penalties(model, named, positional, tmp_path):
    f, expected = fit("squared", X, y, named, 0.1, model=model), fit("squared", X, y, positional, 0.1)
    assert f.feature_names == expected.feature_names
    close(f.predict(X), expected.predict(X), 1e-5)
    assert fr.structural_risk(f.method.strategy, f, X, y) == pytest.approx(f.objective)
    f.save(tmp_path / "fit.json")
    assert fr.load(tmp_path / "fit.json").method == f.method


def test_bounds():
    expected = fit("squared", X, y, model=fr.Linear(lower=[-np.inf, -np.inf, 0], upper=[0.1, np.inf, np.inf]))
    assert expected.coef[[0, 3]].tolist() == [0.1, 0]
    bounds = {"lower": {"z": 0}, "upper": {"g": 0.1}}
    for model in (fr.Linear(**bounds), fr.Additive(["g", "x", "z"], **bounds)):
        close(fit("squared", X, y, model=model).coef, expected.coef, 1e-8)


def test_default_groups_drop_whole_terms():
    f = fit(
        "squared", X, np.sin(5 * X.x), GroupLasso(), 0.15, model=fr.Additive([Spline("x", 3), Interaction("g", "z")])
    )
    assert f.coef[:7].all() and not f.coef[7:].any()


def test_polynomials_networks_and_arrays_have_names_too():
    numbers = X[["x", "z"]]
    for model, rows, named, positional in [
        (fr.Polynomial(2), numbers, {"x*z": 9}, [1, 1, 1, 9, 1]),
        (fr.Linear(), numbers.to_numpy(), {1: 9}, [1, 9]),
        (fr.Network(2), numbers, {"z": 9}, [1, 9]),
    ]:
        first, second = (fit("squared", rows, y, L2(factors), 0.1, model=model) for factors in (named, positional))
        assert np.array_equal(first.coef, second.coef)


def test_refusals():
    with pytest.raises(ValueError, match=r"factors names 'w'.*use 'g', 'x', 'z'"):
        fit("squared", X, y, L2({"w": 0}), 1)
    with pytest.raises(ValueError, match="overlap"):
        fit("squared", X, y, GroupLasso(["g", "g[a]"]), 1)
    with pytest.raises(ValueError, match=r"cross at 'g\[c\]'"):
        fit("squared", X, y, model=fr.Linear(lower={"g": 1}, upper={"g[c]": 0}))
    with pytest.raises(TypeError, match="structural_risk"):
        L2({"x": 1})([1.0])
