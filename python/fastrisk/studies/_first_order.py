"""Laws of order 1/n for a fixed model, and how many rows they need. Their means over X are by Monte Carlo.

The relative error of such a law is about `order`/n. One part of the order is the leverage of a typical row, and the
other the variance of a fitted score, where the curvature of the loss changes with it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastrisk._errors import without_convergence_warnings
from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Linear
from fastrisk._pairing import kernel_for
from fastrisk._population import Generated, Joint
from fastrisk._population.distributions import RESERVED_REPLICATE, Synthetic
from fastrisk._population.noise import evaluate, noise_of
from fastrisk._population.scoring import generate
from fastrisk._strategies import ERM
from fastrisk._values import Floats
from fastrisk.designs import Fixed, Gaussian, StudentT, Uniform
from fastrisk.families import NegativeBinomial
from fastrisk.losses import Loss
from fastrisk.studies._proportional import MOST_ERROR
from fastrisk.studies._replicates import Posed

SEED = 1
"""Of the rows, which are not those on which fits are judged."""
ORDER_VALUES, TRACE_VALUES, TRACE_ROWS = 1 << 16, 1 << 21, 1 << 18
"""The features that are drawn for an order, and for a trace, with the most rows of the latter."""
ROWS_A_PARAMETER = 4, 100
"""The fewest rows that an order needs, and that a trace does."""
STEP = 1e-4
"""Curvatures are differences of slopes over this share of the scores' scale."""
AFFINE = ("squared", "logistic", "poisson", "gamma", "tweedie", "probit", "cloglog", "negative_binomial")
"""The slopes of these losses are affine in y, so its mean gives the best fit with no noise."""

Excess = Callable[[Hypothesis], tuple[float, float]]
"""Gives a study's own excess risk of a hypothesis, and its standard error."""


class Expansion(NamedTuple):
    """The mean excess risk is `least` + `trace`/(2n), once n is well above `order`."""

    least: float
    error: float
    """The standard error of `least`."""
    trace: float
    order: float

    def at(self, n: int) -> float:
        """NaN where it cannot be trusted."""
        value = self.least + self.trace / (2 * n)
        return value if max(self.order / n, 2 * self.error / value) <= MOST_ERROR else math.nan


def _rows(posed: Posed, count: int) -> tuple[Floats, Floats, Floats]:
    """Inputs, targets, and the features with a column of ones for any intercept."""
    problem = posed.problem
    X, y = generate(posed.inputs, problem.inputs.columns, count, SEED, RESERVED_REPLICATE)
    features = X
    if posed.features is not posed.inputs:
        features = generate(posed.features, problem.data.columns, count, SEED, RESERVED_REPLICATE)[0]
    if getattr(problem.method._scores, "intercept", True):
        features = np.vstack([(features - features.mean(axis=0)).T, np.ones(count)]).T
    return X, y, features


def _lengths(features: Floats, curvatures: Floats) -> Floats:
    """xᵀ·H⁻¹·x of each row, where H is the mean Hessian."""
    hessian = (features.T * curvatures) @ features / len(features)
    scale = np.sqrt(np.diag(hessian)).clip(1e-150)
    inverse = np.linalg.pinv(hessian / scale / scale[:, None], 1e-12, hermitian=True) / scale / scale[:, None]
    return np.asarray(np.einsum("ji,ji->i", inverse @ features.T, features.T))


def _order(lengths: Floats, curvatures: Floats, squared_slopes: Floats, link: Link | None) -> float:
    terms, leverages = squared_slopes * lengths, curvatures * lengths
    leverage = max((leverages * weights).mean() / weights.mean() for weights in (terms, leverages))
    return float(leverage + (0 if link == Link.IDENTITY else 0.5 * terms.mean() / curvatures.mean()))


def _has_heavy_inputs(P: Synthetic, method: Method) -> bool:
    """Whether the leverages have an infinite variance, which a sample cannot show."""
    design = getattr(P, "design", None)
    return isinstance(design, StudentT) and design.df <= 4 * getattr(method._scores, "degree", 1)


def right_model_order(method: Method, P: Joint) -> float:
    """For least squares or maximum likelihood that holds the truth, where G equals H."""
    if _has_heavy_inputs(P, method):
        return math.inf
    if (
        isinstance(method._scores, Linear)
        and P.truth.link == Link.IDENTITY
        and isinstance(P.design, Gaussian | Uniform)
    ):
        return P.design.d + method._scores.intercept + 2  # a normal row's leverages, which bound a uniform row's
    posed = Posed.of(method, P, 1)
    size = posed.problem.data.columns + 1
    X, _, features = _rows(posed, max(ORDER_VALUES // size, ROWS_A_PARAMETER[0] * size))
    t, link = P.truth.decision(X), P.truth.link
    if link == Link.SOFTMAX:
        odds = np.exp(t - t.max(axis=1, keepdims=True))
        each = [share * (1 - share) for share in odds.T / odds.sum(axis=1)]
    else:
        each = [noise_of(P._family).information(t)]
    orders = [_order(_lengths(features, own), own, own, link) for own in each]
    if isinstance(P._family, NegativeBinomial) and getattr(method.model, "family", None) == NegativeBinomial():
        # An estimate of the dispersion must lie far from its bound of zero. This is about its squared relative error.
        orders.append(1 / np.mean((each[0] / P._family.shape) ** 2))
    return float(np.max(orders))


def takeuchi(method: Method, loss: Loss, P: Synthetic, largest: int, excess_of: Excess) -> Expansion | None:
    """For a smooth loss of one score, whether or not the model holds the truth (Takeuchi 1976)."""
    if isinstance(getattr(P, "design", None), Fixed) or (isinstance(P, Generated) and P.bayes is None):
        return None
    family = getattr(method.model, "family", None)
    if _has_heavy_inputs(P, method) or (family and not family._is_complete and getattr(loss, "name", "") == "log"):
        return None
    plain = Method(method.model, ERM(method.strategy.loss))
    problem = (posed := Posed.of(plain, P, largest)).problem
    size = problem.data.columns + 1
    count = min(TRACE_VALUES // max(size, problem.inputs.columns), TRACE_ROWS)
    if problem.outputs > 1 or size > MOST_ERROR * largest or count < ROWS_A_PARAMETER[1] * size:
        return None
    kernel = kernel_for(loss, problem.link, 1, family)
    noise = noise_of(P._family) if isinstance(P, Joint) and P.truth.link != Link.MARGIN else None
    is_affine = (family._base if family else getattr(method.strategy.loss, "name", "")) in AFFINE
    if kernel.shape not in ("quadratic", "smooth") or (noise and is_affine and noise.df <= 2):
        return None
    X, y, features = _rows(posed, count)
    means = noise.mean(P._true_scores(X)) if isinstance(P, Joint) and noise and is_affine else None
    with without_convergence_warnings():
        best = plain.fit(X, y if means is None else means, progress=False)
    if best.status != "converged":
        return None
    z = best.decision(X)
    step = STEP * (float(np.median(abs(y - z))) or 1.0) if problem.link == Link.IDENTITY else STEP
    below, slopes, above = (evaluate(kernel, y, z + side * step, slope=True) for side in (-1, 0, 1))
    curvatures = (above - below) / (2 * step)
    if not (np.isfinite(curvatures).all() and curvatures.mean() > 0):
        return None
    lengths = _lengths(features, curvatures)
    terms = slopes**2 * lengths
    trace, order = float(terms.mean()), _order(lengths, curvatures, slopes**2, problem.link)
    if not terms.std() / math.sqrt(count) < MOST_ERROR / 3 * trace:
        return None
    least, error = excess_of(best)
    if means is None:
        # A fit to drawn targets has an excess of its own, which is about this large and as uncertain.
        least, error = least - trace / (2 * count), error + trace / (2 * count)
    return Expansion(max(least, 0.0), error, trace, order)
