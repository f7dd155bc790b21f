"""Prints the coverage of clustered and quantile errors, and the level of a spline's test, as in docs/inference.md."""

from statistics import NormalDist

import fastrisk as fr
import numpy as np
import pandas as pd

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
    model = fr.Additive([fr.terms.Spline("wavy"), fr.terms.Spline("idle")])
    return fr.Method(model, fr.SRM("squared", "roughness", lam="reml")).fit(X, y).summary(X, y).test("idle")[2] < 0.05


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
