"""Mean excess risks in the limit where the columns grow in proportion to the rows, under a Gaussian design."""

import math
from functools import lru_cache

import numpy as np

from fastrisk import _fastrisk
from fastrisk._population.noise import sigmoid
from fastrisk._population.quadrature import gauss, graded, normal_density, panels
from fastrisk._values import Floats

MOST_ERROR = 0.1
"""A law for large sizes is shown only where its relative error is estimated to be below this."""
RIDGE_ERROR = 2.0
"""The relative error of the ridge law is about this over the degrees of freedom that the fit leaves, n·(1 − q).
It is up to twice that for a fit that uses only one or two."""
LOGISTIC_ERROR = 3.5
"""That of Sur and Candès's is about this times h/(n·(h − d/n)²), where the classes separate from d/n = h on."""
LEAST_SIGNAL = 1e-3
"""Their equations are singular with no signal. This much changes the risk by a share of 1e-6."""
MOST_STEPS = 200
"""Of Newton's method, which halves the distance to a double root in each."""


def ridge_excess(spectrum: Floats, coef: Floats, noise: float, n: int, lam: float) -> float:
    """Hastie, Montanari, Rosset and Tibshirani (2022), for a truth with these coefficients along the eigenvectors."""
    # The effective penalty is the largest root of a convex function, which Newton's method reaches from above.
    kappa = lam / 2 + spectrum.sum() / n
    for _ in range(MOST_STEPS):
        kept = spectrum / (spectrum + kappa)
        q = kept @ kept / n
        step = (kappa * (1 - kept.sum() / n) - lam / 2) / (1 - q)
        if not step > 1e-12 * kappa:
            break
        kappa -= step
    if not RIDGE_ERROR * (1 + 1 / max(kept.sum(), 1)) <= MOST_ERROR * n * (1 - q):
        return math.nan
    return float((spectrum @ (kappa / (spectrum + kappa) * coef) ** 2 + noise * q) / (1 - q))


@lru_cache(16)
def _separation(signal: float) -> tuple[float, float]:
    """The d/n from which the classes are separable (Candès and Sur 2020), and the mean curvature of the loss."""
    from scipy.optimize import minimize_scalar
    from scipy.special import ndtr

    v, weights = panels(np.union1d(np.linspace(-9, 9, 7), graded(min(1 / signal, 1), 3, 2)))
    weights = weights * normal_density(v) * sigmoid(signal * v)

    def mean_square(t: float) -> float:
        return float(2 * weights @ ((1 + (t * v) ** 2) * ndtr(-t * v) - t * v * normal_density(t * v)))

    least = minimize_scalar(mean_square, bounds=(0, 1 + 2 * signal), method="bounded")
    return float(least.fun), float(weights @ sigmoid(-signal * v))


def sur_candes_excess(signal: float, d: int, n: int) -> float:
    """Of logistic regression with no intercept (Sur and Candès 2019), where the true scores have the sd `signal`."""
    from scipy.optimize import root

    gamma, kappa = max(signal, LEAST_SIGNAL), d / n
    limit, curvature = _separation(gamma)
    if kappa >= limit or LOGISTIC_ERROR * limit > MOST_ERROR * n * (limit - kappa) ** 2:
        return math.nan
    nodes, weights = np.polynomial.hermite_e.hermegauss(48)
    weights = 2 * weights / weights.sum()

    def equations(logs: Floats) -> list[float]:
        # The means are over the proximal point u, which gives Q₂ with no search, and then over Q₁ given Q₂.
        alpha, spread, ell = np.exp(logs)
        sd = math.hypot(alpha * gamma, spread)
        unit = min(sd, 1.0)
        steps = np.linspace(-1, 1, 201) * np.arcsinh((10 * sd + ell) / unit)
        p = sigmoid(u := unit * np.sinh(steps))
        q2, stretch = u + ell * p, 1 + ell * p * (1 - p)
        mass = np.cosh(steps) * stretch * normal_density(q2 / sd)
        q1 = gamma / sd * np.add.outer(-alpha * gamma / sd * q2, spread * nodes)
        tilt = sigmoid(q1) * (mass / mass.sum())[:, None]
        plain, signed = tilt @ weights, (tilt * q1) @ weights
        variance, share = plain @ (ell * p) ** 2, plain @ (ell * p * (1 - p) / stretch)
        return [np.log(variance / (kappa * spread**2)), signed @ p / (gamma**2 * curvature), np.log(share / kappa)]

    inflated = kappa / curvature / (1 - kappa / limit)
    found = root(equations, np.log([1 + kappa, math.sqrt(inflated), inflated]), options={"xtol": 1e-11})
    if not abs(found.fun).max() < 1e-8:
        return math.nan
    pair = np.array([[0, gamma, 0, math.expm1(found.x[0]) * gamma, math.exp(found.x[1])]])
    return float(_fastrisk.logistic_excess(pair, *(part.tolist() for part in gauss()))[0])
