"""Fits and paths on working sets, judged by the optimality conditions in NumPy and by a solver of another kind."""

import pickle

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import Newton
from fastrisk.penalties import L1, ElasticNet, GroupLasso
from formulas import SLOPES
from scipy import optimize, sparse
from support import fit, targets

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": lambda X: np.asfortranarray(X, np.float32),
    "int": lambda X: X.astype(np.int16),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
}


def wide(loss, n=80, d=600, density=1.0):
    """Whole numbers, which every layout holds exactly, with neighbouring columns correlated."""
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (n, d + 1))
    X = (X[:, 1:] + X[:, :-1]) * (rng.random((n, d)) < density) * 1.0
    return X, targets(rng, loss, X[:, :: d // 8].sum(axis=1) / 15)


def slopes(loss, X, y, f, weight=None, offset=0):
    """Of the risk, in the coefficients and in the intercept."""
    weight = np.ones(len(y)) if weight is None else weight
    rows = (SLOPES[loss](y, X @ f.coef + f.intercept + offset).T * weight).T / weight.sum()
    return X.T @ rows, rows.sum(axis=0)


def imbalance(coef, slope, lam, size=1):
    """The largest distance of a block's slope from the subgradients of lam times its norm, over lam."""
    coef, slope = coef.reshape(-1, size), slope.reshape(-1, size) / lam
    norm = np.linalg.norm(coef, axis=1)
    used = np.linalg.norm(slope[norm > 0] + coef[norm > 0] / norm[norm > 0, None], axis=1)
    return max(used.max(initial=0), np.linalg.norm(slope, axis=1).max() - 1)


def path(loss, penalty, X, y, lams=20, standardize=False, model=None, **data):
    method = fr.Method(model or fr.Linear(), fr.SRM(loss, penalty, standardize=standardize))
    found = fr.path(method, X, y, lams=lams, **data)
    assert {(f.status, f.certified) for f in found.fits} == {("converged", True)}
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
def test_lasso_path_is_optimal_in_every_column(loss, layout):
    X, y = wide(loss, density=0.3 if layout.startswith("cs") else 1)
    X[:, ::7] += 100 * (layout in ("C", "float32"))
    found = path(loss, "l1", LAYOUTS[layout](X), y)
    assert not found.coefs[0].any() and found.coefs[1].any()
    for lam, f in zip(found.lams, found.fits, strict=True):
        slope, of_intercept = slopes(loss, X, y, f)
        assert imbalance(f.coef, slope, lam) < 1e-8 and np.abs(of_intercept).max() < 1e-11
        assert f.solver == ("working_set",)


@pytest.mark.parametrize("layout", ["F", "csr"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_group_path_with_more_in_use_than_rows(loss, layout):
    X, y = wide(loss, 150, 1500, density=0.3 if layout == "csr" else 1)
    found = path(loss, GroupLasso(np.arange(1500).reshape(-1, 10).tolist()), LAYOUTS[layout](X), y, lams=12)
    assert np.count_nonzero(found.coefs[-1]) > 400
    for lam, f in zip(found.lams, found.fits, strict=True):
        assert imbalance(f.coef, slopes(loss, X, y, f)[0], lam, size=f.coef.size // 150) < 2e-5


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_elastic_net_path_with_weights_and_offsets(loss):
    (X, y), rng = wide(loss, 150, 2000), np.random.default_rng(1)
    weight, offset = rng.integers(0, 3, 150) * 1.0, rng.standard_normal(150)
    found = path(loss, ElasticNet(0.02), X, np.where(weight > 0, y, np.nan), sample_weight=weight, offset=offset)
    assert np.count_nonzero(found.coefs[-1]) > 250
    for lam, f in zip(found.lams, found.fits, strict=True):
        slope = slopes(loss, X, y, f, weight, offset)[0] + 0.98 * lam * f.coef
        assert imbalance(f.coef, slope, 0.02 * lam) < 1e-4


@pytest.mark.parametrize(
    ("loss", "penalty", "model"),
    [
        ("squared", L1(), fr.Linear(lower=0)),
        ("squared", L1(), fr.Linear(intercept=False, lower=-0.02, upper=0.05)),
        ("squared", L1(np.r_[0, 0, np.ones(298)]), fr.Linear()),
        ("logistic", L1(np.r_[0, 0, np.ones(298)]), fr.Linear()),
        ("logistic", GroupLasso(np.arange(300).reshape(-1, 5).tolist()), fr.Linear(lower=0)),
        (fr.losses.Huber(1.0), ElasticNet(0.5), fr.Linear()),
        ("squared_hinge", L1(), fr.Linear()),
    ],
)
def test_paths_and_single_fits_agree_with_newton(loss, penalty, model):
    X, y = wide(loss, 60, 300)
    X[:, 10], X[:, 11], X[:, 12] = X[:, 37], 0, 5
    found = path(loss, penalty, X, y, lams=8, standardize=True, model=model)
    for lam, on_path in list(zip(found.lams, found.fits, strict=True))[3::2]:
        alone, exact = (
            fit(loss, X, y, penalty, lam, model=model, algorithm=a, standardize=True) for a in (None, Newton())
        )
        assert alone.solver[0] == "working_set" and alone.status == "converged"
        assert [alone.objective, on_path.objective] == pytest.approx([exact.objective] * 2, rel=1e-9)


def test_a_column_that_no_forecast_sees_coming():
    """It has no slope until the column that it suppresses has entered, and then a steep one."""
    X, _ = wide("squared", 200, 2000)
    basis = np.linalg.qr(np.c_[np.ones(200), X[:, :2]])[0][:, 1:] * 200**0.5
    X[:, 0], X[:, 1], y = 10 * basis.sum(axis=1), 100 * basis[:, 1], basis[:, 0]
    found = path("squared", "l1", X, y, lams=np.geomspace(40, 1, 30))
    assert found.coefs[-1, 1] < 0
    for lam, f in zip(found.lams, found.fits, strict=True):
        assert imbalance(f.coef, slopes("squared", X, y, f)[0], lam) < 1e-8


def test_nonnegative_least_squares_agrees_with_scipy():
    X, y = wide("squared", 500, 400)
    f = fit("squared", X, y, model=fr.Linear(intercept=False, lower=0))
    assert f.solver == ("working_set",) and f.certified
    np.testing.assert_allclose(f.coef, optimize.nnls(X, y)[0], atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_wide_path_takes_less_than_a_pass_for_each_lam(loss):
    X, y = wide(loss, 100, 10_000)
    found = path(loss, "l1", X, y, lams=50)
    assert sum(f.passes for f in found.fits) < 25
    assert fit(loss, X, y, "l1", found.lams[-1]).passes < 12


def test_a_nan_in_a_column_that_is_never_used_is_named():
    X, y = wide("squared")
    X[5, 431] = np.nan
    with pytest.raises(ValueError, match="431"):
        path("squared", "l1", X, y, lams=[10.0, 5.0])


def test_a_path_keeps_nothing_for_empty_columns():
    X, y = wide("squared", density=0.3)
    packed = sparse.csr_matrix(X)
    spread = sparse.csr_matrix((packed.data, 500 * packed.indices, packed.indptr), shape=(80, 300_000))
    expected = path("squared", "l1", packed, y)
    found = fr.path(expected.fits[0].method, spread, y, lams=expected.lams)
    assert len(pickle.dumps(found)) < 100_000
    np.testing.assert_allclose(found.coefs[:, ::500], expected.coefs, atol=1e-9)
    assert np.count_nonzero(found.coefs) == np.count_nonzero(expected.coefs)
    np.testing.assert_allclose(found.fits[-1].predict(spread), expected.fits[-1].predict(X), atol=1e-8)
