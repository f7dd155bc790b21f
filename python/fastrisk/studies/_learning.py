"""How the risk of a fitted method depends on the sample size, and on the method's complexity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._method import Method
from fastrisk._population import Joint
from fastrisk._population.distributions import Distribution
from fastrisk._values import whole
from fastrisk.losses import Loss
from fastrisk.studies._checkpoint import stored_sums
from fastrisk.studies._fits import Fits
from fastrisk.studies._learners import name_of
from fastrisk.studies._measures import Measure
from fastrisk.studies._old_rules import OldRules
from fastrisk.studies._result import Study
from fastrisk.studies._runner import run
from fastrisk.studies._settings import as_size, as_sizes, describe, settings
from fastrisk.studies._store import PathLike
from fastrisk.studies._sweeps import sweep_of, varied


def learning_curve(
    method: Any,
    P: Distribution,
    sizes: ArrayLike,
    repeats: int = 100,
    seed: int = 0,
    *,
    loss: Loss | str | None = None,
    test: Distribution | None = None,
    measure: Measure | None = None,
    shortcut: bool = False,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """A learner's risks against the sample size. Replicate r fits `P.sample(n, seed, replicate=r)`.

    Args:
        method: The learner: a `Method`, a scikit-learn estimator, or a function `(X, y)` that returns a hypothesis.
            A dict of them by name gives a series for each.
        P: A `Joint`, a `Mixture`, a `Generated` or an `Empirical`.
        sizes: The sample sizes, which are rounded to whole numbers.
        repeats: The number of replicates.
        seed: The seed of their samples.
        loss: The loss of the risks. The default is the method's own, and for other learners 0-1 or squared loss.
        test: The distribution under which the fits are judged. The default is P.
        measure: Functions `(fit, sample)` by name. Each gives a number or an array, which becomes a quantity.
        shortcut: Whether to draw the sufficient statistics of least squares from their exact law, in place of rows.
            The cost then does not grow with n. A measure gets the fitted hypothesis, and None as its sample.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
        executor: Any `concurrent.futures` executor, to spread the work over.

    Returns:
        A `Study` of `"excess_risk"`, `"expected_risk"`, `"empirical_risk"` and `"status"`, each repeats × sizes.
        For a dict of learners, they are repeats × learners × sizes.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> method = fr.Method(fr.Linear(), fr.ERM("squared"))
        >>> study = fr.studies.learning_curve(method, P, sizes=[20, 200], repeats=400)
        >>> study["excess_risk"].mean(axis=0).round(2)  # about 2/n
        array([0.1 , 0.01])
    """
    grid, repeats = as_sizes(sizes), whole("repeats", repeats, 1)
    is_named = isinstance(method, Mapping)
    if not (learners := list(method.values()) if is_named else [method]):
        raise ValueError("the dict of learners is empty")
    rules = OldRules.of(checkpoint, learners)
    learners, labels = list(map(rules.applied, learners)), tuple(map(str, method)) if is_named else ()
    cells = [(learner, n) for learner in learners for n in grid.tolist()]
    job = Fits(cells, P, rules, seed, loss, test, measure, shortcut, draws)
    given = {"method": dict(zip(labels, learners, strict=True)) if is_named else learners[0], "P": P}
    given |= {"sizes": grid.tolist(), "seed": job.seed, "loss": job.loss, "draws": job.draws}
    job.settings = settings("learning_curve", **given) | job.options()
    rows = run(job, repeats, progress, checkpoint, executor)[0]
    return job.study(rows.reshape(repeats, len(labels), len(grid), -1) if is_named else rows, "n", grid, labels, {})


def _parameters(estimators: list[Any]) -> dict[tuple[str, ...], list[Any]]:
    """As `varied`, for scikit-learn estimators of one class."""
    if len(set(map(type, estimators))) > 1 or not hasattr(estimators[0], "get_params"):
        return {}
    every = [estimator.get_params(deep=False) for estimator in estimators]
    columns = {name: [each[name] for each in every] for name in every[0]}
    return {(name,): column for name, column in columns.items() if len(set(map(describe, column))) > 1}


def _axis(methods: list[Any]) -> tuple[str, NDArray[Any], tuple[str, ...]]:
    """The one number that the learners vary, or else their positions and names."""
    are_ours = all(isinstance(method, Method) for method in methods)
    columns = varied(methods) if are_ours else _parameters(methods)
    if len(columns) == 1:
        ((place, values),) = columns.items()
        if all(isinstance(value, int | float | np.number) and not isinstance(value, bool) for value in values):
            return place[-1], np.array(values), ()
    if not are_ours:
        labels = (describe(each) if isinstance(each, Method) else name_of(each) for each in methods)
        return "method", np.arange(len(methods)), tuple(labels)
    names = [name for name in ("model", "strategy", "algorithm") if any(place[:1] == (name,) for place in columns)]
    labels = (", ".join(describe(getattr(method, name)) for name in names or ["model"]) for method in methods)
    return "method", np.arange(len(methods)), tuple(labels)


def complexity(
    methods: Sequence[Any],
    P: Distribution,
    n: int,
    repeats: int = 100,
    seed: int = 0,
    *,
    loss: Loss | str | None = None,
    test: Distribution | None = None,
    measure: Measure | None = None,
    shortcut: bool = False,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """The risks of several methods that are fitted to the same samples.

    If the methods differ in one number, such as `degree`, `lam` or `n_features`, that number is the grid.

    Args:
        methods: A list of learners: each a `Method`, a scikit-learn estimator, or a function as in `learning_curve`.
        P: A `Joint`, a `Mixture`, a `Generated` or an `Empirical`.
        n: The size of each sample.
        repeats: The number of replicates.
        seed: The seed of their samples.
        loss: The loss of the risks. The default is the one that all the methods minimise.
        test: The distribution under which the fits are judged. The default is P.
        measure: Functions `(fit, sample)` by name. Each gives a number or an array, which becomes a quantity.
        shortcut: Whether to draw the sufficient statistics of least squares from their exact law, in place of rows.
            The cost then does not grow with n. A measure gets the fitted hypothesis, and None as its sample.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
        executor: Any `concurrent.futures` executor, to spread the work over.

    Returns:
        A `Study` of `"excess_risk"`, `"expected_risk"`, `"empirical_risk"` and `"status"`, each repeats × methods.
        It also has `bias_variance()`.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> methods = [fr.Method(fr.Polynomial(degree), fr.ERM("squared")) for degree in range(4)]
        >>> study = fr.studies.complexity(methods, P, n=30)
        >>> print(study.axis, study.grid[study["excess_risk"].mean(axis=0).argmin()])
        degree 1
    """
    if isinstance(methods, Mapping) or not np.iterable(methods) or not (methods := list(methods)):
        raise TypeError(f"methods must be a list of at least one Method, not {methods!r}")
    n, repeats = as_size("n", n), whole("repeats", repeats, 1)
    rules = OldRules.of(checkpoint, methods)
    methods = list(map(rules.applied, methods))
    job = Fits([(method, n) for method in methods], P, rules, seed, loss, test, measure, shortcut, draws)
    job.settings = settings("complexity", methods=methods, P=P, n=n, seed=job.seed, loss=job.loss, draws=job.draws)
    job.settings |= job.options()
    if job.predicts_means:
        job.sum_errors(stored_sums(checkpoint))
    rows, totals = run(job, repeats, progress, checkpoint, executor)
    parts, knows_noise = {}, isinstance(job.test, Joint)
    if job.summed and repeats > 1:
        with np.errstate(all="ignore"):
            total, centre = rows[..., 5].mean(axis=0), ((totals / repeats) ** 2).sum(axis=1)
            # The mean of the fits still varies a little, which would pass for bias.
            variance = np.clip((total - centre) * repeats / (repeats - 1), 0, total)
            parts = {"variance": variance, "bias2" if knows_noise else "bias2_plus_noise": total - variance}
        if knows_noise:
            parts["noise"] = np.full(len(methods), job.errors.noise)
    axis, grid, labels = _axis(methods)
    if labels and len(job.methods) == len(methods):
        parts |= sweep_of(methods, methods).parts
    return job.study(rows, axis, grid, labels, parts)
