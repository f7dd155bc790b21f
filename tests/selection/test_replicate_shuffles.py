"""Each replicate of a study shuffles its rows in its own way."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import SGD, SVRG, Adam
from pytest import approx

SLOPES = fr.Linear(intercept=False)
ROWS = np.random.default_rng(0).standard_normal((50, 3))
P = fr.Joint(fr.designs.Fixed(ROWS), fr.Conditional(SLOPES, fr.families.Gaussian(1e-9)).at([1.0, 2.0, 3.0]))
"""With almost no noise, replicates differ only by their shuffles."""


def method(algorithm):
    return fr.Method(SLOPES, fr.ERM("squared"), algorithm)


def excess(algorithm, **options):
    return fr.studies.learning_curve(method(algorithm), P, [50], 6, **options)["excess_risk"].ravel()


@pytest.mark.parametrize("kind", [SGD, Adam, SVRG])
def test_a_replicate_is_the_fit_with_its_own_seed(kind):
    algorithm = kind(batch_size=1, step=0.02, epochs=1, tol=0, seed=5)
    fits = [method(replace(algorithm, seed=5 + r)).fit(P.sample(50, replicate=r)) for r in range(6)]
    apart = [fr.excess_risk("squared", fit, P).value for fit in fits]
    assert np.std(apart) > 1e-3 * np.mean(apart)
    assert excess(algorithm) == approx(apart, rel=1e-9)
    # A callback takes the replicates through Python, one by one.
    assert excess(replace(algorithm, callback=lambda state: None)) == approx(apart, rel=1e-9)


def test_shuffles_follow_the_seed_and_not_the_executor():
    algorithm = SGD(1, 0.02, epochs=1, tol=0)
    with ThreadPoolExecutor(2) as executor:
        assert np.array_equal(excess(algorithm), excess(algorithm, executor=executor))
    assert excess(algorithm, seed=1) != approx(excess(algorithm), rel=1e-3)
    assert np.ptp(excess(replace(algorithm, shuffle=False))) < 1e-7
