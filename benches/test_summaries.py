"""Clustered standard errors beside statsmodels and pyfixest. A rival's errors come with its fit, so ours do too."""

from functools import lru_cache

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from workloads import short


@lru_cache(1)
def panel(n, d):
    """Ten rows a worker on average, in no order. The first column and the noise both have a part for each worker."""
    rng = np.random.default_rng(0)
    worker, year = rng.integers(0, n // 10, n), rng.integers(0, 20, n)
    X, effects = rng.standard_normal((n, d)), rng.standard_normal((2, n // 10))
    X[:, 0] += effects[0, worker]
    score = 0.2 * (X[:, 0] + effects[1, worker])
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(d)])
    targets = {"squared": score + rng.standard_normal(n), "poisson": rng.poisson(np.exp(1 + score))}
    return frame, targets, pd.DataFrame({"worker": worker, "year": year})


def ours(loss, X, y, groups):
    return fr.Method(fr.Linear(), fr.ERM(loss)).fit(X, y).summary(X, y, groups=groups).stderr[1]


def by_statsmodels(loss, X, y, groups):
    sm = pytest.importorskip("statsmodels.api")
    A = sm.add_constant(X.to_numpy())
    model = sm.OLS(y, A) if loss == "squared" else sm.GLM(y, A, sm.families.Poisson())
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups.to_numpy().squeeze()}).bse[1]


def by_pyfixest(loss, X, y, groups, absorbed=""):
    pyfixest = pytest.importorskip("pyfixest")
    solve, formula = pyfixest.feols if loss == "squared" else pyfixest.fepois, f"y ~ {' + '.join(X)}{absorbed}"
    options = {"vcov": {"CRV1": "+".join(groups)}, "ssc": pyfixest.ssc(k_fixef="full", G_df="conventional")}
    return solve(formula, X.join(groups).assign(y=y), copy_data=False, store_data=False, **options).se()["x0"]


CONTENDERS = {"statsmodels": by_statsmodels, "pyfixest": by_pyfixest, "fastrisk": ours}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize(("loss", "ways"), [("squared", 1), ("squared", 2), ("poisson", 1)])
def test_clustered_errors(loss, ways, contender, race, rows):
    X, targets, groups = panel(rows(500_000), 20)
    arguments = loss, X, targets[loss], groups.iloc[:, :ways]
    name = f"summary: {loss} fit with {ways}-way clustered errors, {short(len(X))} x 20"
    found = race(name, contender, lambda: CONTENDERS[contender](*arguments))
    assert found == pytest.approx(ours(*arguments), rel=1e-3)


@pytest.mark.parametrize("contender", ["pyfixest", "fastrisk"])
def test_errors_beside_a_large_factor(contender, race, rows):
    X, targets, groups = panel(rows(10**6), 5)
    y, groups = targets["squared"], groups[["worker"]]
    with_factor = X.assign(worker=pd.Categorical(groups.worker))
    calls = {
        "pyfixest": lambda: by_pyfixest("squared", X, y, groups, " | worker"),
        "fastrisk": lambda: ours("squared", with_factor, y, groups),
    }
    name = f"summary: fit with clustered errors beside {short(len(X) // 10)} levels, {short(len(X))} x 5"
    assert race(name, contender, calls[contender]) == pytest.approx(calls["fastrisk"](), rel=1e-3)
