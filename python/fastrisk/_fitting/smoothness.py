"""Poses the choice of smoothness to the engine, and reads how flexible an additive fit is."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk, families, losses
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._additive.smoothness import Smoothness, wanted_pairs
from fastrisk._fastrisk import CompiledLoss
from fastrisk._fitting.problem import Problem
from fastrisk._inference.likelihood import family_of
from fastrisk._solution import Solution
from fastrisk.penalties import Roughness


class Likelihood(NamedTuple):
    """The fields of the engine's `Likelihood` and `Dispersion`."""

    information: CompiledLoss | None
    precision: float | None
    rows: float
    share: float


class Smoothing(NamedTuple):
    """What REML needs beside a fit's own arguments."""

    smooths: list[list[tuple[int, float]]]
    likelihood: Likelihood
    pairs: NDArray[np.intp]


def _likelihood(problem: Problem) -> Likelihood:
    """A family with no free scale takes the weights at face value, as `MAP` does."""
    loss, inputs = problem.srm.loss, problem.inputs
    family = problem.family or family_of(cast(losses.Loss, loss))
    precision = None
    if family and (family._is_complete or family._is_fitted_in_turn):
        precision = inputs.weight * (family._terms()[0] if family._is_complete else 1.0)
    if isinstance(family, families.Gamma) or isinstance(loss, losses.Tweedie):
        # The deviance of skewed amounts is a biased measure of their dispersion, so Pearson's statistic gives it.
        return Likelihood(CompiledLoss("pearson", getattr(loss, "power", 2.0)), precision, inputs.n, 0.5)
    return Likelihood(None, precision, inputs.n, 1.0)


def _is_penalised(problem: Problem) -> list[bool]:
    """For each smooth. A factor of 0 leaves its spline free."""
    basis, penalty = cast(AdditiveBasis, problem.basis), cast(Roughness, problem.srm.penalty)
    return [factor > 0 for factor in basis.factors(penalty.factors)]


def smoothing_of(problem: Problem) -> Smoothing:
    basis = cast(AdditiveBasis, problem.basis)
    chosen = [smooth for smooth, is_kept in zip(basis.smooths, _is_penalised(problem), strict=True) if is_kept]
    smooths = [list(zip(smooth.features.tolist(), smooth.weights.tolist(), strict=True)) for smooth in chosen]
    return Smoothing(smooths, _likelihood(problem), wanted_pairs(basis, problem.outputs))


def with_lams(problem: Problem, solution: Solution) -> Problem:
    """An additive problem whose basis has the lams of its roughness penalty, if it has that. Its family is complete."""
    basis, srm = cast(AdditiveBasis, problem.basis), problem.srm
    if not isinstance(srm.penalty, Roughness):
        return problem
    lams = np.array(basis.factors(srm.penalty.factors))
    if solution.lams is None:
        # On a path, `srm` has a lam of 1 and the method has the fit's own.
        lams *= cast(float, problem.method.strategy.as_srm(problem.inputs.n).lam)
    else:
        family = problem.family
        lams[lams > 0] = np.array(solution.lams) * (family._terms()[0] if family and family._is_complete else 1)
    return replace(problem, basis=replace(basis, lams=tuple(lams.tolist())))


def smoothness_of(problem: Problem, solution: Solution) -> Smoothness | None:
    """None unless the fit is a smooth function of the data, under a likelihood. It takes a pass, unless REML has."""
    basis, found = cast(AdditiveBasis, problem.basis), solution.smoothness
    if found is None and problem.method._has_smooth_likelihood and solution.status != "collapsed":
        family, srm = problem.family, problem.method.strategy.as_srm(problem.inputs.n, problem.inputs.weight)
        own = replace(
            problem, srm=srm, family=family._with_last(solution.scale) if family and solution.scale else family
        )
        constraints, f = own.constraints(basis.width), problem.hypothesis(solution.params, solution.shift)
        if constraints.is_plain_ridge:
            arguments = constraints, _likelihood(own), wanted_pairs(basis, problem.outputs)
            found = _fastrisk.smoothness(own.kernel, problem.data, f.params, f.shift, *arguments)
    return None if found is None else Smoothness.of(basis, problem.outputs, *found)
