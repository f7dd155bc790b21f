from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from support import fit, problem

PENALTIES = ["l1", "l2", fr.penalties.ElasticNet(0.5), fr.penalties.GroupLasso([[0, 1], [2, 3, 4]])]
LOSSES = ["squared", "logistic", "poisson", "softmax", "hinge", fr.losses.Quantile(0.3), fr.losses.Huber(0.5)]


def method(loss, penalty, model=None, **options):
    return fr.Method(model or fr.Linear(), fr.SRM(loss, penalty, **options))


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_each_point_is_the_separate_fit(loss, penalty, rng):
    X, y = problem(loss, 300, 6)
    weights = rng.uniform(0.5, 2, 300)
    path = fr.path(method(loss, penalty), X, y, lams=8, sample_weight=weights)
    assert (np.diff(path.lams) < 0).all()
    for lam, point in zip(path.lams, path.fits, strict=True):
        alone = fit(loss, X, y, penalty, lam, sample_weight=weights)
        assert point.status == "converged" and point.method.strategy.lam == lam
        assert abs(point.objective - alone.objective) <= point.gap + alone.gap + 1e-14
        assert fr.structural_risk(point.method.strategy, point, X, y, sample_weight=weights) == approx(point.objective)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "absolute"])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_grid_starts_at_the_least_lam_that_zeroes_the_model(loss, standardize):
    X, y = problem(loss, 301, 5)
    X = X * [1, 10, 100, 0.1, 1] + 1000
    path = fr.path(method(loss, fr.penalties.L1([0, 1, 2, 1, 1]), standardize=standardize), X, y, lams=10)
    just_below = fr.path(path.fits[0].method, X, y, lams=[0.98 * path.lams[0]])
    assert path.coefs[0][0].any() and not path.coefs[0][1:].any()
    assert just_below.coefs[0][1:].any()
    assert np.count_nonzero(path.coefs[-1].reshape(5, -1).any(axis=1)) >= 4


def test_a_ridge_grid_runs_from_the_null_fit_to_least_squares():
    X, y = problem("squared", 500, 5)
    X = X * [1e-3, 1, 1, 1, 1e3]
    coefs, least_squares = fr.path(method("squared", "l2"), X, y, lams=5).coefs, fit("squared", X, y).coef
    assert coefs[-1] == approx(least_squares, rel=1e-3)
    assert np.std(X @ coefs[0]) < 0.02 * np.std(X @ least_squares)


@pytest.mark.parametrize("spoil", ["timestamps", "twins", "nearly twins", "constant", "exact", "sparse"])
@pytest.mark.parametrize("intercept", [True, False])
def test_sufficient_statistics_lose_nothing(spoil, intercept, rng):
    X, y = problem("squared", 6000, 5)
    X[:, 0] = {"timestamps": 1.7e9 + 100 * X[:, 0], "twins": X[:, 1], "constant": 3.3}.get(spoil, X[:, 0])
    X[:, 0] = X[:, 1] + 1e-7 * X[:, 0] if spoil == "nearly twins" else X[:, 0]
    y = X.sum(axis=1) if spoil == "exact" else y
    X, offset, model = sparse.csr_array(X + 1e5) if spoil == "sparse" else X, rng.random(6000), fr.Linear(intercept)
    y = y + offset
    for point in fr.path(method("squared", "l2", model), X, y, lams=[1e-2, 1e-8, 1e-16, 0], offset=offset).fits:
        alone = point.method.fit(X, y, offset=offset)
        measured = fr.structural_risk(point.method.strategy, point, X, y, offset=offset)
        assert measured == approx(alone.objective, rel=1e-9, abs=1e-20)
        assert point.objective == approx(measured, rel=1e-9, abs=1e-20)


def test_a_wide_path_checks_every_column():
    X, y = problem("squared", 60, 1500)
    path = fr.path(method("squared", "l1"), X, y, lams=15)
    for lam, point in zip(path.lams, path.fits, strict=True):
        assert abs(2 * X.T @ (y - point.predict(X)) / 60).max() <= lam * (1 + 1e-8)


def test_a_prior_gives_its_penalty():
    X, y = problem("squared", 200, 3)
    bayes = fr.Method(fr.Conditional(fr.Linear(), fr.families.Gaussian(2.0)), fr.MAP(fr.priors.Laplace(0.1)))
    point = fr.path(bayes, X, y, lams=[1 / (200 * 0.1)]).fits[0]
    assert (point.objective, *point.coef) == approx((bayes.fit(X, y).objective, *bayes.fit(X, y).coef))


def test_short_fits_give_one_warning():
    X, y = problem("hinge", 200, 3)
    with pytest.warns(fr.ConvergenceWarning, match="2 more fits") as caught:
        fr.path(replace(method("hinge", "l2"), algorithm=fr.algorithms.SGD(8)), X, y, lams=[1e-2, 1e-3, 1e-4])
    assert len(caught) == 1


@pytest.mark.parametrize("lams", [0, [], [0.1, -1], [np.nan], [[1.0]], "auto", 0.5, 10**9])
def test_bad_grids(lams):
    with pytest.raises(ValueError, match="lams"):
        fr.path(method("squared", "l1"), *problem("squared", 20, 2), lams=lams)


def test_a_method_without_a_penalty_has_no_path():
    with pytest.raises(ValueError, match="no lam"):
        fr.path(fr.Method(fr.Linear(), fr.ERM("squared")), *problem("squared", 20, 2))
