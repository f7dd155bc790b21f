"""Each law is shown where it agrees with simulation, and nowhere else."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies
from pytest import approx

F, D, curve = fr.families, fr.designs, studies.learning_curve
LINE, SLOPES = fr.Linear(), fr.Linear(intercept=False)
SQUARED, LOGISTIC = fr.ERM("squared"), fr.ERM("logistic")


def joint(family, w, design=None, b=0.0):
    return fr.Joint(design or D.Gaussian(len(w)), fr.Conditional(LINE, family).at(w, b))


RANKS = np.arange(1.0, 121)
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((120, 120)))[0]
SPECTRUM = joint(F.Laplace(0.4), RANKS**-0.3, D.Gaussian(120, ROTATION / RANKS**0.7 @ ROTATION.T))
WAVE = fr.Joint(D.Uniform(1, -1, 1), fr.Conditional(lambda X: np.sin(3 * X[:, 0]), F.Gaussian(0.3)))
POSTERIOR = fr.Method(fr.Conditional(SLOPES, F.Gaussian(2)), fr.MAP(fr.priors.Gaussian(0.3)))
# A method, a distribution, the sizes with a law and those without, and the law's relative error.
CASES = {
    "minimum norm": (fr.Method(LINE, SQUARED), joint(F.Gaussian(1), [0.5] * 12, b=3), [2, 7, 20], [12, 13, 14], 0),
    "no noise": (fr.Method(SLOPES, SQUARED), joint(F.Gaussian(0), [0.5] * 6), [2, 5], [], 0),
    "minimum norm, any cov": (fr.Method(SLOPES, SQUARED), SPECTRUM, [55], [5, 115], 0.05),
    "ridge": (fr.Method(LINE, fr.SRM("squared", "l2", lambda n: 4 / n)), SPECTRUM, [40, 121], [5], 0.03),
    "posterior mode": (POSTERIOR, joint(F.Gaussian(2), [0.3] * 20), [40], [5], 0.03),
    "uniform": (fr.Method(LINE, SQUARED), joint(F.Gaussian(1), [1.0] * 5, D.Uniform(5)), [200], [30], 0.05),
    "Sur and Candes": (fr.Method(SLOPES, LOGISTIC), joint(F.Bernoulli(), [0.4] * 20), [250], [80], 0.05),
    "rare class": (fr.Method(LINE, LOGISTIC), joint(F.Bernoulli(), [1.0, 1.0], b=-4), [1500], [300], 0.05),
    "singular mixture": (fr.Method(LINE, LOGISTIC), fr.Mixture([[-1, 0, 0], [1, 0, 0]], [1, 0, 0]), [500], [20], 0.05),
    "wrong degree": (fr.Method(fr.Polynomial(3), SQUARED), WAVE, [150], [20], 0.03),
    "wrong link": (
        fr.Method(LINE, LOGISTIC),
        joint(F.Threshold(0.2), [1.0, 0.0], D.Uniform(2, -1, 1)),
        [400],
        [20],
        0.01,
    ),
    "Huber": (fr.Method(LINE, fr.ERM(fr.losses.Huber(0.5))), joint(F.StudentT(3), [1.0, 0.0]), [400], [20], 0.05),
}


@pytest.mark.parametrize("method, P, shown, hidden, error", CASES.values(), ids=CASES)
def test_a_law_holds_where_it_is_shown(method, P, shown, hidden, error):
    loss = "squared" if method is POSTERIOR else None
    study = curve(method, P, shown + hidden, 200 if error else 1000, loss=loss)
    law, values = study.laws["excess_risk"].values, study["excess_risk"][:, : len(shown)]
    assert np.isnan(law).tolist() == [False] * len(shown) + [True] * len(hidden)
    allowed = error * law[: len(shown)] + 3.5 * values.std(axis=0) / np.sqrt(study.repeats)
    assert (abs(values.mean(axis=0) - law[: len(shown)]) < allowed).all()


def test_sur_and_candes_becomes_the_classical_law():
    for signal in (0, 1, 20):
        study = curve(fr.Method(SLOPES, LOGISTIC), joint(F.Bernoulli(), [signal, 0.0]), [100_000], 1)
        assert study.laws["excess_risk"].values == approx(1e-5, rel=0.002)


def test_takeuchi_with_noise_that_depends_on_the_row():
    P = joint(F.Gaussian(lambda X: abs(X[:, 0])), np.ones(3))
    # The trace is the mean of x₁²·|x|², which is 3 + 2.
    assert curve(fr.Method(SLOPES, SQUARED), P, [1000], 1).laws["excess_risk"].values == approx(5e-3, rel=0.03)


@pytest.mark.parametrize(
    "method, P",
    [
        (fr.Method(LINE, fr.SRM("squared", "l1", 0.1)), SPECTRUM),
        (fr.Method(LINE, SQUARED), joint(F.StudentT(2), [1.0])),
        (fr.Method(LINE, SQUARED), joint(F.Gaussian(1), [1.0], D.StudentT(1, 3))),
        (fr.Method(LINE, LOGISTIC), joint(F.Threshold(), [1.0])),
        (fr.Method(LINE, fr.ERM("absolute")), WAVE),
    ],
)
def test_no_law_is_shown_where_its_conditions_fail(method, P):
    assert "excess_risk" not in curve(method, P, [2000], 1).laws


def test_a_rate_says_when_the_curve_is_no_power_law():
    sizes = np.geomspace(30, 30_000, 6)
    floor = curve(
        fr.Method(SLOPES, fr.SRM("squared", "l2", 0.1)), joint(F.Gaussian(1), [1.0] * 3), sizes, 50, shortcut=True
    )
    assert not floor.rate().is_power_law and "not a power law" in repr(floor.rate())
    for repeats in (1, 6, 50):
        rate = curve(fr.Method(SLOPES, SQUARED), joint(F.Gaussian(1), [1.0] * 3), sizes, repeats, shortcut=True).rate()
        assert rate.is_power_law and "power law" not in repr(rate)
