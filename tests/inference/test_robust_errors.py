"""Which covariance a summary chooses, and its sandwiches."""

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import sparse, stats
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess3
from support import fit, params, problem, with_ones


def test_plain_weights_get_hc3(rng):
    (X, y), w = problem("squared", 25, 3), rng.uniform(1, 5, 25)
    ours = fit("squared", X, y, sample_weight=w).summary(X, y, sample_weight=w)
    peer = sm.WLS(y, with_ones(X), w).fit(cov_type="HC3", use_t=True)
    assert ours.cov == "HC3" and ours.covariance == approx(peer.cov_params()) and ours.p == approx(peer.pvalues)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "softmax"])
def test_hc3_is_the_one_step_jackknife(loss, rng):
    (X, y), w = problem(loss, 60, 2), rng.uniform(0.5, 3, 60)
    f = fit(loss, X, y, sample_weight=w)
    if loss == "softmax":
        p = f.predict_proba(X)
        slopes, curvatures = p - np.eye(3)[y], [np.diag(row) - np.outer(row, row) for row in p]
    else:
        mean = f.predict_proba(X)[:, 1] if loss == "logistic" else f.predict(X)
        slopes, curvatures = mean - y, mean * (1 - mean) if loss == "logistic" else mean
    rows = list(zip(w, with_ones(X), slopes, curvatures, strict=True))
    total = sum(w * np.kron(np.outer(x, x), h) for w, x, _, h in rows)
    steps = [np.linalg.pinv(total - w * np.kron(np.outer(x, x), h), 1e-10) @ np.kron(x, w * g) for w, x, g, h in rows]
    assert f.summary(X, y, sample_weight=w).covariance == approx(np.transpose(steps) @ steps, rel=1e-6)


def test_only_a_coefficient_that_rests_on_one_row_has_no_hc3_error(rng):
    X, y = problem("squared", 40, 2)
    lone = np.c_[X, np.arange(40) == 0]
    summary = fit("squared", lone, y).summary(lone, y, "HC3")
    assert summary.stderr[:3] == approx(sm.OLS(y[1:], with_ones(X[1:])).fit(cov_type="HC3").bse)
    assert np.isnan(summary.stderr[3]) and "leverage 1" in repr(summary)


@pytest.mark.parametrize("cov", ["auto", "sandwich", "HC3"])
def test_proportions_with_counts_are_single_trials(cov, rng):
    x, trials = rng.standard_normal(30), rng.integers(1, 9, 30)
    hits, counts = rng.binomial(trials, expit(x)), {"sample_weight": fr.Counts(trials)}
    single = np.r_[x.repeat(hits), x.repeat(trials - hits)], np.arange(trials.sum()) < hits.sum()
    f = fit("logistic", *single)
    assert f.summary(x, hits / trials, cov, **counts).covariance == approx(f.summary(*single, cov).covariance)


@pytest.mark.parametrize("cov", ["model", "sandwich", "HC3"])
@pytest.mark.parametrize("counted", [False, True])
def test_sparse_rows_in_any_order_give_the_errors_of_dense_ones(counted, cov, rng):
    places = rng.integers(0, 59, (900, 3))  # unsorted, and some are repeated
    places[0, 0] = 59
    X = sparse.csr_array((rng.random(2700), places.ravel(), np.arange(0, 2701, 3)))
    y, w = rng.standard_normal(900), np.r_[1, rng.integers(0, 4, 899)]
    data = {"y": y, "sample_weight": fr.Counts(w) if counted else w}
    f = fit("squared", X.toarray(), **data)
    want = f.summary(X.toarray(), cov=cov, **data).stderr
    assert np.isnan(want).sum() == (cov == "HC3")
    for rows in X, X.tocsc(), da.from_array(X.toarray(), (300, -1)).map_blocks(sparse.csr_array):
        assert f.summary(rows, cov=cov, **data).stderr == approx(want, nan_ok=True)


@pytest.mark.parametrize("log_mean", [-3, 2])
def test_the_test_of_overdispersion_has_its_level_and_power(log_mean, rng):
    chosen = {False: [], True: []}
    for mixed in [False, True] * 100:
        x = rng.standard_normal(1000)
        y = rng.poisson(np.exp(log_mean + x) * (rng.gamma(0.1, 10, 1000) if mixed else 1))
        chosen[mixed].append(fit("poisson", x, y).summary(x, y).cov == "HC3")
    assert np.mean(chosen[False]) < 0.08 and np.mean(chosen[True]) > 0.8


@pytest.mark.parametrize(
    "right, wrong", [(fr.families.Gaussian(2), fr.families.Gaussian(1)), (fr.families.Gamma(2), fr.families.Gamma(8))]
)
def test_a_given_scale_that_is_too_small_gets_hc3(right, wrong, rng):
    x = rng.standard_normal(300)
    y = rng.gamma(2, np.exp(x) / 2) if right.link == "log" else rng.normal(x, 2)
    fits = [fr.Method(fr.Conditional(fr.Linear(), family), fr.MLE()).fit(x, y) for family in (right, wrong)]
    assert [f.summary(x, y).cov for f in fits] == ["model", "HC3"]


def test_the_model_and_a_prior_take_weights_at_face_value(rng):
    x, years = rng.standard_normal(300), rng.uniform(0.01, 0.2, 300)
    claims = rng.poisson(years * np.exp(2 + x))
    rates, exposed = {"y": claims / years, "sample_weight": years}, {"y": claims, "offset": np.log(years)}
    ours = fit("poisson", x, **rates).summary(x, cov="model", **rates)
    peer = sm.GLM(claims / years, with_ones(x), sm.families.Poisson(), var_weights=years).fit(tol=1e-13)
    assert (*ours.stderr, ours.log_likelihood) == approx((*peer.bse, peer.llf), rel=1e-5)
    method = fr.Method(fr.Conditional(fr.Linear(), "poisson"), fr.MAP(fr.priors.Gaussian(0.1)))
    f = method.fit(x, **rates)
    assert f.summary(x, **rates).stderr == approx(method.fit(x, **exposed).summary(x, **exposed).stderr, rel=1e-4)
    assert fr.structural_risk(method.strategy, f, x, **rates) == approx(f.objective)


def test_weights_divide_a_known_variance(rng):
    (X, y), w = problem("squared", 20, 2), rng.uniform(1, 5, 20)
    f = fr.Method(fr.Conditional(fr.Linear(), fr.families.Gaussian(2)), fr.MLE()).fit(X, y, sample_weight=w)
    summary, A = f.summary(X, y, "model", sample_weight=w), with_ones(X)
    assert summary.covariance == approx(4 * np.linalg.inv(A.T * w @ A))
    assert summary.log_likelihood == approx(stats.norm.logpdf(y, f.predict(X), 2 / np.sqrt(w)).sum())


def test_tweedie_of_power_one_is_quasi_poisson(rng):
    x = rng.standard_normal(200)
    y = 3 * rng.poisson(np.exp(x))
    ours = fit(fr.losses.Tweedie(1), x, y).summary(x, y)
    peer = sm.GLM(y, with_ones(x), sm.families.Poisson()).fit(scale="X2", tol=1e-13)
    assert ours.stderr == approx(peer.bse, rel=1e-5) and ours.df == 198


@pytest.mark.parametrize("cov", ["auto", "HC3"])
@pytest.mark.parametrize("loss", ["poisson", fr.losses.Tweedie(1.5)], ids=str)
def test_rows_of_no_exposure_change_no_error(loss, cov):
    X, y = problem("poisson", 200, 2)
    y[:80], offset = 0, np.where(np.arange(200) < 80, -np.inf, 0)
    ours = fit(loss, X, y, offset=offset).summary(X, y, cov, offset=offset)
    theirs = fit(loss, X[80:], y[80:]).summary(X[80:], y[80:], cov)
    assert (*ours.stderr, ours.df) == approx((*theirs.stderr, theirs.df), rel=1e-4)


def test_students_scale_is_estimated_and_its_sandwich_has_the_true_curvature(rng):
    x = rng.standard_normal(1000)
    y = x + 10 * rng.standard_t(3, 1000)
    f = fr.Method(fr.Conditional(fr.Linear(), fr.families.StudentT(3)), fr.MLE()).fit(x, y)
    assert f.family.scale == approx(10, rel=0.1)

    def losses(b):
        return -stats.t.logpdf(y, 3, b[0] + b[1] * x, f.family.scale)

    bread = np.linalg.inv(approx_hess3(params(f), lambda b: losses(b).sum(), 1e-3))
    gradients = approx_fprime(params(f), losses, centered=True)
    assert f.summary(x, y, "sandwich").covariance == approx(bread @ gradients.T @ gradients @ bread, rel=1e-3)
    with pytest.raises(ValueError, match="lacks scale"):
        fr.Method(f.method.model, fr.MAP(fr.priors.Gaussian(1)))


def test_a_penalised_summary_has_no_p_values_and_names_the_positive_class():
    X, y = problem("logistic", 80, 2)
    y = np.where(y, "paid", "late")
    summary = fit("logistic", X, y, "l2", 0.1).summary(X, y)
    assert summary.cov == "posterior" and np.isnan(summary.p).all() and np.isfinite(summary.interval()).all()
    assert summary.positive_class == "paid" and "positive class 'paid'" in repr(summary) and "credible" in repr(summary)


@pytest.mark.parametrize("cov", ["auto", "model", "sandwich", "HC3"])
@pytest.mark.parametrize("loss", ["poisson", "softmax", "gamma"])
def test_partitions_give_the_errors_of_memory(loss, cov, rng):
    (X, y), w = problem(loss, 300, 2), rng.random(300) * (np.arange(300) >= 100)
    f, parts = fit(loss, X, y, model=fr.Polynomial(2), sample_weight=w), da.from_array(X, (100, -1))
    assert f.summary(parts, y, cov, sample_weight=w).stderr == approx(f.summary(X, y, cov, sample_weight=w).stderr)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("loss", ["logistic", "zero_one"])
def test_partitions_give_the_comparison_of_memory(loss, weight, rng, tmp_path):
    X, y = problem("logistic", 300, 2)
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "k": np.repeat(list("pqr"), 100), "y": np.where(y, "yes", "no")})
    rows["w"] = 1e40 * rng.random(300) * (rows.k != "q")
    for level, part in rows.groupby("k"):
        part.to_parquet(tmp_path / f"{level}.parquet", index=False)
    f, g = fit("logistic", rows[["a", "k"]], rows.y), fit("logistic", rows[["b"]], rows.y, model=fr.Polynomial(2))
    ours = fr.compare(loss, f, g, fr.scan_parquet(tmp_path, target="y", sample_weight=weight))
    theirs = fr.compare(loss, f, g, rows, rows.y, sample_weight=weight and rows[weight])
    assert (ours.value, ours.n, *ours.interval()) == approx((theirs.value, theirs.n, *theirs.interval()))
