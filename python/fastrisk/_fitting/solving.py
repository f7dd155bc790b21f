"""Runs a posed problem in the engine, and presents the solution as a `Fit`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._bases import PolynomialBasis
from fastrisk._data.binding import moments
from fastrisk._errors import ConvergenceWarning, warn
from fastrisk._fastrisk import Data
from fastrisk._fit import Fit
from fastrisk._fitting.complaints import complaint, divergence
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.start import given_start, pilot, with_weak_prior
from fastrisk._hypotheses import Parametric
from fastrisk._solution import Constraints, Solution
from fastrisk._values import Floats
from fastrisk.algorithms import Auto, State
from fastrisk.families import StudentT
from fastrisk.losses import Perceptron, _BuiltIn


def _pilot(problem: Problem) -> Floats | None:
    loss, algorithm = problem.srm.loss, problem.method.algorithm
    if not problem.dataset.is_partitioned or algorithm != Auto(tol=algorithm.tol, callback=algorithm.callback):
        return None
    # Least squares ends in one step from anywhere. A user's loss may have several minima, so its start must stay.
    if problem.is_least_squares or isinstance(loss, Perceptron) or not isinstance(loss, _BuiltIn):
        return None
    method = replace(problem.method, strategy=problem.srm, algorithm=Auto())
    portable = replace(problem, method=method, inputs=None, dataset=None, described=None)  # type: ignore[arg-type]
    return pilot(partial(_on_sample, portable), problem.dataset, problem.data, problem.outputs, problem.link)


def _on_sample(problem: Problem, inputs: Data) -> Solution:
    data = replace(problem, inputs=inputs).data
    return _minimise(problem, data, with_weak_prior(problem.constraints(data.columns), data), None, None, False)


def run(problem: Problem, start: Any, progress: bool | None) -> tuple[Solution, bool]:
    """The engine's answer, and whether the callback ended it."""
    callback, data, halted = problem.method.algorithm.callback, problem.data, False
    factor, constant = 1.0, 0.0

    def observe(iteration: int, objective: float, passes: float, seconds: float, params: Floats) -> bool:
        nonlocal halted, factor, constant
        assert callback is not None
        if iteration == 1 and problem.family and problem.family._is_complete:
            factor, base = problem.family._terms()[0], _fastrisk.risk(problem.kernel, data, params)[0]
            constant = problem.family._log_loss(base, data, params, None) - factor * base
        f = problem.hypothesis(params)
        answer = callback(State(iteration, factor * objective + constant, passes, seconds, f.coef, f.intercept))
        halted = isinstance(answer, bool | np.bool_) and bool(answer)
        return halted

    if start is None:
        first = _pilot(problem)
    else:
        first = given_start(start, problem.hypothesis(np.zeros((data.columns + 1, problem.outputs))))
    return _minimise(problem, data, problem.constraints(data.columns), first, callback and observe, progress), halted


def _minimise(
    problem: Problem, data: Data, constraints: Constraints, first: Floats | None, observe: Any, progress: bool | None
) -> Solution:
    arguments = constraints, problem.method.algorithm._recipe(), first, observe, progress
    with problem.naming_columns():
        return Solution(**_fastrisk.fit(problem.kernel, data, problem.outputs, *arguments))


def solve(problem: Problem, start: Any, progress: bool | None) -> Fit:
    if isinstance(problem.family, StudentT) and problem.family.scale is None:
        return _solve_with_scale(problem, problem.family, start, progress)
    solution, halted = run(problem, start, progress)
    basis = problem.basis
    deficient = solution.rank is not None and solution.rank < len(solution.params) // problem.outputs - 1
    if isinstance(basis, PolynomialBasis) and basis.to_user is not None and basis.mixing is None and deficient:
        # Many polynomials fit equally well, and the least of them is least in the user's coefficients.
        return solve(replace(problem, basis=basis.isometric()), start, progress)
    return _reported(problem, solution, halted)


def _reported(problem: Problem, solution: Solution, halted: bool) -> Fit:
    fit = read(problem, solution)
    if message := complaint(fit, solution, halted):
        warn(message, ConvergenceWarning)
    return fit


def _solve_with_scale(problem: Problem, family: StudentT, start: Any, progress: bool | None) -> Fit:
    """Alternates between the coefficients and the scale, which has no closed form."""
    from scipy.optimize import minimize_scalar

    data, spread_of_y = problem.data, math.sqrt(moments(problem.inputs)[1, -1]) or 1.0
    log_scale = math.log(spread_of_y)
    for _ in range(200):
        fixed = replace(problem, family=replace(family, scale=math.exp(log_scale)))
        solution, halted = run(fixed, start, progress)
        start = fixed.hypothesis(solution.params, solution.shift)

        def risk(log_scale: float, f: Parametric = start) -> float:
            return _fastrisk.risk(replace(family, scale=math.exp(log_scale))._kernel(), data, f.params, f.shift)[0]

        previous = log_scale
        log_scale = minimize_scalar(risk, bounds=(previous - 8, previous + 8), options={"xatol": 1e-8}).x
        if math.exp(log_scale) < 1e-13 * spread_of_y:
            solution = solution._replace(status="collapsed")
        if halted or solution.status != "stationary" or risk(previous) - risk(log_scale) < 1e-13:
            break
    else:
        solution = solution._replace(status="stalled")
    return _reported(fixed, solution, halted)


def read(problem: Problem, solution: Solution) -> Fit:
    """The `Fit`, with the objective as a log loss if there is a family."""
    if solution.status == "diverged":
        raise divergence(solution)
    factor, risk = 1.0, solution.risk
    status: Any = {"stalled": "stopped", "collapsed": "no_minimizer"}.get(solution.status, solution.status)
    if problem.family and not problem.family._is_complete:
        if solution.risk <= 100 * solution.rounding:
            status, risk = "no_minimizer", -math.inf
        else:
            problem = replace(problem, family=problem.family._estimated(solution.risk))
    f = problem.with_averages(problem.hypothesis(solution.params, solution.shift))
    if problem.family and problem.family._is_complete:
        factor, risk = problem.family._terms()[0], problem.family._log_loss(risk, problem.data, f.params, f.shift)
    objectives, passes, seconds = solution.history.reshape(-1, 3).T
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
        status,
        factor * solution.gap,
        solution.certified and status != "no_minimizer",
        {"objective": objectives, "passes": passes, "seconds": seconds},
        solution.rank,
        feature_names=f._feature_names,
        solver=tuple(solution.solver),
        had_offset=problem.had_offset,
    )
