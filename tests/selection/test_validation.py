import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from sklearn.model_selection import KFold, RepeatedKFold
from support import problem

LOGISTIC = fr.Conditional(fr.Linear(), "bernoulli")


def srm(loss, penalty="l2", lam=0.01, model=None, **options):
    return fr.Method(model or fr.Linear(), fr.SRM(loss, penalty, lam, **options))


def by_copying(method, X, y, splits, loss=None, weights=None, offset=None):
    """The pooled risk from fits to copies of the rows."""
    weights, risks, totals = np.ones(len(y)) if weights is None else weights, [], []

    def part(rows):
        return {
            "X": X[rows],
            "y": y[rows],
            "sample_weight": weights[rows],
            "offset": None if offset is None else offset[rows],
        }

    for train, test in splits:
        risks.append(fr.empirical_risk(loss or method.strategy.loss, method.fit(**part(train)), **part(test)).value)
        totals.append(weights[test].sum())
    return np.average(risks, weights=totals)


def each_row(n):
    return [(np.delete(np.arange(n), row), [row]) for row in range(n)]


METHODS = {
    "ridge": ("squared", srm("squared")),
    "standardised lasso": ("squared", srm("squared", "l1", 0.1, standardize=True)),
    "lam of n": ("logistic", srm("logistic", lam=lambda n: 30 / n)),
    "prior": ("logistic", fr.Method(LOGISTIC, fr.MAP(fr.priors.Gaussian(0.2)))),
    "estimated scale": ("squared", fr.Method(fr.Conditional(fr.Linear(), "gaussian"), fr.MLE())),
    "softmax": ("softmax", srm("softmax")),
    "polynomial": ("squared", srm("squared", model=fr.Polynomial(4))),
    "finite": ("hinge", fr.Method(fr.Finite([fr.Linear().at(w) for w in np.eye(3)]), fr.ERM("zero_one"))),
}


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize("name", METHODS)
def test_views_equal_copies(name, store, rng):
    loss, method = METHODS[name]
    (X, y), weights = problem(loss, 203, 3), rng.uniform(0.5, 2, 203)
    splits = list(KFold(4, shuffle=True, random_state=0).split(X))
    risk = fr.cross_validate(method, store(X), y, splits, sample_weight=weights)
    assert risk.value == approx(by_copying(method, X, y, splits, weights=weights), rel=1e-7)
    assert (risk.n, len(risk.folds)) == (203, 4)


def test_with_few_parameters_the_error_is_that_of_the_held_out_losses():
    (X, y), method, losses = problem("squared", 6000, 3), srm("squared"), np.empty(6000)
    for train, test in KFold(3).split(X):
        losses[test] = (y[test] - method.fit(X[train], y[train]).predict(X[test])) ** 2
    once = fr.cross_validate(method, X, y, KFold(3))
    assert once.stderr == approx(losses.std(ddof=1) / np.sqrt(6000))
    often = fr.cross_validate(method, X, y, RepeatedKFold(n_splits=3, n_repeats=9, random_state=0))
    assert often.n == 6000 and often.stderr == approx(once.stderr, rel=0.01)


def test_counts_are_shuffled_stratified_and_seeded():
    X, y = np.arange(100.0), np.repeat(["rare", "common"], [5, 95])
    constant = fr.Method(fr.Constant(), fr.ERM("logistic"))
    assert fr.cross_validate(constant, X, y, 5, "zero_one").folds == (0.05,) * 5
    assert fr.cross_validate(constant, X, y, 0.2, "zero_one").folds == (0.05,)
    mean = fr.Method(fr.Constant(), fr.ERM("squared"))
    first, again, other = (fr.cross_validate(mean, None, X, seed=seed).value for seed in (0, 0, 1))
    assert first == again != other and first == approx(X.var(), rel=0.1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lam", [0.0, 0.3, lambda n: 10 / n])
@pytest.mark.parametrize("n, d", [(40, 5), (12, 30)])
def test_leave_one_out_is_exact_for_ridge(n, d, lam, weighted, rng):
    (X, y), method = problem("squared", n, d), srm("squared", lam=lam)
    X[:, 0] = np.arange(n) == 3  # a row of full leverage
    X[:, 1] += 1e6
    weights, offset = rng.uniform(0.1, 5, n) if weighted else None, rng.random(n)
    risk = fr.cross_validate(method, X, y, "loo", sample_weight=weights, offset=offset)
    assert risk.scheme.startswith("exact") and "exact" in repr(risk)
    assert risk.value == approx(by_copying(method, X, y, each_row(n), weights=weights, offset=offset), rel=1e-7)


@pytest.mark.parametrize(
    "loss, penalty",
    [("logistic", "l2"), ("poisson", "l1"), ("softmax", "l2"), ("squared", fr.penalties.GroupLasso([[0, 1], [2, 3]]))],
)
def test_one_step_recovers_the_optimism(loss, penalty):
    (X, y), method = problem(loss, 520, 8), srm(loss, penalty)
    risk, exact = fr.cross_validate(method, X, y, "loo"), by_copying(method, X, y, each_row(520))
    assert risk.scheme.startswith("approximate")
    assert abs(risk.value - exact) < 0.1 * (exact - method.fit(X, y).empirical_risk)


@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute"])
def test_leaving_out_one_count(loss, rng):
    (X, y), counts, method = problem(loss, 30, 2), rng.integers(0, 4, 30), srm(loss)
    counted = fr.cross_validate(method, X, y, "loo", sample_weight=fr.Counts(counts))
    repeated = fr.cross_validate(method, X.repeat(counts, axis=0), y.repeat(counts), "loo")
    assert (counted.value, counted.stderr, counted.n) == approx((repeated.value, repeated.stderr, repeated.n), rel=1e-3)


def test_frames_with_a_level_that_a_fold_lacks(rng):
    X = pd.DataFrame({"town": ["a", "b"] * 20 + ["c"], "x": rng.random(41)})
    y, method = rng.random(41), srm("squared")
    dummies = pd.get_dummies(X).to_numpy(float)
    for folds in (KFold(3), "loo"):
        assert fr.cross_validate(method, X, y, folds).value == approx(
            fr.cross_validate(method, dummies, y, folds).value
        )


@pytest.mark.parametrize(
    "folds, message",
    [
        (11, r"more folds \(11\) than rows \(10\)"),
        (1, "folds"),
        (0.001, "empty"),
        ("all", "'loo'"),
        ([], "empty"),
        ([([0, 1, 2], [])], "fold 0 is empty"),
        ([([0, 1, 2], [10])], "index 10, which is out of range"),
        ([([0, 1, -2], [3])], "index -2"),
        ([([0, 1, 2], [2, 3])], "row 2 is in both"),
        ([([0, 2, 4], [1])], "fold 0 lack the class 'b'"),
    ],
)
def test_bad_folds(folds, message):
    with pytest.raises(ValueError, match=message):
        fr.cross_validate(srm("logistic"), np.arange(10.0), ["a", "b"] * 5, folds)


def test_bad_values_are_located_in_the_users_rows():
    X, y = problem("squared", 100, 3)
    X[77, 2] = np.nan
    for call in (fr.cross_validate, fr.select):
        with pytest.raises(ValueError, match="NaN at row 77, column 2"):
            call(srm("squared"), X, y)


@pytest.mark.parametrize("name", ["ridge", "standardised lasso", "lam of n", "prior", "softmax"])
@pytest.mark.parametrize("folds", [KFold(3), 0.3, "loo"])
@pytest.mark.filterwarnings("ignore:the best lam")
def test_scores_are_those_of_each_candidate(name, folds):
    loss, method = METHODS[name]
    X, y = problem(loss, 100, 3)
    own = method.strategy.as_srm(100).lam
    chosen = fr.select(method, X, y, lams=[own / 10, own, 10 * own], folds=folds)
    assert chosen.scores[1] == approx(fr.cross_validate(method, X, y, folds).value, rel=1e-6)
    assert chosen.lam == chosen.lams[chosen.scores.argmin()] == chosen.best.method.strategy.lam
    assert chosen.best.coef == approx(chosen.best.method.fit(X, y).coef, abs=1e-6)
    assert chosen.risk is None


def test_the_one_standard_error_rule_is_more_cautious():
    X, y = problem("squared", 80, 20)
    least, cautious = (fr.select(srm("squared", "l1"), X, y, 30, rule=rule) for rule in ("min", "1se"))
    within = least.scores <= least.scores[least.index] + least.stderrs[least.index]
    assert cautious.lam == least.lams[within].max() > least.lam


def test_a_winner_at_the_edge_is_reported():
    with pytest.warns(UserWarning, match="edge of the grid: a smaller"):
        chosen = fr.select(srm("squared"), *problem("squared", 100, 3), lams=[100, 10])
    assert chosen.at_edge and "edge" in repr(chosen)


@pytest.mark.parametrize(
    "candidates", [srm("squared", "l1"), [srm("squared", model=fr.Polynomial(k)) for k in (1, 2, 3)]]
)
@pytest.mark.filterwarnings("ignore:the best lam")
def test_nesting_repeats_the_whole_selection(candidates):
    (X, y), risks = problem("squared", 90, 3), []
    for train, test in KFold(3).split(X):
        best = fr.select(candidates, X[train], y[train], 10, KFold(4)).best
        risks.append(fr.empirical_risk("squared", best, X[test], y[test]).value)
    assert fr.select(candidates, X, y, 10, KFold(4), nested=KFold(3)).risk.folds == approx(risks)


def test_methods_need_a_common_loss():
    methods, data = [srm("hinge"), srm("logistic")], problem("hinge", 60, 2)
    with pytest.raises(ValueError, match="loss="):
        fr.select(methods, *data)
    assert fr.select(methods, *data, loss="zero_one").scores.max() < 0.5


def test_plots_name_their_parts(rng):
    X = pd.DataFrame(rng.standard_normal((80, 2)), columns=["$a$", "_b"])
    y = X.sum(axis=1) + rng.standard_normal(80)
    ax = fr.path(srm("squared", "l1"), X, y, 10).plot()
    assert len(ax.get_legend().get_texts()) == 2 and ax.get_xscale() == "log"
    ax.figure.canvas.draw()
    ax = fr.select([srm("squared"), srm("squared", "l1")], X, y).plot(ax.figure.add_subplot())
    assert "standard error" in ax.get_legend().get_texts()[1].get_text()


def test_compare_pairs_the_rows(rng):
    (X, y), weights = problem("logistic", 5000, 3), rng.random(5000)
    f, g = srm("logistic").fit(X, y), lambda X: X[:, 0]
    first, second = (np.logaddexp(0, z) - y * z for z in (f.decision(X), X[:, 0]))
    plain = fr.compare("logistic", f, g, X, y)
    assert (plain.value, plain.stderr) == approx((np.mean(first - second), np.std(first - second, ddof=1) / 5000**0.5))
    weighted = fr.compare("logistic", g, f, sparse.csc_array(X).toarray(), y, sample_weight=weights)
    assert weighted.value == approx(np.average(second - first, weights=weights))
    assert fr.compare("zero_one", f, f, sparse.csc_array(X), y).value == 0
