"""The five studies against exact laws and against single fits. Simulated means get four standard errors."""

from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies
from pytest import approx
from scipy import stats

F, A = fr.families, fr.algorithms
OLS, LOGISTIC = fr.Method(fr.Linear(), fr.ERM("squared")), fr.Method(fr.Linear(), fr.ERM("logistic"))


def joint(family, w, b=0.0, cov=None):
    return fr.Joint(fr.designs.Gaussian(len(w), cov), fr.Conditional(fr.Linear(), family).at(w, b))


def has_mean(values, mean):
    return (abs(values.mean(axis=0) - mean) < 4 * values.std(axis=0) / np.sqrt(len(values))).all()


def wave(X):
    return np.sin(3 * X[:, 0])


NOISY, COINS = joint(F.Gaussian(2), [1.0, -1.0], 0.5), joint(F.Bernoulli(), [1.0, -1.0], 0.3)
WAVE = fr.Joint(fr.designs.Uniform(1, -1, 1), fr.Conditional(wave, F.Gaussian(0.3)))
DATA = fr.Empirical(*COINS.sample(500).arrays())
THRESHOLDS = fr.Finite([fr.Linear().at([1.0, -1.0], b) for b in np.linspace(-1, 1, 9)] + [wave])
CLASSES = joint(F.Categorical(), [[1.0, 0.0, -1.0]])


@pytest.mark.parametrize("P", [NOISY, DATA, fr.Joint(fr.designs.Fixed(np.eye(2)), NOISY.truth)])
def test_convergence_reads_the_samples_of_its_seed(P):
    f, sizes = fr.Linear().at([0.5, 0.5]), [300, 1, 1e3, 31.62, 300]
    study = studies.convergence("absolute", f, P, sizes, repeats=3, seed=4)
    assert study.grid.tolist() == [300, 1, 1000, 32, 300]
    risks = np.array(
        [[fr.empirical_risk("absolute", f, P.sample(n, 4, replicate=r)).value for n in study.grid] for r in range(3)]
    )
    assert study["empirical_risk"] == approx(risks, rel=1e-12)
    assert study["gap"] == approx(abs(risks - fr.expected_risk("absolute", f, P).value), abs=1e-12)


def test_many_columns_have_the_law_of_two():
    d = 30
    w, v = np.random.default_rng(0).normal(size=(2, d)) / 4
    P, f = joint(F.Bernoulli(), w, 0.4, 0.6 ** abs(np.subtract.outer(range(d), range(d)))), fr.Linear().at(w + v, -0.2)
    study = studies.convergence("hinge", f, P, [20, 2000], repeats=1500)
    direct = [fr.empirical_risk("hinge", f, P.sample(20, seed)).value for seed in range(1500)]
    assert stats.ks_2samp(study["empirical_risk"][:, 0], direct).pvalue > 1e-3
    assert has_mean(study["empirical_risk"], fr.expected_risk("hinge", f, P).value)
    assert study.table()["median"] == approx(study.laws["gap"].values, rel=0.1) and not study.heavy_tails


@pytest.mark.parametrize("repeats, trials", [(2, 1000), (3, 1000), (4, 1000), (5, 600), (20, 400)])
def test_the_interval_of_a_rate_covers_on_nested_samples(repeats, trials):
    """The mean of normal residuals is normal at every size, so the true slope is exactly −1/2."""
    P, f = joint(F.Gaussian(1), [0.0]), fr.Linear().at([0.0], 100)
    gaps = studies.convergence("absolute", f, P, [10, 30, 100, 300, 1000], repeats * trials)
    parts = np.split(gaps["gap"], trials)
    rates = [studies.Study(gaps.settings, "n", gaps.grid, {"gap": part}).rate() for part in parts]
    assert np.mean([rate.low < -0.5 < rate.high for rate in rates]) == approx(0.95, abs=0.028)


def test_a_rate_states_its_range_and_one_replicate_has_no_interval():
    study = studies.convergence("squared", NOISY.truth, NOISY, [10, 100, 1000], repeats=1)
    assert np.isnan(study.rate().low) and "no interval" in repr(study.rate()) and study.rate().sizes == (10, 1000)
    assert study.rate(sizes=(50, np.inf)).slope == approx(np.log10(study["gap"][0, 2] / study["gap"][0, 1]))
    with pytest.raises(ValueError, match="needs two sizes"):
        study.rate(sizes=(1, 10))


def test_a_monte_carlo_risk_does_not_pass_for_the_truth():
    P = fr.Joint(fr.designs.Uniform(2, -3, 3), NOISY.truth)
    study = studies.convergence("squared", lambda X: 0 * X[:, 0], P, [10, 100, 100_000], 20, draws=100_000)
    assert study.rate().left_out == (100_000,) and "raise draws" in repr(study)


@pytest.mark.parametrize("df, words", [(3, "infinite variance"), (2, "infinite mean")])
def test_heavy_tails_are_flagged(df, words):
    P = joint(F.StudentT(df), [1.0])
    for study in studies.convergence("squared", P.truth, P, [10, 100], 5), studies.learning_curve(OLS, P, [10], 5):
        assert study.heavy_tails and words in repr(study)
    assert not studies.convergence(fr.losses.Huber(1), P.truth, joint(F.StudentT(9), [1.0]), [10], 50).heavy_tails


GAUSSIAN = fr.Conditional(fr.Linear(), F.Gaussian())
CASES = {
    "ridge of n": (fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam=lambda n: 5 / n)), NOISY, None),
    "quantile": (fr.Method(fr.Linear(lower=0), fr.SRM(fr.losses.Quantile(0.3), "l1", 0.01)), NOISY, None),
    "error rate": (LOGISTIC, COINS, "zero_one"),
    "brier": (LOGISTIC, COINS, "squared"),
    "schedule": (fr.Method(fr.Linear(), fr.ERM("logistic"), A.SGD(8, lambda t: 1 / (t + 1), 3)), COINS, None),
    "callback": (fr.Method(fr.Linear(), fr.ERM("logistic"), A.Newton(callback=lambda s: s.iteration > 0)), COINS, None),
    "estimated sd": (fr.Method(GAUSSIAN, fr.MLE()), NOISY, None),
    "estimated scale": (fr.Method(fr.Conditional(fr.Linear(), F.StudentT(4, None)), fr.MLE()), NOISY, "absolute"),
    "prior": (fr.Method(fr.Conditional(fr.Linear(), F.Gaussian(1)), fr.MAP(fr.priors.Laplace(0.1))), NOISY, None),
    "counts": (fr.Method(fr.Conditional(fr.Linear(), F.Poisson()), fr.MLE()), joint(F.Poisson(), [0.3, 0.1], 1), None),
    "coin": (fr.Method(fr.Conditional(fr.Constant(), F.Bernoulli()), fr.MAP(fr.priors.Beta(2, 2))), COINS, None),
    "constant": (fr.Method(fr.Constant(), fr.ERM("absolute")), NOISY, None),
    "polynomial": (fr.Method(fr.Polynomial(5), fr.ERM("squared")), WAVE, None),
    "too few rows": (
        fr.Method(fr.Polynomial(6), fr.ERM("squared")),
        fr.Joint(fr.designs.Fixed([0, 0.5, 2]), WAVE.truth),
        None,
    ),
    "features": (fr.Method(fr.RandomFeatures(60, 0.3), fr.SRM("squared", "l2", 1e-3)), WAVE, None),
    "finite": (fr.Method(THRESHOLDS, fr.ERM("hinge")), COINS, "zero_one"),
    "classes": (fr.Method(fr.Linear(), fr.SRM("softmax", "l2", 0.01)), CLASSES, None),
    "data": (LOGISTIC, DATA, None),
    "data, polynomial": (fr.Method(fr.Polynomial(2), fr.SRM("logistic", "l2", 0.1)), DATA, "zero_one"),
}


@pytest.mark.parametrize("method, P, loss", CASES.values(), ids=CASES)
def test_a_learning_curve_is_its_single_fits(method, P, loss):
    study, loss = studies.learning_curve(method, P, [41, 91], 3, seed=2, loss=loss), loss or method.strategy.loss
    for replicate, column in np.ndindex(3, 2):
        sample = P.sample(study.grid[column], 2, replicate=replicate)
        if isinstance(method.algorithm, A.SGD):
            method = fr.Method(method.model, method.strategy, replace(method.algorithm, seed=2 * 2**32 + replicate))
        fit = method.fit(sample)
        assert study["status"][replicate, column] == fit.status
        assert study["empirical_risk"][replicate, column] == approx(fr.empirical_risk(loss, fit, sample).value, 1e-5)
        assert study["expected_risk"][replicate, column] == approx(fr.expected_risk(loss, fit, P).value, 1e-5)
        if isinstance(P, fr.Joint):
            assert study["excess_risk"][replicate, column] == approx(fr.excess_risk(loss, fit, P).value, 1e-4)


@pytest.mark.parametrize(
    "method, P, sizes",
    [
        (OLS, joint(F.Laplace(1), [1.0, 2.0, 3.0], 1, [[1, 1, 0], [1, 1, 0], [0, 0, 5]]), [12, 50]),
        (fr.Method(fr.Linear(intercept=False), fr.ERM("squared")), joint(F.Gaussian(3), [1.0] * 4), [12, 50]),
        (OLS, fr.Joint(fr.designs.Fixed(np.arange(12.0).reshape(6, 2) ** 2), NOISY.truth), [6, 18]),
        (LOGISTIC, COINS, [2000]),
        (fr.Method(fr.Linear(), fr.ERM("softmax")), CLASSES, [2000]),
        (fr.Method(GAUSSIAN, fr.MLE()), NOISY, [1000]),
    ],
)
def test_learning_curves_meet_their_laws(method, P, sizes):
    study = studies.learning_curve(method, P, sizes, repeats=3000 if sizes[0] < 100 else 400)
    assert "excess_risk" in study.laws and "law" in study.table()
    for name, law in study.laws.items():
        assert has_mean(study[name], law.values), name


def test_fits_without_a_minimiser_are_counted_and_kept():
    P = joint(F.Bernoulli(), [3.0])
    study = studies.learning_curve(LOGISTIC, P, [6, 300, 1000], 60)
    samples = (P.sample(6, replicate=r).arrays() for r in range(60))
    ends = [[(X[y == k].min(initial=np.inf), X[y == k].max(initial=-np.inf)) for k in (0, 1)] for X, y in samples]
    separated = [zeros[1] < ones[0] or ones[1] < zeros[0] for zeros, ones in ends]
    assert (study["status"][:, 0] == "no_minimizer").tolist() == separated
    assert study.table()["no_minimizer"].tolist() == [sum(separated), 0, 0] and "no minimiser" in repr(study)
    assert not np.isnan(study["excess_risk"]).any() and study.rate().left_out == (6,)


def test_diverged_fits_are_counted():
    study = studies.learning_curve(fr.Method(fr.Linear(), fr.ERM("squared"), A.GD(step=50)), NOISY, [20], 4)
    assert study.table()["diverged"].tolist() == [4] and np.isinf(study["expected_risk"]).all()


def test_real_data_is_measured_from_its_own_minimiser():
    labelled = fr.Empirical(DATA.X, np.where(DATA.y > 0, 7, 3))
    study = studies.learning_curve(LOGISTIC, labelled, [200, 2000, 20_000], 40)
    least = LOGISTIC.fit(DATA.X, DATA.y).objective
    assert study["excess_risk"] == approx(study["expected_risk"] - least, abs=1e-12)
    assert study.rate().slope == approx(-1, abs=0.2)


@pytest.mark.parametrize("P", [WAVE, NOISY, fr.Empirical(*WAVE.sample(200).arrays())])
def test_bias_variance_and_noise_add_up_to_the_risk(P):
    lams = [1e-3, 0.1, 10]
    model = fr.Linear() if P is NOISY else fr.Polynomial(3)
    methods = [fr.Method(model, fr.SRM("squared", "l2", lam)) for lam in lams]
    study = studies.complexity(methods, P, n=30, repeats=50)
    parts = study.bias_variance()
    assert (study.axis, parts.pop("lam").tolist()) == ("lam", lams)
    assert sum(parts.values()) == approx(study["expected_risk"].mean(axis=0), rel=1e-9)
    X = P.X if isinstance(P, fr.Empirical) else P.sample(50_000, 9).arrays()[0]
    predictions = [methods[1].fit(P.sample(30, replicate=r)).predict(X) for r in range(50)]
    assert parts["variance"][1] == approx(np.var(predictions, axis=0, ddof=1).mean(), rel=0.02)


def test_uniform_deviation_is_the_largest_gap():
    study = studies.uniform_deviation("zero_one", THRESHOLDS, COINS, [5000, 50], 3, seed=1, draws=10_000)
    risks = np.array([fr.expected_risk("zero_one", f, COINS, draws=10_000).value for f in THRESHOLDS.hypotheses])
    for replicate, column in np.ndindex(3, 2):
        sample = COINS.sample(study.grid[column], 1, replicate=replicate)
        found = [fr.empirical_risk("zero_one", f, sample).value for f in THRESHOLDS.hypotheses]
        assert study["deviation"][replicate, column] == approx(max(risks - found), abs=1e-12)
    assert study.table()["law"] == approx(np.sqrt(np.log(10 * 20) / (2 * study.grid)))


def test_optimizers_follow_their_fits():
    X, y = NOISY.sample(400).arrays()
    algorithms = {"gd": A.GD(0.01, max_iter=900, tol=0), "sgd": A.SGD(8, 0.01, 4), "wild": A.GD(50)}
    study = studies.optimizers("linear", fr.ERM("squared"), algorithms, X, y, repeats=2)
    ones = np.column_stack([X, np.ones(400)])
    best, hessian = np.linalg.lstsq(ones, y, rcond=None)[0], ones.T @ ones / 400
    error = np.linalg.matrix_power(np.eye(3) - 0.02 * hessian, 1) @ best
    assert study.trace(0)["suboptimality"][:2] == approx([best @ hessian @ best, error @ hessian @ error])
    assert study.trace(0)["passes"][-1] == study["passes"][0, 0] >= 900 and study["status"][0, 2] == "diverged"
    assert study["suboptimality"][0, 1] != study["suboptimality"][1, 1] > 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: studies.learning_curve(OLS, NOISY, []), "sizes is empty"),
        (lambda: studies.learning_curve(OLS, NOISY, [10, 0]), "at least 1"),
        (lambda: studies.learning_curve(OLS, NOISY, [np.nan]), "finite"),
        (lambda: studies.learning_curve(OLS, NOISY, 100), "list of counts of rows"),
        (lambda: studies.learning_curve(OLS, NOISY, [10], repeats=0), "repeats"),
        (lambda: studies.learning_curve(OLS, NOISY, [10] * 100, repeats=4e9), "too large for memory"),
        (lambda: studies.learning_curve(fr.Linear(), NOISY, [10]), "Method"),
        (lambda: studies.learning_curve(OLS, NOISY.sample(10), [10]), "P must be"),
        (lambda: studies.learning_curve(LOGISTIC, NOISY, [10]), "does not fit the family"),
        (lambda: studies.learning_curve(OLS, NOISY, [10], executor=4), "executor"),
        (lambda: studies.complexity([OLS, LOGISTIC], COINS, 10), "different losses"),
        (lambda: studies.complexity([OLS], NOISY, 10, 2).rate(), "sample size"),
        (lambda: studies.learning_curve(OLS, NOISY, [10], 2).bias_variance(), "complexity study"),
        (lambda: studies.uniform_deviation("zero_one", fr.Linear(), COINS, [10]), "Finite"),
        (lambda: studies.optimizers("linear", fr.ERM("logistic"), ["gd"], [0, 1], [0, 1]), "no minimiser"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_frame_with_text_is_a_population():
    pandas = pytest.importorskip("pandas")
    kinds = np.random.default_rng(0).choice(["a", "b", "rare"], 500, p=[0.6, 0.39, 0.01])
    frame = pandas.DataFrame({"kind": kinds, "size": DATA.X[:, 0] + 100})
    P, method = fr.Empirical(frame, pandas.Series(np.where(DATA.y > 0, "yes", "no"))), CASES["data, polynomial"][0]
    method = fr.Method(fr.Linear(), method.strategy)
    study = studies.complexity([method], P, n=3000, repeats=2)
    fit = method.fit(*P.sample(3000, replicate=1).arrays())
    assert study["expected_risk"][1, 0] == approx(fr.expected_risk("logistic", fit, P).value)
    gaps = studies.convergence("zero_one", fit, P, [3000], 2)
    assert gaps["empirical_risk"][1, 0] == approx(
        fr.empirical_risk("zero_one", fit, *P.sample(3000, replicate=1).arrays()).value
    )
    lazy = P.sample(3000, replicate=1)
    assert fr.empirical_risk("zero_one", fit, lazy).value == approx(gaps["empirical_risk"][1, 0])
    assert method.fit(lazy).predict_proba(frame[["size", "kind"]]) == approx(fit.predict_proba(frame))
