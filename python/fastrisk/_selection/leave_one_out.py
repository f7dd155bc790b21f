"""Leave-one-out from one fit: a formula or a Newton step for each row, and refits where those are not good enough."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._fastrisk import CompiledLoss, Pool
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._hypotheses import Hypothesis
from fastrisk._inference.curvature import Curvature, free_parameters
from fastrisk._links import Link
from fastrisk._progress import steps
from fastrisk._selection.absent_classes import naming_fold
from fastrisk._selection.folds import MOST_REFITS
from fastrisk._selection.learners import Learner, Losses, ViewLearner
from fastrisk._selection.out_of_fold import ScoreSums
from fastrisk._selection.rows import Indices
from fastrisk._selection.subsets import Listed, Subset
from fastrisk._solution import Solution
from fastrisk._strategies import MAP
from fastrisk._values import Floats
from fastrisk.families import StudentT
from fastrisk.losses import Huber, SquaredHinge, _BuiltIn

FEW_ROWS = 500
"""Up to this many rows are all refitted, unless the one step is exact."""
MOST_PARAMETERS = 4096
"""The most free parameters for the one step, which takes a square matrix of them."""
MOST_LEVERAGE = 0.3
"""A step that is only approximate is not trusted for a row of higher leverage."""
MOST_MOVE = 2.0
"""Nor for one whose log-odds or log mean it moves by more."""
FULL_LEVERAGE = 1 - 1e-6
"""Above it, 1 − the leverage has too few digits to divide by."""
EXACT, APPROXIMATE, REFITTED = "exact leave-one-out", "approximate leave-one-out", "leave-one-out by refitting"


class LeftOut(NamedTuple):
    """One candidate's losses."""

    losses: Pool
    refits: Indices
    """The entries that one fit does not serve."""
    how: str

    @property
    def scheme(self) -> str:
        return f"{self.how}, {len(self.refits):,} refitted" if len(self.refits) and self.how != REFITTED else self.how


def rows_to_leave_out(learner: Learner, within: Subset | None) -> Listed:
    rows = (within or learner.all_rows).listed("leave-one-out")
    if rows.n < 2:
        raise ValueError("leave-one-out needs at least two rows")
    return rows


def leave_one_out(
    learner: Learner, fit: Hypothesis, rows: Listed, progress: bool | None, sums: ScoreSums | None = None
) -> LeftOut:
    """`fit` is the learner's fit to the rows. `sums` gets the scores."""
    found = None
    if isinstance(learner, ViewLearner) and learner.problem.is_least_squares and not learner.method._chooses_lam:
        found = by_ridge(learner, _on(learner, rows), np.ones(1), rows, sums)[0]

    def score(train: Subset, test: Subset, _: list[int]) -> list[Losses]:
        f = learner.fit(train)
        if sums and isinstance(test, Listed):
            sums.add(test.part, learner.decision(f, test))
        return [learner.score(f, test)]

    return refit([found[1] if found else by_step(learner, fit, rows, sums)], rows, score, progress)[0]


def refit(
    candidates: list[LeftOut],
    rows: Listed,
    score: Callable[[Subset, Subset, list[int]], list[Losses]],
    progress: bool | None,
) -> list[LeftOut]:
    """Completes each candidate's losses. `score` takes training rows, a test row, and the candidates that need them."""
    if (most := max(len(candidate.refits) for candidate in candidates)) > MOST_REFITS:
        raise ValueError(
            f"leave-one-out would need {most:,} refits here, and the limit is {MOST_REFITS:,}: its shortcut "
            f"needs a smooth convex loss, a converged fit with no rival minimiser, and at most {MOST_PARAMETERS:,} "
            "parameters. Use folds=10"
        )
    needing = defaultdict(list)
    for index, candidate in enumerate(candidates):
        for entry in candidate.refits.tolist():
            needing[entry].append(index)
    # No refit starts from a fit to all rows. Among many hypotheses within the tolerance, it would keep the row's trace.
    for entry, indices in steps(needing.items(), progress) if needing else ():
        train, test = rows.of(rows.part.less_one(entry)), rows.of(rows.part.take(np.array([entry])))
        with naming_fold(int(rows.part.rows[entry])):
            for index, pool in zip(indices, score(train, test, indices), strict=True):
                candidates[index].losses.merge(cast(Pool, pool))
    return candidates


def _on(learner: ViewLearner, rows: Listed) -> Problem:
    """The problem whose rows are the entries."""
    is_all = rows is learner.all_rows and rows.entries == rows.population.size and rows.part.y is None
    return learner.on(None if is_all else rows)


def by_ridge(
    learner: ViewLearner, problem: Problem, lams: Floats, rows: Listed, sums: ScoreSums | None = None
) -> list[tuple[Solution, LeftOut] | None]:
    """At each multiple of the problem's lam that the spectral route serves: the fit to the rows, and its losses."""
    data, standardize = problem.data, problem.srm.standardize
    # Each row has a say in the scales of the columns, which the formula keeps.
    if not problem.is_least_squares or (standardize and rows.entries <= FEW_ROWS):
        return [None] * len(lams)
    fitting = problem.kernel, data, problem.constraints(data.columns), problem.method._recipe
    scoring = learner.validation(None), _lam_ratio(learner, rows.n), MOST_LEVERAGE if standardize else 1.0
    with problem.naming_columns():
        found = _fastrisk.ridge_left_out(*fitting, lams.tolist(), *scoring, sums is not None)

    def entries(refits: ArrayLike) -> Indices:
        places = np.array(refits, np.intp)
        return places if data.rows == rows.entries else np.searchsorted(rows.part.rows, places)

    if sums and (own := found[0]):
        places, scores = own[3]
        _keep(sums, rows, entries(places), scores, entries(own[2]))
    how = APPROXIMATE if standardize else EXACT
    return [own and (Solution(**own[0]), LeftOut(own[1], entries(own[2]), how)) for own in found]


def _keep(sums: ScoreSums, rows: Listed, entries: Indices, scores: Floats, refits: Indices) -> None:
    """Adds the scores of the entries that need no refit."""
    is_served = ~np.isin(entries, refits)
    sums.add(rows.part.take(entries[is_served]), scores[is_served])


def by_step(learner: Learner, fit: Hypothesis, rows: Listed, sums: ScoreSums | None = None) -> LeftOut:
    """The losses of the entries that one Newton step from the fit serves, which may be none."""
    lone, stepped = _alone_in_their_class(rows), None
    entries = np.delete(np.arange(rows.entries), lone)
    if isinstance(learner, ViewLearner) and isinstance(fit, Fit):
        stepped = _step(learner, fit, rows, entries, sums)
    found = stepped or LeftOut(Pool(), entries, REFITTED)
    return found._replace(refits=np.concatenate([lone, found.refits]))


def _alone_in_their_class(rows: Listed) -> Indices:
    """The entries without which a class is missing. No finite step leads to that fit."""
    strata = rows.population.strata(rows.part)
    if strata is None:
        return np.empty(0, np.intp)
    return np.flatnonzero((np.bincount(strata, rows.part.counts) == 1)[strata])


def _step(learner: ViewLearner, fit: Fit, rows: Listed, entries: Indices, sums: ScoreSums | None) -> LeftOut | None:
    """For these of the entries, or None if the step serves none."""
    f, kind, size = fit._parametric(), learner.problem.family or learner.method.strategy.loss, rows.entries
    if learner.method._chooses_lam or isinstance(kind, StudentT):
        return None
    problem = replace(_on(learner, rows), basis=f.basis)
    if problem.family and problem.family._is_fitted_in_turn:
        problem = replace(problem, family=f.family)
    data = problem.data
    constraints, shape = problem.constraints(data.columns), problem.kernel.shape
    free = free_parameters(f.params, constraints)
    bounded = np.isfinite([constraints.lower, constraints.upper]).any()
    plain = not (constraints.l1.any() or constraints.groups or constraints.standardize or bounded)
    exact = shape == "quadratic" and plain and getattr(kind, "_is_complete", True)
    if (
        fit.status != "converged"
        or shape not in ("quadratic", "smooth")
        or not 0 < free.sum() <= min(MOST_PARAMETERS, max(size, 256))
    ):
        return None
    if size <= FEW_ROWS and not exact:
        return None
    at = Curvature.at(
        problem.kernel, data, f.params, f.shift, constraints, fit.rank == data.columns or bool(constraints.l2.all())
    )
    if not _has_unique_scores(problem, fit, at):
        return None
    if len(entries) < size:
        outputs = rows.present if problem.outputs < learner.problem.outputs else None
        data = replace(problem, inputs=rows.of(rows.part.take(entries)).restrict(learner.problem, outputs).inputs).data
    penalty = [at.penalty_share.tolist(), (at.penalty_gradient @ at.basis).tolist()]
    most_move = math.inf if exact or problem.link == Link.IDENTITY else MOST_MOVE
    limits, pool = [FULL_LEVERAGE if exact else MOST_LEVERAGE, most_move], Pool()
    scored = problem.kernel, data, f.params, f.shift
    arguments = at.columns, at.basis, penalty, at.weight, _lam_ratio(learner, rows.n), limits
    left, scores = pool.add_left_out(scored, learner.validation(fit), *arguments)
    refits = entries[np.array(left, np.intp)]
    if sums:
        _keep(sums, rows, entries, scores if problem.outputs == 1 else scores.reshape(len(entries), -1), refits)
    return LeftOut(pool, refits, EXACT if exact else APPROXIMATE)


def _has_unique_scores(problem: Problem, fit: Fit, at: Curvature) -> bool:
    """Whether all minimisers give the rows the same scores. Otherwise each row had a say in which one `fit` is.

    A strictly convex loss ensures it. One with straight pieces needs curvature along all that the columns span, and
    a positive minimum: it is flat around a fit of no loss.
    """
    loss = problem.srm.loss
    if isinstance(loss, _BuiltIn) and not isinstance(loss, Huber | SquaredHinge):
        return True
    constraints = problem.constraints(problem.data.columns)
    if constraints.l2.all():
        return not at.is_singular
    if 0 <= fit.objective <= 2 * fit.gap:
        return False
    if not at.is_singular:
        return True
    f = fit._parametric()
    spanned = Curvature.at(CompiledLoss("squared"), problem.data, f.params, f.shift, constraints, False)
    return bool(at.basis.shape[1] >= spanned.basis.shape[1])


def _lam_ratio(learner: ViewLearner, n: int) -> float:
    """lam without a row, over lam. Infinity tells the engine of a prior, whose ratio depends on the row's weight."""
    if isinstance(learner.strategy, MAP):
        return math.inf
    lam, fewer = learner.strategy.as_srm(n).lam, learner.strategy.as_srm(n - 1).lam
    assert isinstance(lam, float) and isinstance(fewer, float)
    return fewer / lam if lam else 1.0
