"""Risks under a distribution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastrisk._hypotheses import Estimated, Hypothesis, as_hypothesis
from fastrisk._links import INFINITE_RISK, Link
from fastrisk._population.distributions import Distribution, Empirical, Joint, as_distribution
from fastrisk._population.generated import Generated, sampled_risks
from fastrisk._population.integrals import Integrator, add, exact
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.scoring import linear
from fastrisk._results import Risk
from fastrisk._risk import empirical_risk
from fastrisk._values import whole
from fastrisk.losses import Loss, as_loss

DRAWS = 1_000_000
"""The default rows of a Monte Carlo integral."""
SEARCHED_BINARY_DRAWS = 1 << 17
"""The default where each row needs a search for its Bayes score, over two values of y."""
SEARCHED_DRAWS = 1 << 13
"""The default where each step of that search is a sum or a quadrature over y."""


def pointwise_for(loss: Loss | str, f: Hypothesis, P: Joint) -> Pointwise:
    return Pointwise.of(as_loss(loss), f.link, f.family, P._outputs_of(f), P._family, P._outputs_of(P.truth))


def default_draws(point: Pointwise) -> int:
    if not point.rule.is_costly:
        return DRAWS
    return SEARCHED_BINARY_DRAWS if point.truth.link == Link.LOGIT else SEARCHED_DRAWS


def _integrator(P: Joint, point: Pointwise, draws: int | None, seed: int) -> Integrator:
    return Integrator(P, default_draws(point) if draws is None else whole("draws", draws, 2), whole("seed", seed, 0))


def _sampled(loss: Loss | str, f: Hypothesis, P: Distribution, draws: int | None, seed: int, is_excess: bool) -> Risk:
    assert isinstance(P, Generated)
    if is_excess and P.bayes is None:
        raise ValueError("an excess risk is measured from the best hypothesis: write Generated(sampler, bayes=...)")
    rows = P._draws(DRAWS if draws is None else whole("draws", draws, 2), whole("seed", seed, 0))
    return _settled(f, sampled_risks(loss, [f], rows, P.bayes if is_excess else None)[0])


def _settled(f: Hypothesis, risk: Risk) -> Risk:
    """Infinite if an estimator rules out a class that occurs."""
    return exact(math.inf, risk.method) if isinstance(f, Estimated) and risk.value > INFINITE_RISK else risk


def expected_risk(loss: Loss | str, f: Any, P: Distribution, *, draws: int | None = None, seed: int = 0) -> Risk:
    """The mean loss of a hypothesis under a distribution. It is `inf` where it is infinite.

    `method` tells how it was found. A closed form or a quadrature is good to 1e-10, and has a `stderr` of zero.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, a fitted estimator, or a callable from rows to scores.
        P: A `Joint`, a `Mixture`, a `Generated` or an `Empirical`.
        draws: The rows, if Monte Carlo is needed. y is integrated out, except under a `Generated`.
        seed: The seed of those rows.

    Returns:
        A `Risk`.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> fr.expected_risk("squared", fr.Linear().at([1.5]), P)
        1.25 (closed form)
    """
    f, P = as_hypothesis(f, loss), as_distribution(P)
    if isinstance(P, Empirical):
        return exact(empirical_risk(loss, f, P.X, P.y).value, "closed_form")
    if not isinstance(P, Joint):
        return _sampled(loss, f, P, draws, seed, is_excess=False)
    point = pointwise_for(loss, f, P)
    with np.errstate(all="ignore"):
        return _settled(f, _integrator(P, point, draws, seed).expected(point, f))


def expected_risks(loss: Loss, hypotheses: list[Hypothesis], P: Distribution, draws: int | None) -> list[Risk]:
    """`expected_risk` of each. Linear ones of one kind share the Bayes risk, and a quick rule if there is one."""
    if isinstance(P, Joint) and len({(f.link, f.family) for f in hypotheses}) == 1:
        found = [linear(f, P.design.d) for f in hypotheses]
        params = [each for each in found if each is not None and each.shape == (P.design.d + 1, 1)]
        point = pointwise_for(loss, hypotheses[0], P)
        integrator = _integrator(P, point, draws, 0)
        with np.errstate(all="ignore"):
            is_plain = len(params) == len(found) and not point.has_misfit and point.tail_index > 1
            if is_plain and (quick := integrator.quick_regrets(point, np.hstack(params).T)):
                floor = integrator.floor(point, point.bayes)
                return [add(floor, exact(regret, quick[1])) for regret in quick[0].tolist()]
    return [expected_risk(loss, f, P, draws=draws) for f in hypotheses]


def excess_risk(loss: Loss | str, f: Any, P: Distribution, *, draws: int | None = None, seed: int = 0) -> Risk:
    """The risk above the Bayes risk. It is the mean pointwise regret, so a tiny one keeps its digits.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, a fitted estimator, or a callable from rows to scores.
        P: A `Joint`, a `Mixture`, or a `Generated` that has `bayes`.
        draws: The rows, if Monte Carlo is needed. y is integrated out, except under a `Generated`.
        seed: The seed of those rows.

    Returns:
        A `Risk`, whose `method` tells how it was found.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> fr.excess_risk("squared", fr.Linear().at([1.5]), P)
        0.25 (closed form)
    """
    f, P = as_hypothesis(f, loss), as_distribution(P)
    if isinstance(P, Empirical):
        raise ValueError(
            "an Empirical distribution has no useful Bayes risk: subtract the expected_risk of a fit to all its rows, "
            "as studies.learning_curve does"
        )
    if not isinstance(P, Joint):
        return _sampled(loss, f, P, draws, seed, is_excess=True)
    point = pointwise_for(loss, f, P)
    with np.errstate(all="ignore"):
        return _settled(f, _integrator(P, point, draws, seed).excess(point, f))
