"""Writing out a default changes nothing, and neither does watching a fit."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import Auto

SAME = [Auto(tol=1e-10), Auto(max_iter=2000), Auto(callback=lambda state: None)]


@pytest.mark.parametrize("algorithm", SAME, ids=["tol", "max_iter", "callback"])
@pytest.mark.parametrize("distinct", [4, 200])
def test_a_polynomial(algorithm, distinct, rng):
    x = np.resize(rng.uniform(1, 3, distinct), 200)
    y = np.sin(x) + rng.standard_normal(200)
    plain, written = (fr.Method(fr.Polynomial(6), fr.ERM("squared"), one).fit(x, y) for one in (Auto(), algorithm))
    assert np.array_equal(plain.predict(x), written.predict(x))
    assert plain.passes == written.passes


def test_dependent_terms_take_one_solve_and_have_the_least_norm(rng):
    x, states = np.resize([1.0, 1.5, 2.0, 3.0], 200), []
    y = rng.standard_normal(200)
    fit = fr.Method(fr.Polynomial(6), fr.ERM("squared"), Auto(callback=states.append)).fit(x, y)
    powers = x[:, None] ** np.arange(1, 7)
    assert fit.coef == pytest.approx(np.linalg.pinv(powers - powers.mean(axis=0), 1e-12) @ y, rel=1e-6)
    assert [state.iteration for state in states] == list(range(1, len(states) + 1))


@pytest.mark.parametrize("algorithm", SAME[:2], ids=["tol", "max_iter"])
def test_a_study(algorithm):
    P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([1.0, -1.0]))
    methods = (fr.Method(fr.Linear(), fr.ERM("logistic"), one) for one in (Auto(), algorithm))
    plain, written = (fr.studies.learning_curve(method, P, [100], 5)["excess_risk"] for method in methods)
    assert np.array_equal(plain, written)
