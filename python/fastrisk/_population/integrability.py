"""Finds the risks that are infinite because of inputs too far out for any quadrature or sample to reach."""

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


def diverges(point: Pointwise, f: Hypothesis, P: Joint, is_excess: bool) -> bool:
    """Whether an exponential outgrows the normal density."""
    design, rule, has_log_mean = P.design, point.rule, point.truth.link == Link.LOG
    if not isinstance(design, Gaussian) or point.transform == "log":
        return False
    in_y, in_z = rule.exponential
    has_exp = point.transform == "exp"
    is_double = (in_y and has_log_mean) or (in_z and has_exp)
    is_curved = any(getattr(getattr(parametric(g), "basis", None), "degree", 0) > 1 for g in (f, P.truth))
    if not (is_double or (is_curved and (in_z or has_exp or has_log_mean))):
        return False
    white = generate(Gaussian(design.d)._sampler(), design.d, RAYS, 0, RESERVED_REPLICATE)[0]
    X = white if design._factor is None else white @ design._factor.T
    if is_double:
        # An exponential of a lognormal value. Scores that overflow by themselves prove nothing.
        z, t = (_scores(g, np.geomspace(1, 1e4, RAYS)[:, None] * X) for g in (f, P.truth))
        fair = (abs(t) < 30) & (abs(z) < (30 if has_exp else np.inf))
        if (point.risk(z[fair], t[fair]) == np.inf).any():
            return True
    # So far out, rounding hides a Bayes score that must be searched for, and the deviance of counts from their mean.
    if not is_curved or (is_excess and rule.is_costly):
        return False
    is_hidden = isinstance(rule.noise, PoissonNoise) and rule.name != "squared" and not rule.is_costly
    term = point.regret if is_excess or is_hidden else point.risk
    z, t = (_scores(g, 1e6 * X) for g in (f, P.truth))
    if np.isinf(z + t).any():
        return True
    # Far out, the logarithm of the term is proportional to the scores.
    shrink = 200 / np.maximum(np.maximum(abs(z), abs(t)), 200)
    shrink[term(shrink * z, shrink * t) == np.inf] /= 8  # a high power overflows there, and proves nothing by it
    growth = np.log(term(shrink * z, shrink * t))
    return bool(((growth > 20) & (growth / shrink > 1e12 * (white**2).sum(axis=1) / 2)).any())


def _scores(f: Hypothesis, X: Floats) -> Floats:
    """A polynomial that overflows is infinite. A callable that cannot be used so far out is taken to be tame."""
    with suppress(ValueError):
        return f.decision(X)
    return np.full(len(X), np.inf if parametric(f) else 0.0)
