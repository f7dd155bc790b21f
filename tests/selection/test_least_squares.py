"""Sufficient statistics and the spectral route, against NumPy on the rows themselves."""

from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import Auto
from pytest import approx
from scipy import sparse
from threadpoolctl import threadpool_limits

SHAPES = [(60, 7), (25, 70)]
LAMS = np.array([3.0, 0.1, 1e-3])
OPTIONS = ["plain", "weights", "counts", "offset", "factors", "standardize", "no intercept", "sparse", "float32"]


class Case:
    """A ridge problem with one option, and its solution by least squares on augmented rows."""

    def __init__(self, shape, option, rng):
        n, d = shape
        self.X = rng.standard_normal(shape) * rng.uniform(0.5, 3, d) + rng.normal(0, 2, d)
        if option == "sparse":
            self.X *= rng.random(shape) < 0.5
        if option == "float32":
            self.X = self.X.astype(np.float32).astype(float)
        self.y = self.X[:, :3].sum(axis=1) + rng.standard_normal(n) + 5
        self.weights = {"weights": rng.uniform(0.2, 3, n), "counts": rng.integers(1, 4, n)}.get(option, np.ones(n))
        self.offset = rng.standard_normal(n) * (option == "offset")
        self.factors = np.r_[0, 0, rng.uniform(0.5, 2, d - 2)] if option == "factors" else np.ones(d)
        self.intercept, self.standardize, self.counts = (
            option != "no intercept",
            option == "standardize",
            option == "counts",
        )
        srm = fr.SRM("squared", fr.penalties.L2(self.factors), standardize=self.standardize)
        self.method, self.options = fr.Method(fr.Linear(self.intercept), srm), {"offset": self.offset}
        if option in ("weights", "counts"):
            self.weights[3] = 0
            self.options["sample_weight"] = fr.Counts(self.weights) if self.counts else self.weights
        self.given = {"sparse": sparse.csr_array, "float32": np.float32}.get(option, np.asarray)(self.X)

    def solve(self, lam, weights):
        shares, d = weights / weights.sum(), self.X.shape[1]
        variances = shares @ (self.X - shares @ self.X) ** 2 if self.standardize else 1
        rows = np.column_stack([self.X, np.full(len(self.y), self.intercept)]) * np.sqrt(shares)[:, None]
        prior = np.eye(d, d + 1) * np.sqrt(lam / 2 * self.factors * variances)[:, None]
        return np.linalg.lstsq(np.vstack([rows, prior]), np.r_[np.sqrt(shares) * (self.y - self.offset), np.zeros(d)])[
            0
        ]

    def losses(self, lam, weights):
        params = self.solve(lam, weights)
        return (self.y - self.offset - self.X @ params[:-1] - params[-1]) ** 2

    def left_out(self, lam):
        losses = np.zeros(len(self.y))
        for row in np.flatnonzero(self.weights):
            weights = self.weights.copy()
            weights[row] -= 1 if self.counts else weights[row]
            losses[row] = self.losses(lam, weights)[row]
        return np.average(losses, weights=self.weights)


@pytest.fixture(params=[(shape, option) for shape in SHAPES for option in OPTIONS], ids=str)
def case(request, rng):
    return Case(*request.param, rng)


def test_a_ridge_path_is_spectral_exact_and_certified(case):
    for lam, fit in zip(LAMS, fr.path(case.method, case.given, case.y, LAMS, **case.options).fits, strict=True):
        assert (fit.solver, fit.status, fit.certified) == (("spectral",), "converged", True)
        assert np.r_[fit.coef, fit.intercept] == approx(case.solve(lam, case.weights), abs=1e-9)
        measured = fr.structural_risk(fit.method.strategy, fit, case.given, case.y, **case.options)
        assert fit.objective == approx(measured, rel=1e-12) and fit.gap <= 1e-12 * measured
        assert fit.rank in (None, fit.method.fit(case.given, case.y, **case.options).rank)


@pytest.mark.filterwarnings("ignore:the best lam")
def test_leave_one_out_is_that_of_refitting(case):
    chosen = fr.select(case.method, case.given, case.y, LAMS, "loo", **case.options)
    assert chosen.scores == approx([case.left_out(lam) for lam in LAMS], rel=1e-9)
    assert chosen.scheme == ("leave-one-out by refitting" if case.standardize else "exact leave-one-out")
    assert chosen.best.coef == approx(case.solve(chosen.lam, case.weights)[:-1], abs=1e-9)
    alone = fr.cross_validate(chosen.best.method, case.given, case.y, "loo", **case.options)
    assert alone.value == approx(chosen.scores.min(), rel=1e-9)


@pytest.mark.filterwarnings("ignore:the best lam")
def test_folds_are_those_of_refitting(case):
    folds = [(test, ~test) for test in (np.arange(len(case.y)) % 3 != fold for fold in range(3))]
    totals = [sum(case.losses(lam, case.weights * a) @ (case.weights * b) for a, b in folds) for lam in LAMS]
    chosen = fr.select(case.method, case.given, case.y, LAMS, folds, **case.options)
    assert chosen.scores == approx(totals / case.weights.sum(), rel=1e-9)
    alone = fr.cross_validate(chosen.best.method, case.given, case.y, folds, **case.options)
    assert alone.value == approx(chosen.scores.min(), rel=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spoil", ["graded", "twin rows", "twin columns", "exact", "far row", "lone level"])
@pytest.mark.filterwarnings("ignore:the best lam")
def test_hard_data_is_as_accurate_as_separate_fits(shape, spoil, rng):
    case, lams = Case(shape, "factors", rng), [1.0, 1e-6, 1e-13]
    X, y = case.X, case.y
    if spoil == "graded":
        X *= np.geomspace(1e-5, 1e5, shape[1])
    X[1] = {"twin rows": X[0], "far row": 1e7 * X[1]}.get(spoil, X[1])
    X[:, 4] = X[:, 3] if spoil == "twin columns" else X[:, 4]
    X[:, 0] = np.arange(len(y)) == 5 if spoil == "lone level" else X[:, 0]
    y = X[:, 2:5].sum(axis=1) + 1e-7 * y if spoil == "exact" else y
    for fit in fr.path(case.method, X, y, lams).fits:
        alone = fit.method.fit(X, y)
        assert fit.status == alone.status and fit.objective == approx(alone.objective, rel=1e-8)
    each_row = [(np.arange(len(y)) != row, np.arange(len(y)) == row) for row in range(len(y))]
    by_formula, by_refits = (fr.select(case.method, X, y, lams[:2], folds).scores for folds in ("loo", each_row))
    assert by_formula == approx(by_refits, rel=1e-6)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("noise", [1.0, 1e-6])
def test_a_tall_path_takes_few_passes_whatever_the_tolerance(penalty, noise, rng):
    X = rng.standard_normal((2000, 10))
    y = X @ rng.standard_normal(10) + noise * rng.standard_normal(2000)
    method, lams = fr.Method(fr.Linear(), fr.SRM("squared", penalty)), np.geomspace(1, 1e-7, 60)
    paths = [fr.path(replace(method, algorithm=one), X, y, lams) for one in (Auto(), Auto(tol=1e-10), Auto(tol=1e-14))]
    assert np.array_equal(paths[0].coefs, paths[1].coefs)
    for fit in [fit for path in paths for fit in path.fits[::7]]:
        assert fit.status == "converged" and fit.passes <= (2 if noise == 1 else 12)
        assert fit.objective == approx(fr.structural_risk(fit.method.strategy, fit, X, y), rel=1e-9)


@pytest.mark.filterwarnings("ignore:the best lam")
def test_a_far_row_in_one_fold_costs_the_other_folds_no_digits(rng):
    X = rng.standard_normal((500, 3))
    y = X.sum(axis=1) + rng.standard_normal(500)
    X[0, 0], y[0] = 1e12, -1e12
    method, is_first = fr.Method(fr.Linear(), fr.ERM("squared")), np.arange(500) < 250
    risks = fr.cross_validate(method, X, y, [(is_first, ~is_first), (~is_first, is_first)]).folds
    for risk, train in zip(risks, (is_first, ~is_first), strict=True):
        assert risk == approx(fr.empirical_risk("squared", method.fit(X[train], y[train]), X[~train], y[~train]).value)


@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
@pytest.mark.filterwarnings("ignore:the best lam")
def test_any_number_of_threads_gives_the_same_bits(shape, rng):
    case, found = Case(shape, "plain", rng), []
    for threads in (1, 3):
        with threadpool_limits(threads):
            path, chosen = fr.path(case.method, case.X, case.y, 70), fr.select(case.method, case.X, case.y, LAMS, "loo")
        found.append(np.r_[path.coefs.ravel(), chosen.scores])
    assert np.array_equal(*found)
    assert path.coefs[66] == approx(case.solve(path.lams[66], case.weights)[:-1], abs=1e-8)


@pytest.mark.parametrize("spoil", ["none", "rare column", "heavy far row"])
def test_a_sample_centres_many_rows_only_if_it_is_like_them(spoil, rng):
    X, weights = rng.standard_normal((40_000, 3)) * [1, 10, 0.1] + 1e6, np.ones(40_000)
    y = (X - 1e6) @ [1, 0.1, 10] + rng.standard_normal(40_000)
    if spoil == "rare column":
        X[:, 0] = np.arange(40_000) == 12_345
    if spoil == "heavy far row":
        X[12_345, 0], weights[12_345] = 2e6, 1e12
    lasso = fr.Method(fr.Linear(), fr.SRM("squared", "l1", standardize=True))
    for fit in fr.path(lasso, X, y, 4, sample_weight=weights).fits[1:]:
        alone = fit.method.fit(X, y, sample_weight=weights)
        assert fit.objective == approx(alone.objective, rel=1e-9) and (fit.passes == 1) == (spoil == "none")


@pytest.mark.parametrize("option", ["weights", "counts"])
@pytest.mark.filterwarnings("ignore:the best lam")
def test_wide_folds_rescale_a_prior_and_nest_as_separate_fits_do(option, rng):
    case = Case(SHAPES[1], option, rng)
    method = fr.Method(fr.Conditional(fr.Linear(), fr.families.Gaussian(2.0)), fr.MAP(fr.priors.Gaussian(0.3)))
    found, wanted = (
        fr.select(replace(method, algorithm=algorithm), case.X, case.y, LAMS, 3, nested=3, **case.options)
        for algorithm in (Auto(), fr.algorithms.Newton())
    )
    assert (found.best.solver, found.best.coef) == (("spectral",), approx(wanted.best.coef, abs=1e-8))
    assert np.r_[found.scores, found.risk.folds] == approx(np.r_[wanted.scores, wanted.risk.folds], rel=1e-8)
