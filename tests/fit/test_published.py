"""Certified and published answers. The data sets are not in this repository: see `public_data`."""

import re

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import linear_model
from sklearn.datasets import load_svmlight_file
from support import close, fit, params, problem

NIST_DIGITS = {"Norris": 11, "Pontius": 10, "NoInt1": 13, "NoInt2": 13, "Filip": 7, "Longley": 10}
NIST_DIGITS |= {"Wampler1": 8, "Wampler2": 10, "Wampler3": 8, "Wampler4": 7, "Wampler5": 5}


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist_regressions(name, public_data):
    path = public_data / "nist" / f"{name}.dat"
    certified = {int(k): float(b) for k, b in re.findall(r"(?m)^ +B(\d+) +(\S+) +\S+\s*$", path.read_text())}
    y, X = np.hsplit(np.loadtxt(path, skiprows=60), [1])
    linear = X.shape[1] > 1 or 0 not in certified
    f = fit("squared", X, y, model=fr.Linear(intercept=0 in certified) if linear else fr.Polynomial(max(certified)))
    assert f.status == "converged"
    np.testing.assert_allclose(params(f)[list(certified)], list(certified.values()), rtol=0.1 ** NIST_DIGITS[name])


def test_bishop_table_1_1(public_data):
    t = np.loadtxt(public_data / "prml" / "curvefitting.txt")[1]
    for table in [0.19], [0.82, -1.27], [0.31, 7.99, -25.43, 17.37]:
        f = fit("squared", np.linspace(0, 1, 10), t, model=fr.Polynomial(len(table) - 1))
        assert params(f) == approx(table, abs=0.006)


def test_esl_prostate_table_3_3(public_data):
    men = pd.read_csv(public_data / "esl" / "prostate.csv")
    X, y, train = men.loc[:, "lcavol":"pgg45"].to_numpy(), men["lpsa"].to_numpy(), men["train"].to_numpy() == "T"
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    f, lasso = fit("squared", X[train], y[train]), fit("squared", X[train], y[train], "l1", 0.4182, standardize=True)
    test_risk = fr.empirical_risk("squared", f, X[~train], y[~train])
    assert params(f) == approx([2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267], abs=6e-4)
    assert [test_risk.value, test_risk.stderr] == approx([0.521, 0.179], abs=6e-4)
    assert params(lasso) == approx([2.468, 0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0], abs=6e-4)


def test_esl_vowel_table_4_1(public_data):
    table = pd.read_csv(public_data / "esl" / "vowel.csv")
    parts = [table[table["is_train"] == flag] for flag in (1, 0)]
    train, test = [(part.iloc[:, 2:12].to_numpy(), part["y"].to_numpy()) for part in parts]
    f = fit("softmax", *train)
    assert [round(fr.empirical_risk("zero_one", f, *part).value, 2) for part in (train, test)] == [0.22, 0.51]


def test_census_data_by_mini_batches(public_data):
    train, test = (load_svmlight_file(public_data / "libsvm" / name, n_features=123) for name in ("a9a", "a9a.t"))
    best = fit("logistic", *train, "l2", 1e-4)
    f = fit("logistic", *train, "l2", 1e-4, algorithm=fr.algorithms.SGD(256, epochs=10))
    assert best.status == "converged" and f.objective < 1.005 * best.objective
    assert fr.empirical_risk("zero_one", f, *test).value < 0.153


def test_maximum_margin_of_li_hang_example_7_1():
    assert params(fit("hinge", [[3, 3], [4, 3], [1, 1]], [1, 1, -1], "l2", 0.01)) == approx([-2, 0.5, 0.5], abs=2e-3)


@pytest.mark.parametrize(
    "loss, penalty, peer",
    [
        ("squared", "l2", linear_model.Ridge(200 * 0.05 / 2)),
        ("squared", "l1", linear_model.Lasso(0.05 / 2, tol=1e-10)),
        ("squared", fr.penalties.ElasticNet(0.3), linear_model.ElasticNet(0.05 / 2, l1_ratio=0.3, tol=1e-10)),
        ("logistic", "l2", linear_model.LogisticRegression(C=1 / (200 * 0.05), tol=1e-10)),
        ("softmax", "l2", linear_model.LogisticRegression(C=1 / (200 * 0.05), tol=1e-10)),
        ("poisson", "l2", linear_model.PoissonRegressor(alpha=0.05, tol=1e-10)),
        ("gamma", "l2", linear_model.GammaRegressor(alpha=0.05, tol=1e-10)),
        (fr.losses.Quantile(0.33), "l1", linear_model.QuantileRegressor(quantile=0.33, alpha=0.05)),
    ],
)
def test_documented_map_from_lam_to_scikit_learn(loss, penalty, peer):
    X, y = problem(loss, 200, 4)
    close(fit(loss, X, y, penalty, 0.05).coef, np.squeeze(peer.fit(X, y).coef_.T), 1e-4)
