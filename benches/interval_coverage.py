"""Prints the tables of coverage in docs/risk.md and docs/inference.md: python benches/interval_coverage.py"""

import fastrisk as fr
import numpy as np
from scipy.special import expit

RISK_SAMPLES = 4000
FIT_SAMPLES = 2000


def claims(n):
    def draw(rng):
        losses = (rng.random(n) < 0.05) * rng.lognormal(size=n)
        return fr.mean_loss("absolute", losses, np.zeros(n)), 0.05 * np.exp(0.5)

    return draw


def squared_errors(rng):
    return fr.mean_loss("squared", rng.standard_normal(100), np.zeros(100)), 1


def error_rate(weighted):
    def draw(rng):
        weights = rng.lognormal(size=100) if weighted else None
        return fr.mean_loss("zero_one", rng.random(100) < 0.05, np.zeros(100, bool), sample_weight=weights), 0.05

    return draw


def paired_errors(weighted):
    def draw(rng):
        u, weights = rng.random(100), rng.lognormal(size=100) if weighted else None
        scores = np.where(np.c_[u < 0.04, u > 0.99], -1, 1)
        f, g = fr.Linear().at([1.0, 0.0]), fr.Linear().at([0.0, 1.0])
        return fr.compare("zero_one", f, g, scores, np.ones(100), sample_weight=weights), 0.03

    return draw


RISKS = {
    "Squared normal errors, n = 100": squared_errors,
    "5% claims of lognormal size, n = 100": claims(100),
    "The same, n = 1,000": claims(1000),
    "5% errors, n = 100": error_rate(False),
    "The same, with lognormal weights": error_rate(True),
    "Paired errors, 4% against 1%, n = 100": paired_errors(False),
    "The same pairs, with lognormal weights": paired_errors(True),
}


def poisson(rng, x):
    return "poisson", rng.poisson(np.exp(2 + 0.5 * x)), None


def overdispersed(rng, x):
    return "poisson", rng.poisson(np.exp(2 + 0.5 * x) * rng.gamma(2, 0.5, len(x))), None


def rates(rng, x):
    years = rng.uniform(0.01, 0.2, len(x))
    return "poisson", rng.poisson(years * np.exp(2 + 0.5 * x)) / years, years


def proportions(rng, x):
    return "bernoulli", rng.binomial(30, expit(0.5 * x)) / 30, np.full(len(x), 30)


def survey(rng, x):
    return "bernoulli", 0.5 * x > rng.logistic(size=len(x)), 1000 * rng.lognormal(0, 0.7, len(x))


def heavy_tails(rng, x):
    return fr.families.StudentT(3), 0.5 * x + 10 * rng.standard_t(3, len(x)), None


FITS = {
    "Poisson counts": poisson,
    "Overdispersed counts": overdispersed,
    "Rates, with exposures as weights": rates,
    "Proportions, with trials as weights": proportions,
    "Binary, with survey weights": survey,
    "`StudentT(3)` noise of scale 10": heavy_tails,
}


def covers_risk(draw, rng):
    risk, truth = draw(rng)
    low, high = risk.interval()
    return low <= truth <= high


def covers_slope(draw, rng):
    x = rng.standard_normal(400)
    family, y, weights = draw(rng, x)
    fit = fr.Method(fr.Conditional(fr.Linear(), family), fr.MLE()).fit(x, y, sample_weight=weights)
    intervals = (fit.summary(x, y, cov, sample_weight=weights).interval() for cov in ("auto", "model"))
    return [low[1] <= 0.5 <= high[1] for low, high in intervals]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, draw in RISKS.items():
        print(f"| {name} | {np.mean([covers_risk(draw, rng) for _ in range(RISK_SAMPLES)]):.1%} |")
    for name, draw in FITS.items():
        auto, model = np.mean([covers_slope(draw, rng) for _ in range(FIT_SAMPLES)], axis=0)
        print(f"| {name} | {auto:.1%} | {model:.1%} |")
