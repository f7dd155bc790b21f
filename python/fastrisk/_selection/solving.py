"""Has the engine fit a problem at many values of lam, and presents the solutions."""

import numbers
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._bases import Basis
from fastrisk._errors import ConvergenceWarning, warn
from fastrisk._fastrisk import Data, Statistics
from fastrisk._fit import Fit
from fastrisk._fitting.convergence import convergence_warning
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import read
from fastrisk._method import Method
from fastrisk._selection.lockstep import in_chains, together
from fastrisk._solution import Solution, scattered, scattered_shift
from fastrisk._specification import Specification
from fastrisk._strategies import SRM
from fastrisk._values import Floats, whole
from fastrisk.algorithms import Auto

MOST_LAMS = 100_000


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise TypeError(f"method must be a Method(model, strategy), not {method!r}")
    return method


def with_lam(method: Specification, lam: float) -> Method:
    """The method with this strength of its penalty, or of its prior's."""
    if method._chooses_lam:
        raise ValueError(
            "lam='reml' chooses its own lams, so there is none to vary: "
            "use fit or cross_validate, or leave out lam to try one lam for all splines"
        )
    srm = method.strategy if isinstance(method.strategy, SRM) else method.strategy.as_srm(1)
    if srm is not method.strategy and srm.lam == 0:
        raise ValueError(f"{method.strategy!r} has no lam to vary: use SRM(loss, penalty) or MAP(prior)")
    return Method(method.model, SRM(srm.loss, srm.penalty, lam, srm.standardize), method.algorithm)


@dataclass(frozen=True)
class Lams:
    """The `lams` argument, checked."""

    count: int
    given: Floats | None
    """In descending order. None for an automatic grid."""

    @classmethod
    def of(cls, lams: Any) -> "Lams":
        if isinstance(lams, numbers.Integral):
            if (count := whole("lams", lams, 1)) > MOST_LAMS:
                raise ValueError(f"lams asks for {count:,} values, and the limit is {MOST_LAMS:,}")
            return cls(count, None)
        values = np.asarray(lams)
        if values.ndim != 1 or values.dtype.kind not in "iuf" or not values.size:
            raise ValueError(f"lams must be a count or a non-empty list of numbers, not {lams!r}")
        if not (valid := np.isfinite(values) & (values >= 0)).all():
            place = valid.argmin()
            raise ValueError(f"lams has {values[place]} at position {place}: each must be finite and not negative")
        return cls(len(values), -np.sort(-values.astype(float)))

    def grid(self, problem: Problem) -> Floats:
        """The given values, or values from the null fit down. The problem's lam is 1."""
        if self.given is not None:
            return self.given
        data = problem.data
        with problem.naming_columns():
            top, bottom = _fastrisk.lam_range(problem.kernel, data, problem.outputs, problem.constraints(data.columns))
        return np.geomspace(top, bottom, self.count)


@dataclass(eq=False)
class Summarised(Problem):
    """Least squares with its sufficient statistics, which spare the engine most passes over the rows."""

    summary: tuple[Data, Basis | None, Data] | None = None
    """The inputs and the basis that the statistics belong to, and the features with them."""

    @property
    def data(self) -> Data:
        if self.summary and self.summary[0] is self.inputs and self.summary[1] is self.basis:
            return self.summary[2]
        return super().data


def statistics_pay(problem: Problem, folds: int, lams: int) -> bool:
    """Whether to measure the statistics of so many sets of the problem's rows, for a path of `lams` fits each."""
    is_free_to = problem.is_least_squares and isinstance(problem.method.algorithm, Auto)
    return is_free_to and folds * lams > 1 and Statistics.pay(problem.data, folds, lams)


def with_statistics(problem: Problem, statistics: Statistics | None) -> Problem:
    if statistics is None:
        return problem
    own = {field.name: getattr(problem, field.name) for field in fields(Problem)}
    return Summarised(**own, summary=(problem.inputs, problem.basis, statistics.beside(problem.data)))


def summarised(problem: Problem, lams: int) -> Problem:
    """The problem with the statistics of its rows, if they pay for a path of so many fits."""
    if isinstance(problem, Summarised) or not statistics_pay(problem, 1, lams):
        return problem
    return with_statistics(problem, Statistics.measure(problem.data))


def solve_path(problem: Problem, lams: Floats, progress: bool | None = False) -> list[Solution]:
    """The engine's answers at these multiples of the problem's lam."""
    data, recipe = problem.data, problem.method._recipe
    arguments = problem.kernel, data, problem.outputs, problem.constraints(data.columns), recipe

    def solve(chain: list[float]) -> list[Solution]:
        is_alone = len(chain) == len(lams)
        with problem.naming_columns():
            return [Solution(**found) for found in _fastrisk.path(*arguments, chain, is_alone and progress)]

    return solve(lams.tolist()) if isinstance(problem, Summarised) else in_chains(solve, lams.tolist(), progress)


@dataclass(frozen=True)
class StoredFit:
    """A fit whose hypothesis, if there is a `support`, has only those features. See `Solution.support`."""

    fit: Fit
    support: NDArray[np.uintp] | None

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> "StoredFit":
        # A family scores the rows with the hypothesis, and levels add to its coefficients.
        if problem.family or (problem.schema and not problem.schema.is_numeric):
            solution = solution.whole()
        return cls(read(problem, solution), solution.support)

    def whole(self) -> Fit:
        if self.support is None:
            return self.fit
        f = self.fit._parametric()
        shift = None if f.shift is None else scattered_shift(f.shift, self.support)
        return replace(self.fit, hypothesis=replace(f, params=scattered(f.params, self.support), shift=shift))


def store_path(problem: Problem, lams: Floats, solutions: list[Solution]) -> list[StoredFit]:
    """The fits of a problem whose lam is 1, with one warning for all that fell short."""
    at_lams = (replace(problem, method=with_lam(problem.method, lam)) for lam in lams.tolist())
    jobs = [partial(StoredFit.of, own, solution) for own, solution in zip(at_lams, solutions, strict=True)]
    # The first may measure the shares of the levels, which the others then know.
    fits = [jobs[0](), *together(jobs[1:])]
    found = zip(lams.tolist(), (stored.fit for stored in fits), solutions, strict=True)
    messages = [
        f"at lam={lam:.3g}, {text}" for lam, fit, own in found if (text := convergence_warning(fit, own, False))
    ]
    if messages:
        more = f" ({len(messages) - 1} more fits on the path fell short too)" if messages[1:] else ""
        warn(messages[0] + more, ConvergenceWarning)
    return fits


def read_path(problem: Problem, lams: Floats, solutions: list[Solution]) -> list[Fit]:
    return [stored.whole() for stored in store_path(problem, lams, solutions)]


def fit_path(problem: Problem, lams: Floats, progress: bool | None = False) -> list[Fit]:
    return read_path(problem, lams, solve_path(problem, lams, progress))
