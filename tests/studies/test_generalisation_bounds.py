import math

import numpy as np
import pytest
from fastrisk import bounds
from pytest import approx
from scipy import stats


def test_formulas():
    assert bounds.finite_class(100, 1e3, 0.05) == approx(0.061648, abs=1e-6)
    assert bounds.finite_class(2**2000, 10**6, 0.5) == approx(math.sqrt(2001 * math.log(2) / 2e6))
    assert bounds.hoeffding(200, math.exp(-4), loss=3) == approx(0.3)
    assert bounds.empirical_bernstein(0.04, 800, 2 * math.exp(-1)) == approx(0.01 + 7 / (3 * 799))
    assert bounds.vc(10, 10_000, 0.05, loss="zero_one") == approx(0.12576 + 0.012239, abs=1e-5)


@pytest.mark.parametrize("p", [0.01, 0.2, 0.5])
@pytest.mark.parametrize("n", [5, 100, 5000])
def test_they_hold_for_a_binomial_error_count(p, n):
    rates, chances = np.arange(n + 1) / n, stats.binom(n, p).pmf(np.arange(n + 1))
    bernstein = [bounds.empirical_bernstein(rate * (1 - rate) * n / (n - 1), n, 0.1) for rate in rates]
    for bound in (bounds.hoeffding(n, 0.1), np.array(bernstein)):
        assert chances[p - rates > bound].sum() <= 0.1


@pytest.mark.parametrize(
    "name, settings",
    [
        ("hoeffding", {}),
        ("finite_class", {"size": 50}),
        ("empirical_bernstein", {"variance": 0.1}),
        ("vc", {"dimension": 7}),
    ],
)
def test_sample_sizes_are_the_least_that_will_do(name, settings):
    n, bound = bounds.sample_size(name, 0.01, 0.02, **settings), getattr(bounds, name)
    assert bound(n=n, delta=0.02, **settings) <= 0.01 < bound(n=n - 1, delta=0.02, **settings)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: bounds.hoeffding(10, loss="squared"), "unbounded"),
        (lambda: bounds.sample_size(bounds.vc, 0.1, dimension=2, loss="hinge"), "unbounded"),
        (lambda: bounds.hoeffding(10, 1), "delta"),
        (lambda: bounds.finite_class(0, 10), "size"),
        (lambda: bounds.empirical_bernstein(4, 10), "variance"),
        (lambda: bounds.sample_size("hoeffding", 1e-12), "too small"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
