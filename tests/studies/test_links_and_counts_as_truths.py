"""The probit and complementary log-log links, and the negative binomial, as the families of truths."""

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.families import Bernoulli, NegativeBinomial, Poisson
from pytest import approx
from scipy import integrate, stats

CDFS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
COUNTS = np.arange(40_000)


def at(family, slope, intercept):
    return fr.Conditional(fr.Linear(), family).at([slope], intercept)


def counts(shape, mean):
    return stats.nbinom(shape, shape / (shape + mean))


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (Bernoulli("probit"), stats.bernoulli(stats.norm.cdf(0.7))),
        (Bernoulli("cloglog"), stats.bernoulli(stats.gumbel_l.cdf(0.7))),
        *[(NegativeBinomial(shape), counts(shape, np.exp(0.7))) for shape in (0.1, 3)],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_samples_have_their_law(family, law):
    y = fr.Joint(fr.designs.Gaussian(1), at(family, 0.0, 0.7)).sample(100_000).arrays()[1]
    assert abs((y[:, None] <= np.arange(60)).mean(axis=0) - law.cdf(np.arange(60))).max() < 0.005


@pytest.mark.parametrize(("true", "own"), [("probit", "cloglog"), ("cloglog", "logit"), ("logit", "probit")])
@pytest.mark.parametrize("loss", ["log", "zero_one", "squared", "hinge"])
def test_risks_between_links(true, own, loss):
    def risk(x, own=own, slope=0.7, intercept=0.3):
        p, z, cdf = CDFS[true].cdf(x - 0.5), slope * x + intercept, CDFS[own]
        odds = cdf.logcdf(z) - cdf.logsf(z)
        success, failure = {
            "log": (-cdf.logcdf(z), -cdf.logsf(z)),
            "zero_one": (odds <= 0, odds > 0),
            "squared": (cdf.sf(z) ** 2, cdf.cdf(z) ** 2),
            "hinge": (np.maximum(1 - odds, 0), np.maximum(1 + odds, 0)),
        }[loss]
        return stats.norm.pdf(x) * (p * success + (1 - p) * failure)

    def mean(own, slope, intercept):
        kinks = (CDFS[own].ppf(stats.logistic.cdf([-1, 0, 1])) - intercept) / slope
        edges = np.r_[-9, kinks, 9]
        return integrate.tanhsinh(lambda x: risk(x, own, slope, intercept), edges[:-1], edges[1:]).integral.sum()

    P, f = fr.Joint(fr.designs.Gaussian(1), at(Bernoulli(true), 1.0, -0.5)), at(Bernoulli(own), 0.7, 0.3)
    assert fr.expected_risk(loss, f, P).value == approx(mean(own, 0.7, 0.3), rel=1e-9)
    if loss != "hinge":
        assert fr.excess_risk(loss, f, P).value == approx(mean(own, 0.7, 0.3) - mean(true, 1.0, -0.5), rel=1e-8)


@pytest.mark.parametrize(("shape", "score"), [(0.2, -3), (0.3, 4), (5, 2), (2, 6.5), (3000, 7)])
def test_risks_of_counts(shape, score):
    P = fr.Joint(fr.designs.Fixed(np.zeros((1, 1))), at(NegativeBinomial(shape), 0.0, score))
    law, mean = counts(shape, np.exp(score)), np.exp(score + 0.2)
    mass = law.pmf(COUNTS)
    for family, own in [(NegativeBinomial(1.5), counts(1.5, mean)), (Poisson(), stats.poisson(mean))]:
        f, expected = at(family, 0.0, score + 0.2), -mass @ own.logpmf(COUNTS)
        assert fr.expected_risk("log", f, P).value == approx(expected, rel=1e-9)
        assert fr.excess_risk("log", f, P).value == approx(expected + mass @ law.logpmf(COUNTS), rel=1e-8)
    assert fr.expected_risk("squared", f, P).value == approx(mass @ (COUNTS - mean) ** 2, rel=1e-9)
    assert fr.expected_risk("absolute", f, P).value == approx(mass @ abs(COUNTS - mean), rel=1e-9)
    huber = np.where(abs(COUNTS - mean) < 3, (COUNTS - mean) ** 2 / 2, 3 * abs(COUNTS - mean) - 4.5)
    assert fr.expected_risk(fr.losses.Huber(3), f, P).value == approx(mass @ huber, rel=1e-9)


def test_the_entropy_of_counts_over_many_means():
    x = np.linspace(-3, 3, 200)
    P = fr.Joint(fr.designs.Fixed(x[:, None]), at(NegativeBinomial(2), 1.0, 0.0))
    law, y = counts(2, np.exp(x)), COUNTS[:600, None]
    assert fr.expected_risk("log", P.truth, P).value == approx(-(law.pmf(y) * law.logpmf(y)).sum() / 200, rel=1e-11)


@pytest.mark.parametrize(
    ("true", "fitted", "parameters"),
    [(Bernoulli("cloglog"), Bernoulli("cloglog"), 2), (NegativeBinomial(1), NegativeBinomial(), 3)],
    ids=repr,
)
def test_maximum_likelihood_follows_its_law(true, fitted, parameters):
    P, method = fr.Joint(fr.designs.Gaussian(1), at(true, 0.5, 0.0)), fr.Conditional(fr.Linear(), fitted)
    study = fr.studies.learning_curve(fr.Method(method, fr.MLE()), P, [1000], repeats=40)
    assert study.laws["excess_risk"].values == approx([parameters / 2000])
    assert study["excess_risk"].mean() == approx(parameters / 2000, rel=0.4)


@pytest.mark.parametrize(
    ("shape", "fitted", "score"),
    [(2, 2.3, 1), (0.05, 3, -1), (3, 0.01, 4), (50, 5, -5), (2, np.inf, 5), (np.inf, 2, 1)],
)
def test_a_wrong_shape_costs_its_divergence(shape, fitted, score):
    P = fr.Joint(fr.designs.Fixed(np.zeros((1, 1))), at(NegativeBinomial(shape), 0.0, score))
    laws = (counts(own, np.exp(score)) if own < np.inf else stats.poisson(np.exp(score)) for own in (shape, fitted))
    true, wrong = (law.logpmf(COUNTS) for law in laws)
    found = fr.excess_risk("log", at(NegativeBinomial(fitted), 0.0, score), P).value
    assert found == approx(np.exp(true) @ (true - wrong), rel=1e-10, abs=1e-13)


def test_no_law_is_drawn_for_a_shape_that_the_counts_cannot_tell_from_infinity():
    P = fr.Joint(fr.designs.Gaussian(1), at(NegativeBinomial(200), 0.5, 0.0))
    method = fr.Method(fr.Conditional(fr.Linear(), NegativeBinomial()), fr.MLE())
    assert not fr.studies.learning_curve(method, P, [1000], repeats=2).laws


@pytest.mark.parametrize(("true", "own"), [("probit", "probit"), ("cloglog", "logit"), ("logit", "cloglog")])
@pytest.mark.parametrize("spread", [0.01, 0.3, 0.9, 1.5])
def test_a_column_that_the_truth_ignores(true, own, spread):
    """The trapezoidal rule is exact to rounding for an analytic function under a normal density."""
    x, other = np.meshgrid(*[np.linspace(-12, 12, 301)] * 2)
    mass = stats.norm.pdf(x) * stats.norm.pdf(other) * 0.08**2
    errors = CDFS[own].cdf(0.9 * x + spread * other - 0.4) - CDFS[true].cdf(x - 0.5)
    P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), Bernoulli(true)).at([1.0, 0.0], -0.5))
    f = fr.Conditional(fr.Linear(), Bernoulli(own)).at([0.9, spread], -0.4)
    assert fr.excess_risk("squared", f, P).value == approx((mass * errors**2).sum(), rel=1e-9)


@pytest.mark.parametrize("slope", [20, 26, 30, 40, 100])
def test_a_steep_complementary_log_log_has_its_lognormal_mean(slope):
    """A failure costs exp(z), and half of the rows fail. The rest is lost in the rounding."""
    P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), Bernoulli()).at([0.0, 0.0]))
    f = fr.Conditional(fr.Linear(), Bernoulli("cloglog")).at([slope, 0.0])
    expected = np.exp(slope**2 / 2) / 2 if slope < 38 else np.inf
    assert fr.expected_risk("log", f, P).value == approx(expected, rel=1e-9)
    assert fr.expected_risk("zero_one", f, P).value == approx(0.5)
