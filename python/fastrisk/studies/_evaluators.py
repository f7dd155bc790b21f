"""The expected and excess risks of a study's fits, and the errors of their predictions."""

import math
from typing import Any

import numpy as np

from fastrisk._data.labels import as_labels
from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._population import Empirical, Joint
from fastrisk._population.expected import default_draws, pointwise_for
from fastrisk._population.integrals import Integrator
from fastrisk._population.noise import noise_of, sigmoid
from fastrisk._population.pointwise import Pointwise
from fastrisk._risk import empirical_risk
from fastrisk._values import Floats
from fastrisk.losses import Loss
from fastrisk.studies._replicates import DIVERGED, Fitted

LOST = (math.inf, math.inf, 0.0)
"""The expected risk, excess risk and standard error of a fit that diverged."""
DRAWS, COSTLY_DRAWS = 1 << 15, 1 << 12
"""The default Monte Carlo rows for each fit, and those where each row needs a quadrature of its own."""


class JointEvaluator:
    """Under a `Joint`. Every fit meets the same Monte Carlo rows, if any are needed."""

    def __init__(self, loss: Loss, P: Joint, draws: int | None, floors: dict[Any, float]) -> None:
        self.loss, self.P, self.draws, self.floors = loss, P, draws, floors
        self.integrators: dict[bool, Integrator] = {}
        self.latest: tuple[Any, Any] = None, None

    def point(self, f: Hypothesis) -> Pointwise:
        kind, point = self.latest
        if kind != (f.link, f.family):
            point = pointwise_for(self.loss, f, self.P)
            self.latest = (f.link, f.family), point
        return point  # type: ignore[no-any-return]

    def integrator(self, is_costly: bool) -> Integrator:
        if is_costly not in self.integrators:
            self.integrators[is_costly] = Integrator(self.P, self.draws or (COSTLY_DRAWS if is_costly else DRAWS), 0)
        return self.integrators[is_costly]

    def bayes(self, point: Pointwise) -> float:
        key = point.truth if point.has_misfit else point.family
        if key not in self.floors:
            risk = Integrator(self.P, max(default_draws(point), self.draws or 0), 0).floor(point, point.bayes)
            self.floors[key] = math.inf if point.tail_index <= 1 else risk.value
        return self.floors[key]

    def one(self, f: Hypothesis | None) -> tuple[float, float, float]:
        if f is None:
            return LOST
        point = self.point(f)
        excess = self.integrator(point.rule.is_costly).excess(point, f)
        return self.bayes(point) + excess.value, excess.value, excess.stderr

    def __call__(self, fitted: Fitted) -> Floats:
        """For each fit: its expected risk, its excess risk, and the latter's standard error."""
        alive = np.flatnonzero(fitted.status != DIVERGED)
        if fitted.linear is not None and len(alive) and (f := fitted.hypothesis(alive[0])):
            point = self.point(f)
            integrator = self.integrator(point.rule.is_costly)
            if integrator.pair(point, f) is not None and (quick := integrator.quick_regrets(point, fitted.linear)):
                excess = quick[0] + (integrator.floor(point, point.misfit).value if point.has_misfit else 0)
                excess[fitted.status == DIVERGED] = math.inf
                return np.column_stack([self.bayes(point) + excess, excess, np.zeros(len(excess))])
        return each_distinct(self.one, fitted)


def each_distinct(evaluate: Any, fitted: Fitted) -> Floats:
    """Evaluates each distinct hypothesis once, since the fits of a finite class often choose the same."""
    hypotheses = [fitted.hypothesis(i) for i in range(len(fitted.status))]
    risks = {key: evaluate(f) for key, f in {id(f): f for f in hypotheses}.items()}
    return np.array([risks[id(f)] for f in hypotheses])


class EmpiricalEvaluator:
    """Under an `Empirical`, from the least risk that the study's models reach on all its rows."""

    def __init__(self, loss: Loss, P: Empirical, least: float) -> None:
        self.loss, self.P, self.least = loss, P, least

    def one(self, f: Hypothesis | None) -> tuple[float, float, float]:
        if f is None:
            return LOST
        risk = empirical_risk(self.loss, f, self.P.X, self.P.y).value
        return risk, risk - self.least, 0.0

    def __call__(self, fitted: Fitted) -> Floats:
        return each_distinct(self.one, fitted)


class Errors:
    """Vectors whose squared length is the mean squared error of a predicted mean."""

    def __init__(self, P: Joint | Empirical, link: str | None, is_linear: bool, draws: int | None) -> None:
        self.link = link
        if isinstance(P, Empirical):
            y = as_labels("y", P.y)
            is_labels = link == Link.LOGIT and len(np.unique(y)) == 2
            self.X, self.target = P.X, (y == np.unique(y)[1] if is_labels else y).astype(float)
            weights = np.full(len(y), 1 / len(y))
        else:
            noise = noise_of(P._family)
            self.X, weights = Integrator(P, draws or DRAWS, 0).nodes(is_linear and P.truth.link == Link.IDENTITY)
            t = P.truth.decision(self.X)
            self.target, self.noise = noise.mean(t), float(weights @ noise.variance(t))
        self.roots = np.sqrt(weights)

    def __call__(self, f: Hypothesis | None) -> Floats:
        if f is None:
            return np.full(len(self.roots), math.inf)
        z, link = f.decision(self.X), f.link or self.link
        return np.asarray(
            ((np.exp(z) if link == Link.LOG else sigmoid(z) if link == Link.LOGIT else z) - self.target) * self.roots
        )
