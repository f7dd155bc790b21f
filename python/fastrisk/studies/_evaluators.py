"""The expected and excess risks of a study's fits, and the errors of their predictions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from fastrisk._data.labels import as_labels, is_numeric
from fastrisk._errors import without_convergence_warnings
from fastrisk._fit import Fit
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._links import BERNOULLI_LINKS, Link, log_odds
from fastrisk._method import Method
from fastrisk._models import Finite
from fastrisk._population import Empirical, Generated, Joint
from fastrisk._population.distributions import Population, as_distribution
from fastrisk._population.expected import default_draws, pointwise_for
from fastrisk._population.generated import sampled_risks
from fastrisk._population.integrability import diverges, may_diverge
from fastrisk._population.integrals import NOT_NEGATIVE, Integrator
from fastrisk._population.noise import noise_of, sigmoid
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.scoring import parametric
from fastrisk._risk import empirical_risk
from fastrisk._strategies import ERM
from fastrisk._values import Floats
from fastrisk.designs import Fixed
from fastrisk.losses import Loss
from fastrisk.studies._replicates import DIVERGED, Fitted

LOST = (math.inf, math.inf, 0.0)
"""The expected risk, excess risk and standard error of a fit that diverged."""
DRAWS, COSTLY_DRAWS = 1 << 15, 1 << 12
"""The default Monte Carlo rows for each fit, and those where each row needs a quadrature of its own."""
BAYES_DRAWS = 1 << 18
"""The rows behind the Bayes risk of a `Generated`, whose error shifts every expected risk of a study."""

Evaluator = Callable[[Fitted], Floats]
"""Gives each fit a row: its expected risk, its excess risk, and the standard error of the last that it has."""


def as_test(test: Any, P: Population) -> Population:
    """The distribution that judges the fits to samples of P."""
    if test is None:
        return P
    checked = as_distribution(test, "test")
    widths = [_columns(each) for each in (checked, P)]
    if None not in widths and widths[0] != widths[1]:
        raise ValueError(f"test has {widths[0]} columns, but P has {widths[1]}")
    return checked


def _columns(P: Population) -> int | None:
    """None for a frame, whose columns are matched by name."""
    if isinstance(P, Empirical):
        return None if hasattr(P.X, "columns") else P._rows().columns
    return P._columns


def best_fit(method: Method, loss: Loss, P: Empirical) -> Fit:
    """The model's fit to all rows with no penalty. Excess risk under an `Empirical` is measured from its risk."""
    trained = loss if isinstance(method._scores, Finite) else method.strategy.loss
    with without_convergence_warnings():
        return Method(method.model, ERM(trained)).fit(P.X, P.y)


def evaluator(
    loss: Loss, P: Population, draws: int | None, least: float = math.nan, floors: dict[Any, float] | None = None
) -> Evaluator:
    """`least` is the risk of the `best_fit` under an `Empirical`, and `floors` keeps the Bayes risks of a `Joint`."""
    if isinstance(P, Empirical):
        return EmpiricalEvaluator(loss, P, least)
    if isinstance(P, Generated):
        return GeneratedEvaluator(loss, P, draws)
    return JointEvaluator(loss, cast(Joint, P), draws, {} if floors is None else floors)


def risk_notes(test: Population, least: float, risks: Floats, errors: Floats) -> list[str]:
    """What a reader must know of how these risks, with these standard errors, were found."""
    notes, kind = [], "Excess"
    if np.isnan(least) and isinstance(test, Empirical):
        notes.append("There are no excess risks, since no learner is a Method that could be fitted to all rows.")
    elif isinstance(test, Empirical):
        notes.append(f"Excess risk is measured from {least:.6g}, the least risk of a fit to all rows.")
    elif isinstance(test, Generated) and test.bayes is None:
        notes.append("There are no excess risks, since the Generated distribution has no bayes.")
        kind = "Expected"
    if (errors > 0).any():
        with np.errstate(all="ignore"):
            share = np.median(np.where(errors > 0, errors / abs(risks), 0), axis=0).max()
        notes.append(f"{kind} risks are numerical, with typical errors of up to {share:.1%}: raise draws for less.")
    return notes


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

    def one(self, f: Hypothesis | None, is_opaque: bool = False) -> tuple[float, float, float]:
        if f is None:
            return LOST
        point = self.point(f)
        integrator = self.integrator(point.rule.is_costly)
        if is_opaque and not parametric(f) and not isinstance(self.P.design, Fixed):
            # A quadrature would search for each of its jumps, with a call for every step.
            excess = integrator.monte_carlo(lambda X: [f.decision(X)], 1, point.excess, NOT_NEGATIVE)[0]
        else:
            excess = integrator.excess(point, f)
        return self.bayes(point) + excess.value, excess.value, excess.stderr

    def __call__(self, fitted: Fitted) -> Floats:
        alive = np.flatnonzero(fitted.status != DIVERGED).tolist()
        is_stacked = fitted.linear is not None or fitted.stacked is not None
        if not (is_stacked and alive and (f := fitted.hypothesis(alive[0]))):
            return each_distinct(partial(self.one, is_opaque=fitted.is_opaque), fitted)
        point, found = self.point(f), np.tile(LOST, (len(fitted.status), 1))
        integrator = self.integrator(point.rule.is_costly)
        if fitted.linear is not None and (quick := integrator.quick_regrets(point, fitted.linear[alive])):
            found[alive, 1] = quick[0] + (integrator.floor(point, point.misfit).value if point.has_misfit else 0)
        elif integrator.is_random(point, f):
            if may_diverge(point, f, self.P):
                alive = [i for i in alive if not diverges(point, cast(Hypothesis, fitted.hypothesis(i)), self.P, True)]
            risks = integrator.monte_carlo(partial(fitted.scores, alive), len(alive), point.excess, NOT_NEGATIVE)
            found[alive, 1:] = np.reshape([(risk.value, risk.stderr) for risk in risks], (-1, 2))
        else:
            return each_distinct(self.one, fitted)
        found[:, 0] = self.bayes(point) + found[:, 1]
        return found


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
        # In a shared pass, the rounding of a risk would depend on the other fits of its chunk.
        return each_distinct(self.one, fitted)


class GeneratedEvaluator:
    """Under a `Generated`. Every fit meets the same rows, on which its losses are paired with those of `bayes`."""

    def __init__(self, loss: Loss, P: Generated, draws: int | None) -> None:
        self.loss, self.bayes, self.draws = loss, P.bayes, P._draws(draws or DRAWS, 0)
        self.least = math.nan
        if P.bayes is not None:
            rows = P._draws(max(BAYES_DRAWS, draws or 0), 0)
            self.least = sampled_risks(loss, [as_hypothesis(P.bayes, loss)], rows)[0].value

    def __call__(self, fitted: Fitted) -> Floats:
        hypotheses = {i: f for i in range(len(fitted.status)) if (f := fitted.hypothesis(i)) is not None}
        found = np.tile(LOST, (len(fitted.status), 1))
        risks = sampled_risks(self.loss, list(hypotheses.values()), self.draws, self.bayes)
        found[list(hypotheses), 1:] = np.reshape([(risk.value, risk.stderr) for risk in risks], (-1, 2))
        if self.bayes is None:
            found[:, 0], found[:, 1] = found[:, 1], math.nan
        else:
            found[:, 0] = self.least + found[:, 1]
        return found


class Errors:
    """Vectors whose squared length is the mean squared error of a predicted mean."""

    def __init__(self, P: Population, link: Link | None, is_linear: bool, draws: int | None) -> None:
        self.link = link
        if isinstance(P, Joint):
            noise = noise_of(P._family)
            self.X, weights = Integrator(P, draws or DRAWS, 0).nodes(is_linear and P.truth.link == Link.IDENTITY)
            self.X.flags.writeable = False
            t = P._true_scores(self.X)
            self.target, self.noise = noise.mean(t), float(weights @ noise.variance(t))
        else:
            self.X, y = (P.X, P.y) if isinstance(P, Empirical) else cast(Generated, P)._draws(draws or DRAWS, 0).first
            y = as_labels("y", y)
            is_labels = (link in BERNOULLI_LINKS or not is_numeric(y)) and len(np.unique(y)) == 2
            self.target = (y == np.unique(y)[1] if is_labels else y).astype(float)
            weights = np.full(len(y), 1 / len(y))
        self.roots = np.sqrt(weights)

    def write(self, fitted: Fitted, means: Floats) -> None:
        """A row for each fit."""
        if fitted.stacked is None:
            alive = [i for i in range(len(means)) if fitted.hypothesis(i) is not None]
        else:
            alive = np.flatnonzero(fitted.status != DIVERGED).tolist()
        link = (alive and cast(Hypothesis, fitted.hypothesis(alive[0])).link) or self.link
        if len(alive) < len(means):
            means.fill(math.inf)
        for i, z in zip(alive, fitted.scores(alive, self.X), strict=True):
            means[i] = z
        if link == Link.LOG or link in BERNOULLI_LINKS:
            means[alive] = np.exp(means[alive]) if link == Link.LOG else sigmoid(log_odds(link, means[alive]))
        means -= self.target
        means *= self.roots
