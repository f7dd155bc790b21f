"""Least squares needs only means and covariances, so one pass serves every lam and every fold.

A few rows with the same moments stand in for the data: the mean, plus and minus each principal axis.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrisk import _fastrisk
from fastrisk._data.binding import moments
from fastrisk._fastrisk import Data, Kernel
from fastrisk._fitting.problem import Problem
from fastrisk._selection.learners import solve_path
from fastrisk._solution import Solution
from fastrisk._values import Floats
from fastrisk.algorithms import Auto

MOST_COLUMNS = 1024


@dataclass(frozen=True)
class Moments:
    sums: Floats
    """The weighted sums of the products of (x − origin, 1, y − offset − origin)."""
    origin: Floats
    """A value for each column, then one for y."""

    @staticmethod
    def origin_of(problem: Problem) -> Floats | None:
        """A point near the mean of the rows, or None if they are not worth compressing."""
        data = problem.data
        tall = 0 < data.columns <= min(MOST_COLUMNS, data.rows / 8)
        if not (problem.is_least_squares and tall and problem.method.algorithm == Auto()):
            return None
        if not problem.constraints(data.columns).intercept:
            return np.zeros(data.columns + 1)
        sample = data
        if not problem.dataset.is_partitioned and data.rows > 4096 and not data.is_sparse:
            sample = _fastrisk.subset(data, np.linspace(0, data.rows - 1, 1024).astype(np.uintp), 1024)
        try:
            origin = moments(sample)[0].copy()
        except ValueError:
            return None  # the fit meets the same cause, and knows its row
        origin[_fastrisk.dense_columns(data) : -1] = 0
        return origin if np.isfinite(origin).all() else None

    @classmethod
    def of(cls, data: Data, origin: Floats) -> Self:
        size = data.columns + 1
        params = np.append(np.zeros(data.columns), origin[-1])
        _, squares, gradient, hessian = _fastrisk.hessian(
            (Kernel("squared"), data, params, origin[:-1]), list(range(size)), None
        )
        cross = -gradient[:, None] / 2
        return cls(np.block([[hessian.reshape(size, size) / 2, cross], [cross.T, squares]]), origin)

    def __add__(self, other: Self) -> Self:
        return replace(self, sums=self.sums + other.sums)

    @property
    def weight(self) -> float:
        return float(self.sums[-2, -2])

    def _residuals(self, solutions: list[Solution]) -> Floats:
        """For each solution, the coefficients of its residual in the terms of `sums`."""
        params = np.array([solution.params for solution in solutions])
        shifts = np.array([solution.shift if solution.shift.size else 0 * self.origin[:-1] for solution in solutions])
        constant = params[:, -1] - self.origin[-1] + ((self.origin[:-1] - shifts) * params[:, :-1]).sum(axis=1)
        return np.column_stack([params[:, :-1], constant, np.full(len(params), -1.0)])

    def _rounding(self, residuals: Floats) -> Floats:
        error: Floats = 1e-15 * (abs(residuals) * np.sqrt(np.diag(self.sums) / self.weight)).sum(axis=1) ** 2
        return error

    def risks(self, solutions: list[Solution]) -> Floats | None:
        """The squared risk of each solution on these rows, or None if cancellation would spoil it."""
        residuals = self._residuals(solutions)
        risks: Floats = np.einsum("li,ij,lj->l", residuals, self.sums, residuals) / self.weight
        return risks if (self._rounding(residuals) <= 1e-10 * risks).all() else None

    def solve(self, problem: Problem, lams: Floats) -> list[Solution] | None:
        """As `solve_path`, or None if these moments have lost digits that the answer needs."""
        means = self.sums[-2] / self.weight
        kept = np.arange(len(means)) != len(means) - 2
        covariance = (self.sums / self.weight - np.outer(means, means))[np.ix_(kept, kept)]
        squares, variances = np.diag(self.sums)[kept] / self.weight, np.diag(covariance)
        constant = squares == 0
        if not np.isfinite(covariance).all() or (variances < 1e-4 * squares).any() or constant[-1]:
            return None
        spread = np.sqrt(np.where(constant, 1, variances))
        correlation = covariance / np.outer(spread, spread)
        correlation[constant, constant] = 1
        values, vectors = _fastrisk.eigen(correlation)
        constraints = problem.constraints(len(spread) - 1)
        if values[0] < 1e-9 and not (lams.all() and (constraints.l1 + constraints.l2).all()):
            return None
        axes = (
            vectors.reshape(len(values), -1)
            * np.sqrt(len(values) * values.clip(0))[:, None]
            * np.where(constant, 0, spread)
        )
        rows = means[kept] + np.vstack([axes, -axes])
        solutions = solve_path(problem, Data(len(rows), np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()), lams)
        dense = _fastrisk.dense_columns(problem.data)
        moved = [self._moved(solution, dense, values[0] >= 1e-9) for solution in solutions]
        errors = self._rounding(self._residuals(moved))
        scale = variances[-1] if constraints.intercept else squares[-1]
        if any(
            s.status != "converged" or error + s.gap > 1e-10 * min(scale, 1e3 * s.risk)
            for s, error in zip(moved, errors, strict=True)
        ):
            return None
        return [
            solution._replace(gap=solution.gap + error) for solution, error in zip(moved, errors.tolist(), strict=True)
        ]

    def _moved(self, solution: Solution, dense: int, independent: bool) -> Solution:
        """A solution of the stand-in rows, as one of the real rows."""
        params, history = solution.params.copy(), solution.history.copy()
        params[-1] += self.origin[-1]
        history[1::3] = 1.0
        shift = self.origin[:-1] + (solution.shift if solution.shift.size else 0)
        params[-1] -= shift[dense:] @ params[dense:-1]
        shift[dense:] = 0
        return solution._replace(
            params=params, shift=shift, history=history, rank=solution.rank if independent else None
        )
