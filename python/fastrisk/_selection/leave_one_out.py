"""Leave-one-out from one fit: a Newton step for each row, and refits where that is not good enough."""

import math
from dataclasses import replace

import numpy as np

from fastrisk._fastrisk import Kernel, Pool
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._hypotheses import Hypothesis
from fastrisk._inference.curvature import Curvature, free_parameters
from fastrisk._progress import steps
from fastrisk._selection.absent_classes import naming_fold
from fastrisk._selection.learners import Learner, ViewLearner
from fastrisk._selection.rows import Indices, Part, Population
from fastrisk._strategies import MAP
from fastrisk.families import StudentT
from fastrisk.losses import Huber, SquaredHinge, _BuiltIn

FEW_ROWS = 500
"""Up to this many rows are all refitted, unless the one step is exact."""
MOST_REFITS = 20_000
MOST_PARAMETERS = 4096
"""The most free parameters for the one step, which takes a square matrix of them."""


def leave_one_out(learner: Learner, fit: Hypothesis, within: Part | None, progress: bool | None) -> tuple[Pool, str]:
    """The pooled losses, and how they were found. `fit` is the learner's fit to the rows `within`, or to all."""
    part, pool = within or learner.population.whole, Pool()
    if part.n < 2:
        raise ValueError("leave-one-out needs at least two rows")
    lone = _alone_in_their_class(learner.population, part)
    stepped = None
    if isinstance(learner, ViewLearner) and isinstance(fit, Fit):
        stepped = _step(learner, fit, part, lone, pool)
    if stepped is None:
        others, scheme = np.delete(np.arange(len(part.rows)), lone), "leave-one-out by refitting"
    else:
        others, scheme = stepped
    refits = np.concatenate([lone, others])
    if stepped and len(refits):
        scheme += f", {len(refits):,} refitted"
    if len(refits) > MOST_REFITS:
        raise ValueError(
            f"leave-one-out would need {len(refits):,} refits here, and the limit is {MOST_REFITS:,}: its shortcut "
            f"needs a smooth convex loss, a converged fit with no rival minimiser, and at most {MOST_PARAMETERS:,} "
            "parameters. Use folds=10"
        )
    # A refit never starts from `fit`. Where many hypotheses are within the tolerance, it would keep the row's trace.
    for entry in steps(refits.tolist(), progress):
        with naming_fold(int(part.rows[entry])):
            learner.score(pool, learner.fit(part.less_one(entry)), part.take(np.array([entry])))
    return pool, scheme


def _alone_in_their_class(population: Population, part: Part) -> Indices:
    """The entries without which a class is missing. No finite step leads to that fit."""
    strata = population.strata(part)
    if strata is None:
        return np.empty(0, np.intp)
    return np.flatnonzero((np.bincount(strata, part.counts) == 1)[strata])


def _step(learner: ViewLearner, fit: Fit, part: Part, skipped: Indices, pool: Pool) -> tuple[Indices, str] | None:
    """Adds the entries that one step serves to the pool, but for the `skipped`.

    Returns the others and the scheme, or None if it serves none.
    """
    f, kind, size = fit._parametric(), learner.problem.family or learner.method.strategy.loss, len(part.rows)
    if isinstance(kind, StudentT):
        return None
    population = learner.population
    is_all = part is population.whole and size == population.size and part.y is None
    problem = replace(learner.on(None if is_all else part), basis=f.basis)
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
    entries = np.delete(np.arange(size), skipped)
    if len(skipped):
        data = replace(problem, inputs=learner.view(part.take(entries), population.present(part))).data
    penalty = [at.penalty_share.tolist(), (at.penalty_gradient @ at.basis).tolist()]
    limits = [1 - 1e-6, math.inf] if exact else [0.3, math.inf if problem.link == "identity" else 2.0]
    scored = problem.kernel, data, f.params, f.shift
    arguments = at.columns, at.basis, penalty, at.weight, _lam_ratio(learner, part.n), limits
    left = np.array(pool.add_left_out(scored, learner.validation(fit), *arguments), np.intp)
    return entries[left], "exact leave-one-out" if exact else "approximate leave-one-out"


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
    spanned = Curvature.at(Kernel("squared"), problem.data, f.params, f.shift, constraints, False)
    return bool(at.basis.shape[1] >= spanned.basis.shape[1])


def _lam_ratio(learner: ViewLearner, n: int) -> float:
    """lam without a row, over lam. Infinity tells the engine of a prior, whose ratio depends on the row's weight."""
    if isinstance(learner.strategy, MAP):
        return math.inf
    lam, fewer = learner.strategy.as_srm(n).lam, learner.strategy.as_srm(n - 1).lam
    assert isinstance(lam, float) and isinstance(fewer, float)
    return fewer / lam if lam else 1.0
