"""Leave-one-out from one fit: a Newton step for each row, and refits where that is not good enough."""

import math
from dataclasses import replace

import numpy as np

from fastrisk._fastrisk import Pool
from fastrisk._fit import Fit
from fastrisk._inference.curvature import MOST_PARAMETERS, Curvature, free_parameters
from fastrisk._progress import steps
from fastrisk._selection.folds import Indices
from fastrisk._selection.learners import Learner, ViewLearner
from fastrisk.algorithms import Auto
from fastrisk.families import StudentT

FEW_ROWS = 500
"""Up to this many rows are all refitted, unless the one step is exact."""
MOST_REFITS = 20_000


def leave_one_out(learner: Learner, fit: Fit, within: Indices | None, progress: bool | None) -> tuple[Pool, str]:
    """The pooled losses, and how they were found. `fit` is the learner's fit to the rows `within`, or to all."""
    population, pool = learner.population, Pool()
    rows = population.used(within)
    if population.n(rows) < 2:
        raise ValueError("leave-one-out needs at least two rows")
    if population.codes is not None:
        sizes = np.bincount(population.codes[rows], population.weights[rows] if population.counts else None)  # type: ignore[index]
        if sizes.min() < 2:
            lone = rows[population.codes[rows] == sizes.argmin()]
            population.require_classes(np.setdiff1d(rows, lone), int(lone[0]))
    refits, scheme = rows, "leave-one-out by refitting"
    if isinstance(learner, ViewLearner) and (stepped := _step(learner, fit, within, pool, len(rows))):
        refits, scheme = stepped
        scheme += f", {len(refits):,} refitted" if len(refits) else ""
    if len(refits) > MOST_REFITS:
        raise ValueError(
            f"leave-one-out would need {len(refits):,} refits here, and the limit is {MOST_REFITS:,}: its shortcut "
            f"needs a smooth convex loss, a converged fit and at most {MOST_PARAMETERS:,} parameters. Use folds=10"
        )
    # Given steps and budgets describe a run from zero.
    start = fit if fit.status == "converged" and learner.method.algorithm == Auto() else None
    for row in steps(refits.tolist(), progress):
        shared = population.counts and population.n(np.array([row])) > 1
        refit = learner.fit(rows, None, row) if shared else learner.fit(rows[rows != row], start)
        learner.score(pool, refit, np.array([row]))
    return pool, scheme


def _step(learner: ViewLearner, fit: Fit, within: Indices | None, pool: Pool, size: int) -> tuple[Indices, str] | None:
    """Adds the rows that one step serves to the pool. Returns the others and the scheme, or None if it serves none."""
    f, kind = fit._parametric(), learner.problem.family or learner.method.strategy.loss
    if isinstance(kind, StudentT):
        return None
    problem = replace(learner.on(within), basis=f.basis)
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
    lam, fewer = problem.srm.lam, learner.method.strategy.as_srm(fit.n - 1).lam
    assert isinstance(lam, float) and isinstance(fewer, float)
    penalty = [at.penalty_share.tolist(), (at.penalty_gradient @ at.basis).tolist()]
    limits = [1 - 1e-6, math.inf] if exact else [0.3, math.inf if problem.link == "identity" else 2.0]
    scored = problem.kernel, data, f.params, f.shift
    arguments = at.columns, at.basis, penalty, at.weight, fewer / lam if lam else 1.0, limits
    left = np.array(pool.add_left_out(scored, learner.validation(fit), *arguments), np.intp)
    return left if within is None else within[left], "exact leave-one-out" if exact else "approximate leave-one-out"
