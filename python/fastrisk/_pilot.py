"""A start for data in partitions, from fits to a few of its rows. It saves rounds, and changes no answer."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastrisk import _fastrisk
from fastrisk._partitions import Part, Reading
from fastrisk._risk import moments
from fastrisk._solution import Solution
from fastrisk._values import Floats
from fastrisk.algorithms import Auto
from fastrisk.families import Gaussian
from fastrisk.losses import Perceptron, Squared, _BuiltIn

if TYPE_CHECKING:
    from fastrisk._problem import Problem

PRIOR_SD = 4.0
"""Of an indicator's effect on the score."""


def _solve(problem: "Problem") -> Solution:
    """With a weak prior on each indicator, since in a sample a rare one often has no finite coefficient."""
    data = problem.data
    mean, variance, low, high = moments(data)[:, :-1]
    given = problem.constraints(data.columns)
    two_valued = (variance > 0) & (variance > 0.999 * (mean - low) * (high - mean))
    prior = np.where(two_valued, (high - low) ** 2, 0) / (data.n * PRIOR_SD**2)
    constraints = given._replace(l2=given.l2 + prior / np.where(two_valued & given.standardize, variance, 1))
    arguments = problem.outputs, constraints, Auto()._recipe(), None, None, False
    return Solution(**_fastrisk.fit(problem.kernel, data, *arguments))


def _fit(problem: "Problem", reading: Reading, part: Part) -> tuple[Floats, Floats] | None:
    """The parameters in the engine's order, and a point among the rows."""
    try:
        if not part.X.shape[0] or not (inputs := reading.data(part, problem.outputs)).n:
            return None
        solution = _solve(replace(problem, inputs=inputs))
    except (TypeError, ValueError):
        return None  # the first pass meets the same cause, and knows its row
    params = solution.params.reshape(-1, problem.outputs)
    centre = solution.shift if solution.shift.size else np.zeros(len(params) - 1)
    params[-1] -= centre @ params[:-1]
    return (params, np.append(centre, 1)) if solution.status == "converged" else None


def pilot(problem: "Problem") -> Floats | None:
    rows, loss, algorithm = problem.partitions, problem.srm.loss, problem.method.algorithm
    if rows is None or algorithm != Auto(tol=algorithm.tol, callback=algorithm.callback):
        return None
    # Least squares ends in one step from anywhere. A user's loss may have several minima, so its start must stay.
    if isinstance(loss, Squared | Perceptron) or isinstance(problem.family, Gaussian) or not isinstance(loss, _BuiltIn):
        return None
    method = replace(problem.method, strategy=problem.srm, algorithm=Auto())
    portable = replace(problem, method=method, inputs=None, partitions=None)  # type: ignore[arg-type]
    least_rows = 30 * (problem.data.columns + 1) * problem.outputs
    if problem.data.rows < 2 * least_rows:
        return None
    found = rows.store.samples(partial(_fit, portable, rows.reading), rows.columns, least_rows)
    if not found or any(fit is None for fit in found):
        return None
    mean: Floats = np.mean([params for params, _ in found], axis=0)
    # Partitions that cover different ranges of a column can give a mean that is far off on all of them.
    agree = problem.link == "identity" or all(abs(centre @ (params - mean)).max() < 1 for params, centre in found)
    return mean if agree else None
