"""Families whose scale is estimated."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import SGD, Auto
from fastrisk.families import Gamma, Gaussian, Laplace, StudentT
from pytest import approx
from scipy import optimize, stats


def mle(family, algorithm=None):
    return fr.Method(fr.Conditional(fr.Linear(), family), fr.MLE(), algorithm)


def log_loss(X, y, df, coef, intercept, scale):
    return -stats.t.logpdf(y, df, X @ coef + intercept, scale).mean()


@pytest.fixture
def heavy(rng):
    X = rng.standard_normal((300, 2))
    return X, X @ [1.0, -2.0] + 3 + 0.5 * rng.standard_t(2, 300)


@pytest.mark.parametrize("df", [0.7, 3, 200])
@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
def test_students_scale_maximises_the_likelihood(heavy, df, unit):
    X, y = heavy
    best = optimize.minimize(lambda p: log_loss(X, y, df, p[:2], p[2], np.exp(p[3])), [1, -2, 3, 0], tol=1e-9)
    fit = mle(StudentT(df)).fit(X, unit * y)
    assert fit.status == "stationary"
    assert fit.objective - np.log(unit) == approx(best.fun, abs=1e-9)
    assert np.r_[fit.coef, fit.family.scale] / unit == approx([*best.x[:2], np.exp(best.x[3])], rel=1e-4)


def test_a_far_target_does_not_pass_for_an_exact_fit(heavy):
    X, y = heavy
    near, far = (mle(StudentT(3)).fit(X, np.r_[outlier, y[1:]]) for outlier in (1e6, 1e18))
    assert far.status == "stationary"
    assert far.family.scale == approx(near.family.scale, rel=1e-4)


def test_the_history_and_the_callback_run_through_all_rounds(heavy):
    states = []
    fit = mle(StudentT(3), Auto(callback=states.append)).fit(*heavy)
    assert [state.iteration for state in states] == list(range(1, len(states) + 1))
    assert states[-1].objective == approx(fit.objective)
    assert (np.diff(fit.history["objective"]) < 1e-12).all()
    assert (np.diff(fit.history["passes"]) >= 0).all()


@pytest.mark.parametrize("algorithm", [Auto(callback=lambda state: True), SGD(epochs=1, tol=0)])
def test_a_fit_that_ends_early_has_the_best_scale_for_its_coefficients(heavy, algorithm):
    fit = mle(StudentT(3), algorithm).fit(*heavy)
    best = optimize.minimize_scalar(lambda s: log_loss(*heavy, 3, fit.coef, fit.intercept, np.exp(s)))
    assert fit.status == "stopped"
    assert (fit.family.scale, fit.objective) == approx((np.exp(best.x), best.fun), rel=1e-6)


@pytest.mark.parametrize("family", [Gaussian(), Laplace(), Gamma(), StudentT(3)], ids=repr)
@pytest.mark.parametrize("slope", [0, 0.3])
def test_an_exact_fit_has_no_minimiser(family, slope, rng):
    x = rng.standard_normal(40)
    y = np.exp(slope * x) if family == Gamma() else slope * x
    with pytest.warns(fr.ConvergenceWarning, match="the fit is exact"):
        fit = mle(family).fit(x, y)
    assert (fit.status, fit.certified) == ("no_minimizer", False)
    assert fit.coef == approx([slope], abs=1e-9)


@pytest.mark.parametrize("slope", [0, 0.3])
def test_students_scale_collapses_if_enough_rows_are_exact(slope, rng):
    x = rng.standard_normal(100)
    y = slope * x + np.r_[rng.standard_normal(10), np.zeros(90)]
    with pytest.warns(fr.ConvergenceWarning, match="the fit is exact"):
        assert mle(StudentT(3)).fit(x, y).status == "no_minimizer"
