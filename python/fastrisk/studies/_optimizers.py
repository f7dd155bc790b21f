"""How algorithms approach the minimum of one objective."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import Counts, is_dask
from fastrisk._data.dataset import Dataset
from fastrisk._data.samples import LazySample
from fastrisk._errors import DivergenceError, warn, without_convergence_warnings
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import solve
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._method import Method
from fastrisk._models import Model
from fastrisk._population import Empirical, expected_risk
from fastrisk._population.distributions import Distribution, as_distribution
from fastrisk._population.scoring import parametric
from fastrisk._strategies import Strategy
from fastrisk._values import Floats, whole
from fastrisk.algorithms import Algorithm, Auto
from fastrisk.studies._checkpoint import SAME_FIT, old_settings
from fastrisk.studies._evaluators import Evaluator, best_fit, evaluator
from fastrisk.studies._old_rules import OldRules
from fastrisk.studies._own_code import code_digests, most_updates
from fastrisk.studies._replicates import Fitted, reseeded
from fastrisk.studies._result import STATUSES, Study
from fastrisk.studies._runner import Job, run
from fastrisk.studies._settings import describe, digest, fingerprint, first_steps, settings
from fastrisk.studies._store import PathLike
from fastrisk.studies._sweeps import sweep_of

POINTS = 512
"""The most records of a run that are kept."""
REFERENCE_TOL = 1e-14
"""Of the fit from which suboptimality is measured."""
_OLD_RUNS = "The checkpoint is from an earlier version, whose algorithms made the runs that it already held."


class _Runs(Job):
    """A unit is one run of one algorithm. Locally they take turns, so that their seconds are fair."""

    def __init__(self, methods: list[Method], data: dict[str, Any], seed: int, best: Fit, test: Any) -> None:
        self.methods, self.steps, self.data, self.seed = methods, len(methods), data, seed
        self.best, self.test, self.loss = (
            best,
            None if test is None else as_distribution(test, "test"),
            best.method.strategy.loss,
        )
        self.columns = 3 + (test is not None)
        """Of a trace: the objective, the passes, the seconds and perhaps the excess risk."""
        self.width, self.least = 1 + self.columns * (1 + POINTS), math.nan
        if isinstance(self.test, Empirical):
            self.least = expected_risk(self.loss, best_fit(methods[0], self.loss, self.test), self.test).value
        if self.test is not None:
            self._excess_risks([best])  # refuses a test that does not suit before any run

    @cached_property
    def evaluator(self) -> Evaluator:
        assert self.test is not None
        return evaluator(self.loss, self.test, None, self.least)

    def _excess_risks(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        with np.errstate(all="ignore"):
            return self.evaluator(
                Fitted(np.zeros(len(hypotheses), int), np.zeros(len(hypotheses)), hypotheses.__getitem__)
            )[:, 1]

    def _trace(self, method: Method) -> tuple[str, Floats]:
        """The status of a run, and at most `POINTS` of its records."""
        iterates: list[Parametric] = []
        if self.test is None:
            fit = method.fit(**self.data, progress=False)
        else:
            fit = solve(Problem.pose(method, as_dataset(*self.data.values())), None, False, iterates)
        history = np.array([fit.history[name] for name in ("objective", "passes", "seconds")])
        kept = np.arange(count := history.shape[1])
        if count > POINTS:
            # Half are spaced for a linear axis and half for a logarithmic one.
            spaced = [np.linspace(0, count - 1, POINTS // 2), np.geomspace(1, count - 1, POINTS // 2)]
            kept = np.unique(np.round(spaced).astype(int))
        if self.test is None:
            return fit.status, history[:, kept]
        # An iterate has no estimate of a family's scale, so it borrows the fit's. The start is not shown to a callback.
        hypotheses = [replace(iterates[k - 1], family=fit.family) for k in kept[1:-1]]
        excess = [math.nan][: len(kept) - 1] + self._excess_risks([*hypotheses, fit]).tolist()
        return fit.status, np.vstack([history[:, kept], excess])

    def compute(self, units: range) -> Floats:
        """A row has the status, the last record, and then the trace."""
        rows = np.full((len(units), self.width), math.nan)
        for row, unit in zip(rows, units, strict=True):
            method, last = self.methods[unit % self.steps], row[1 : 1 + self.columns]
            algorithm = reseeded(method.algorithm, self.seed, unit // self.steps)
            try:
                status, trace = self._trace(Method(method.model, method.strategy, algorithm))
            except DivergenceError:
                row[0], last[0], last[3:] = STATUSES.tolist().index("diverged"), math.inf, math.inf
                continue
            row[0], last[:] = STATUSES.tolist().index(status), trace[:, -1]
            row[1 + self.columns :].reshape(self.columns, POINTS)[:, : trace.shape[1]] = trace
        return rows

    def fingerprint(self) -> list[float]:
        # The minimum is blind to the units of the columns and the order of the rows, which the algorithms are not.
        found, X = [self.best.objective, self.best.empirical_risk], self.data["X"]
        found += [digest(self.best._parametric().params)] if parametric(self.best) else []
        if not (X is None or isinstance(X, Dataset | LazySample) or is_dask(X)):
            found += [digest(self.best.decision(X))]
        found += [] if self.test is None else fingerprint(self.test, self.loss, [], [])
        return found + [float(first_steps(method).sum()) for method in self.methods if method._recipe.schedule]

    def code_fingerprint(self) -> list[float]:
        return code_digests([(method, most_updates(method.algorithm, self.best.n)) for method in self.methods], None)


def optimizers(
    model: Model | str,
    strategy: Strategy | str,
    algorithms: Sequence[Algorithm | str] | Mapping[str, Algorithm | str],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | Counts | None = None,
    offset: ArrayLike | None = None,
    test: Distribution | None = None,
    repeats: int = 1,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """Runs several algorithms on one objective, and records how each approaches the minimum.

    Args:
        model: The hypothesis space.
        strategy: The objective.
        algorithms: A list, or a dict by name.
        X: The inputs.
        y: The targets.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        test: A distribution under which the `"excess_risk"` of each iterate after the start is found.
        repeats: How many runs of each. They differ only in the shuffles of stochastic algorithms.
        seed: The seed of those shuffles.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.
        checkpoint: A file that keeps the finished runs, and from which the study resumes.
        executor: A `concurrent.futures` executor that does the runs.

    Returns:
        A `Study` of each algorithm's final `"suboptimality"`, `"passes"`, `"seconds"` and `"status"`. `trace(k)` has
        its whole run.

    Examples:
        >>> study = fr.studies.optimizers(fr.Linear(), fr.ERM("squared"), ["newton", "lbfgs"], [0, 1, 2], [1, 2, 4])
        >>> study["status"].tolist()
        [['converged', 'converged']]
    """
    if isinstance(algorithms, str) or not np.iterable(algorithms):
        raise TypeError(f"algorithms must be a list, or a dict by name, not {algorithms!r}")
    chosen = algorithms.values() if isinstance(algorithms, Mapping) else algorithms
    if not (methods := [Method(model, strategy, algorithm) for algorithm in chosen]):
        raise ValueError("algorithms is empty")
    repeats, seed = whole("repeats", repeats, 1), whole("seed", seed, 0)
    is_old = old_settings(checkpoint) is not None
    rules = OldRules(has_unit_scale=OldRules.of(checkpoint, methods).has_unit_scale)
    methods = list(map(rules.applied, methods))
    data: dict[str, Any] = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
    with without_convergence_warnings():
        best = Method(methods[0].model, strategy, Auto(tol=REFERENCE_TOL)).fit(**data, progress=False)
    if best.status == "no_minimizer":
        raise ValueError("this objective has no minimiser, so there is no suboptimality: add a penalty or a prior")
    job = _Runs(methods, data, seed, best, test)
    job.settings = settings(
        "optimizers", methods=methods, n=best.n, seed=seed, **({} if test is None else {"test": test})
    )
    if is_old:
        job.follows_old_rules, job.fingerprint_tolerance = True, SAME_FIT
    rows = run(job, repeats, progress, checkpoint, executor)[0]
    traces = rows[..., 1 + job.columns :].reshape(repeats, len(methods), job.columns, POINTS)
    least = np.fmin.reduce(traces[:, :, 0], axis=None, initial=best.objective)
    resolution = max(best.gap, 4 * np.finfo(float).eps * abs(least), 1e-300)
    traces[:, :, 0] -= least
    quantities = {"suboptimality": rows[..., 1] - least, "passes": rows[..., 2], "seconds": rows[..., 3]}
    kind = "the least objective found" if best.status == "stationary" else "the minimum"
    notes = [f"Suboptimality is measured from {kind}, {least:.12g}, which is known to {resolution:.1g}."]
    if is_old:
        notes += filter(None, [_OLD_RUNS, rules.note()])
        warn(" ".join(notes[1:]))
    sweep = sweep_of(algorithms, [method.algorithm for method in methods])
    labels = (
        sweep.labels if isinstance(algorithms, Mapping) else tuple(describe(method.algorithm) for method in methods)
    )
    parts = sweep.parts | {"traces": traces, "resolution": np.array(resolution)}
    quantities["status"] = STATUSES[rows[..., 0].astype(int)]
    if test is not None:
        quantities["excess_risk"] = rows[..., 4]
    return Study(job.settings, "algorithm", np.arange(len(methods)), quantities, {}, tuple(notes), False, labels, parts)
