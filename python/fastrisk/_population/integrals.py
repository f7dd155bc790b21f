"""Means over the design, each by the best method that the hypothesis and the truth allow."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._hypotheses import Hypothesis
from fastrisk._population.distributions import RESERVED_REPLICATE, Joint
from fastrisk._population.integrability import diverges
from fastrisk._population.noise import AdditiveNoise
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.quadrature import (
    TOLERANCE,
    Estimate,
    integrate,
    integrate_each,
    normal_density,
    normal_mean,
    panels,
    weighted,
    with_kinks,
)
from fastrisk._population.scoring import generate, linear
from fastrisk._results import Risk
from fastrisk._values import Floats
from fastrisk.designs import Fixed, Gaussian, Uniform

Term = Callable[[Floats, Floats], Floats]
Range = tuple[float, float]
ANY_VALUE = (-math.inf, math.inf)
BLOCK = 1 << 22
"""The most values of X that a Monte Carlo integral holds at a time."""
BLOCK_ROWS = 1 << 16
"""The most rows that it holds at a time."""
ACCURACY = 1e-10
"""The documented relative accuracy of a quadrature."""
MOST_AXES = 2048
"""The most columns for which a linear error is integrated exactly, from a matrix of 2d × d inputs."""


def exact(value: float, method: str, error: float = 0.0) -> Risk:
    """An error is reported only where the quadrature fell short of its accuracy."""
    if math.isnan(value):
        raise ValueError("the loss is undefined for some of the hypothesis's scores, such as a negative mean")
    return Risk(value, BLOCK, error, method) if error > ACCURACY * abs(value) else Risk(value, 0, 0.0, method)


def add(first: Risk, second: Risk) -> Risk:
    """The sum of two risks that are not random."""
    method = first.method if first.method == second.method else "quadrature"
    return exact(first.value + second.value, method, first.stderr + second.stderr)


class Integrator:
    def __init__(self, P: Joint, draws: int, seed: int) -> None:
        self.P, self.design, self.draws, self.seed = P, P.design, draws, seed

    @cached_property
    def truth(self) -> Floats | None:
        """The truth's coefficients, if its scores are normal."""
        params = linear(self.P.truth, self.design.d) if isinstance(self.design, Gaussian) else None
        return params if params is not None and params.shape[1] == 1 else None

    def pairs(self, params: Floats) -> Floats:
        """For rows of coefficients and an intercept: the fields of the engine's `Pair`."""
        assert isinstance(self.design, Gaussian) and self.truth is not None
        return _fastrisk.normal_pairs(self.design._factor, self.truth, params).reshape(-1, 5)

    def pair(self, point: Pointwise, f: Hypothesis) -> Floats | None:
        params = None if self.truth is None else linear(f, self.design.d)
        if params is None or not (point.rule.knows_kinks or self.design.d == 1):
            return None
        return np.asarray(self.pairs(params.T)[0])

    def is_random(self, point: Pointwise, f: Hypothesis) -> bool:
        return not (isinstance(self.design, Fixed) or self.design.d == 1 or self.pair(point, f) is not None)

    def quick_regrets(self, point: Pointwise, params: Floats) -> tuple[Floats, str] | None:
        """The mean regrets of many linear hypotheses, if they can be had at once."""
        found = None if self.truth is None or point.transform else point.rule.normal(self.pairs(params))
        return found and (point.factor * found[0], found[1])

    def floor(self, point: Pointwise, part: Callable[[Floats], Floats]) -> Risk:
        """The mean of a part of the risk that no score can lower: `point.bayes` or `point.misfit`."""
        if isinstance(point.rule.noise, AdditiveNoise) and not point.rule.is_costly:
            return exact(float(part(np.zeros(1))[0]), "closed_form" if point.rule.is_closed else "quadrature")
        return self.mean(point, self.P.truth, lambda _, t: part(t), of_truth=True)

    def excess(self, point: Pointwise, f: Hypothesis) -> Risk:
        if diverges(point, f, self.P, is_excess=True):
            return exact(math.inf, "closed_form")
        if self.is_random(point, f):
            return self.mean(point, f, point.excess, bounds=(0.0, math.inf))
        params = None if self.truth is None else linear(f, self.design.d)
        quick = None if params is None else self.quick_regrets(point, params.T)
        regret = exact(float(quick[0][0]), quick[1]) if quick else self.mean(point, f, point.regret, is_regret=True)
        return add(regret, self.floor(point, point.misfit)) if point.has_misfit else regret

    def expected(self, point: Pointwise, f: Hypothesis) -> Risk:
        if point.tail_index <= 1 or diverges(point, f, self.P, is_excess=False):
            return exact(math.inf, "closed_form")
        if point.rule.is_costly or self.is_random(point, f):
            return self.mean(point, f, point.risk, bounds=point.kernel.range)
        return add(self.floor(point, point.bayes), self.excess(point, f))

    def mean(
        self,
        point: Pointwise,
        f: Hypothesis,
        term: Term,
        *,
        of_truth: bool = False,
        is_regret: bool = False,
        bounds: Range = ANY_VALUE,
    ) -> Risk:
        """The mean of term(z, t), which lies within `bounds`.

        `is_regret` says that the term is the regret, and `of_truth` that it ignores z.
        """
        if isinstance(self.design, Fixed):
            values = term(f.decision(self.design.X), self._held[1])
            return exact(float(values.mean()), "closed_form" if point.rule.is_closed else "quadrature")
        pair = self.pairs(self.truth.T)[0] if of_truth and self.truth is not None else self.pair(point, f)
        if pair is None and self.design.d > 1:
            return self._monte_carlo(f, term, bounds)
        found = self._on_line(point, f, term) if pair is None else _on_plane(point, pair, term, is_regret)
        return exact(found.value, "quadrature", found.error)

    def _inputs(self, x: Floats) -> Floats:
        """The one column at values of the variable of integration."""
        return self.design._coloured(x[:, None]) if isinstance(self.design, Gaussian) else x[:, None]

    def _on_line(self, point: Pointwise, f: Hypothesis, term: Term) -> Estimate:
        def at(function: Term) -> Callable[[Floats], Floats]:
            return lambda x: function(f.decision(self._inputs(x)), self.P.truth.decision(self._inputs(x)))

        switches, most = None if point.is_smooth else at(point.switches), 64 if point.rule.is_costly else 2048
        if not isinstance(self.design, Uniform):
            return normal_mean(at(term), switches, 1e-5, most)
        low, high = (float(end[0]) for end in self.design._ends)
        found = integrate(at(term), with_kinks(np.linspace(low, high, 17), switches, 1e-6 * (high - low)), most)
        return Estimate(found.value / (high - low), found.error / (high - low))

    def _draw(self, first: int, rows: int) -> tuple[Floats, Floats]:
        X = generate(self.design._sampler(), self.design.d, rows, self.seed, RESERVED_REPLICATE, first)[0]
        return X, self.P.truth.decision(X)

    @cached_property
    def _held(self) -> tuple[Floats, Floats]:
        """The first block of inputs with their true scores, which a study uses for every fit."""
        if isinstance(self.design, Fixed):
            return self.design.X, self.P.truth.decision(self.design.X)
        return self._draw(0, min(self.draws, BLOCK_ROWS, max(BLOCK // self.design.d, 2)))

    def _blocks(self) -> Iterator[tuple[Floats, Floats]]:
        yield self._held
        step = len(self._held[0])
        yield from (self._draw(first, min(step, self.draws - first)) for first in range(step, self.draws, step))

    def _monte_carlo(self, f: Hypothesis, term: Term, bounds: Range) -> Risk:
        pool = _fastrisk.Pool()
        for X, t in self._blocks():
            pool.add_values(term(f.decision(X), t), bounds)
        risk = Risk._from_tally(pool.tally(), self.draws, method="monte_carlo")
        return risk if math.isfinite(risk.value) else exact(risk.value, "monte_carlo")

    def nodes(self, is_linear: bool) -> tuple[Floats, Floats]:
        """Inputs and weights that give the mean square of an error. `is_linear` says that the error is linear."""
        design, d = self.design, self.design.d
        if isinstance(design, Gaussian) and is_linear and self.truth is not None and d <= MOST_AXES:
            axes = math.sqrt(d) * design._coloured(np.eye(d))
            return np.vstack([axes, -axes]), np.full(2 * d, 0.5 / d)
        if isinstance(design, Fixed) or d > 1:
            return self._held[0], np.full(len(self._held[0]), 1 / len(self._held[0]))
        if isinstance(design, Uniform):
            x, weights = panels(np.linspace(design._ends[0][0], design._ends[1][0], 65))
            return self._inputs(x), weights / weights.sum()
        x, weights = panels(np.linspace(-12, 12, 65))
        return self._inputs(x), weights * normal_density(x)


def _on_plane(point: Pointwise, pair: Floats, term: Term, is_regret: bool) -> Estimate:
    """Over jointly normal scores: ξ moves both, and η only the hypothesis."""
    mean, sd, bias, along, across = map(float, pair)
    steepest = max(sd, abs(sd + along), 1e-300)

    def scores(xi: Floats) -> tuple[Floats, Floats]:
        t = mean + sd * xi
        return t + (bias + along * xi), t

    def over_eta(xi: Floats) -> Floats:
        z, t = scores(xi)
        if across == 0:
            return term(z, t)
        if (
            is_regret
            and point.transform is None
            and (smoothed_regret := point.rule.smoothed_regret(z, across, t)) is not None
        ):
            return point.factor * smoothed_regret
        # An exponential loss moves the integrand's mass into the tails, so the range grows with the spread.
        beyond = np.arange(11.0, min(9 + 3 * across, 37), 3)
        base = np.concatenate([-beyond[::-1], [-9, -4, 0, 4, 9], beyond])
        splits = np.array([(kink - z) / across for kink in point.kinks(t)]).reshape(-1, len(z)).T
        edges = np.sort(np.hstack([np.tile(base, (len(z), 1)), splits.clip(base[0], base[-1])]))

        def integrand(rows: Any, eta: Floats) -> Floats:
            values = term((z[rows] + across * eta).ravel(), np.repeat(t[rows], eta.shape[1]))
            return weighted(normal_density(eta), values.reshape(eta.shape))

        # Where the spread is tiny, the rounding of z limits the accuracy, and halving panels cannot improve it.
        rounding = min(1e-15 * max(abs(z).max(), 1) / across, 1e-7)
        return np.asarray(integrate_each(integrand, edges, tolerance=TOLERANCE + rounding)[0])

    finest = min(point.rule.scale, across or 1, steepest) / steepest
    switches = None if point.is_smooth else lambda xi: point.switches(*scores(xi))
    return normal_mean(over_eta, switches, max(finest, 1e-14), 16 if point.rule.is_costly else 64)
