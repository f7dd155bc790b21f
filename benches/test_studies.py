"""Lazy samples and studies, beside the loops that a researcher would write."""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression


def teacher(d):
    truth = fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at(np.full(d, d**-0.5))
    return fr.Joint(fr.designs.Gaussian(d), truth)


def numpy_sample(rng, n, w):
    X = rng.standard_normal((n, len(w)))
    return X, (rng.random(n) < expit(X @ w)).astype(float)


@pytest.mark.parametrize("contender", ["fastrisk", "numpy"])
def test_generate_and_score(race, rows, contender):
    P, n, chunk = teacher(10), rows(20_000_000), rows(20_000)
    f = fr.Linear().at(0.9 * P.truth.coef)

    def numpy():
        rng, w, v = np.random.default_rng(0), P.truth.coef, f.coef
        scored = ((X @ v, y) for X, y in (numpy_sample(rng, chunk, w) for _ in range(n // chunk)))
        return np.mean([np.mean(np.logaddexp(0, z) - y * z) for z, y in scored])

    call = numpy if contender == "numpy" else lambda: fr.empirical_risk("logistic", f, P.sample(n)).value
    risk = race(f"studies: generate and score {n:,} x 10 rows", contender, call)
    assert risk == pytest.approx(fr.expected_risk("logistic", f, P).value, abs=2 / np.sqrt(n))


@pytest.mark.parametrize("contender", ["fastrisk", "scikit-learn"])
def test_replicate_fits(race, rows, contender):
    P, repeats = teacher(5), rows(2000)
    method = fr.Method(fr.Linear(intercept=False), fr.ERM("logistic"))

    def loop():
        rng = np.random.default_rng(0)
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-8)
        return [model.fit(*numpy_sample(rng, 200, P.truth.coef)).coef_[0] for _ in range(repeats)]

    call = loop if contender == "scikit-learn" else lambda: fr.studies.learning_curve(method, P, [200], repeats)
    race(f"studies: {repeats:,} logistic fits at n = 200, ours with exact risks", contender, call)


def test_a_trillion_rows_by_the_shortcut(race):
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at(np.ones(30))
    P, method = fr.Joint(fr.designs.Gaussian(30), truth), fr.Method(fr.Linear(intercept=False), fr.ERM("squared"))
    name = "studies: 2,000 least-squares fits at n = 1e12, d = 30, with shortcut=True"
    study = race(name, "fastrisk", lambda: fr.studies.learning_curve(method, P, [1e12], 2000, shortcut=True))
    assert study["excess_risk"].mean() == pytest.approx(30e-12, rel=0.03)


@pytest.mark.parametrize("d", [1, 100])
def test_convergence(race, rows, d):
    P, n = teacher(d), rows(100_000_000)
    name = f"studies: convergence to N = {n:,}, d = {d}"
    race(name, "fastrisk", lambda: fr.studies.convergence("logistic", P.truth, P, [n], repeats=1))


def peak_megabytes(n):
    P = teacher(100)
    assert fr.studies.convergence("logistic", P.truth, P, [n], repeats=1)["gap"][0, 0] < 2 / np.sqrt(n)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.mark.huge
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_billion_rows(measure, rows):
    n = rows(10**10)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        name = f"memory: the whole process, in a convergence study to N = {n:,}"
        assert measure(name, "fastrisk", lambda: pool.submit(peak_megabytes, n).result(), "MB") < 250
