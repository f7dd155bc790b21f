"""How the risk of an algorithm's iterate depends on the rows that it has consumed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._method import Method
from fastrisk._models import Model
from fastrisk._population.distributions import Distribution, as_distribution
from fastrisk._strategies import Strategy
from fastrisk._values import flag, whole
from fastrisk.algorithms import Algorithm
from fastrisk.losses import Loss, as_loss
from fastrisk.studies._evaluators import as_test, risk_notes
from fastrisk.studies._iterates import OWN_WIDTH, Course, Iterates
from fastrisk.studies._measures import Measure, Measures
from fastrisk.studies._result import Study
from fastrisk.studies._runner import run
from fastrisk.studies._settings import as_size, as_sizes, settings
from fastrisk.studies._sgd_law import sgd_law
from fastrisk.studies._store import PathLike
from fastrisk.studies._sweeps import sweep_of


def trajectory(
    model: Model | str,
    strategy: Strategy | str,
    algorithms: Algorithm | str | Sequence[Algorithm | str] | Mapping[str, Algorithm | str],
    P: Distribution,
    rows: ArrayLike,
    repeats: int = 20,
    seed: int = 0,
    *,
    n: int | None = None,
    start: Any = None,
    loss: Loss | str | None = None,
    test: Distribution | None = None,
    measure: Measure | None = None,
    shortcut: bool = False,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """The risks at checkpoints along one run of each algorithm. All of them see the same rows.

    Replicate r reads `P.sample(max(rows), seed, replicate=r)` once, in order. With `n`, it runs epochs over
    `P.sample(n, seed, replicate=r)`. The algorithms' budgets, tolerances and callbacks are ignored.

    Args:
        model: The hypothesis space.
        strategy: The objective.
        algorithms: One, a list such as `fr.grid` gives, or a dict by name. Without `n`, only SGD and Adam.
        P: The distribution.
        rows: The checkpoints, in rows consumed. The iterate at t rows is that after the batches that they complete. An
            iteration on all rows consumes n.
        repeats: The number of replicates.
        seed: The seed of their samples.
        n: The size of a sample that is read again and again. The default is a stream of fresh rows.
        start: A hypothesis to begin from. The default is zero, or a network's random start.
        loss: The loss of the risks. The default is the strategy's own.
        test: Another distribution to judge the iterates under.
        measure: Functions `(hypothesis, sample)` by name, each of which gives a number or an array for an iterate.
        shortcut: Whether to draw batch gradients, or with `n` sufficient statistics, from their exact law.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished replicates. The same call resumes from it, and may ask for more.
        executor: Any `concurrent.futures` executor, to spread the replicates over.

    Returns:
        A `Study` of `"excess_risk"`, `"expected_risk"` and, with `n`, `"empirical_risk"`, each repeats × algorithms ×
        rows. A run that overflows has infinite risks from there on.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([1.0] * 5)
        >>> P = fr.Joint(fr.designs.Gaussian(5), truth)
        >>> sweep = fr.grid(fr.algorithms.SGD, batch_size=8, step=[0.025, 0.1])
        >>> study = fr.studies.trajectory(fr.Linear(intercept=False), fr.ERM("squared"), sweep, P, rows=[80, 8000])
        >>> study.labels
        ('step=0.025', 'step=0.1')
        >>> study.laws["excess_risk"].values[:, -1].round(4)  # the noise floors
        array([0.0163, 0.0758])
    """
    given: Any = [algorithms] if isinstance(algorithms, Algorithm | str) or not np.iterable(algorithms) else algorithms
    if not (
        methods := [Method(model, strategy, each) for each in (given.values() if isinstance(given, Mapping) else given)]
    ):
        raise ValueError("algorithms is empty")
    grid, repeats, P = as_sizes(rows, "rows"), whole("repeats", repeats, 1), as_distribution(P)
    checkpoints, places = np.unique(grid, return_inverse=True)
    n, draws = None if n is None else as_size("n", n), None if draws is None else whole("draws", draws, 2)
    loss, judged = as_loss(methods[0].strategy.loss if loss is None else loss), as_test(test, P)
    course = Course(P, checkpoints, n, whole("seed", seed, 0), flag("shortcut", shortcut))
    job = Iterates(methods, course, start, (loss, judged, draws), Measures(measure))
    sweep = sweep_of(given, [method.algorithm for method in methods])

    problem = {"model": methods[0].model, "strategy": methods[0].strategy, "P": P, "loss": loss, "test": test}
    runs = {"algorithms": [method.algorithm for method in methods], "rows": grid.tolist(), "n": n, "seed": course.seed}
    job.settings = settings(
        "trajectory", **problem, **runs, measure=list(job.measures.functions), shortcut=course.shortcut, draws=draws
    )
    found = run(job, repeats, progress, checkpoint, executor)[0].reshape(repeats, *job.updates.shape, -1)[:, :, places]

    expected, excess, errors, empirical = np.moveaxis(found[..., :OWN_WIDTH], -1, 0).copy()
    quantities = {"excess_risk": excess, "expected_risk": expected} | ({"empirical_risk": empirical} if n else {})
    quantities |= job.measures.quantities(found[..., OWN_WIDTH:])
    notes = risk_notes(judged, job.least, expected if np.isnan(excess).all() else excess, errors)
    if lost := int((np.isinf(expected).any(axis=2) & np.isinf(excess).any(axis=2)).sum()):
        notes.append(f"{lost:,} of {repeats * len(methods):,} runs have infinite risks, as after an overflow.")
    law = sgd_law(job.methods, job.updates, job.start, loss, P if n is None and judged is P else None)
    parts = sweep.parts | {"resolution": 5 * np.median(errors, axis=0)}
    parts["updates"] = job.updates[:, places].astype(np.float64)
    parts["start_risk"] = np.full(errors.shape[1:], job.start_risk())
    laws = {"excess_risk": law._replace(values=law.values[:, places])}
    return Study(job.settings, "rows", grid, quantities, laws, tuple(notes), False, sweep.labels, parts)
