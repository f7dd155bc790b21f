"""The user's own splits and grids."""

import tracemalloc
import warnings

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold, cross_val_predict

LEAST_SQUARES, LASSO = fr.Method(fr.Linear(), fr.ERM("squared")), fr.Method(fr.Linear(), fr.SRM("squared", "l1"))


def test_a_generator_of_splits_lasts_while_the_grid_is_stretched(rng):
    X = rng.normal(size=(90, 2))
    y = X @ [1, 2] + 1e-4 * rng.normal(size=90)
    once, listed = (fr.select(LASSO, X, y, folds=form(KFold(3).split(X)), rule="1se") for form in (iter, list))
    assert once.lams[-1] < 1e-5 * once.lams[0]
    assert np.array_equal(once.scores, listed.scores)


def test_a_splitter_sees_the_targets_of_a_regression(rng):
    X, y, splitter = rng.normal(size=(90, 2)), rng.integers(0, 3, 90), StratifiedKFold(3)
    expected = np.mean((y - cross_val_predict(LinearRegression(), X, y, cv=splitter)) ** 2)
    assert fr.cross_validate(LEAST_SQUARES, X, y, splitter).value == approx(expected)


def test_a_splitter_that_needs_groups_says_how_to_give_them(rng):
    with pytest.raises(ValueError, match=r"splitter\.split\(X, y, groups\)"):
        fr.cross_validate(LEAST_SQUARES, rng.normal(size=9), rng.normal(size=9), GroupKFold(3))


def test_a_leave_one_out_splitter_takes_linear_memory(rng):
    n = 1500
    x, y = rng.normal(size=(2, n))
    exact = fr.cross_validate(LEAST_SQUARES, x, y, "loo").value
    tracemalloc.start()
    found = fr.cross_validate(LEAST_SQUARES, x, y, LeaveOneOut()).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == approx(exact)
    assert peak < n * n


def test_a_grid_that_zeroes_every_fit_is_reported(rng):
    x = rng.normal(size=60)
    with pytest.warns(UserWarning, match="a smaller one may be better"):
        fr.select(LASSO, x, x, lams=[1000, 100])


def test_unpenalised_coefficients_leave_nothing_beyond_the_largest_lam(rng):
    X = rng.normal(size=(200, 2))
    method = fr.Method(fr.Linear(), fr.SRM("squared", fr.penalties.L1([0, 1])))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        chosen = fr.select(method, X, X[:, 0] + rng.normal(size=200), rule="1se")
    assert chosen.index == 0
    assert chosen.best.coef[0] != 0


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)])
def test_the_fits_of_a_path_share_their_names(model, rng):
    X = pd.DataFrame({"level": rng.choice(list("abc"), 60), "x": rng.normal(size=60)})
    first, last = fr.path(fr.Method(model, fr.SRM("squared", "l2")), X, X.x, lams=[1, 0.1]).fits
    assert first.feature_names is last.feature_names


def test_a_strategy_is_no_method():
    with pytest.raises(TypeError, match="method must be a Method"):
        fr.select(LASSO.strategy, [1, 2, 3], [1, 2, 3])
