"""The intervals of risks, against their published definitions."""

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats
from scipy.special import expit, xlogy


def absolute(losses, **data):
    return fr.mean_loss("absolute", losses, np.zeros(len(losses)), **data)


@pytest.mark.parametrize("n", [30, 300_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_halls_interval(n, weighted, rng):
    losses = 1e6 + np.sort(rng.lognormal(size=n))
    w = rng.exponential(size=n) if weighted else np.ones(n)
    risk = absolute(losses, sample_weight=w if weighted else None)
    terms = w * (losses - 1e6 - np.average(losses - 1e6, weights=w))
    a, t = (terms**3).sum() / (terms**2).sum() ** 1.5, stats.t.ppf(0.95, n - 1)
    ends = 3 / a * (np.cbrt(1 + a * (np.array([t, -t]) - a / 6)) - 1)
    assert (risk.value - np.array(risk.interval(0.9))) / risk.stderr == approx(ends, rel=1e-6)


def test_symmetric_losses_get_students_interval():
    losses = np.arange(10.0, 21)
    assert absolute(losses).interval() == approx(stats.t.interval(0.95, 10, 15, stats.sem(losses)))


def test_intervals_stay_within_the_range_of_the_loss():
    assert absolute([0, 0, 9]).interval()[0] == 0
    coin = fr.Conditional(fr.Linear(), "bernoulli").at([9.0])
    assert fr.empirical_risk("squared", coin, [1, 1, 1], [0, 0, 1]).interval() == (0, 1)
    narrow = fr.Conditional(fr.Linear(), fr.families.Gaussian(0.01)).at([1.0])
    assert fr.empirical_risk("log", narrow, [0, 0, 0], [0, 0, 0.02]).interval()[0] == approx(
        -stats.norm(0, 0.01).logpdf(0)
    )


def test_weighted_error_rates_get_korn_and_graubards_interval():
    w = 1.0 + np.arange(100) % 4
    for wrong in np.zeros(100, bool), (w == 4) & (np.arange(100) < 30):
        rate = np.average(wrong, weights=w)
        size = w.sum() ** 2 * rate * (1 - rate) / ((w * (wrong - rate)) ** 2).sum() if rate else w.sum() ** 2 / (w @ w)
        low = stats.beta.ppf(0.025, size * rate, size * (1 - rate) + 1) if rate else 0
        high = stats.beta.ppf(0.975, size * rate + 1, size * (1 - rate))
        assert fr.mean_loss("zero_one", wrong, np.zeros(100, bool), sample_weight=w).interval() == approx((low, high))
        assert fr.mean_loss("zero_one", wrong, score=-np.ones(100), sample_weight=w).interval() == approx((low, high))


def test_equal_weights_change_no_error_rate():
    y, guess = np.arange(40) < 3, np.zeros(40, bool)
    weighted = fr.mean_loss("zero_one", y, guess, sample_weight=np.full(40, 0.3))
    assert weighted.interval() == approx(fr.mean_loss("zero_one", y, guess).interval())


@pytest.mark.parametrize("first, second, n", [(0, 0, 50), (6, 0, 50), (3, 12, 40), (1, 1, 2)])
def test_paired_errors_get_tangos_interval(first, second, n):
    X = np.ones((n, 2))
    X[:first, 0] = X[first : first + second, 1] = -1
    f, g = fr.Linear().at([1.0, 0.0]), fr.Linear().at([0.0, 1.0])
    for delta, sign in zip(fr.compare("zero_one", f, g, X, np.ones(n)).interval(), (1, -1), strict=True):

        def deviance(q, delta=delta):
            return -xlogy([first, second, n - first - second], [q + delta, q, 1 - 2 * q - delta]).sum()

        q = optimize.minimize_scalar(deviance, bounds=(max(0, -delta), (1 - delta) / 2), options={"xatol": 1e-12}).x
        score = (first - second - n * delta) / np.sqrt(n * (2 * q + delta * (1 - delta)))
        assert score == approx(sign * stats.norm.ppf(0.975), rel=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "log", "squared", "zero_one"])
def test_proportions_with_counts_are_single_trials(loss, rng):
    x, trials = rng.standard_normal(700), rng.integers(0, 9, 700)
    hits = rng.binomial(trials, expit(x))
    single = np.r_[x.repeat(hits), x.repeat(trials - hits)], np.arange(trials.sum()) < hits.sum()
    with np.errstate(invalid="ignore"):
        grouped = x, hits / trials
    f, g = (fr.Conditional(fr.Linear(), "bernoulli").at([slope], 0.2) for slope in (1.0, 0.3))
    for call, arguments in (fr.empirical_risk, [loss, f]), (fr.compare, [loss, f, g]):
        ours, theirs = call(*arguments, *grouped, sample_weight=fr.Counts(trials)), call(*arguments, *single)
        assert (ours.value, ours.stderr, ours.n) == approx((theirs.value, theirs.stderr, theirs.n))
        assert ours.interval() == approx(theirs.interval())
