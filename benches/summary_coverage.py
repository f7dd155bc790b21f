"""Prints the coverage of clustered and quantile errors, and the level of a spline's test, as in docs/inference.md."""

from statistics import NormalDist
from unittest import mock

import fastrisk as fr
import numpy as np
import pandas as pd
from fastrisk.terms import Factor, Spline

SAMPLES = 1000


def misses_zero(fit, X, y, **more):
    low, high = fit.summary(X, y, **more).interval()
    return not low[1] <= 0 <= high[1]


def clustered(clusters, is_declared):
    def draw(rng):
        groups = np.arange(clusters).repeat(20)
        x, y = rng.standard_normal((2, clusters))[:, groups] + rng.standard_normal((2, len(groups)))
        fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit(x, y)
        return misses_zero(fit, x, y, groups=groups if is_declared else None)

    return draw


def quantile(q, n, d, power=0, levels=1):
    def draw(rng):
        X = pd.DataFrame(rng.uniform(1, 3, (n, d))).assign(level=pd.Categorical(np.arange(n) % levels))
        spread = X[0] ** power
        # Under this shift, the quantile is zero in every row.
        y = spread * (rng.standard_normal(n) - NormalDist().inv_cdf(q))
        return misses_zero(fr.Method(fr.Linear(), fr.ERM(fr.losses.Quantile(q))).fit(X, y), X, y)

    return draw


def idle_spline(rng):
    X = pd.DataFrame({"wavy": rng.random(300), "idle": rng.random(300)})
    y = np.sin(6 * X.wavy) + 0.5 * rng.standard_normal(300)
    model = fr.Additive([Spline("wavy"), Spline("idle")])
    return fr.Method(model, fr.SRM("squared", "roughness", lam="reml")).fit(X, y).summary(X, y).test("idle")[2] < 0.05


def panel(firms, factors=(), loss="squared", varies=False):
    """Ten years of each firm, whose errors follow a random walk. With `varies`, so does the idle column."""
    firm = np.arange(firms).repeat(10)
    model = fr.Additive([Spline("wavy", 5), Spline("idle"), *map(Factor, factors)])
    method = fr.Method(model, fr.SRM(loss, "roughness", lam="reml"))

    def draw(rng):
        drift, errors = rng.standard_normal((2, firms, 10)).cumsum(axis=2).reshape(2, -1) / np.sqrt(10)
        idle = rng.random(firms)[firm] + 0.3 * varies * drift
        X = pd.DataFrame({"wavy": rng.random(len(firm)), "idle": idle, "firm": firm, "region": firm // 4})
        score = np.sin(6 * X.wavy) + 0.5 * (rng.standard_normal(firms)[firm] + errors)
        y = score + 0.3 * rng.standard_normal(len(firm)) if loss == "squared" else rng.poisson(np.exp(score + 1.5))
        fit = method.fit(X, y)
        summary = fit.summary(X, y, groups=firm)
        with mock.patch("fastrisk._inference.summary.CLUSTERS_PER_PARAMETER", 0):
            is_rejected = summary.test("idle").p < 0.05
        return sum(fit.edf.values()), is_rejected, is_refused(summary)

    return draw


def is_refused(summary):
    try:
        summary.test("idle")
    except ValueError:
        return True
    return False


PANELS = {
    "50 firms, and a column that is constant in each": panel(50),
    "300 firms, likewise": panel(300),
    "The same, with effects for 75 regions of 4 firms": panel(300, ["region"]),
    "40 firms with their own effects, and a column that drifts": panel(40, ["firm"], varies=True),
    "120 firms, likewise": panel(120, ["firm"], varies=True),
    "The same, with Poisson counts": panel(120, ["firm"], "poisson", varies=True),
}
CASES = {
    "50 clusters of 20 rows": clustered(50, True),
    "The same, without `groups`": clustered(50, False),
    "10 clusters of 20 rows": clustered(10, True),
    "Median, 200 rows, 20 columns": quantile(0.5, 200, 20),
    "Quantile 0.9, 500 rows, 5 columns": quantile(0.9, 500, 5),
    "Quantile 0.75, 500 rows, noise that grows ninefold with x": quantile(0.75, 500, 1, power=2),
    "Median, 400 rows, beside a factor of 40 levels": quantile(0.5, 400, 1, levels=40),
    "The test of a spline with no effect, by REML on 300 rows": idle_spline,
}

if __name__ == "__main__":
    for name, draw in CASES.items():
        rng = np.random.default_rng(0)
        print(f"| {name} | {1 - np.mean([draw(rng) for _ in range(SAMPLES)]):.1%} |")
    print("\n| Panel | The splines' edf | Rejected, without the rule | Refused by the rule |")
    for name, draw in PANELS.items():
        rng = np.random.default_rng(0)
        edf, rejected, refused = np.mean([draw(rng) for _ in range(SAMPLES)], axis=0)
        print(f"| {name} | {edf:.0f} | {rejected:.1%} | {refused:.0%} |", flush=True)
