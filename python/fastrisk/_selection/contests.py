"""The candidates of a selection, and their scores over the folds."""

import numbers
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, cast

import numpy as np

from fastrisk._fastrisk import Pool
from fastrisk._fit import Fit
from fastrisk._method import Method
from fastrisk._progress import steps
from fastrisk._selection.absent_classes import naming_fold, only_class
from fastrisk._selection.compression import Moments
from fastrisk._selection.dealing import Splits
from fastrisk._selection.learners import Learner, ViewLearner, read_path, solve_path, with_lam
from fastrisk._selection.paths import fit_path, grid
from fastrisk._selection.rows import Part
from fastrisk._strategies import SRM, Strategy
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
        self.methods = tuple(methods)
        # All share the folds of one learner: a classifier if there is one, as it knows the classes and the trials.
        classifiers = (learner for learner in self.learners if learner.population.classes is not None)
        self.first = next(classifiers, self.learners[0])
        if any(learner.loss != self.first.loss for learner in self.learners):
            raise ValueError(
                "the methods are fitted under different losses, whose values cannot be compared: pass loss="
            )

    def prepare(self, within: Part | None) -> None:
        """Settles the candidates for a selection on these rows."""

    def extend(self, scores: Floats, stderrs: Floats) -> bool:
        """Adds candidates if the scores call for them, and says whether it did."""
        return False

    def refit(self, index: int, within: Part | None) -> tuple[Learner, Fit]:
        learner = self.learners[index]
        return learner, learner.whole if within is None else cast(Fit, learner.fit(within))

    def whole_fits(self, within: Part | None) -> Any:
        return (self.refit(index, within) for index in range(len(self.methods)))

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        pools, results = [Pool() for _ in self.methods], []
        for index in steps(range(splits.count), progress):
            train, test = splits.train(index), splits.test(index)
            with naming_fold(index):
                pairs = zip(self.learners, pools, strict=True)
                results.append([learner.score(pool, learner.fit(train), test) for learner, pool in pairs])
        return _combined(np.array(results)[:, :, 0], np.array(results)[:, 0, 1], pools)


class Grid:
    """A contest among the values of lam. They refer to all the rows of the selection."""

    def __init__(self, method: Method, given: Any, *arguments: Any) -> None:
        self.method, self.given = method, given
        self.first = ViewLearner(with_lam(method, 1.0), *arguments)
        # Folds can add up their moments only if they share a basis.
        self.origin = None if self.first.has_fitted_basis else Moments.origin_of(self.first.problem)

    def prepare(self, within: Part | None) -> None:
        self.problem = self.first.on(within)
        self.strategy, self.unit = self._scaling(within or self.first.population.whole)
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

    def _scaling(self, part: Part) -> tuple[Strategy, float]:
        """A strategy whose lam varies with the rows as the grid's must, and its lam on this part."""
        strategy = self.method.strategy
        is_fixed = isinstance(strategy, SRM) and not callable(strategy.lam)
        if not is_fixed and (lam := self._lam(strategy, part)):
            return strategy, lam
        return self.first.strategy, 1.0

    def _lam(self, strategy: Strategy, part: Part) -> float:
        return cast(float, strategy.as_srm(part.n, self.first.population.weight(part)).lam)

    def refit(self, index: int, within: Part | None) -> tuple[Learner, Fit]:
        return self.first, fit_path(self.problem, self.lams[index : index + 1], self.total, False)[0]

    def whole_fits(self, within: Part | None) -> Any:
        for lam, fit in zip(self.lams.tolist(), fit_path(self.problem, self.lams, None, False), strict=True):
            yield self.first.under(self.strategy, lam / self.unit), fit

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        parts = []
        if self.origin is not None and splits.is_partition and splits.count <= 50:
            parts = [Moments.of(self.first.on(splits.test(fold)).data, self.origin) for fold in range(splits.count)]
            self.total = reduce(add, parts)
        pools, results = [Pool() for _ in self.lams], []
        for fold in steps(range(splits.count), progress):
            with naming_fold(fold):
                results.append(self._score_fold(splits, fold, parts, pools))
        return _combined(np.array(results)[:, :, 0], np.array(results)[:, 0, 1], pools)

    def _score_fold(
        self, splits: Splits, fold: int, parts: list[Moments], pools: list[Pool]
    ) -> list[tuple[float, float]]:
        """Each lam's risk on the test rows, and their weight. `parts` has the moments of each test fold, or none."""
        learner, train = self.first, splits.train(fold)
        problem = learner.on(train)
        if constant := only_class(problem):
            return learner.score_all(pools, [constant] * len(pools), splits.test(fold))
        lams = self.lams * (self._lam(self.strategy, train) / self.unit)
        moments = reduce(add, parts[:fold] + parts[fold + 1 :]) if parts else None
        if moments is None and (origin := Moments.origin_of(problem)) is not None:
            moments = Moments.of(problem.data, origin)
        solutions = (moments and moments.solve(problem, lams)) or solve_path(problem, problem.data, lams)
        converged = all(solution.status == "converged" for solution in solutions)
        # Only a `Fit` knows how to score a level that its rows lack.
        if parts and converged and learner.loss == Squared() and not problem.lacks_levels():
            risks = parts[fold].risks(solutions)
            if risks is not None:
                return [(risk, parts[fold].weight) for risk in risks.tolist()]
        return learner.score_all(pools, read_path(problem, lams, solutions), splits.test(fold))
