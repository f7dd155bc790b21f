"""The probit and complementary log-log links, and the negative binomial."""

import math
import pickle

import fastrisk as fr
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from fastrisk.algorithms import GD, LBFGS, SGD, SVRG, Auto, CoordinateDescent, Newton
from fastrisk.families import Bernoulli, NegativeBinomial, Poisson
from pytest import approx
from scipy import optimize, stats
from support import params, with_ones

LINKS = {"probit": stats.norm, "cloglog": stats.gumbel_l}
FAMILIES = [Bernoulli("probit"), Bernoulli("cloglog"), NegativeBinomial(1.5)]


def mle(family, algorithm=None, model=None):
    return fr.Method(fr.Conditional(model or fr.Linear(), family), fr.MLE(), algorithm)


def truth(family, coef=(0.8, -0.5), intercept=-0.2):
    return fr.Conditional(fr.Linear(), family).at(coef, intercept)


def sample(family, n=300, seed=0):
    return fr.Joint(fr.designs.Gaussian(2), truth(family)).sample(n, seed).arrays()


def log_losses(family, y, z):
    if isinstance(family, NegativeBinomial):
        return -stats.nbinom.logpmf(y, family.shape, family.shape / (family.shape + np.exp(z)))
    return -np.where(y > 0, LINKS[family.link].logcdf(z), LINKS[family.link].logsf(z))


def exact_log_loss(family, y, z):
    y, z = mp.mpf(y), mp.mpf(z)
    if isinstance(family, NegativeBinomial):
        k = mp.mpf(family.shape)
        ways = mp.loggamma(y + k) - mp.loggamma(k) - mp.loggamma(y + 1)
        return k * mp.log1p(mp.exp(z) / k) + y * mp.log1p(k * mp.exp(-z)) - ways
    if family.link == "cloglog":
        rest = mp.exp(-mp.exp(z))
        return (1 - y) * mp.exp(z) - y * (mp.log1p(-rest) if z > 0 else mp.log(-mp.expm1(-mp.exp(z))))
    return sum(-w * (mp.log1p(-mp.ncdf(-s)) if s > 0 else mp.log(mp.ncdf(s))) for w, s in [(y, z), (1 - y, -z)])


@pytest.mark.parametrize(
    ("family", "targets", "scores"),
    [
        (Bernoulli("probit"), [0, 0.3, 1], [-1e5, -37, -8.1, -1, 0, 1e-3, 2.5, 20, 400]),
        (Bernoulli("cloglog"), [0, 0.3, 1], [-2000, -300, -30, -1, -0.6, 0, 2, 6.4]),
        *[(NegativeBinomial(k), [0, 1, 2.5, 300, 1e9], [-900, -30, 0.1, 5.7, 40, 900]) for k in (1e-6, 0.7, 40, 1e13)],
    ],
    ids=repr,
)
@mp.workdps(60)
def test_losses_and_slopes_keep_their_digits_in_the_far_tails(family, targets, scores):
    for y in targets:
        for z in scores:
            found = fr.risk_gradient("log", truth(family, [0.0], z), [0.0], [y])
            assert found.value == approx(float(exact_log_loss(family, y, z)), rel=2e-13, abs=0)
            slope = mp.diff(lambda z, y=y: exact_log_loss(family, y, z), z, h=mp.mpf(10) ** -15)
            assert found.intercept == approx(float(slope), rel=2e-13, abs=1e-40 * found.value)


@pytest.mark.parametrize("link", LINKS)
def test_probabilities_and_labels_follow_the_link(link):
    f, z = truth(Bernoulli(link), [1.0], 0.0), np.array([-30, -0.4, -0.3, 0, 0.1, 3, 6])
    p = np.column_stack([LINKS[link].sf(z), LINKS[link].cdf(z)])
    assert f.predict_proba(z) == approx(p, rel=1e-12, abs=0)
    assert f.predict(z).tolist() == (p[:, 1] > 0.5).tolist()
    y = np.array([0, 1, 1, 0, 0, 1, 0])
    assert fr.empirical_risk("zero_one", f, z, y).value == approx(np.mean(f.predict(z) != y))
    assert fr.empirical_risk("squared", f, z, y).value == approx(np.mean((p[:, 1] - y) ** 2))
    same = [fr.risk_gradient(loss, f, z, y) for loss in ("log", "logistic")]
    assert same[0].value == approx(same[1].value) and same[0].coef == approx(same[1].coef)
    assert f.predict_proba([0.0], offset=-np.inf).tolist() == [[1, 0]]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@pytest.mark.parametrize(
    "algorithm",
    [Auto(), Auto(tol=1e-3), Newton(max_iter=1), LBFGS(), CoordinateDescent(), GD(max_iter=5), SVRG(), SGD(epochs=3)],
    ids=repr,
)
def test_a_certified_gap_is_true(family, algorithm):
    X, y = sample(family)
    least = optimize.minimize(lambda w: log_losses(family, y, with_ones(X) @ w).mean(), np.zeros(3), tol=1e-10).fun
    fit = mle(family, algorithm).fit(X, y)
    assert fit.objective == approx(log_losses(family, y, fit.decision(X)).mean(), rel=1e-12)
    assert fit.objective - least <= fit.gap + 1e-14 or not fit.certified
    assert algorithm._recipe().budget or (fit.status, fit.certified) == ("converged", True)


@pytest.mark.parametrize("family", [*FAMILIES, NegativeBinomial()], ids=repr)
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_separating_level_is_named(family, outcome):
    X, y = sample(family if family._is_complete else FAMILIES[2], 5000)
    frame, y[:7] = pd.DataFrame({"x": X[:, 0], "area": ["z"] * 7 + ["a"] * 4993}), outcome * (family.link != "log")
    with pytest.warns(fr.ConvergenceWarning, match=r"column 'area\[z\]' lets"):
        assert mle(family).fit(frame, y).status == "no_minimizer"


@pytest.mark.parametrize("link", LINKS)
def test_a_far_row_is_no_separation(link):
    X, y = sample(Bernoulli(link))
    X[:2, 0], y[:2] = [1e4, -1e4], [1, 0]
    fit = mle(Bernoulli(link)).fit(X, y)
    assert (fit.status, fit.certified) == ("converged", True)
    assert params(fit) == approx(params(mle(Bernoulli(link)).fit(X[2:], y[2:])), abs=1e-4)
    with pytest.warns(fr.ConvergenceWarning, match="separation"):
        mle(Bernoulli(link)).fit(X[2:], X[2:] @ [1, 1] > 0)


@pytest.mark.parametrize(("shape", "intercept"), [(0.05, 0), (2, -2), (30, 3), (1e5, 12)])
def test_the_shape_maximises_the_likelihood(shape, intercept):
    X, y = fr.Joint(fr.designs.Gaussian(2), truth(NegativeBinomial(shape), intercept=intercept)).sample(800).arrays()
    fit = mle(NegativeBinomial()).fit(X, y)
    assert fit.status == "converged" and not fit.certified
    assert fit.objective == approx(log_losses(fit.family, y, fit.decision(X)).mean(), rel=1e-9)
    below, above = (mle(NegativeBinomial(fit.family.shape * step)).fit(X, y).objective for step in (1 / 1.01, 1.01))
    assert below - fit.objective == approx(above - fit.objective, rel=0.05) and below > fit.objective
    assert (np.diff(fit.history["objective"]) <= 1e-12).all()


def test_counts_with_no_overdispersion_get_poissons_fit(rng, tmp_path):
    X = rng.standard_normal((500, 2))
    y = rng.binomial(8, 1 / (1 + np.exp(-X[:, 0] / 3)))
    fit, poisson = mle(NegativeBinomial()).fit(X, y), mle(Poisson()).fit(X, y)
    assert (fit.status, fit.family.shape) == ("converged", math.inf)
    assert fit.objective == approx(poisson.objective, rel=1e-9) and params(fit) == approx(params(poisson), abs=1e-4)
    fit.save(tmp_path / "fit.json")
    assert fr.load(tmp_path / "fit.json").family == fit.family
    assert mle(NegativeBinomial()).fit(X, np.full(500, 3)).family.shape == math.inf
    with pytest.warns(fr.ConvergenceWarning, match="every target is zero"):
        mle(NegativeBinomial()).fit(X, np.zeros(500))


@pytest.mark.parametrize("large", [1, 12])
def test_the_higher_of_two_peaks_is_found(large):
    """Large counts with a level each favour an infinite shape, and the small counts a finite one."""
    y = np.r_[np.full(large, 1e5), [0, 0, 0, 0, 1, 1, 2, 5, 9, 14]]
    X = np.eye(len(y))[:, :large]
    least = min(mle(NegativeBinomial(shape)).fit(X, y).objective for shape in [*np.geomspace(0.1, 1e4, 30), math.inf])
    fit = mle(NegativeBinomial()).fit(X, y)
    assert fit.objective <= least + 1e-9 and math.isinf(fit.family.shape) == (large > 1)


@pytest.mark.parametrize("family", [*FAMILIES[:2], NegativeBinomial()], ids=repr)
def test_every_source_gives_one_fit_and_it_is_saved(family, tmp_path, rng):
    X, y = sample(family if family._is_complete else FAMILIES[2])
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "copies": rng.integers(0, 3, len(y))})
    table.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    repeated = table.loc[table.index.repeat(table.copies)]
    fit = mle(family).fit(repeated[["a", "b"]], repeated.y)
    scan = fr.scan_parquet(tmp_path / "a.parquet", "y", sample_weight=fr.Counts("copies"))
    assert mle(family).fit(scan).objective == approx(fit.objective, rel=1e-9)
    assert fit.objective < fr.cross_validate(mle(family), scan).value < 1.1 * fit.objective
    fit.save(tmp_path / "fit.json")
    for copy in (fr.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.family == fit.family and np.array_equal(copy.predict(table), fit.predict(table))


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_priors_and_selection(family):
    X, y = sample(family, 600)
    method = fr.Method(fr.Conditional(fr.Linear(), family), fr.MAP(fr.priors.Gaussian(0.1)))
    best = optimize.minimize(lambda w: log_losses(family, y, with_ones(X) @ w).sum() + 50 * w[1:] @ w[1:], np.zeros(3))
    assert params(method.fit(X, y)) == approx(best.x, abs=1e-4)
    lasso = fr.Method(method.model, fr.MAP(fr.priors.Laplace(1)))
    chosen = fr.select(lasso, X, y, [1, 1e-3, 0])
    assert chosen.lam < 1 and chosen.best.certified
    free = mle(family if family.link != "log" else NegativeBinomial())
    assert fr.cross_validate(free, X, y, "loo").value == approx(free.fit(X, y).objective + 3 / 600, abs=2e-3)


@pytest.mark.parametrize("link", LINKS)
def test_proportions_with_counts_are_their_trials(link):
    x, shares = np.arange(4.0), np.array([0.1, 0.3, 0.4, 0.9])
    fit = mle(Bernoulli(link)).fit(x, shares, sample_weight=fr.Counts([10] * 4))
    single = mle(Bernoulli(link)).fit(x.repeat(10), (np.arange(10) < 10 * shares[:, None] - 0.5).ravel())
    assert fit.predict(x) == approx(single.predict_proba(x)[:, 1], rel=1e-5)


@pytest.mark.parametrize("family", [*FAMILIES, NegativeBinomial()], ids=repr)
def test_errors_come_from_the_expected_information(family):
    X, y = sample(family if family._is_complete else FAMILIES[2])
    fit = mle(family).fit(X, y)
    z, summary = fit.decision(X), fit.summary(X, y)
    if law := LINKS.get(family.link):
        information = law.pdf(z) ** 2 / (law.cdf(z) * law.sf(z))
    else:
        information = np.exp(z) / (1 + np.exp(z) / fit.family.shape)
    covariance = np.linalg.inv(with_ones(X).T * information @ with_ones(X))
    assert summary.cov == "model" and summary.stderr == approx(np.sqrt(np.diag(covariance)), rel=1e-8)
    assert summary.log_likelihood == approx(-log_losses(fit.family, y, z).sum())
    assert summary.parameters == 3 + (not family._is_complete)


def test_counts_that_vary_more_than_a_given_shape_allows_get_a_sandwich():
    X, y = sample(NegativeBinomial(0.5))
    assert mle(NegativeBinomial(5)).fit(X, y).summary(X, y).cov == "HC3"


def test_the_estimators_take_a_family():
    from fastrisk.sklearn import RiskClassifier, RiskRegressor

    X, y = sample(FAMILIES[0])
    probit = RiskClassifier("log", model=fr.Conditional(fr.Linear(), FAMILIES[0])).fit(X, np.where(y, "yes", "no"))
    assert probit.predict_proba(X)[:, 1] == approx(stats.norm.cdf(mle(FAMILIES[0]).fit(X, y).decision(X)))
    X, y = sample(FAMILIES[2])
    counts = RiskRegressor("log", model=fr.Conditional(fr.Linear(), NegativeBinomial())).fit(X, y)
    assert counts.fit_.family == mle(NegativeBinomial()).fit(X, y).family


def test_bad_families_are_refused():
    with pytest.raises(ValueError, match="'logit', 'probit' or 'cloglog', not 'log'"):
        Bernoulli("log")
    for shape in (0, -1, math.nan):
        with pytest.raises(ValueError, match="shape must be positive"):
            NegativeBinomial(shape)
    with pytest.raises(ValueError, match="not negative"):
        mle(NegativeBinomial()).fit([0, 1, 2], [1, -1, 2])
    with pytest.raises(ValueError, match="lacks shape"):
        fr.Method(fr.Conditional(fr.Linear(), NegativeBinomial()), fr.MAP(fr.priors.Gaussian(1)))


def test_a_penalised_conditional_model_is_pointed_to_log_loss():
    with pytest.raises(ValueError, match=r"SRM\('log', \.\.\.\)"):
        fr.Method(fr.Conditional(fr.Linear(), "gaussian"), fr.SRM("squared", "l2", lam=0.1))
