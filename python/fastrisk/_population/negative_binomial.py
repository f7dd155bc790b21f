"""The Kullback-Leibler divergence between negative binomials of one mean, with no sum over their counts.

With the true shape a and another, b, it is

    ∫ (exp(−b·s) − exp(−a·s)) · ((1 − G(s))/(1 − exp(−s)) − (1 − exp(−mean·s))/s) ds/s,

where G(s) is the mean of exp(−s·y). That follows from Frullani's integral for each logarithm in the ratio of masses.
"""

import math
from functools import partial

import numpy as np

from fastrisk._population.noise import exp_excess
from fastrisk._population.quadrature import interpolated
from fastrisk._values import Floats

STEP = 0.2
"""In ln s. The integrand is analytic within π/2 of that axis, so the trapezoid rule errs by about exp(−π²/STEP)."""
BELOW, ABOVE = 40, 4
"""So far in ln s beyond its scales, the integrand is below rounding."""
LARGEST_SCORE = 650
"""The terms of a larger mean may overflow."""
BLOCK = 256
"""How many means are taken at a time."""


def _integrals(a: float, b: float, t: Floats) -> Floats:
    lowest = math.log(min(a, 1) / max(min(a, b), 1)) - max(t.max(), 0) - BELOW
    s, mean = np.exp(np.arange(ABOVE - math.log(min(a, b)), lowest, -STEP)), np.exp(t)[:, None]
    weights = np.copysign(np.exp(-min(a, b) * s) * np.expm1(-abs(a - b) * s), a - b)
    # The second factor is rearranged so that its terms do not cancel at small s.
    rise, shortfall = -np.expm1(-s), exp_excess(-s)
    logs = np.log1p(mean * rise / a)
    exponent = mean * shortfall + a * exp_excess(logs)
    terms = np.exp(-a * logs) * np.expm1(-exponent) - np.expm1(-mean * s) * shortfall / s
    return np.asarray(STEP * (terms * (weights / rise)).sum(axis=1))


def _in_blocks(a: float, b: float, t: Floats) -> Floats:
    return np.concatenate([_integrals(a, b, t[first : first + BLOCK]) for first in range(0, len(t), BLOCK)])


def shape_divergence(true_shape: float, shape: float, t: Floats) -> Floats:
    """At each log of the mean. Only the second shape may be infinite."""
    return interpolated(partial(_in_blocks, true_shape, shape), t.clip(-LARGEST_SCORE, LARGEST_SCORE)).clip(0)
