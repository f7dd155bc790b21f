"""Only aliased or separated coefficients lose their errors."""

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from support import fit, problem, with_ones

pytestmark = pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")

FAMILIES = {"squared": sm.families.Gaussian(), "logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def peer(loss, X, y, cov="model"):
    kind = {"model": "nonrobust", "sandwich": "HC0"}[cov]
    return sm.GLM(np.asarray(y, float), with_ones(np.asarray(X, float)), FAMILIES[loss]).fit(tol=1e-13, cov_type=kind)


@pytest.mark.parametrize("cov", ["model", "sandwich"])
@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("units", [1, 1e-9])
def test_a_dependence_costs_only_its_own_columns_their_errors(loss, cov, units):
    Z, y = problem(loss, 200, 3)
    X = np.c_[Z[:, 0] + 1e3, Z[:, 1] * units, Z[:, 2], Z[:, 1] - 2 * Z[:, 2], np.zeros(200)]
    summary, want = fit(loss, X, y).summary(X, y, cov), peer(loss, np.add(Z, [1e3, 0, 0]), y, cov)
    assert summary.aliased == ("x1", "x2", "x3", "x4") and summary.separated == ()
    assert summary.stderr == approx([*want.bse[:2], *[np.nan] * 4], rel=1e-6, nan_ok=True)
    assert np.isnan(summary.covariance[2]).all() and summary.covariance[:2, :2] == approx(want.cov_params()[:2, :2])
    assert summary.parameters == approx(4 + (loss == "squared"))


def test_the_intercept_is_aliased_if_the_dependence_holds_the_constant():
    Z, y = problem("squared", 50, 2)
    for X, names in [(np.c_[Z, 1 - Z[:, 1]], ("x1", "x2")), (np.c_[Z, np.full(50, 7.0)], ("x2",))]:
        summary = fit("squared", X, y).summary(X, y)
        assert summary.aliased == ("intercept", *names) and summary.stderr[1] == approx(peer("squared", Z, y).bse[1])
        assert "intercept=False" in summary.note


def test_nested_factors_keep_what_is_identified(rng):
    town = np.arange(120) % 6
    X, y = pd.DataFrame({"town": pd.Categorical(town), "land": pd.Categorical(town // 3)}), rng.standard_normal(120)
    summary, want = fit("squared", X, y).summary(X, y), sm.OLS(y, with_ones(np.eye(6)[town, 1:])).fit()
    assert summary.aliased == ("town[3]", "town[4]", "town[5]", "land[1]") and "'land[1]'" in repr(summary)
    assert summary.stderr[:3] == approx(want.bse[:3])
    # Towns differ within their lands in four ways, and nothing is left for the lands.
    within = want.compare_f_test(sm.OLS(y, with_ones(town // 3)).fit())
    assert summary.test("town") == approx((within[0], 4, within[1])) and summary.test("land")[1] == 0
    assert np.transpose(summary.predict(X)[1:]) == approx(want.get_prediction().conf_int())
    never_seen = pd.DataFrame({"town": [0], "land": [1]})
    assert np.isnan(summary.predict(never_seen)[1:]).all()


@pytest.mark.parametrize("cov", ["model", "sandwich"])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("rare", [("y", "z"), ("a",)])
def test_the_rows_that_are_not_separated_give_the_errors(loss, rare, cov):
    Z, y = problem(loss, 200, 1)
    area = np.array(["m", "n"] * 100)
    area[:6], y[:6] = np.resize(rare, 6), 0
    X = pd.DataFrame({"x": Z[:, 0], "area": area})
    f, want = fit(loss, X, y), peer(loss, np.c_[X.x, area == "n"][6:], y[6:], cov)
    for rows in X, dd.from_pandas(X, npartitions=2):
        summary = f.summary(rows, y, cov)
        if rare == ("a",):
            assert summary.separated == ("intercept", "area[m]", "area[n]")
            assert summary.stderr[1] == approx(want.bse[1], rel=1e-5) and summary.test("area")[1] == 1
        else:
            assert summary.separated == ("area[y]", "area[z]") and summary.stderr[:3] == approx(want.bse, rel=1e-5)
    low = summary.predict(X)[1]
    assert summary.aliased == () and np.isnan(low[:6]).all() and np.isfinite(low[6:]).all()


def test_a_separated_level_is_found_when_its_coefficient_points_the_other_way(rng):
    x = rng.standard_normal(300)
    y, X = rng.logistic(size=300) < 2 * x, np.c_[x, np.arange(300) < 3, np.arange(300) // 3 == 1]
    X[:3, 0], y[:3], y[3:6] = 14, True, False
    summary = fit("logistic", X, y).summary(X, y)
    assert summary.separated == ("x1", "x2") and summary.stderr[:2] == approx(peer("logistic", x[6:], y[6:]).bse, 1e-5)


def test_aliasing_and_separation_are_told_apart():
    Z, y = problem("poisson", 100, 2)
    y[:4], X = 0, np.c_[Z, Z[:, 1], np.arange(100) < 4]
    summary = fit("poisson", X, y).summary(X, y, "model")
    assert (summary.aliased, summary.separated) == (("x1", "x2"), ("x3",))
    assert summary.stderr[:2] == approx(peer("poisson", Z[4:], y[4:]).bse[:2], rel=1e-5)


def test_complete_separation_leaves_no_error_and_calls_nothing_else_aliased():
    Z = problem("squared", 60, 2)[0] + 5
    X, y = np.c_[Z, Z[:, 0] - Z[:, 1]], Z[:, 0] > 5
    summary = fit("logistic", X, y).summary(X, y)
    assert (summary.aliased, summary.separated) == (("x0", "x1", "x2"), ("intercept",))


def test_a_level_that_lacks_a_class_leaves_the_other_softmax_errors():
    Z, y = problem("softmax", 300, 1)
    X = np.c_[Z, (np.arange(300) < 40) & (y != 2)]
    summary, limit = fit("softmax", X, y).summary(X, y), fit("softmax", X, y, fr.penalties.L2([0, 1]), 1e-9)
    assert summary.separated == ("x1",) and summary.stderr[:2] == approx(limit.summary(X, y).stderr[:2], rel=1e-4)
