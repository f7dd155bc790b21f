"""Many fits to one data set, which share their passes over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import Counts
from fastrisk._data.dataset import Dataset
from fastrisk._data.partitions import Partitioned
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import first_memory, presented, run
from fastrisk._method import Method
from fastrisk._models import Additive, Finite
from fastrisk._selection.lockstep import together, with_width
from fastrisk._selection.partitioned import shared, width_for
from fastrisk._solution import Solution
from fastrisk._specification import Specification
from fastrisk._strategies import SRM
from fastrisk.algorithms import GD, SGD, Adam


def _cohort(method: Method, rows: Dataset) -> object | None:
    """It is equal for methods that can run side by side, and None for one that runs by itself."""
    algorithm, strategy, family = method.algorithm, method.strategy, getattr(method.model, "family", None)
    if not isinstance(algorithm, GD | SGD | Adam) or algorithm.step is None or method._beta:
        return None
    has_own_needs = algorithm.callback or getattr(algorithm, "every", None) or getattr(strategy, "standardize", False)
    if has_own_needs or method._chooses_lam or (family and family._is_fitted_in_turn):
        return None
    # The penalty decides which levels of a frame have an indicator, and the features of an additive model.
    coding = (strategy.penalty, strategy.lam == 0) if isinstance(strategy, SRM) else type(strategy)
    return method.model, strategy.loss, (rows.has_names or isinstance(method._scores, Additive)) and coding


def _side_by_side(methods: list[Method], rows: Dataset, progress: bool | None) -> list[Fit]:
    # Mini-batches need the rows in a layout from which they can pick.
    posed = Problem.pose(Specification(methods[0].model, methods[0].strategy, SGD(step=1.0)), rows)
    data, n, weight = posed.data, posed.inputs.n, posed.inputs.weight
    problems = [replace(posed, method=method, srm=method.strategy.as_srm(n, weight)) for method in methods]
    fits = [
        (problem.constraints(data.columns), problem.method._recipe, first_memory(problem) is not None)
        for problem in problems
    ]
    with posed.naming_columns():
        found = _fastrisk.fit_together(posed.kernel, data, posed.outputs, fits, progress)
    return [presented(problem, Solution(**fields), False) for problem, fields in zip(problems, found, strict=True)]


def _alone(method: Method, rows: Dataset) -> Fit:
    if isinstance(method._scores, Finite) or method._beta:
        return method.fit(rows)
    problem = Problem.pose(method, rows)
    return presented(problem, *run(problem, None, first_memory(problem), False))


def fit_all(
    methods: Sequence[Method],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | Counts | None = None,
    offset: ArrayLike | None = None,
    progress: bool | None = None,
) -> list[Fit]:
    """Fits many methods to the same rows, as for tuning steps and penalties.

    GD, SGD and Adam with given steps run side by side, so that each row serves them all. On Parquet and Dask the
    other fits share their reads too.

    Args:
        methods: A list of `Method`.
        X: The inputs, as for `Method.fit`.
        y: The targets.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.

    Returns:
        A `Fit` for each, equal to that of `method.fit` up to rounding. A run that diverges raises no error: its fit
        has the status `"diverged"`, and its last iterate.

    Examples:
        >>> sweep = fr.grid(fr.algorithms.GD, step=[0.5, 5.0], max_iter=50)
        >>> methods = [fr.Method(fr.Linear(), fr.ERM("squared"), algorithm) for algorithm in sweep]
        >>> [fit.status for fit in fr.fit_all(methods, [-1, 0, 1], [-1, 1, 4])]
        ['converged', 'diverged']
    """
    given: Any = list(methods) if hasattr(methods, "__iter__") and not isinstance(methods, dict) else None
    if given is None or not all(isinstance(method, Method) for method in given):
        raise TypeError(f"methods must be a list of Method, not {methods!r}")
    rows = as_dataset(X, y, sample_weight, offset)
    cohorts: dict[object, list[int]] = {}
    for place, method in enumerate(given):
        cohorts.setdefault(_cohort(method, rows), []).append(place)
    others, read_once = cohorts.pop(None, []), shared(rows)
    with with_width(width_for(rows, rows.store.header.shape[-1] if isinstance(rows, Partitioned) else 1)):
        jobs = [partial(_alone, given[place], read_once) for place in others]
        fits = dict(zip(others, together(jobs, progress), strict=True))
    for places in cohorts.values():
        fits |= zip(places, _side_by_side([given[place] for place in places], rows, progress), strict=True)
    return [fits[place] for place in range(len(given))]
