"""Chooses lam, or one of several methods, by cross-validation."""

import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._fastrisk import Pool
from fastrisk._fit import Fit
from fastrisk._method import Method
from fastrisk._progress import steps
from fastrisk._risk import Weights
from fastrisk._selection.compression import Moments
from fastrisk._selection.folds import Indices, Splits, is_leave_one_out, split
from fastrisk._selection.learners import Learner, ViewLearner, read_path, solve_path, with_lam
from fastrisk._selection.paths import fit_path, grid
from fastrisk._selection.validation import CrossValidated, left_out, over_splits
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.losses import Loss, Squared


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The winner of a cross-validation, and the scores that chose it.

    The winner's score is optimistic, because it was picked for being low. `risk` is the honest figure.

    Attributes:
        best: The winner, refitted on all rows.
        index: Its position among the candidates.
        lam: Its lam. None if methods were compared.
        lams: The grid, descending. None if methods were compared.
        methods: The candidates.
        scores: The mean validation risk of each candidate.
        stderrs: The standard error of each score, from its spread over the folds, or over the rows if there is one.
        at_edge: Whether the winner is the first or the last candidate, so that a better one may lie beyond.
        risk: The risk of the whole selection, by nested cross-validation. None unless `nested` was given.
    """

    best: Fit
    index: int
    lam: float | None
    lams: Floats | None
    methods: tuple[Method, ...]
    scores: Floats
    stderrs: Floats
    rule: str
    scheme: str
    loss: Loss
    at_edge: bool
    risk: CrossValidated | None = None

    def plot(self, ax: Any = None) -> Any:
        """Draws the scores with their standard errors, and returns the matplotlib axes."""
        from fastrisk._selection.plots import plot_selection

        return plot_selection(self, ax)

    def __repr__(self) -> str:
        winner = repr(self.methods[self.index]) if self.lam is None else f"lam={self.lam:.4g}"
        edge = ", at the edge of the grid" if self.at_edge else ""
        risk = f"; nested risk {self.risk!r}" if self.risk else ""
        return (
            f"<Selection: {winner}{edge}, of {len(self.scores)} candidates by {self.scheme}, rule {self.rule!r}{risk}>"
        )


def _combined(risks: Floats, weights: Floats, pools: list[Pool]) -> tuple[Floats, Floats]:
    """Scores and standard errors from a row of risks for each fold."""
    shares = weights / weights.sum()
    scores = shares @ risks
    if len(risks) == 1:
        return scores, np.array([pool.result()[1] for pool in pools])
    with np.errstate(invalid="ignore"):
        return scores, np.sqrt(shares @ (risks - scores) ** 2 / (len(risks) - 1))


class _Methods:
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


class _Grid:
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


def _scores(
    contest: _Methods | _Grid, within: Indices | None, folds: Any, seed: int, progress: bool | None
) -> tuple[Floats, Floats, str]:
    if is_leave_one_out(folds):
        fits = steps(contest.whole_fits(within), progress, len(contest.methods))
        results = [left_out(learner, fit, within, False) for learner, fit in fits]
        scores, stderrs = np.array([(result.value, result.stderr) for result in results]).T
        scheme = results[int(scores.argmin())].scheme
    else:
        splits = split(folds, contest.first.population, seed, within)
        (scores, stderrs), scheme = contest.score(splits, progress), splits.scheme
    return scores, stderrs, scheme


def _choose(
    contest: _Methods | _Grid, within: Indices | None, folds: Any, rule: str, seed: int, progress: bool | None
) -> tuple[Learner, Selection]:
    contest.prepare(within)
    while True:
        scores, stderrs, scheme = _scores(contest, within, folds, seed, progress)
        if not contest.extend(scores, stderrs):
            break
    index = int(np.nanargmin(scores))
    if rule == "1se":
        index = int(np.argmax(scores <= scores[index] + np.nan_to_num(stderrs[index])))
    (learner, best), lams = contest.refit(index, within), contest.lams
    lam, at_edge = None if lams is None else float(lams[index]), len(scores) > 1 and index in (0, len(scores) - 1)
    return learner, Selection(
        best, index, lam, lams, contest.methods, scores, stderrs, rule, scheme, learner.loss, at_edge
    )


def select(
    method: Method | Sequence[Method],
    X: Any,
    y: ArrayLike | None = None,
    lams: int | ArrayLike = 100,
    folds: Any = 5,
    rule: Literal["min", "1se"] = "min",
    *,
    loss: Loss | str | None = None,
    seed: int = 0,
    nested: Any = None,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    progress: bool | None = None,
) -> Selection:
    """Chooses lam for one method, or chooses among several, and refits the winner on all rows.

    Args:
        method: A method with `SRM` or `MAP`, or a list of any methods, simplest first.
        X: The inputs, in memory.
        y: The targets.
        lams: As in `path`. Ignored for a list of methods.
        folds: As in `cross_validate`. All candidates share them.
        rule: `"min"` takes the lowest score. `"1se"` takes the first candidate within one standard error of it.
        loss: The validation loss. The default is the method's own.
        seed: The seed of the shuffle.
        nested: Outer folds, given like `folds`. The selection is repeated within each, to estimate `risk`.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.
    """
    if rule not in ("min", "1se"):
        raise ValueError(f"rule must be 'min' or '1se', not {rule!r}")
    nested = None if nested is False else nested
    if nested is not None and (
        isinstance(nested, str) or not (isinstance(folds, numbers.Number | str) or hasattr(folds, "split"))
    ):
        raise ValueError(
            "with nested, folds must be a count, a fraction, 'loo' or a splitter, and nested cannot be 'loo'"
        )
    arguments = X, y, sample_weight, offset, loss
    contest = _Grid(method, lams, *arguments) if isinstance(method, Method) else _Methods(list(method), *arguments)
    with contest.first.locating_errors():
        selection = _choose(contest, None, folds, rule, seed, progress)[1]
        if nested is not None:

            def train(rows: Indices) -> tuple[Learner, Fit]:
                learner, inner = _choose(contest, rows, folds, rule, seed, False)
                return learner, inner.best

            outer = split(5 if nested is True else nested, contest.first.population, seed + 1)
            selection = replace(selection, risk=over_splits(contest.first, outer, train, progress))
    # No larger lam can beat a fit whose coefficients are all zero, nor any smaller one a lam of zero.
    if selection.at_edge and selection.lam and selection.best._parametric().params[:-1].any():
        side = "smaller" if selection.index else "larger"
        warnings.warn(
            f"the best lam, {selection.lam:.3g}, is at the edge of the grid: a {side} one may be better", stacklevel=2
        )
    return selection
