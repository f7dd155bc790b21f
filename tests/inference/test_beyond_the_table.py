"""Deviances, joint tests, intervals for means, forecasts, and the errors of quantiles."""

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fastrisk.terms import Spline
from glm_peers import PEERS
from pytest import approx
from scipy import stats
from scipy.special import expit
from support import fit, problem, with_ones

LINKS = sm.families.links
FAMILIES = [
    (fr.families.Bernoulli("probit"), "logistic", sm.families.Binomial(LINKS.Probit())),
    (fr.families.Bernoulli("cloglog"), "logistic", sm.families.Binomial(LINKS.CLogLog())),
    (fr.families.NegativeBinomial(2.0), "poisson", sm.families.NegativeBinomial(alpha=0.5)),
]


def check_against(ours, peer, X, offset):
    assert (ours.deviance, ours.dispersion) == approx((peer.deviance, peer.pearson_chi2 / peer.df_resid), rel=1e-6)
    test = peer.wald_test(np.eye(4)[[1, 3]], scalar=True)
    assert ours.test([0, 2]) == approx((test.statistic, 2, test.pvalue), rel=1e-4)
    means = peer.get_prediction(with_ones(X[:9]), offset=offset[:9])
    margin = stats.t.ppf(0.95, ours.df) * means.linpred.se_mean
    want = [peer.family.link.inverse(means.linpred.predicted_mean + shift) for shift in (0, -margin, margin)]
    assert np.array(ours.predict(X[:9], 0.9, offset=offset[:9])) == approx(np.array(want), rel=1e-5)


@pytest.mark.parametrize("loss", PEERS, ids=str)
def test_losses_match_statsmodels(loss, rng):
    (X, y), offset, w = problem(loss, 300, 3), 0.1 * rng.standard_normal(300), rng.uniform(1, 3, 300)
    data = {"offset": offset, "sample_weight": w}
    model = sm.GLM(y, with_ones(X), PEERS[loss], offset, var_weights=w)
    peer = model.fit(tol=1e-13, use_t=loss not in ("logistic", "poisson"))
    check_against(fit(loss, X, y, **data).summary(X, y, "model", **data), peer, X, offset)


@pytest.mark.parametrize("cov", ["model", "sandwich"])
@pytest.mark.parametrize(("family", "like", "theirs"), FAMILIES, ids=lambda value: str(value)[:30])
def test_other_links_match_statsmodels(family, like, theirs, cov, rng):
    (X, y), offset = problem(like, 300, 3), 0.1 * rng.standard_normal(300)
    f = fr.Method(fr.Conditional(fr.Linear(), family), fr.MLE()).fit(X, y, offset=offset)
    peer = sm.GLM(y, with_ones(X), theirs, offset).fit(tol=1e-13, cov_type="HC0" if cov == "sandwich" else "nonrobust")
    check_against(f.summary(X, y, cov, offset=offset), peer, X, offset)


def test_the_deviance_of_proportions_follows_their_weights(rng):
    x, trials = rng.standard_normal(40), rng.integers(2, 9, 40)
    hits = rng.binomial(trials, expit(x))
    f = fit("logistic", x, hits / trials, sample_weight=trials)
    peer = sm.GLM(np.c_[hits, trials - hits], with_ones(x), sm.families.Binomial()).fit()
    ours = f.summary(x, hits / trials, sample_weight=trials)
    assert (ours.deviance, ours.dispersion) == approx((peer.deviance, peer.pearson_chi2 / 38), rel=1e-6)
    single = f.summary(np.r_[x.repeat(hits), x.repeat(trials - hits)], np.arange(trials.sum()) < hits.sum())
    counted = f.summary(x, hits / trials, sample_weight=fr.Counts(trials))
    assert (counted.deviance, counted.dispersion) == approx((single.deviance, single.dispersion))


def test_the_table_has_ratios_under_a_log_or_a_logit():
    for loss, name in [("poisson", "rate_ratio"), ("logistic", "odds_ratio")]:
        X, y = problem(loss, 100, 2)
        summary = fit(loss, X, y).summary(X, y)
        table = pd.DataFrame(summary.table(0.9))
        assert table[[name, "ratio_low", "ratio_high"]].to_numpy() == approx(np.exp(table[["estimate", "low", "high"]]))
        assert all(word in repr(summary) for word in (name.replace("_", " "), "deviance=", "dispersion="))


def test_softmax_has_tests_and_intervals():
    X, y = problem("softmax", 400, 2)
    f, peer = fit("softmax", X, y), sm.MNLogit(y, with_ones(X)).fit(disp=0)
    ours, flat, covariance = f.summary(X, y), peer.params.T.ravel(), peer.cov_params()
    assert ours.test(0)[:2] == approx((flat[[1, 4]] @ np.linalg.solve(covariance[1::3, 1::3], flat[[1, 4]]), 2), 1e-5)

    def log_odds(params):
        p = peer.model.predict(params.reshape(2, 3).T, with_ones(X[:1]))[0]
        return np.log(p / (1 - p))

    slopes = sm.tools.numdiff.approx_fprime(flat, log_odds, centered=True)
    estimate, low, _ = ours.predict(X[:1])
    assert estimate == approx(f.predict_proba(X[:1]))
    assert low[0] == approx(expit(log_odds(flat) - 1.959964 * np.sqrt(np.diag(slopes @ covariance @ slopes.T))), 1e-5)


def test_intervals_for_other_models_and_for_partitions(rng):
    x = rng.uniform(100, 101, 60)
    y = np.sin(3 * x) + 0.1 * rng.standard_normal(60)
    peer = sm.OLS(y, np.vander(x - 100, 4)).fit()
    summary, want = fit("squared", x, y, model=fr.Polynomial(3)).summary(x, y), peer.get_prediction().conf_int().T
    assert summary.test(0) == approx((peer.fvalue, 3, peer.f_pvalue), rel=1e-5)
    assert np.array(summary.predict(x)[1:]) == approx(want)
    assert summary.predict(da.from_array(x, 20))[1].compute() == approx(want[0])
    cubic = fr.Nonlinear(lambda coef, X: np.polyval(coef, X[:, 0] - 100), np.ones(4))
    assert np.array(fit("squared", x, y, model=cubic).summary(x, y).predict(x)[1:]) == approx(want, abs=1e-6)


def test_a_roughness_penalty_gives_the_posterior_and_tests_of_terms(rng):
    X = pd.DataFrame({"wavy": rng.random(300), "idle": rng.random(300), "side": rng.choice(["a", "b"], 300)})
    y, model = np.sin(6 * X.wavy) + rng.standard_normal(300), fr.Additive([Spline("wavy"), Spline("idle"), "side"])
    f = fit("squared", X, y, "roughness", 1e-5, model=model)
    summary = f.summary(X, y)
    # At a given lam the fit is linear in y, and a row's posterior variance is its own entry of the smoother matrix.
    moved = fit("squared", X, y + (np.arange(300) == 0), "roughness", 1e-5, model=model).predict(X) - f.predict(X)
    estimate, _, high = summary.predict(X[:1])
    assert (high - estimate) / stats.t.ppf(0.975, summary.df) == approx(np.sqrt(summary.dispersion * moved[0]), 1e-5)
    assert summary.parameters == approx(sum(f.edf.values()) + 3) and np.isnan(summary.p).all()
    z = summary.z[-1]
    assert summary.test("side") == approx((z**2, 1, 2 * stats.t.sf(abs(z), summary.df)))
    assert summary.test("wavy")[2] < 1e-10 < 0.01 < summary.test("idle")[2] and 2 < summary.test("idle")[1] < 20
    assert np.isnan(fit("squared", X, y, "l2", 0.1).summary(X, y).test("side")[2])


def test_a_clustered_test_of_a_spline_holds_its_level(rng):
    groups, model = np.arange(150).repeat(4), fr.Additive([Spline(0, 6), 1])
    X, rejected = np.c_[rng.random(150)[groups], rng.random(600)], []
    for _ in range(150):
        y = rng.standard_normal(150)[groups] + 0.5 * rng.standard_normal(600)
        f = fit("squared", X, y, "roughness", 1e-4, model=model)
        summary = f.summary(X, y, groups=groups)
        rejected.append([summary.test(0).p < 0.1, f.summary(X, y).test(0).p < 0.1])
    clustered, posterior = np.mean(rejected, axis=0)
    assert 0.02 < clustered < 0.16 and posterior > 0.4
    assert summary.test(1) == approx((summary.z[-1] ** 2, 1, 2 * stats.t.sf(abs(summary.z[-1]), 149)))
    y += np.sin(6 * X[:, 0])
    f = fit("squared", X, y, "roughness", 1e-4, model=model)
    assert f.summary(X, y, groups=groups).test(0).p < 1e-6
    with pytest.raises(ValueError, match=r"10 clusters for each effective parameter.*there are 30"):
        f.summary(X, y, groups=groups // 5).test(0)


def test_a_spline_that_is_held_to_a_line_has_the_robust_test_of_a_slope(rng):
    x = rng.random(200)
    y = x * rng.standard_normal(200)
    ours = fit("squared", x, y, "roughness", 1e6, model=fr.Additive([Spline(0, 6)])).summary(x, y, "HC3").test(0)
    peer = sm.OLS(y, with_ones(x[:, None])).fit(cov_type="HC3", use_t=True)
    assert ours == approx((peer.tvalues[1] ** 2, 1, peer.pvalues[1]), rel=1e-4)


def test_posterior_errors_of_overdispersed_counts_have_a_note(rng):
    x, model = rng.random(500), fr.Additive([Spline(0, 6)])
    for y, is_doubted in [(rng.poisson(3, 500), False), (rng.negative_binomial(2, 0.4, 500), True)]:
        f = fit("poisson", x, y, "roughness", "reml", model=model)
        assert ("varies more" in repr(f.summary(x, y))) == is_doubted and f.summary(x, y, "HC3").note is None


def test_an_unknown_term_is_refused():
    X, y = problem("squared", 20, 2)
    with pytest.raises(ValueError, match=r"'age'.*no (term|column)"):
        fit("squared", X, y).summary(X, y).test("age")


@pytest.mark.parametrize(("cov", "d", "accuracy"), [("model", 3, 1e-6), ("HC3", 3, 1e-6), ("model", 400, 0.02)])
def test_the_forecast_is_takeuchis_trace(cov, d, accuracy, rng):
    X = rng.standard_normal((7000, d))
    y, A = X[:, 0] * rng.standard_normal(7000), with_ones(X)
    f = fit("squared", X, y)
    trace = np.trace(np.linalg.solve(2 * A.T @ A, 4 * A.T * (y - f.predict(X)) ** 2 @ A))
    assert f.summary(X, y, cov).forecast([10, 1000]) == approx(trace / [20, 2000], rel=accuracy)


def test_the_forecast_is_in_the_units_of_log_loss_and_counts_clusters(rng):
    X, y = problem("squared", 400, 2)
    plain = fit("squared", X, y).summary(X, y).forecast(100)
    f = fr.Method(fr.Conditional(fr.Linear(), fr.families.Gaussian(3)), fr.MLE()).fit(X, y)
    assert f.summary(X, y).forecast(100) == approx(plain / 18)
    rows = np.arange(400).repeat(5)
    assert fit("squared", X, y).summary(X[rows], y[rows], groups=rows).forecast(500) == approx(plain * 400 / 399)
    with pytest.raises(ValueError, match="positive number of rows"):
        f.summary(X, y).forecast(0)


@pytest.mark.parametrize(("loss", "q"), [("absolute", 0.5), (fr.losses.Quantile(0.8), 0.8)], ids=str)
def test_a_quantile_has_the_errors_of_its_asymptotic_law(loss, q, rng):
    x = rng.uniform(1, 3, 20_000)
    y, A = 1e-4 * x * rng.standard_t(2, 20_000), with_ones(x)
    bread = np.linalg.inv(A.T * (stats.t.pdf(stats.t.ppf(q, 2), 2) / (1e-4 * x)) @ A)
    f, want = fit(loss, x, y), np.sqrt(q * (1 - q) * np.diag(bread @ A.T @ A @ bread))
    summary = f.summary(x, y)
    assert summary.stderr == approx(want, rel=0.1) and summary.cov == "sandwich"
    assert f.summary(da.from_array(x, 7000), y).stderr == approx(summary.stderr)
    rows = np.arange(20_000).repeat(4)
    assert f.summary(x[rows], y[rows], groups=rows).stderr == approx(want, rel=0.1)
    assert "not the minimiser" in f.summary(x, y + 1e-4).note


def test_a_small_level_of_a_quantile_fit_takes_the_density_of_all_rows(rng):
    X, y = (np.arange(5000)[:, None] // 8 == np.arange(20)).astype(float), rng.standard_normal(5000)
    assert fit("absolute", X, y).summary(X, y).stderr[1:] == approx([np.sqrt(np.pi / 2 / 8)] * 20, rel=0.45)


@pytest.mark.parametrize("degree", [2, 6, 12])
def test_a_polynomial_in_a_far_column_is_tested_to_full_precision(degree):
    rng = np.random.default_rng(0)
    year, y = rng.uniform(1990, 2020, 300), rng.normal(size=300)
    summary = fr.Method(fr.Polynomial(degree), fr.ERM("squared")).fit(year, y).summary(year, y)
    basis = np.polynomial.legendre.legvander((year - 2005) / 15, degree)
    full, line = sm.OLS(y, basis).fit(), sm.OLS(y, basis[:, :2]).fit()
    assert summary.test(0) == approx((full.fvalue, degree, full.f_pvalue), rel=1e-8)
    assert summary.test(summary.names[2:]).statistic == approx(full.compare_f_test(line)[0], rel=1e-8)


def test_a_lower_power_is_tested_in_the_users_units():
    X, y = problem("squared", 100, 2)
    X = pd.DataFrame(X + 3, columns=["a", "b"])
    summary = fr.Method(fr.Polynomial(3), fr.ERM("squared")).fit(X, y).summary(X, y)
    for name in "a^2", "a*b", "a^3":
        assert summary.test(name).statistic == approx(summary.z[summary.names.index(name)] ** 2)


def test_terms_may_come_in_any_collection_but_an_empty_one():
    X, y = problem("squared", 50, 2)
    X = pd.DataFrame(X, columns=["a", "b"])
    summary = fit("squared", X, y).summary(X, y)
    assert summary.test(X.columns) == summary.test(np.array(["a", "b"])) == summary.test(["a", "b"])
    with pytest.raises(ValueError, match="term is empty"):
        summary.test([])
