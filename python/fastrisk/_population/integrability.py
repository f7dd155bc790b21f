"""The integrability check: finds a risk that is infinite because of inputs that no quadrature or sample reaches."""

from contextlib import suppress

import numpy as np

from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._population.distributions import RESERVED_REPLICATE, Joint
from fastrisk._population.mixture import Gaussians
from fastrisk._population.noise import PoissonNoise
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.scoring import generate, parametric
from fastrisk._values import Floats
from fastrisk.designs import Gaussian, StudentT

RAYS = 256
"""How many random directions of the design are followed outwards."""
RAY_VALUES = 1 << 24
"""A wide design gets fewer, which hold at most this many values."""
FAR = 1e6
"""The distance, in standard deviations, at which a polynomial's leading terms dominate."""
MODERATE_SCORE = 30.0
"""The exponential of a smaller score is far from overflow, so an infinite risk there comes from the loss itself."""
LARGE_SCORE = 200.0
"""Scores are scaled down to this size, at which their exponentials and the squares of those are still finite."""
EXPONENTIAL_GROWTH = 20.0
"""A larger logarithm of the loss at `LARGE_SCORE` is taken to grow with the score, and not with its logarithm."""
POWER_ERROR = 1e-3
"""The power at which a loss grows is found to this accuracy at `FAR`."""


def _dangers(point: Pointwise, f: Hypothesis, P: Joint) -> tuple[bool, bool]:
    """Whether the loss is an exponential of an exponential, and whether it is one of a polynomial."""
    exponential_in_y, exponential_in_z = point.rule.exponential
    has_exp, has_log_mean = point.is_exponential, point.truth.link == Link.LOG
    is_polynomial = any(_degree(g) > 1 for g in (f, P.truth))
    is_double_exponential = (exponential_in_y and has_log_mean) or (exponential_in_z and has_exp)
    return is_double_exponential, is_polynomial and (exponential_in_z or has_exp or has_log_mean)


def may_diverge(point: Pointwise, f: Hypothesis, P: Joint) -> bool:
    """Whether `diverges` can be true of any hypothesis with the features of f."""
    if point.transform == "log" or not isinstance(P.design, Gaussian | Gaussians | StudentT):
        return False
    return isinstance(P.design, StudentT) or any(_dangers(point, f, P))


def diverges(point: Pointwise, f: Hypothesis, P: Joint, is_excess: bool) -> bool:
    """Whether the loss grows faster than the density of the design falls."""
    if not may_diverge(point, f, P):
        return False
    design = P.design.component if isinstance(P.design, Gaussians) else P.design
    if isinstance(design, StudentT):
        return _outgrows_power(point, f, P, design, is_excess)
    assert isinstance(design, Gaussian)
    is_double_exponential, is_polynomial = _dangers(point, f, P)[0], any(_degree(g) > 1 for g in (f, P.truth))
    rays = min(RAYS, RAY_VALUES // design.d)
    white = generate(Gaussian(design.d)._sampler(), design.d, rays, 0, RESERVED_REPLICATE)[0]
    X = design._coloured(white)
    if is_double_exponential and _overflows_at_moderate_scores(point, f, P, X):
        return True
    # A Bayes score that must be searched for is lost in rounding at such distances.
    if not is_polynomial or (is_excess and point.rule.is_costly):
        return False
    return _outgrows_density(point, f, P, X, (white**2).sum(axis=1), is_excess)


def _outgrows_power(point: Pointwise, f: Hypothesis, P: Joint, design: StudentT, is_excess: bool) -> bool:
    """Independent heavy tails lie along the axes. The mean is infinite if the loss grows like the power df on one."""
    if not (parametric(f) and parametric(P.truth)):
        return False
    axes = np.eye(min(design.d, RAY_VALUES // design.d // 2), design.d)
    # The other columns are off zero, so that products with them grow too.
    near, far = (np.vstack([1 + distance * axes, 1 - distance * axes]) for distance in (FAR, 2 * FAR))
    term = point.regret if is_excess and not point.rule.is_costly else point.risk
    before, after = (term(_scores(f, X), _scores(P.truth, X)) for X in (near, far))
    return bool(((after == np.inf) | ((before > 0) & (np.log2(after / before) > design.df - POWER_ERROR))).any())


def _degree(f: Hypothesis) -> int:
    return getattr(getattr(parametric(f), "basis", None), "degree", 0)


def _overflows_at_moderate_scores(point: Pointwise, f: Hypothesis, P: Joint, X: Floats) -> bool:
    """Detects the exponential of a lognormal value, which has no mean."""
    distances = np.geomspace(1, FAR / 100, len(X))
    z, t = (_scores(g, distances[:, None] * X) for g in (f, P.truth))
    moderate = (abs(t) < MODERATE_SCORE) & (abs(z) < (MODERATE_SCORE if point.is_exponential else np.inf))
    return bool((point.risk(z[moderate], t[moderate]) == np.inf).any())


def _outgrows_density(point: Pointwise, f: Hypothesis, P: Joint, X: Floats, radii2: Floats, is_excess: bool) -> bool:
    """Compares the log of the loss with minus that of the density, at `FAR` times rows of these squared radii."""
    rule = point.rule
    # The Bayes part of a deviance of huge counts is lost in rounding, so only the regret is used.
    regret_only = isinstance(rule.noise, PoissonNoise) and rule.name != "squared" and not rule.is_costly
    term = point.regret if is_excess or regret_only else point.risk
    z, t = (_scores(g, FAR * X) for g in (f, P.truth))
    if np.isinf(z + t).any():
        return True
    # The log of the term is proportional to the scores, so it is found at smaller ones and scaled back.
    shrink = LARGE_SCORE / np.maximum(np.maximum(abs(z), abs(t)), LARGE_SCORE)
    shrink[term(shrink * z, shrink * t) == np.inf] /= 8  # a high power of an exponential needs smaller scores still
    growth = np.log(term(shrink * z, shrink * t))
    return bool(((growth > EXPONENTIAL_GROWTH) & (growth / shrink > FAR**2 * radii2 / 2)).any())


def _scores(f: Hypothesis, X: Floats) -> Floats:
    """Infinity where a polynomial overflows. A callable that fails on such inputs is assumed to be bounded."""
    with suppress(ValueError):
        return f.decision(X)
    return np.full(len(X), np.inf if parametric(f) else 0.0)
