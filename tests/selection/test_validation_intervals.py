"""The interval of cross-validation covers the method's mean risk at the folds' training size."""

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from sklearn.model_selection import KFold, ShuffleSplit

OLS = fr.Method(fr.Linear(), fr.ERM("squared"))


def mean_risk(rows, columns):
    """Of least squares with an intercept, on standard normal inputs and noise."""
    return (1 + 1 / rows) * (rows - 2) / (rows - 2 - columns)


def check(risks, truth):
    low, high = np.transpose([risk.interval() for risk in risks])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.88
    assert np.median(high - low) < 2 * 3.92 * np.std([risk.value for risk in risks])


@pytest.mark.parametrize(
    ("folds", "rows"),
    [(3, 40), (KFold(5), 48), (0.2, 48), (ShuffleSplit(4, test_size=12, random_state=0), 48), ("loo", 59)],
)
def test_it_covers_with_half_as_many_parameters_as_rows(folds, rows, rng):
    samples = rng.standard_normal((100, 60, rows // 2 + 1))
    check([fr.cross_validate(OLS, Z[:, 1:], Z[:, 0], folds) for Z in samples], mean_risk(rows, rows // 2))


def test_the_nested_risk_covers(rng):
    samples = rng.standard_normal((100, 60, 26))
    check([fr.select([OLS], Z[:, 1:], Z[:, 0], folds=0.1, nested=5).risk for Z in samples], mean_risk(48, 25))


def test_it_allows_for_a_choice_that_noise_flips(rng):
    """Leverage cannot see this. Both hypotheses have the risk 1/2, and independent losses an error of 0.05."""
    signs = fr.Method(fr.Finite([fr.Linear().at([1.0]), fr.Linear().at([-1.0])]), fr.ERM("zero_one"))
    risks = [fr.cross_validate(signs, x, y > 0) for x, y in rng.standard_normal((20, 2, 100))]
    assert 0.07 < max(risk.stderr for risk in risks) < 0.051 * np.sqrt(5)


@pytest.mark.parametrize(("rows", "columns"), [(5000, 3), (1000, 200)])
def test_a_large_problem_is_fitted_once_a_fold(rows, columns, rng):
    sizes = []

    def lam(n):
        sizes.append(n)
        return 0.0

    X, y = rng.standard_normal((rows, columns)), rng.standard_normal(rows)
    risk = fr.cross_validate(fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam)), X, y)
    assert [n for n in sizes if n < rows] == [0.8 * rows] * 5
    leverage = columns / (0.8 * rows)
    assert risk.stderr == approx(risk.value * np.sqrt(2 / rows * (1 + leverage) / (1 - leverage)), rel=0.12)


def test_the_smaller_fits_of_the_interval_do_not_warn():
    """Three folds of five can be separable where four are not."""
    x, y = np.arange(20.0), np.isin(np.arange(20), [4, 7, *range(10, 13), 14, 15, 17, 18, 19])
    risk = fr.cross_validate(fr.Method(fr.Linear(), fr.ERM("logistic")), x, y, loss="zero_one")
    assert 0 < risk.stderr < risk.value
