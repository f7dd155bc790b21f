"""Confidence intervals for a mean loss. `tail` is the probability that each end may miss."""

from __future__ import annotations

import math

Interval = tuple[float, float]


def hall(mean: float, stderr: float, skewness: float, df: float, tail: float) -> Interval:
    """Student's interval after Hall's (1992) cubic transformation. `skewness` is that of the mean."""
    from scipy.special import stdtrit

    def inverse(t: float) -> float:
        # This is 3·(root − 1)/skewness, in a form that does not cancel as the skewness vanishes.
        centred = t - skewness / 6
        root = math.cbrt(1 + skewness * centred)
        return 3 * centred / (root * root + root + 1)

    t = -float(stdtrit(df, tail))
    return mean - stderr * inverse(t), mean - stderr * inverse(-t)


def few_clusters(clusters: int, rows: int, tail: float) -> float:
    """Korn and Graubard's factor for a variance that rests on so many clusters, and not on the rows."""
    from scipy.special import stdtrit

    return float(stdtrit(clusters - 1, tail) / stdtrit(rows - 1, tail)) ** 2


def korn_graubard(rate: float, variance: float, size: float, tail: float) -> Interval:
    """Clopper and Pearson's interval at the effective sample size (Korn and Graubard 1998).

    `variance` is that of the rate. The size is at most Kish's, `size`, since a sample in which no heavy row happens to
    be wrong understates the variance.
    """
    from scipy.special import betainccinv, betaincinv

    if 0 < rate < 1 and variance > 0:
        size = min(size, rate * (1 - rate) / variance)
    wrong, right = size * rate, size * (1 - rate)
    low = betaincinv(wrong, right + 1, tail) if wrong > 0 else 0
    high = betainccinv(wrong + 1, right, tail) if right > 0 else 1
    return float(low), float(high)


def tango(difference: float, variance: float, size: float, tail: float) -> Interval:
    """Tango's (1998) score interval for the difference of two error rates on the same rows.

    Under weights it takes the table of `size` rows that has this difference, and this `variance` of it.
    """
    from scipy.optimize import bisect
    from scipy.special import ndtri

    if abs(difference) < 1 and variance > 0:
        size = min(size, (1 - difference**2) / variance)
    # The share of the rows on which exactly one of the two is wrong, and on which that is the second.
    discordant = min(max(difference**2 + size * variance, abs(difference)), 1)
    second = (discordant - difference) / 2
    critical = float(ndtri(tail)) ** 2

    def rejects(delta: float) -> float:
        # The most likely value of `second`, given that the true difference is delta, solves a quadratic.
        b, c = (2 - difference) * delta - discordant, -second * delta * (1 - delta)
        likely = (math.sqrt(max(b * b - 8 * c, 0)) - b) / 4
        spread = max(2 * likely + delta * (1 - delta), 0)
        return 1 if size * (difference - delta) ** 2 > critical * spread else -1

    low, high = (bisect(rejects, difference, end, xtol=1e-15) if rejects(end) > 0 else end for end in (-1.0, 1.0))
    return float(low), float(high)
