"""HC1 and clustered errors, and those beside a large factor."""

import pickle

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import sparse
from support import fit, problem, with_ones
from threadpoolctl import threadpool_limits

FAMILIES = {"squared": sm.families.Gaussian(), "logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def test_hc1_matches_statsmodels_and_skips_a_row_of_full_leverage():
    X, y = problem("squared", 30, 2)
    ours, peer = fit("squared", X, y).summary(X, y, "HC1"), sm.OLS(y, with_ones(X)).fit(cov_type="HC1", use_t=True)
    assert ours.covariance == approx(peer.cov_params()) and ours.p == approx(peer.pvalues)
    lone = np.c_[X, np.arange(30) == 0]
    assert np.isnan(fit("squared", lone, y).summary(lone, y, "HC1").stderr).tolist() == [False] * 3 + [True]


@pytest.mark.parametrize("ways", [1, 2])
@pytest.mark.parametrize("loss", FAMILIES)
def test_clustered_errors_match_statsmodels(loss, ways, rng):
    # Some pairs of labels have one row, and some have several.
    (X, y), labels = problem(loss, 600, 3), rng.integers(0, [30, 20], (600, 2))[:, :ways]
    model = sm.OLS(y, with_ones(X)) if loss == "squared" else sm.GLM(y, with_ones(X), FAMILIES[loss])
    peer = model.fit(cov_type="cluster", cov_kwds={"groups": labels.squeeze()}, use_t=loss == "squared")
    f = fit(loss, X, y)
    for rows in X, np.asfortranarray(X), sparse.csr_array(X), sparse.csc_array(X):
        ours = f.summary(rows, y, groups=list(labels.T))
        assert ours.covariance == approx(peer.cov_params(), rel=1e-5) and ours.p == approx(peer.pvalues, rel=1e-4)
    assert ours.cov == "clustered" and ours.clusters == (30, 20)[:ways] and "clusters" in repr(ours)


def test_softmax_contrasts_have_clustered_errors(rng):
    (X, y), groups = problem("softmax", 300, 2), rng.integers(0, 40, 300)
    model, ours = sm.MNLogit(y, with_ones(X)), fit("softmax", X, y).summary(X, y, groups=groups)
    peer = model.fit(disp=0)
    sums = np.eye(40)[groups].T @ model.score_obs(peer.params) @ peer.normalized_cov_params
    contrasts = np.kron(np.eye(3)[1:] - np.eye(3)[0], np.eye(3)) @ np.eye(9)[np.arange(9).reshape(3, 3).T.ravel()]
    assert contrasts @ ours.covariance @ contrasts.T == approx(sums.T @ sums * 40 / 39 * 299 / 294, rel=1e-5)


def test_counts_are_repeated_rows_within_their_cluster(rng):
    (X, y), counts, groups = problem("poisson", 80, 2), rng.integers(0, 4, 80), rng.integers(0, [9, 30], (80, 2))
    f, rows = fit("poisson", X, y, sample_weight=fr.Counts(counts)), np.arange(80).repeat(counts)
    counted = f.summary(X, y, sample_weight=fr.Counts(counts), groups=groups)
    assert counted.covariance == approx(f.summary(X[rows], y[rows], groups=groups[rows]).covariance, nan_ok=True)


def test_partitions_name_their_clusters_by_column(rng, tmp_path):
    rows = pd.DataFrame({"x": rng.random(400), "kind": rng.choice(list("pqr"), 400), "y": rng.poisson(2, 400)})
    rows = rows.assign(
        firm=[f"firm {k}" for k in np.arange(400) // 15], year=rng.integers(0, 12, 400), w=rng.random(400)
    )
    for part in range(4):
        rows[100 * part : 100 * part + 100].to_parquet(tmp_path / f"{part}.parquet", index=False)
    f, lazy = fit("poisson", rows[["x", "kind"]], rows.y, sample_weight=rows.w), dd.from_pandas(rows, npartitions=3)
    scan = fr.scan_parquet(tmp_path, "y", columns=["x", "kind"], sample_weight="w")
    for groups in "firm", ["firm", "year"]:
        want = f.summary(rows, rows.y, sample_weight=rows.w, groups=rows[groups]).stderr
        assert f.summary(rows, rows.y, sample_weight=rows.w, groups=groups).stderr == approx(want)
        assert f.summary(scan, groups=groups).stderr == approx(want)
        assert f.summary(lazy, lazy.y, sample_weight=lazy.w, groups=groups).stderr == approx(want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": pd.Series(["a"] * 20, name="firm")}, r"groups \('firm'\) has only one cluster.*leave out groups"),
        ({"groups": np.arange(19)}, "20 rows, but groups has 19"),
        ({"groups": [np.arange(20)] * 3}, "one, or a list of two"),
        ({"groups": np.arange(20), "cov": "HC3"}, "takes the rows as independent"),
        ({"cov": "clustered"}, "needs groups"),
    ],
)
def test_bad_groups_are_refused(arguments, message):
    X, y = problem("squared", 20, 1)
    with pytest.raises(ValueError, match=message):
        fit("squared", X, y).summary(X, y, **arguments)


@pytest.fixture(scope="module")
def panel():
    """Workers of whom the last few have one row, as a frame and as a dense array whose factor is not eliminated."""
    rng = np.random.default_rng(0)
    worker = np.r_[np.arange(2080) % 520, np.arange(520, 523)]
    X = pd.DataFrame({"x": rng.standard_normal(2083) + worker % 5, "worker": pd.Categorical(worker)})
    X["year"] = pd.Categorical(rng.integers(0, 4, 2083))
    return X, pd.get_dummies(X, drop_first=True).to_numpy(float), rng.poisson(np.exp(0.2 * X.x)), worker


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
@pytest.mark.parametrize(
    ("loss", "lam", "cov"),
    [
        ("squared", 0, "model"),
        ("squared", 0, "HC3"),
        ("squared", 0, "clustered"),
        ("squared", 1e-3, "auto"),
        ("poisson", 0, "sandwich"),
    ],
)
def test_an_eliminated_factor_gives_the_errors_of_a_dense_matrix(loss, lam, cov, panel):
    X, dense, y, worker = panel
    penalty, more = ("l2", lam) if lam else (), {"cov": cov}
    if lam:
        dense = pd.get_dummies(X).to_numpy(float)
    if cov == "clustered":
        more["groups"] = [worker // 3, np.arange(len(y)) % 37]
    ours = pickle.loads(pickle.dumps(fit(loss, X, y, *penalty).summary(X, y, **more)))
    theirs = fit(loss, dense, y, *penalty).summary(dense, y, **more)
    assert "levels of large factors" in repr(ours) and len(ours.separated) == len(theirs.separated)
    # Under separation, the two fits stop at slightly different points.
    assert np.allclose(ours.covariance, theirs.covariance, 0, 1e-4 if ours.separated else 1e-9, equal_nan=True)
    assert (ours.parameters, ours.forecast(100)) == approx((theirs.parameters, theirs.forecast(100)), nan_ok=True)
    assert np.allclose(ours.predict(X[:99]), theirs.predict(dense[:99]), 1e-3, 1e-6, equal_nan=True)
    some = [1, 524, 525] if cov == "clustered" else [1, 2, 3, 4]
    assert ours.test([ours.names[j] for j in some])[:2] == approx(theirs.test([j - 1 for j in some])[:2], rel=1e-3)


def test_any_number_of_threads_gives_the_same_bits(rng):
    X, y = problem("poisson", 100_000, 4)
    f, groups, found = fit("poisson", X, y), rng.integers(0, [2000, 60], (100_000, 2)), set()
    for threads in 1, 3:
        with threadpool_limits(threads):
            risk = fr.empirical_risk("poisson", f, X, y, groups=groups)
            found.add((f.summary(X, y, groups=groups).stderr.tobytes(), risk.stderr))
    assert len(found) == 1


def within(values, level):
    return values - (np.bincount(level, values) / np.bincount(level))[level]


def test_a_factor_too_large_for_a_matrix_has_errors_and_a_test(rng):
    level = np.arange(150_000) % 50_000
    x, y = rng.standard_normal(150_000), rng.standard_normal(150_000)
    X = pd.DataFrame({"x": x, "worker": pd.Categorical(level)})
    summary, (a, b) = fit("squared", X, y).summary(X, y), (within(values, level) for values in (x, y))
    squares, pooled = b @ b - (a @ b) ** 2 / (a @ a), sm.OLS(y, with_ones(x)).fit().ssr
    assert summary.stderr[1] == approx(np.sqrt(squares / 99_999 / (a @ a))) and np.isfinite(summary.stderr).all()
    assert summary.test("worker")[:2] == approx(((pooled - squares) / 49_999 / (squares / 99_999), 49_999))
    constant = X.assign(born=level % 40)
    beside = fit("squared", constant, y).summary(constant, y)
    assert beside.stderr[1] == approx(summary.stderr[1]) and beside.aliased[-1] == "born"


def test_two_large_factors_leave_the_other_terms_their_errors(rng):
    # Two firms share each ten workers, so a balanced table of means is the projection on both factors.
    worker = np.arange(60_000) // 4
    firm, x, y = worker // 10 * 2 + np.arange(60_000) % 2, rng.standard_normal(60_000), rng.standard_normal(60_000)
    X = pd.DataFrame({"x": x, "worker": pd.Categorical(worker), "firm": pd.Categorical(firm)})
    f, (a, b) = fit("squared", X, y), (within(within(values, worker), firm) for values in (x, y))
    residuals, df = b - a @ b / (a @ a) * a, 60_000 - 1 - 15_000 - 1_500
    summary = f.summary(X, y)
    assert summary.stderr[1] == approx(np.sqrt(residuals @ residuals / df / (a @ a))) and "no errors" in summary.note
    sums = np.bincount(firm, a * residuals) / (a @ a)
    assert f.summary(X, y, groups="firm").stderr[1] == approx(np.sqrt(sums @ sums * 3000 / 2999 * 59_999 / df))
    assert f.summary(X, y, "HC3").cov == "HC1"


@pytest.mark.parametrize("loss", ["squared", "poisson", "softmax", fr.losses.Quantile(0.5)], ids=str)
def test_a_level_within_one_cluster_is_named(loss):
    rng = np.random.default_rng(0)
    groups, x = np.arange(3000) // 30, rng.normal(size=3000)
    y = rng.integers(0, 12, 3000) if loss == "softmax" else rng.poisson(5, 3000) + rng.random(3000)
    X = pd.DataFrame({"x": x})
    assert fit(loss, X, y).summary(X, y, groups=groups).note is None
    X["treated"] = groups == 0
    y[:24] = np.arange(24) % 12
    assert "equally noisy rows: 'treated'." in fit(loss, X, y).summary(X, y, groups=groups).note


def test_a_level_of_one_row_is_named_under_hc0():
    X, y = problem("squared", 300, 2)
    X = np.column_stack([X, np.arange(300) == 0])
    assert "equally noisy rows: 'x2'." in fit(fr.losses.Huber(1.0), X, y).summary(X, y).note


def test_a_penalised_sandwich_is_not_called_credible():
    X, y = problem("squared", 100, 2)
    ridge = fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam=10.0)).fit(X, y)
    clustered = ridge.summary(X, y, groups=np.arange(100) // 4)
    assert "credible" in repr(ridge.summary(X, y)) and "credible" not in repr(clustered) and clustered.note is None


@pytest.mark.parametrize("groups", [None, np.arange(2000) % 37], ids=["model", "clustered"])
def test_intervals_at_mixtures_of_the_levels_of_a_sparse_factor(groups):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=2000), np.eye(510)[np.arange(2000) % 510, 1:]])
    y = rng.normal(size=2000)
    summary = fit("squared", sparse.csr_array(X), y).summary(sparse.csr_array(X), y, groups=groups)
    assert "levels of large factors" in repr(summary)
    rows = np.array([X[5], X.mean(axis=0), 2 * X[5], X[5] - X[6]])
    stderr = np.sqrt(np.diag(with_ones(rows) @ summary.covariance @ with_ones(rows).T))
    for given in rows, sparse.csc_array(rows):
        estimate, _, high = summary.predict(given)
        assert high - estimate == approx(stderr * summary._quantile(0.95))
