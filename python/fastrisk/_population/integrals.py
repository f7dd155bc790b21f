"""Means over the design, each by the best method that the hypothesis and the truth allow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._hypotheses import Hypothesis
from fastrisk._population.distributions import RESERVED_REPLICATE, Joint
from fastrisk._population.integrability import diverges
from fastrisk._population.mixture import Gaussians
from fastrisk._population.networks import mean_squared_difference
from fastrisk._population.noise import AdditiveNoise, NoNoise
from fastrisk._population.pointwise import Pointwise
from fastrisk._population.quadrature import (
    TOLERANCE,
    Estimate,
    hermite_means,
    integrate,
    integrate_each,
    normal_density,
    normal_mean,
    panels,
    past_overflow,
    weighted,
    with_kinks,
)
from fastrisk._population.scoring import BLOCK, Draws, generate, linear
from fastrisk._results import Risk
from fastrisk._values import Floats
from fastrisk.designs import Fixed, Gaussian, Uniform

Term = Callable[[Floats, Floats], Floats]
Scores = Callable[[Floats], Iterable[Floats]]
"""From rows to the scores of each of several hypotheses."""
Range = tuple[float, float]
ANY_VALUE, NOT_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)
ACCURACY = 1e-10
"""The documented relative accuracy of a quadrature."""
HERMITE_AGREEMENT = ACCURACY / 10
"""The finer of two Gauss-Hermite rules that agree this well is within that accuracy."""
MOST_AXES = 2048
"""The most columns for which a linear error is integrated exactly, from a matrix of 2d × d inputs."""


def exact(value: float, method: str, error: float = 0.0) -> Risk:
    """An error is reported only where the quadrature fell short of its accuracy."""
    if math.isnan(value):
        raise ValueError("the loss is undefined for some of the hypothesis's scores, such as a negative mean")
    return Risk(value, BLOCK, error, method) if error > ACCURACY * abs(value) else Risk(value, 0, 0.0, method)


def add(first: Risk, second: Risk) -> Risk:
    """The sum of two risks, of which at most one is random."""
    for random, other in [(first, second), (second, first)]:
        if random.method == "monte_carlo" and math.isfinite(random.value + other.value):
            return replace(random, value=random.value + other.value)
    method = first.method if first.method == second.method else "quadrature"
    return exact(first.value + second.value, method, first.stderr + second.stderr)


class Integrator:
    def __init__(self, P: Joint, draws: int, seed: int) -> None:
        self.P, self.design, self.seed = P, P.design, seed
        self.draws = Draws(self._draw, draws, P.design.d)
        mixed = P.design if isinstance(P.design, Gaussians) else None
        self.normal = mixed.component if mixed else P.design if isinstance(P.design, Gaussian) else None
        """The design, or each component of a mixture about its mean, if that is normal."""
        self.means: Floats | None = mixed.means if mixed else None
        self.shares: Floats = mixed.shares if mixed else np.ones(1)
        self.is_on_line = P.design.d == 1 and (self.normal is not None or isinstance(P.design, Uniform))

    @cached_property
    def truth(self) -> Floats | None:
        """The truth's coefficients, if it has one score that is linear in the inputs."""
        params = linear(self.P.truth, self.design.d)
        return params if params is not None and params.shape[1] == 1 else None

    def pairs(self, params: Floats) -> Floats:
        """For each normal component, and each row of coefficients and an intercept: the engine's `Pair`."""
        assert self.normal is not None and self.truth is not None
        pairs = _fastrisk.normal_pairs(self.normal._factor, self.truth, params).reshape(1, -1, 5)
        if self.means is not None:
            pairs, coef = pairs.repeat(len(self.means), axis=0), self.truth[:-1, 0]
            for own, mean in zip(pairs, self.means, strict=True):
                own[:, 0] += mean @ coef
                own[:, 2] += _row_sums((params[:, :-1] - coef) * mean)
        return pairs

    def pair(self, point: Pointwise, f: Hypothesis) -> Floats | None:
        """A `Pair` for each component, if the regret can be integrated over the plane of the two scores."""
        params = None if self.truth is None or self.normal is None else linear(f, self.design.d)
        is_on_line = self.design.d == 1 and not point.truth._varies_by_row
        if params is None or not (point.rule.knows_kinks or is_on_line):
            return None
        return np.asarray(self.pairs(params.T)[:, 0])

    def is_random(self, point: Pointwise, f: Hypothesis) -> bool:
        is_summed = isinstance(self.design, Fixed) or self.is_on_line
        return not (is_summed or self.pair(point, f) is not None or self._formula(point, f) is not None)

    def _formula(self, point: Pointwise, f: Hypothesis) -> float | None:
        """The mean regret under squared error, where the design's moments or a kernel give it."""
        if not point.is_squared_error:
            return None
        params = linear(f, self.design.d) if self.design._moments else None
        if params is not None and (quick := self.quick_regrets(point, params.T)):
            return float(quick[0][0])
        found = mean_squared_difference(f, self.P.truth, self.design)
        return None if found is None else point.factor * found

    def quick_regrets(self, point: Pointwise, params: Floats) -> tuple[Floats, str] | None:
        """The mean regrets of many linear hypotheses, if they can be had at once."""
        if self.truth is None:
            return None
        if point.is_squared_error and (moments := self.design._moments):
            errors = params - self.truth.T
            bias = _row_sums(errors[:, :-1] * moments[0]) + errors[:, -1]
            return point.factor * (bias**2 + _row_sums(weighted(errors[:, :-1] ** 2, moments[1]))), "closed_form"
        found = None if self.normal is None else point.normal(self.pairs(params).reshape(-1, 5))
        return found and ((self.shares[:, None] * found[0].reshape(len(self.shares), -1)).sum(axis=0), found[1])

    def floor(self, point: Pointwise, part: Callable[[Floats], Floats]) -> Risk:
        """The mean of a part of the risk that no score can lower: `point.bayes` or `point.misfit`."""
        if isinstance(point.rule.noise, AdditiveNoise | NoNoise) and not point.rule.is_costly:
            return exact(float(part(np.zeros(1))[0]), "closed_form" if point.rule.is_closed else "quadrature")
        return self.mean(point, self.P.truth, lambda _, t: part(t), of_truth=True)

    def excess(self, point: Pointwise, f: Hypothesis) -> Risk:
        if diverges(point, f, self.P, is_excess=True):
            return exact(math.inf, "closed_form")
        if (formula := self._formula(point, f)) is not None:
            regret = exact(formula, "closed_form")
        elif self.is_random(point, f):
            return self.mean(point, f, point.excess, bounds=NOT_NEGATIVE)
        elif (params := linear(f, self.design.d)) is not None and (quick := self.quick_regrets(point, params.T)):
            regret = exact(float(quick[0][0]), quick[1])
        else:
            regret = self.mean(point, f, point.regret, is_regret=True)
        return add(regret, self.floor(point, point.misfit)) if point.has_misfit else regret

    def expected(self, point: Pointwise, f: Hypothesis) -> Risk:
        if point.tail_index <= 1 or diverges(point, f, self.P, is_excess=False):
            return exact(math.inf, "closed_form")
        if point.rule.is_costly or self.is_random(point, f) or (point.has_misfit and point.truth._varies_by_row):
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
            values = term(f.decision(self.design.X), self._fixed_scores)
            return exact(float(values.mean()), "closed_form" if point.rule.is_closed else "quadrature")
        if point.truth._varies_by_row and not is_regret:
            pair = None  # the two scores do not tell the noise
        elif of_truth and self.truth is not None and self.normal is not None:
            pair = self.pairs(self.truth.T)[:, 0]
        else:
            pair = self.pair(point, f)
        if pair is not None:
            parts = [_on_plane(point, own, term, is_regret) for own in pair]
        elif self.is_on_line:
            parts = [self._on_line(point, f, term, mean) for mean in ([0.0] if self.means is None else self.means)]
        else:
            return self.monte_carlo(lambda X: [f.decision(X)], 1, term, bounds)[0]
        value, error = self.shares @ np.array(parts)
        return exact(float(value), "quadrature", float(error))

    def _inputs(self, x: Floats) -> Floats:
        """The one column at values of the variable of integration."""
        return x[:, None] if self.normal is None else self.normal._coloured(x[:, None])

    def _on_line(self, point: Pointwise, f: Hypothesis, term: Term, mean: Any) -> Estimate:
        def at(function: Term) -> Callable[[Floats], Floats]:
            return lambda x: function(f.decision(self._inputs(x) + mean), self.P._true_scores(self._inputs(x) + mean))

        switches, most = None if point.is_smooth else at(point.switches), 64 if point.rule.is_costly else 2048
        if not isinstance(self.design, Uniform):
            return normal_mean(at(term), switches, 1e-5, most)
        low, high = (float(end[0]) for end in self.design._ends)
        found = integrate(at(term), with_kinks(np.linspace(low, high, 17), switches, 1e-6 * (high - low)), most)
        return Estimate(found.value / (high - low), found.error / (high - low))

    def _draw(self, first: int, rows: int) -> tuple[Floats, Floats]:
        X = generate(self.design._sampler(), self.design.d, rows, self.seed, RESERVED_REPLICATE, first)[0]
        return X, self.P._true_scores(X)

    @cached_property
    def _fixed_scores(self) -> Floats:
        assert isinstance(self.design, Fixed)
        return self.P._true_scores(self.design.X)

    def monte_carlo(self, scores: Scores, count: int, term: Term, bounds: Range) -> list[Risk]:
        """The mean of the term for each of so many hypotheses, over the same rows."""
        pools = [_fastrisk.Pool() for _ in range(count)]
        for X, t in self.draws:
            for pool, z in zip(pools, scores(X), strict=True):
                pool.add_values(term(z, t), bounds)
        risks = [Risk._from_tally(pool.tally(), self.draws.rows, method="monte_carlo") for pool in pools]
        return [risk if math.isfinite(risk.value) else exact(risk.value, "monte_carlo") for risk in risks]

    def nodes(self, is_linear: bool) -> tuple[Floats, Floats]:
        """Inputs and weights that give the mean square of an error. `is_linear` says that the error is linear."""
        design, d, moments = self.design, self.design.d, self.design._moments
        if is_linear and self.truth is not None and d <= MOST_AXES and not self.P._family._varies_by_row:
            both_ways, weights = math.sqrt(d) * np.vstack([np.eye(d), -np.eye(d)]), np.full(2 * d, 0.5 / d)
            if isinstance(design, Gaussian):
                return design._coloured(both_ways), weights
            if moments and d > 1 and np.isfinite(moments[1]).all():
                return moments[0] + both_ways * np.sqrt(moments[1]), weights
        if isinstance(design, Uniform) and d == 1:
            x, weights = panels(np.linspace(design._ends[0][0], design._ends[1][0], 65))
            return self._inputs(x), weights / weights.sum()
        if isinstance(design, Gaussian) and d == 1:
            x, weights = panels(np.linspace(-12, 12, 65))
            return self._inputs(x), weights * normal_density(x)
        X = design.X if isinstance(design, Fixed) else self.draws.first[0]
        return X, np.full(len(X), 1 / len(X))


def _row_sums(values: Floats) -> Floats:
    """Unlike a matrix product, it rounds a row alike among any others."""
    return np.asarray(np.ascontiguousarray(values).sum(axis=1))


def _spread(term: Term, z: Floats, sd: float, t: Floats, rows: Any, eta: Floats) -> Floats:
    """The term at z + sd·η, with a row of η for each of these places in z and t."""
    return term((z[rows] + sd * eta).ravel(), np.repeat(t[rows], eta.shape[1])).reshape(eta.shape)


def _by_panels(point: Pointwise, term: Term, z: Floats, sd: float, t: Floats, tolerance: float) -> Floats:
    """The mean of the term at each z plus normal noise."""
    # An exponential loss moves the integrand's mass into the tails, so the range grows with the spread.
    beyond = np.arange(11.0, min(9 + 3 * sd, 37), 3)
    base = np.concatenate([-beyond[::-1], [-9, -4, 0, 4, 9], beyond])
    splits = np.array([(kink - z) / sd for kink in point.kinks(t)]).reshape(-1, len(z)).T
    edges = np.sort(np.hstack([np.tile(base, (len(z), 1)), splits.clip(base[0], base[-1])]))
    terms = partial(_spread, term, z, sd, t)

    def integrand(rows: Any, eta: Floats) -> Floats:
        return weighted(normal_density(eta), terms(rows, eta))

    means = np.asarray(integrate_each(integrand, edges, tolerance=tolerance)[0])
    if len(lost := np.flatnonzero(means == math.inf)):
        found, errors = past_overflow(lambda rows, eta: terms(lost[rows], eta), edges[lost])
        # The outer integral cannot carry these errors, so it takes only the means that are accurate.
        means[lost] = np.where(errors <= ACCURACY * found, found, math.inf)
    return means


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
        if is_regret and (smoothed_regret := point.smoothed_regret(z, across, t)) is not None:
            return smoothed_regret
        # Where the spread is tiny, the rounding of z limits the accuracy, and more nodes cannot improve it.
        rounding = min(1e-15 * max(abs(z).max(), 1) / across, 1e-7)
        means = np.full(len(z), math.nan)
        if point.is_analytic and across <= point.rule.scale:
            means = hermite_means(partial(_spread, term, z, across, t), len(z), HERMITE_AGREEMENT + rounding)
        if (left := np.isnan(means)).any():
            means[left] = _by_panels(point, term, z[left], across, t[left], TOLERANCE + rounding)
        return means

    finest = min(point.rule.scale, across or 1, steepest) / steepest
    switches = None if point.is_smooth else lambda xi: point.switches(*scores(xi))
    return normal_mean(over_eta, switches, max(finest, 1e-14), 16 if point.rule.is_costly else 64)
