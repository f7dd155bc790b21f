"""The candidates of a selection, and their scores over the folds."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastrisk._errors import without_convergence_warnings
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._method import Method
from fastrisk._progress import steps
from fastrisk._selection.absent_classes import naming_fold, only_class
from fastrisk._selection.areas import AUC
from fastrisk._selection.learners import Call, FoldStatistics, Learner, Losses, ViewLearner, tally
from fastrisk._selection.leave_one_out import LeftOut, by_ridge, by_step, leave_one_out, refit, rows_to_leave_out
from fastrisk._selection.lockstep import together
from fastrisk._selection.solving import Lams, fit_path, read_path, solve_path, summarised, with_lam, with_statistics
from fastrisk._selection.subsets import Splits, Subset
from fastrisk._selection.wide_folds import by_kernel
from fastrisk._solution import Solution
from fastrisk._strategies import SRM, Strategy
from fastrisk._values import Floats
from fastrisk.losses import Squared
from fastrisk.penalties import Parts

MOST_EXTENSIONS = 3
EXTENSION = 1e-3
"""Each extension of an automatic grid multiplies its last lam by this."""
FLAT_ERRORS, FLAT_SHARE = 0.5, 1e-3
"""Scores are flat where a factor of ten in lam moves them by less than so many standard errors, or this share of
their size. The share counts where the folds score alike, as at the null model. An automatic grid has been stretched
already, so there it is a share of the null model's score, beside which an exact fit is flat."""


class FoldScores(NamedTuple):
    """Each candidate's risk on one fold's test rows, and its standard error over those rows, if it is known."""

    weight: float
    risks: Sequence[float]
    stderrs: Sequence[float] = ()

    @classmethod
    def of(cls, rows: Subset, pools: Sequence[Losses]) -> "FoldScores":
        risks, stderrs, _ = zip(*map(tally, pools), strict=True)
        return cls(rows.weight, risks, stderrs)


def _combined(folds: list[FoldScores]) -> tuple[Floats, Floats]:
    """Scores and standard errors: from the spread over the folds, or over the rows of the only one."""
    risks, weights = np.array([fold.risks for fold in folds]), np.array([fold.weight for fold in folds])
    shares = weights / weights.sum()
    scores = shares @ risks
    if len(folds) == 1:
        return scores, np.array(folds[0].stderrs)
    with np.errstate(invalid="ignore", over="ignore"):
        return scores, np.sqrt(shares @ (risks - scores) ** 2 / (len(risks) - 1))


class Methods:
    """A choice among methods."""

    lams: Floats | None = None

    def __init__(self, methods: Sequence[Method], call: Call) -> None:
        self.learners = [Learner.of(method, call) for method in methods]
        if not self.learners:
            raise ValueError("methods is empty")
        self.methods, self.within = tuple(methods), cast(Subset | None, None)
        self.largest = max(self.learners, key=lambda learner: learner.size)
        # All share the folds of one learner: a classifier if there is one, as it knows the classes and the trials.
        classifiers = [learner for learner in self.learners if learner.all_rows.classes is not None]
        self.first = (classifiers or self.learners)[0]
        if any(learner.loss != self.first.loss for learner in self.learners):
            raise ValueError(
                "the methods are fitted under different losses, whose values cannot be compared: pass loss="
            )

    def on(self, within: Subset | None, splits: Splits | None) -> Self:
        """The candidates of one selection on these rows, or on all. With no splits, it leaves one row out."""
        chosen = copy(self)
        chosen.within = within
        return chosen

    def extend(self, scores: Floats, stderrs: Floats) -> bool:
        """Adds candidates if the scores call for them, and says whether it did."""
        return False

    def refit(self, index: int) -> tuple[Learner, Fit]:
        learner = self.learners[index]
        return learner, learner.whole if self.within is None else cast(Fit, learner.fit(self.within))

    def leave_one_out(self, progress: bool | None) -> list[LeftOut]:
        found = []
        for index, learner in enumerate(steps(self.learners, progress)):
            rows = rows_to_leave_out(learner, self.within)
            found.append(leave_one_out(*self.refit(index), rows, False))
        return found

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        statistics = together([partial(learner.statistics, splits, 1) for learner in self.learners])

        def score_fold(fold: int) -> FoldScores:
            train, test = splits.train(fold), splits.test(fold)

            def score_one(learner: Learner, known: FoldStatistics | None) -> Losses:
                return learner.score(learner.fit(train, known.without(fold) if known else None), test)

            with naming_fold(fold):
                pairs = zip(self.learners, statistics, strict=True)
                return FoldScores.of(test, together([partial(score_one, *pair) for pair in pairs]))

        return _combined(together([partial(score_fold, fold) for fold in range(splits.count)], progress))


class Grid:
    """A choice among the values of lam. They refer to all the rows of the selection."""

    lams: Floats

    def __init__(self, method: Method, lams: Any, call: Call) -> None:
        self.method = method
        self.first = self.largest = ViewLearner(with_lam(method, 1.0), call)
        self.wanted = Lams.of(lams)

    def on(self, within: Subset | None, splits: Splits | None) -> Self:
        """As for `Methods`."""
        chosen = copy(self)
        chosen._settle(within, splits)
        return chosen

    def _settle(self, within: Subset | None, splits: Splits | None) -> None:
        if splits is None:
            rows_to_leave_out(self.first, within)  # refuses partitions before they are read
        self.within, self.problem = within, self.first.on(within)
        self.strategy, self.unit = self._scaling(within or self.first.all_rows)
        self.statistics = self.first.statistics(splits, self.wanted.count) if splits else None
        if self.statistics:
            self.problem = with_statistics(self.problem, self.statistics.without(None))
        elif splits is None:
            self.problem = summarised(self.problem, self.wanted.count)
        self.extensions = MOST_EXTENSIONS if self.wanted.given is None and self.wanted.count > 2 else 0
        self._use(self.wanted.grid(self.problem))

    def extend(self, scores: Floats, stderrs: Floats) -> bool:
        """Stretches an automatic grid whose scores still fall steeply at its end."""
        if not (
            self.extensions
            and scores.argmin() == len(scores) - 1
            and scores[-2 - len(scores) // 10] - scores[-1] > stderrs[-1]
        ):
            return False
        self.extensions -= 1
        self._use(np.geomspace(self.lams[0], EXTENSION * self.lams[-1], len(self.lams)))
        return True

    def open_side(self, best: Fit, index: int, scores: Floats, stderrs: Floats) -> str | None:
        """Which way a better lam than the winner's may lie, if it could be beyond the grid."""
        coef = best._parametric().params[:-1]
        constraints = self.problem.constraints(len(coef))
        penalised = constraints.l1 + constraints.l2 > 0
        penalised[[member for group in constraints.groups for member in group]] = True
        if len(scores) == 1 or not penalised.any():
            return None
        # No larger lam can beat a fit whose penalised coefficients are all zero, nor any smaller one a lam of zero.
        is_null, is_given = not coef[penalised].any(), self.wanted.given is not None
        if is_null and is_given and np.allclose(scores, scores[index], 1e-6, 0):
            return "smaller" if self.lams[-1] else None
        flat = np.fmax(FLAT_ERRORS * stderrs[index], FLAT_SHARE * abs(scores[index if is_given else 0]))
        if index == len(scores) - 1 and self.lams[-1]:
            is_open = _fall(self.lams[::-1], scores[::-1]) > flat or (is_given and self._is_near_null(best))
            return "smaller" if is_open else None
        return "larger" if index == 0 and not is_null and _fall(self.lams, scores) > flat else None

    def _is_near_null(self, last: Fit) -> bool:
        """Whether the grid ends before its fits leave the null model, where the scores are flat too.

        Only there do the coefficients grow so fast that lam times their penalty rises as lam falls.
        """
        with without_convergence_warnings():
            before, coef = (fit._parametric().params[:-1] for fit in (self.refit(len(self.lams) - 2)[1], last))
        constraints = self.problem.constraints(len(coef))
        penalty = Parts(constraints.l1, constraints.l2, constraints.groups)._value
        return bool(self.lams[-1] * penalty(coef) > self.lams[-2] * penalty(before))

    def _use(self, lams: Floats) -> None:
        self.lams = lams
        self.methods = tuple(with_lam(self.method, lam) for lam in self.lams.tolist())
        # The solutions on all the rows of the selection that are known, by their position in the grid.
        self.solutions: dict[int, Solution] = {}

    def _scaling(self, rows: Subset) -> tuple[Strategy, float]:
        """A strategy whose lam varies with the rows as the grid's must, and its lam on these rows."""
        strategy = self.method.strategy
        is_fixed = isinstance(strategy, SRM) and not callable(strategy.lam)
        if not is_fixed and (lam := _lam(strategy, rows)):
            return strategy, lam
        return self.first.strategy, 1.0

    def refit(self, index: int) -> tuple[Learner, Fit]:
        lams = self.lams[index : index + 1]
        if index in self.solutions:
            return self.first, read_path(self.problem, lams, [self.solutions[index]])[0]
        return self.first, fit_path(self.problem, lams)[0]

    def leave_one_out(self, progress: bool | None) -> list[LeftOut]:
        rows, found = rows_to_leave_out(self.first, self.within), {}
        learner = self.first.under(self.strategy, 1 / self.unit)
        for index, served in enumerate(by_ridge(learner, self.problem, self.lams, rows)):
            if served:
                self.solutions[index], found[index] = served
        if others := [index for index in range(len(self.lams)) if index not in found]:
            fits = fit_path(self.problem, self.lams[others])
            for index, fit in steps(zip(others, fits, strict=True), progress, len(others)):
                learner = self.first.under(self.strategy, self.lams[index].item() / self.unit)
                found[index] = by_step(learner, fit, rows)

        def score(train: Subset, test: Subset, indices: list[int]) -> list[Losses]:
            problem = summarised(self.first.on(train), len(indices))
            return self.first.score_all(self._fits(problem, self.lams[indices] * self._factor(train))[0], test)

        return refit([found[index] for index in range(len(self.lams))], rows, score, progress)

    def score(self, splits: Splits, progress: bool | None) -> tuple[Floats, Floats]:
        self.solutions, risks = by_kernel(self.first, self.problem, self.within, splits, self.lams, self._factor)

        def score_fold(fold: int) -> FoldScores:
            return (
                FoldScores(splits.test(fold).weight, risks[fold]) if fold in risks else self._score_fold(splits, fold)
            )

        return _combined(together([partial(score_fold, fold) for fold in range(splits.count)], progress))

    def _factor(self, train: Subset) -> float:
        """What the grid is multiplied by for these training rows."""
        return _lam(self.strategy, train) / self.unit

    def _fits(self, problem: Problem, lams: Floats) -> tuple[Sequence[Hypothesis], bool]:
        """The fits to some training rows, and whether their parameters alone say how they score any row."""
        if constant := only_class(problem):
            return [constant] * len(lams), False
        solutions, classes = solve_path(problem, lams), self.first.classes
        # Only a `Fit` warns, and knows how to score a level that its rows lack.
        is_plain = (
            all(solution.status == "converged" for solution in solutions)
            and problem.classes is classes
            and not problem.lacks_levels()
        )
        if is_plain:
            return [problem.hypothesis(own.params, own.shift) for own in map(Solution.whole, solutions)], True
        return read_path(problem, lams, solutions), False

    def _score_fold(self, splits: Splits, fold: int) -> FoldScores:
        learner, known, train, test = self.first, self.statistics, splits.train(fold), splits.test(fold)
        problem = with_statistics(learner.on(train), known.without(fold) if known else None)
        with naming_fold(fold):
            fits, is_plain = self._fits(summarised(problem, len(self.lams)), self.lams * self._factor(train))
            if not is_plain or splits.count == 1 or learner.loss is AUC:
                return FoldScores.of(test, learner.score_all(fits, test))
            statistics = known.tests[fold] if known and learner.loss == Squared() else None
            return FoldScores(test.weight, learner.mean_losses(cast(list[Parametric], fits), test, statistics))


def _fall(lams: Floats, scores: Floats) -> float:
    """How far the scores fall towards the first lam for each factor of ten, over the nearest tenth of the grid."""
    inner = min(1 + len(lams) // 10, len(lams) - 1)
    # The way from a lam of zero counts as one factor of ten.
    distance = abs(np.log10(lams[inner] / lams[0])) if lams[inner] else 1.0
    return float((scores[inner] - scores[0]) / distance) if distance else 0.0


def _lam(strategy: Strategy, rows: Subset) -> float:
    return cast(float, strategy.as_srm(rows.n, rows.weight).lam)
