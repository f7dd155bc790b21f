"""Rows with `Counts` are dealt among the folds as repeated rows would be."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk._selection.dealing import deal, hypergeometric
from fastrisk._selection.rows import Part
from pytest import approx
from scipy import special, stats
from sklearn.model_selection import KFold

LOGISTIC = fr.Method(fr.Linear(), fr.ERM("logistic"))
COIN = fr.Conditional(fr.Constant(), "bernoulli")
DOSE = np.arange(8.0)
RATES = special.expit(0.4 * DOSE - 1.5)


def trials(hits, size):
    """A row for each trial."""
    return DOSE.repeat(size), (np.arange(size) < hits[:, None]).ravel()


def test_draws_are_hypergeometric(rng):
    counts = np.array([12, 0, 5, 30])
    draws = np.array([hypergeometric(counts, 20, rng) for _ in range(4000)])
    assert (draws.sum(axis=1) == 20).all() and (draws <= counts).all()
    seen = (draws[:, :1] <= np.arange(13)).mean(axis=0)
    assert seen == approx(stats.hypergeom(47, 12, 20).cdf(np.arange(13)), abs=0.025)


def test_draws_from_trillions_have_the_right_spread(rng):
    first = [hypergeometric(np.array([3, 1]) * 10**12, 2 * 10**12, rng)[0] for _ in range(1000)]
    sd = np.sqrt(2e12 * 0.75 * 0.25 * 0.5)
    assert (np.mean(first), np.std(first)) == (approx(1.5e12, abs=0.15 * sd), approx(sd, rel=0.1))


@pytest.mark.parametrize("folds", [2, 7, 0.3])
def test_each_fold_has_the_classes_that_repeated_rows_give_it(folds, rng):
    counts, strata = rng.integers(1, 40, 12), np.tile([2, 0, 3], 4)
    counted = deal(Part(np.arange(12), counts), strata, folds, rng)
    repeated = deal(Part(np.arange(12).repeat(counts)), strata.repeat(counts), folds, rng)
    tested = np.zeros(12)
    for fold in range(max(int(folds), 1)):
        train, test = counted.train(fold), counted.test(fold)
        held = np.bincount(test.rows, test.counts, 12)
        assert np.array_equal(held + np.bincount(train.rows, train.counts, 12), counts)
        assert np.array_equal(np.bincount(strata, held), np.bincount(strata[repeated.test(fold).rows]))
        tested += held
    assert np.array_equal(tested, counts) == (folds > 1)


@pytest.mark.parametrize("folds", [5, 0.25])
@pytest.mark.parametrize(
    "method",
    [LOGISTIC, fr.Method(fr.Finite([fr.Linear().at([w], -1.5) for w in (0, 0.4, 1)]), fr.ERM("logistic"))],
    ids=["linear", "finite"],
)
def test_billions_of_trials_give_the_entropy(method, folds):
    entropy, size = np.mean(special.entr(RATES) + special.entr(1 - RATES)), 10**10
    hits = np.round(size * RATES)
    cells = DOSE.repeat(2), np.tile(["no", "yes"], 8), np.column_stack([size - hits, hits]).ravel()
    for X, y, counts in cells, (DOSE, hits / size, np.full(8, size)):
        risk = fr.cross_validate(method, X, y, folds, sample_weight=fr.Counts(counts))
        assert risk.n == 8 * size * min(folds, 1)
        assert risk.value == approx(entropy, abs=4 * risk.stderr) and risk.stderr < 1e-5


@pytest.mark.parametrize("loss", ["logistic", "zero_one", "squared"])
@pytest.mark.parametrize("size", [6, 100])
def test_leave_one_out_leaves_out_one_trial(size, loss, rng):
    hits = rng.binomial(size, RATES)
    counted = fr.cross_validate(LOGISTIC, DOSE, hits / size, "loo", loss, sample_weight=fr.Counts(np.full(8, size)))
    single = fr.cross_validate(LOGISTIC, *trials(hits, size), "loo", loss)
    assert (counted.value, counted.stderr, counted.n) == approx((single.value, single.stderr, single.n), rel=2e-3)


@pytest.mark.parametrize("method", [fr.Method(COIN, fr.MLE()), fr.Method(COIN, fr.MAP(fr.priors.Beta(2, 2)))])
def test_a_single_row_of_trials_can_be_split(method):
    counted = fr.cross_validate(method, None, [0.3], sample_weight=fr.Counts([40]))
    assert counted.folds == approx(fr.cross_validate(method, None, np.arange(40) < 12).folds)


def test_successes_that_are_not_whole_keep_their_total():
    risk = fr.cross_validate(fr.Method(COIN, fr.MLE()), None, [0.25], "loo", sample_weight=fr.Counts([10]))
    y = np.array([1, 1, 0.5, 0, 0, 0, 0, 0, 0, 0])
    p = (2.5 - y) / 9
    assert risk.value == approx(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), rel=1e-4)


def test_given_splits_keep_a_rows_copies_together(rng):
    hits, splits = rng.binomial(20, RATES), list(KFold(4).split(DOSE))
    counted = fr.cross_validate(LOGISTIC, DOSE, hits / 20, splits, sample_weight=fr.Counts(np.full(8, 20)))
    single = fr.cross_validate(LOGISTIC, *trials(hits, 20), KFold(4))
    assert (*counted.folds, counted.stderr, counted.n) == approx((*single.folds, single.stderr, 160), rel=1e-4)


@pytest.mark.filterwarnings("ignore:the best lam")
@pytest.mark.parametrize("folds", [5, "loo", KFold(3)])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_lasso_finds_the_effects_in_a_table(loss, folds):
    X, rates = np.eye(4)[np.arange(40) % 4], np.tile([0.1, 0.3, 0.6, 0.9], 10)
    lasso, counts = fr.Method(fr.Linear(), fr.SRM(loss, "l1")), fr.Counts(np.full(40, 10**9))
    chosen = fr.select(lasso, X, rates, 10, folds, nested=3, sample_weight=counts)
    assert chosen.best.predict(np.eye(4)) == approx(rates[:4], abs=0.01)
    assert chosen.risk.n == 40 * 10**9
    least = 0 if loss == "squared" else np.mean(special.entr(rates) + special.entr(1 - rates))
    assert chosen.risk.value == approx(least, abs=1e-4)


def test_rows_that_are_each_alone_in_a_direction_still_predict_their_copies():
    lasso = fr.Method(fr.Linear(), fr.SRM("squared", "l1"))
    chosen = fr.select(lasso, np.eye(6), np.arange(6.0), [1, 0.1, 0], sample_weight=fr.Counts(np.full(6, 50)))
    assert chosen.lam == 0 and chosen.scores[-1] == approx(0, abs=1e-9)
