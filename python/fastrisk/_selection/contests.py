"""The candidates of a selection, and their scores over the folds."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from fastrisk._fastrisk import Pool
from fastrisk._fit import Fit
from fastrisk._method import Method
from fastrisk._progress import steps
from fastrisk._selection.compression import Moments
from fastrisk._selection.folds import Indices, Splits
from fastrisk._selection.learners import Learner, ViewLearner, read_path, solve_path, with_lam
from fastrisk._selection.paths import fit_path, grid
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.losses import Squared


def _combined(risks: Floats, weights: Floats, pools: list[Pool]) -> tuple[Floats, Floats]:
    """Scores and standard errors from a row of risks for each fold."""
    shares = weights / weights.sum()
    scores = shares @ risks
    if len(risks) == 1:
        return scores, np.array([pool.result()[1] for pool in pools])
    with np.errstate(invalid="ignore", over="ignore"):
        return scores, np.sqrt(shares @ (risks - scores) ** 2 / (len(risks) - 1))


class Methods:
    """A contest among methods."""

    lams: Floats | None = None

    def __init__(self, methods: Sequence[Method], *arguments: Any) -> None:
        self.learners = [Learner.of(method, *arguments) for method in methods]
        if not self.learners:
            raise ValueError("methods is empty")
        self.first, self.methods = self.learners[0], tuple(methods)
        if any(learner.loss != self.first.loss for learner in self.learners):
            raise ValueError(
                "the methods are fitted under different losses, whose values cannot be compared: pass loss="
            )

    def prepare(self, within: Indices | None) -> None:
        """Settles the candidates for a selection on these rows."""

    def extend(self, scores: Floats, stderrs: Floats) -> bool:
        """Adds candidates if the scores call for them, and says whether it did."""
        return False

    def refit(self, index: int, within: Indices | None) -> tuple[Learner, Fit]:
        return self.learners[index], self.learners[index].fit(within)

    def whole_fits(self, within: Indices | None) -> Any:
        return (self.refit(index, within) for index in range(len(self.methods)))

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        pools, results = [Pool() for _ in self.methods], []
        for index in steps(range(splits.count), progress):
            train, test = splits.fold(index)
            results.append(
                [one.score(pool, one.fit(train), test) for one, pool in zip(self.learners, pools, strict=True)]
            )
        return _combined(np.array(results)[:, :, 0], np.array(results)[:, 0, 1], pools)


class Grid:
    """A contest among the values of lam. They refer to all the rows of the selection."""

    def __init__(self, method: Method, given: Any, *arguments: Any) -> None:
        self.method, self.given = method, given
        self.first = ViewLearner(with_lam(method, 1.0), *arguments)
        self.origin = Moments.origin_of(self.first.problem)

    def prepare(self, within: Indices | None) -> None:
        self.problem = self.first.on(within)
        self.total: Moments | None = None
        self.extensions = 3 if isinstance(self.given, numbers.Integral) and int(self.given) > 2 else 0
        self._use(grid(self.given, self.problem))

    def extend(self, scores: Floats, stderrs: Floats) -> bool:
        """Stretches an automatic grid whose scores still fall steeply at its end."""
        if not (
            self.extensions
            and scores.argmin() == len(scores) - 1
            and scores[-2 - len(scores) // 10] - scores[-1] > stderrs[-1]
        ):
            return False
        self.extensions -= 1
        self._use(np.geomspace(self.lams[0], 1e-3 * self.lams[-1], len(self.lams)))
        return True

    def open_side(self, best: Fit, index: int, scores: Floats) -> str | None:
        """Which way a better lam than the winner's may lie, if it could be beyond the grid."""
        coef = best._parametric().params[:-1]
        constraints = self.problem.constraints(len(coef))
        penalised = constraints.l1 + constraints.l2 > 0
        penalised[[member for group in constraints.groups for member in group]] = True
        if len(scores) == 1 or not penalised.any():
            return None
        # No larger lam can beat a fit whose penalised coefficients are all zero, nor any smaller one a lam of zero.
        is_null, is_given = not coef[penalised].any(), not isinstance(self.given, numbers.Integral)
        if index == len(scores) - 1 or (is_null and is_given and np.allclose(scores, scores[index], 1e-6, 0)):
            return "smaller" if self.lams[-1] else None
        return "larger" if index == 0 and not is_null else None

    def _use(self, lams: Floats) -> None:
        self.lams: Floats = lams
        self.methods = tuple(with_lam(self.method, lam) for lam in self.lams.tolist())

    def _rescaled(self, lam: Any, total: int, n: int) -> Any:
        """What lam for `total` rows is for n of them."""
        strategy = self.method.strategy
        if isinstance(strategy, SRM) and not callable(strategy.lam):
            return lam
        part, whole = strategy.as_srm(n).lam, strategy.as_srm(total).lam
        return lam * (part / whole) if whole else lam  # type: ignore[operator]

    def refit(self, index: int, within: Indices | None) -> tuple[Learner, Fit]:
        return self.first, fit_path(self.problem, self.lams[index : index + 1], self.total, False)[0]

    def whole_fits(self, within: Indices | None) -> Any:
        total = self.problem.inputs.n
        for lam, fit in zip(self.lams.tolist(), fit_path(self.problem, self.lams, None, False), strict=True):
            strategy = replace(self.first.problem.srm, lam=partial(self._rescaled, lam, total))
            yield self.first.under(Method(self.method.model, strategy, self.method.algorithm)), fit

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        learner, origin = self.first, self.origin
        parts = []
        if origin is not None and splits.is_partition and splits.count <= 50:
            parts = [Moments.of(learner.on(test).data, origin) for _, test in splits]
            self.total = reduce(add, parts)
        pools, risks, weights = [Pool() for _ in self.lams], [], []
        for index in steps(range(splits.count), progress):
            train, test = splits.fold(index)
            problem = learner.on(train)
            lams = self._rescaled(self.lams, self.problem.inputs.n, problem.inputs.n)
            moments = reduce(add, parts[:index] + parts[index + 1 :]) if parts else None
            if moments is None and origin is not None:
                moments = Moments.of(problem.data, origin)
            solutions = (moments and moments.solve(problem, lams)) or solve_path(problem, problem.data, lams)
            converged = all(solution.status == "converged" for solution in solutions)
            quick = parts[index].risks(solutions) if parts and converged and learner.loss == Squared() else None
            if quick is None:
                results = np.array(learner.score_all(pools, read_path(problem, lams, solutions), test))
            risks.append(results[:, 0] if quick is None else quick)
            weights.append(results[0, 1] if quick is None else parts[index].weight)
        return _combined(np.array(risks), np.array(weights), pools)
