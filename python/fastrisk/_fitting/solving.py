"""Runs a posed problem in the engine, and presents the solution as a `Fit`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._errors import ConvergenceWarning, warn
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._fit import Fit
from fastrisk._fitting.convergence import convergence_warning, divergence
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.smoothness import smoothing_of, smoothness_of, with_lams
from fastrisk._fitting.start import given_start
from fastrisk._hypotheses import Parametric
from fastrisk._memory import Memory, why_no_memory
from fastrisk._nonlinear import Nonlinear
from fastrisk._solution import Solution
from fastrisk._values import Floats
from fastrisk.algorithms import State

PUBLIC_STATUS: dict[str, Any] = {"stalled": "stopped", "collapsed": "no_minimizer"}
"""The engine's finer statuses, which only the warnings tell apart, and the names under which a `Fit` shows them."""


class _Callback:
    """Shows the engine's iterations to the user's callback, with the objective as a log loss if there is a family."""

    def __init__(self, problem: Problem, data: Data, iterates: list[Parametric] | None) -> None:
        self.problem, self.data, self.iterates, self.has_halted = problem, data, iterates, False
        self.factor, self.constant, self.is_calibrated = 1.0, 0.0, False

    def __call__(self, iteration: int, objective: float, passes: float, seconds: float, params: Floats) -> bool:
        callback, f = self.problem.method.algorithm.callback, self.problem.hypothesis(params)
        if self.iterates is not None:
            self.iterates.append(f)
        if callback is None:
            return False
        if not self.is_calibrated:
            self._calibrate(params)
        objective = self.factor * objective + self.constant
        answer = callback(State(iteration, objective, passes, seconds, f.coef, f.intercept))
        self.has_halted = isinstance(answer, bool | np.bool_) and bool(answer)
        return self.has_halted

    def _calibrate(self, params: Floats) -> None:
        family, self.is_calibrated = self.problem.family, True
        if family and family._is_complete:
            self.factor, base = family._terms()[0], _fastrisk.risk(self.problem.kernel, self.data, params)[0]
            self.constant = family._log_loss(base, self.data, params, None) - self.factor * base
        elif family and family._is_fitted_in_turn:
            # The engine has added the term of the scale.
            self.constant = family._with_last(1.0)._terms()[1]


def solve(problem: Problem, start: Any, progress: bool | None, iterates: list[Parametric] | None = None) -> Fit:
    """The fit, with a warning if it fell short. `iterates` collects the hypothesis of each record after the start."""
    if start is not None:
        width = problem.outputs if problem.is_linear else 1
        start = given_start(start, problem.hypothesis(np.zeros((problem.data.columns + 1, width))))
    solution, has_halted = run(problem, start, first_memory(problem), progress, iterates)
    if solution.status == "diverged":
        raise divergence(solution)
    return presented(problem, solution, has_halted)


def first_memory(problem: Problem) -> Memory | None:
    return None if why_no_memory(problem.method) else Memory()


def presented(problem: Problem, solution: Solution, has_halted: bool) -> Fit:
    """As `read`, with a warning if the fit fell short. One that diverged is a `Fit` too."""
    if solution.status == "diverged":
        f = problem.hypothesis(solution.params, solution.shift)
        risks, history = (math.inf, math.inf), divergence(solution).history
        meaning = f.link, f.family, f.classes, problem.inputs.n
        names = {"feature_names": f._feature_names, "solver": solution.solver, "had_offset": problem.had_offset}
        return Fit(problem.method, f, *meaning, *risks, "diverged", math.inf, False, history, **names)  # type: ignore[arg-type]
    fit = read(problem, solution)
    if message := convergence_warning(fit, solution, has_halted):
        warn(message, ConvergenceWarning)
    return fit


def run(
    problem: Problem,
    start: Floats | None,
    memory: Memory | None,
    progress: bool | None,
    iterates: list[Parametric] | None = None,
) -> tuple[Solution, bool]:
    """The engine's answer, and whether the user's callback ended the run."""
    data, recipe = problem.data, problem.method._recipe
    if start is not None and isinstance(problem.method._scores, Nonlinear):
        # The engine measures the Jacobian at the model's own start.
        data = problem.hypothesis(start)._features(problem.inputs)
    callback = (
        None if problem.method.algorithm.callback is None and iterates is None else _Callback(problem, data, iterates)
    )
    smoothing = smoothing_of(problem) if problem.srm.lam == "reml" else None
    given = problem if smoothing is None else replace(problem, srm=replace(problem.srm, lam=0.0))
    arguments = problem.outputs, given.constraints(data.columns), recipe, start, callback, progress, memory, smoothing
    with problem.naming_columns():
        solution = Solution(**_fastrisk.fit(_kernel(problem), data, *arguments))
    return solution, callback is not None and callback.has_halted


def _kernel(problem: Problem) -> CompiledLoss:
    """Where the base loss depends on the missing parameter, there is none until the engine has estimated that."""
    if (family := problem.family) and family._is_fitted_in_turn:
        return CompiledLoss.estimating(family._base, *family._with_last(1.0)._parameters)
    return problem.kernel


def read(problem: Problem, solution: Solution) -> Fit:
    """The `Fit`, with the objective as a log loss if there is a family."""
    if solution.status == "diverged":
        raise divergence(solution)
    factor, risk, family = 1.0, solution.risk, problem.family
    smoothness = smoothness_of(problem, solution) if isinstance(problem.basis, AdditiveBasis) else None
    if family and solution.scale is not None:
        problem = replace(problem, family=family._with_last(solution.scale))
    elif solution.status == "collapsed":
        risk = -math.inf
    elif family and not family._is_complete:
        # REML allows for the degrees of freedom that the fit has used.
        used = 0.0 if solution.smoothness is None else min(solution.smoothness[0].sum(), problem.inputs.n - 1)
        problem = replace(problem, family=family._estimated(solution.risk / (1 - used / problem.inputs.n)))
    if isinstance(problem.basis, AdditiveBasis):
        problem = with_lams(problem, solution)
    f = problem.with_averages(problem.hypothesis(solution.params, solution.shift))
    if problem.family and problem.family._is_complete:
        factor, risk = problem.family._terms()[0], problem.family._log_loss(risk, problem.data, f.params, f.shift)
    objectives, passes, seconds = solution.history.reshape(-1, 3).T
    if family:
        objectives = factor * objectives + (risk - factor * solution.risk)
    return Fit(
        problem.method,
        f,
        f.link,
        f.family,
        f.classes,
        problem.inputs.n,
        float(objectives[-1]),
        risk,
        PUBLIC_STATUS.get(solution.status, solution.status),
        factor * solution.gap,
        solution.certified,
        {"objective": objectives, "passes": passes, "seconds": seconds},
        solution.rank,
        feature_names=f._feature_names,
        solver=tuple(solution.solver),
        had_offset=problem.had_offset,
        _smoothness=smoothness,
        _memory=None if solution.memory is None else Memory(*solution.memory),
    )
