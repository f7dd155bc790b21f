"""The integrability check: finds a risk that is infinite because of inputs that no quadrature or sample reaches."""

from contextlib import suppress

import numpy as np

from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._population.distributions import RESERVED_REPLICATE, Joint
from fastrisk._population.noise import PoissonNoise
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.scoring import generate, parametric
from fastrisk._values import Floats
from fastrisk.designs import Gaussian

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


def diverges(point: Pointwise, f: Hypothesis, P: Joint, is_excess: bool) -> bool:
    """Whether the loss grows faster than the normal density of the design falls."""
    design, has_log_mean = P.design, point.truth.link == Link.LOG
    if not isinstance(design, Gaussian) or point.transform == "log":
        return False
    exponential_in_y, exponential_in_z = point.rule.exponential
    has_exp = point.transform == "exp"
    is_double_exponential = (exponential_in_y and has_log_mean) or (exponential_in_z and has_exp)
    is_polynomial = any(_degree(g) > 1 for g in (f, P.truth))
    if not (is_double_exponential or (is_polynomial and (exponential_in_z or has_exp or has_log_mean))):
        return False
    rays = min(RAYS, RAY_VALUES // design.d)
    white = generate(Gaussian(design.d)._sampler(), design.d, rays, 0, RESERVED_REPLICATE)[0]
    X = design._coloured(white)
    if is_double_exponential and _overflows_at_moderate_scores(point, f, P, X):
        return True
    # A Bayes score that must be searched for is lost in rounding at such distances.
    if not is_polynomial or (is_excess and point.rule.is_costly):
        return False
    return _outgrows_density(point, f, P, X, (white**2).sum(axis=1), is_excess)


def _degree(f: Hypothesis) -> int:
    return getattr(getattr(parametric(f), "basis", None), "degree", 0)


def _overflows_at_moderate_scores(point: Pointwise, f: Hypothesis, P: Joint, X: Floats) -> bool:
    """Detects the exponential of a lognormal value, which has no mean."""
    distances = np.geomspace(1, FAR / 100, len(X))
    z, t = (_scores(g, distances[:, None] * X) for g in (f, P.truth))
    moderate = (abs(t) < MODERATE_SCORE) & (abs(z) < (MODERATE_SCORE if point.transform == "exp" else np.inf))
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
