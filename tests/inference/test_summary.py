import re

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from glm_peers import PEERS
from pytest import approx
from support import fit, problem, with_ones


@pytest.mark.parametrize("cov", ["model", "sandwich"])
@pytest.mark.parametrize("loss", PEERS, ids=str)
def test_errors_match_statsmodels(loss, cov, rng):
    (X, y), offset = problem(loss, 400, 3), 0.1 * rng.standard_normal(400)
    X = X * [1, 100, 0.01] + [0, 1e4, 1]
    ours = fit(loss, X, y, offset=offset).summary(X, y, cov, offset=offset)
    peer = sm.GLM(y, with_ones(X), PEERS[loss], offset).fit(
        tol=1e-13, cov_type="HC0" if cov == "sandwich" else "nonrobust"
    )
    assert ours.estimate == approx(peer.params, rel=1e-6) and ours.stderr == approx(peer.bse, rel=1e-6)
    if loss in ("logistic", "poisson"):
        assert (ours.log_likelihood, ours.aic, ours.bic) == approx((peer.llf, peer.aic, peer.bic_llf))
        assert ours.p == approx(peer.pvalues, rel=1e-4) and np.transpose(ours.interval(0.9)) == approx(
            peer.conf_int(0.1)
        )


def test_least_squares_has_students_t_and_counts_its_scale(rng):
    (X, y), weights = problem("squared", 12, 3), rng.uniform(1, 5, 12)
    ours, peer = fit("squared", X, y).summary(X, y), sm.OLS(y, with_ones(X)).fit()
    assert ours.p == approx(peer.pvalues) and (ours.log_likelihood, ours.aic) == approx((peer.llf, peer.aic + 2))
    for cov, name in [("model", "nonrobust"), ("sandwich", "HC0")]:
        ours = fit("squared", X, y, sample_weight=weights).summary(X, y, cov, sample_weight=1e9 * weights)
        assert ours.stderr == approx(sm.WLS(y, with_ones(X), weights).fit(cov_type=name).bse)


@pytest.mark.parametrize("name, degree", [("Longley", 1), ("Pontius", 2), ("Filip", 10), ("Wampler4", 5)])
def test_nist_certified_errors(name, degree, public_data):
    path = public_data / "nist" / f"{name}.dat"
    certified = [float(value) for value in re.findall(r"^\s+B\d+\s+\S+\s+(\S+)\s*$", path.read_text(), re.M)]
    table = np.loadtxt(path, skiprows=60)
    summary = fit("squared", table[:, 1:], table[:, 0], model=fr.Polynomial(degree)).summary(table[:, 1:], table[:, 0])
    assert summary.stderr == approx(certified, rel=1e-7)


def test_nearly_dependent_columns_keep_their_digits(rng):
    Z, y = problem("squared", 200, 2)
    X = np.c_[Z[:, 0], Z[:, 0] + 2.0**-27 * Z[:, 1]]
    well_posed = sm.OLS(y, with_ones(np.c_[X[:, 0], 2.0**27 * (X[:, 1] - X[:, 0])])).fit()
    assert fit("squared", X, y).summary(X, y).stderr[2] == approx(2.0**27 * well_posed.bse[2], rel=1e-5)


@pytest.mark.parametrize("cov", ["model", "sandwich"])
def test_counts_are_repeated_rows(cov, rng):
    (X, y), counts = problem("poisson", 50, 2), rng.integers(0, 4, 50)
    f, rows = fit("poisson", X, y, sample_weight=fr.Counts(counts)), np.arange(50).repeat(counts)
    counted, repeated = f.summary(X, y, cov, sample_weight=fr.Counts(counts)), f.summary(X[rows], y[rows], cov)
    assert (*counted.stderr, counted.bic) == approx((*repeated.stderr, repeated.bic))


def test_softmax_contrasts_match_statsmodels():
    X, y = problem("softmax", 500, 2)
    ours, peer = fit("softmax", X, y).summary(X, y), sm.MNLogit(y, with_ones(X)).fit(disp=0)
    classes = ours.estimate.shape[1]
    contrasts = np.kron(np.eye(3), np.eye(classes)[1:] - np.eye(classes)[0])
    assert np.sqrt(np.diag(contrasts @ ours.covariance @ contrasts.T)) == approx(peer.bse.ravel(), rel=1e-6)
    assert ours.aic == approx(peer.aic)


def test_a_gaussian_prior_gives_the_posterior():
    X, y = problem("squared", 30, 3)
    model = fr.Conditional(fr.Linear(intercept=False), fr.families.Gaussian(2.0))
    summary = fr.Method(model, fr.MAP(fr.priors.Gaussian(0.5))).fit(X, y).summary(X, y)
    posterior = np.linalg.inv(X.T @ X / 4 + np.eye(3) / 0.25)
    assert summary.cov == "posterior" and summary.covariance == approx(posterior)
    assert summary.parameters == approx(np.trace(posterior @ X.T @ X / 4))


def test_a_loss_that_is_no_likelihood_gets_the_sandwich():
    X, y = problem("squared", 300, 2)
    f = fit(fr.losses.Huber(1.0), X, y)
    A, r = with_ones(X), y - f.predict(X)
    bread, slopes = np.linalg.inv(A.T @ (A * (abs(r) < 1)[:, None])), A * r.clip(-1, 1)[:, None]
    summary = f.summary(X, y)
    assert summary.cov == "sandwich" and np.isnan(summary.aic)
    assert summary.covariance == approx(bread @ slopes.T @ slopes @ bread)


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
@pytest.mark.parametrize("cause", ["L1", "separation", "bounds", "kink", "not the minimiser", "no more rows"])
def test_invalid_errors_are_withheld(cause):
    X, y = problem("squared", 3 if cause == "no more rows" else 80, 2)
    y = X[:, 0] > 0 if cause == "separation" else y
    loss = {"separation": "logistic", "kink": fr.losses.EpsilonInsensitive(0.1)}.get(cause, "squared")
    f = fit(
        loss, X, y, *(("l1", 0.01) if cause == "L1" else ()), model=fr.Linear(lower=9 if cause == "bounds" else None)
    )
    summary = f.summary(X, y + X[:, 0] if cause == "not the minimiser" else y)
    assert np.isnan(summary.stderr).all() and np.isnan(summary.p).all()
    assert cause in summary.note and summary.note in repr(summary) and "stderr" not in repr(summary)


def test_frames_keep_their_names_and_order(rng):
    X = pd.DataFrame({"town": rng.choice(["a", "b", "c\n"], 90), "x": rng.random(90) + 50})
    y = rng.random(90)
    summary = fit("squared", X, y).summary(X, y)
    assert summary.names == ("intercept", "town[b]", "town[c\n]", "x")
    assert summary.stderr == approx(sm.OLS(y, with_ones(np.c_[X.town == "b", X.town == "c\n", X.x])).fit().bse)
    assert len(repr(summary).splitlines()) == 7 and pd.DataFrame(summary.table()).shape == (4, 7)


def test_only_memory_limits_the_number_of_errors(rng):
    levels = np.arange(3 * 4200) % 4200
    X, y = scipy.sparse.identity(4200, format="csr")[levels], rng.standard_normal(len(levels))
    method = fr.Method(fr.Linear(intercept=False), fr.ERM("squared"))
    residuals = y - np.bincount(levels, y)[levels] / 3
    assert method.fit(X, y).summary(X, y).stderr == approx(np.sqrt(residuals @ residuals / (2 * 4200) / 3))

    wide = scipy.sparse.identity(100, format="csr")[:, np.arange(300_000) % 100]
    summary = fr.Method(fr.Linear(), fr.SRM("squared", "l2", 1)).fit(wide, y[:100]).summary(wide, y[:100])
    assert "does not fit in memory" in summary.note


@pytest.mark.parametrize("cov", ["model", "sandwich", "HC3"])
@pytest.mark.parametrize("gap", [1, 1e-2, 1e-5, 1e-8])
def test_nearly_dependent_columns_keep_the_digits_of_their_errors(cov, gap, rng):
    A = rng.integers(-99, 100, (200, 3)).astype(float)
    y = A @ [1, 2, 3] + rng.standard_normal(200)
    # With a power of two, X is exactly A times this matrix.
    mixing = np.array([[1, 1, 0], [0, 2 ** np.round(np.log2(gap)), 0], [0, 0, 1]])
    X, back = A @ mixing, np.linalg.inv(mixing)
    plain = sm.OLS(y, sm.add_constant(A)).fit(cov_type={"model": "nonrobust", "sandwich": "HC0"}.get(cov, cov))
    expected = np.sqrt(np.diag(back @ plain.cov_params()[1:, 1:] @ back.T))
    summary = fr.Method(fr.Linear(), fr.ERM("squared")).fit(X, y).summary(X, y, cov)
    assert summary.stderr[1:] == approx(expected, rel=1e-9 + 1e-12 / gap)


def test_a_direction_without_curvature_has_no_error():
    # The two rows of the second group lie on opposite straight parts of the loss.
    x, y = np.r_[np.zeros(20), 1, 1], np.r_[np.linspace(-0.5, 0.5, 20), -9, 9]
    summary = fr.Method(fr.Linear(), fr.ERM(fr.losses.Huber(1))).fit(x, y).summary(x, y)
    assert summary.aliased == ("x0",) and np.isfinite(summary.stderr[0]) and "not identified" in summary.note
