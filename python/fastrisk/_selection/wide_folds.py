"""Cross-validation of a ridge on more columns than rows, where all folds share the products of the rows."""

from collections.abc import Callable

import numpy as np

from fastrisk import _fastrisk
from fastrisk._fitting.problem import Problem
from fastrisk._selection.areas import AUC
from fastrisk._selection.learners import ViewLearner
from fastrisk._selection.subsets import Listed, Splits, Subset
from fastrisk._solution import Solution
from fastrisk._values import Floats


def by_kernel(
    learner: ViewLearner,
    problem: Problem,
    within: Subset | None,
    splits: Splits,
    lams: Floats,
    factor: Callable[[Subset], float],
) -> tuple[dict[int, Solution], dict[int, list[float]]]:
    """The solutions on all the problem's rows by their place among `lams`, and the risks at each lam by their fold.

    Either has only those that the spectral route serves. `factor` multiplies the lams for some training rows.
    """
    rows, data = within or learner.all_rows, problem.data
    if not (problem.is_least_squares and isinstance(rows, Listed) and splits.count > 1 and data.rows <= data.columns):
        return {}, {}
    if learner.loss is AUC:
        return {}, {}
    constraints, has_levels = problem.constraints(data.columns), problem.schema and not problem.schema.is_numeric
    # A fold may have a basis of its own, and features of a level that it lacks have a rule of their own.
    if constraints.l1.any() or constraints.groups or learner.has_fitted_basis or (problem.basis and has_levels):
        return {}, {}
    population = rows.population
    places = np.arange(population.size)
    if within is not None:
        places[rows.part.rows] = np.arange(rows.entries)

    def weighted(subset: Subset) -> tuple[list[int], list[float]]:
        part = subset.listed("the spectral route").part
        own = np.ones(len(part.rows)) if population.weights is None else population.weights[part.rows]
        return places[part.rows].tolist(), (own if part.counts is None else part.counts).astype(float).tolist()

    pairs = ((splits.train(fold), splits.test(fold)) for fold in range(splits.count))
    folds = [(weighted(train), weighted(test), factor(train)) for train, test in pairs]
    fitting = problem.kernel, data, constraints, problem.method._recipe, lams.tolist()
    with problem.naming_columns():
        fits, risks = _fastrisk.ridge_folds(*fitting, learner.validation(None), folds) or ([], [])
    solutions = {index: Solution(**fit) for index, fit in enumerate(fits) if fit}
    return solutions, {fold: own for fold, own in enumerate(risks) if own}
