"""How the risk of a fitted method depends on the sample size, and on the method's complexity."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._data.labels import encode
from fastrisk._errors import warn, without_convergence_warnings
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Conditional, Constant, Finite, Linear
from fastrisk._population import Empirical, Joint, expected_risk
from fastrisk._population.distributions import as_distribution
from fastrisk._population.noise import AdditiveNoise, noise_of
from fastrisk._population.pointwise import check_targets
from fastrisk._strategies import ERM
from fastrisk._values import Floats, whole
from fastrisk.families import StudentT
from fastrisk.losses import Log, Loss, as_loss
from fastrisk.studies._evaluators import EmpiricalEvaluator, Errors, JointEvaluator
from fastrisk.studies._laws import learning_laws, tail_note
from fastrisk.studies._old_rules import OldRules
from fastrisk.studies._replicates import Fitted, fitter
from fastrisk.studies._result import STATUSES, Study
from fastrisk.studies._runner import Job, run
from fastrisk.studies._settings import as_size, as_sizes, describe, fingerprint, payload_size, settings
from fastrisk.studies._store import PathLike
from fastrisk.studies._sweeps import sweep_of, varied
from fastrisk.studies._tallies import members


def _is_unlabelled(method: Method) -> bool:
    """Whether it searches hypotheses that take the codes of labels, not the labels."""
    return isinstance(method._scores, Finite) and members(method.model)[0].classes is None


def _link(method: Method) -> Any:
    return (method.model.family if isinstance(method.model, Conditional) else method.strategy.loss).link


@lru_cache(8)
def _floors(study: uuid.UUID) -> dict[Any, float]:
    """A study's Bayes risks. They cost more than a task, so a worker keeps them from one to the next."""
    return {}


class _Fits(Job):
    """A unit is one fit: a replicate's sample, and a cell's method and size."""

    width = 6

    def __init__(
        self, cells: list[tuple[Method, int]], P: Any, loss: Any, seed: int, draws: int | None, rules: OldRules
    ) -> None:
        for method, _ in cells:
            if not isinstance(method, Method):
                raise TypeError(f"a study fits a Method(model, strategy), not {method!r}")
        if (
            loss is None
            and len({(type(method.strategy.loss), describe(method.strategy.loss)) for method, _ in cells}) > 1
        ):
            raise ValueError("the methods minimise different losses: name the one to compare them by, as loss=")
        self.cells, self.steps, self.P, self.seed = cells, len(cells), as_distribution(P), whole("seed", seed, 0)
        self.loss = as_loss(cells[0][0].strategy.loss if loss is None else loss)
        self.draws = None if draws is None else whole("draws", draws, 2)
        self.payload_size, self.identity = payload_size(self.P), uuid.uuid4()
        self.notes: list[str] = []
        self.rules, self.follows_old_rules = rules, any(rules)
        if note := rules.note():
            self.notes.append(note)
        self.least = math.nan
        seen: list[tuple[Any, Loss]] = []
        for method, _ in cells:
            if (method.model, method.strategy.loss) not in seen:
                seen.append((method.model, method.strategy.loss))
                self._dry_run(method)

    def _dry_run(self, method: Method) -> None:
        """Refuses what has no meaning before any replicate runs, and finds what excess risk is measured from."""
        if isinstance(self.P, Empirical):
            loss = self.loss if isinstance(method._scores, Finite) else method.strategy.loss
            with without_convergence_warnings():
                best = Method(method.model, ERM(loss)).fit(self.P.X, self.P.y)
            self.least = np.fmin(self.least, expected_risk(self.loss, best, self.P).value)
            if best.classes is not None and (method._beta or _is_unlabelled(method)):
                self.P = Empirical(self.P.X, encode(self.P.y, best.classes, len(best.classes) == 2))
            if best.status not in ("converged", "stationary"):
                self.notes.append(f"The fit of {describe(method.model)} to all rows has the status {best.status}.")
        elif not isinstance(method._scores, Finite):
            classes, family = self.P._outputs_of(self.P.truth), getattr(method.model, "family", None)
            outputs = max(classes, 2) if _link(method) == Link.SOFTMAX else 1
            check_targets(method.strategy.loss, family, outputs, self.P._family, classes)

    @cached_property
    def fitters(self) -> list[Callable[[list[int]], Fitted]]:
        return [fitter(method, n, self.loss, self.P, self.seed, self.rules.shares_shuffles) for method, n in self.cells]

    @cached_property
    def evaluator(self) -> JointEvaluator | EmpiricalEvaluator:
        if isinstance(self.P, Empirical):
            return EmpiricalEvaluator(self.loss, self.P, self.least)
        return JointEvaluator(self.loss, self.P, self.draws, _floors(self.identity))

    @cached_property
    def errors(self) -> Errors:
        methods = [method for method, _ in self.cells]
        is_linear = all(isinstance(m._scores, Linear | Constant) and _link(m) == Link.IDENTITY for m in methods)
        return Errors(self.P, _link(methods[0]), is_linear, self.draws)

    def compute(self, units: range) -> Floats:
        rows = np.zeros((len(units), self.width + self.summed))
        for first in range(min(self.steps, len(units))):
            part, own = rows[first :: self.steps], units[first :: self.steps]
            fitted = self.fitters[own[0] % self.steps]([unit // self.steps for unit in own])
            with np.errstate(all="ignore"):
                part[:, 0], part[:, 1], part[:, 2:5] = fitted.status, fitted.risk, self.evaluator(fitted)
                for i in range(len(part) if self.summed else 0):
                    errors = self.errors(fitted.hypothesis(i))
                    part[i, 5], part[i, self.width :] = (errors**2).sum(), errors
        return rows

    def conventions(self) -> dict[str, str]:
        """The rule for shuffles, as a setting, so that replicates under different rules are never mixed."""
        shuffles = any(method.algorithm._recipe().shuffle_seed is not None for method, _ in self.cells)
        return {"shuffles": "one for each replicate"} if shuffles and not self.rules.shares_shuffles else {}

    def fingerprint(self) -> Any:
        return fingerprint(self.P, self.loss, [], self.cells)

    def study(
        self, rows: Floats, axis: str, grid: NDArray[Any], labels: tuple[str, ...], parts: dict[str, Floats]
    ) -> Study:
        status, empirical, expected, excess, errors, _ = rows.transpose(2, 0, 1).copy()
        notes = list(self.notes)
        if note := self.rules.note():
            warn(note)
        if isinstance(self.P, Empirical):
            notes.insert(0, f"Excess risk is measured from {self.least:.6g}, the least risk of a fit to all rows.")
        if (errors > 0).any():
            share = np.median(np.divide(errors, excess, where=errors > 0, out=np.zeros(errors.shape)), axis=0).max()
            notes.append(f"Excess risks are numerical, with typical errors of up to {share:.1%}: raise draws for less.")
        remarks = {
            "no_minimizer": "have no minimiser. They are kept, with the risks of their last iterates",
            "diverged": "diverged. They are kept, with infinite risks",
            "stopped": "stopped short of the minimiser",
        }
        status = STATUSES[status.astype(int)]
        for name, remark in remarks.items():
            if count := (status == name).sum():
                notes.append(f"{count:,} of {status.size:,} fits {remark}.")
        if heavy := tail_note(self._tail_index(), excess):
            notes.append(heavy)
        quantities = {"excess_risk": excess, "expected_risk": expected, "empirical_risk": empirical, "status": status}
        laws = learning_laws(self.cells, self.loss, self.P)
        has_budget = [method.algorithm._recipe().budget is not None for method, _ in self.cells]
        parts = parts | {"resolution": 5 * np.median(errors, axis=0), "has_budget": np.array(has_budget, float)}
        return Study(self.settings, axis, grid, quantities, laws, tuple(notes), bool(heavy), labels, parts)

    def _tail_index(self) -> float:
        noise = noise_of(self.P._family) if isinstance(self.P, Joint) else None
        if not isinstance(noise, AdditiveNoise):
            return math.inf
        if not isinstance(self.loss, Log):
            return noise.tail_index(self.loss._kernel())
        families = [getattr(method.model, "family", None) for method, _ in self.cells]
        kernels = [family._base_kernel() for family in families if family and not isinstance(family, StudentT)]
        return min(map(noise.tail_index, kernels), default=math.inf)


def learning_curve(
    method: Method,
    P: Joint | Empirical,
    sizes: ArrayLike,
    repeats: int = 100,
    seed: int = 0,
    *,
    loss: Loss | str | None = None,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """A method's risks against the sample size. Replicate r fits `P.sample(n, seed, replicate=r)`.

    Args:
        method: The `Method` to fit.
        P: `Joint(design, truth)` or `Empirical(X, y)`.
        sizes: The sample sizes, which are rounded to whole numbers.
        repeats: The number of replicates.
        seed: The seed of their samples.
        loss: The loss of the risks. The default is the method's own.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
        executor: Any `concurrent.futures` executor, to spread the work over.

    Returns:
        A `Study` of `"excess_risk"`, `"expected_risk"`, `"empirical_risk"` and `"status"`, each repeats × sizes.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> method = fr.Method(fr.Linear(), fr.ERM("squared"))
        >>> study = fr.studies.learning_curve(method, P, sizes=[20, 200], repeats=400)
        >>> study["excess_risk"].mean(axis=0).round(2)  # about 2/n
        array([0.1 , 0.01])
    """
    grid, repeats = as_sizes(sizes), whole("repeats", repeats, 1)
    rules = OldRules.of(checkpoint, [method])
    method = rules.applied(method)
    job = _Fits([(method, n) for n in grid.tolist()], P, loss, seed, draws, rules)
    given = {"method": method, "P": P, "sizes": grid.tolist(), "seed": job.seed, "loss": job.loss, "draws": job.draws}
    job.settings = settings("learning_curve", **given) | job.conventions()
    return job.study(run(job, repeats, progress, checkpoint, executor)[0], "n", grid, (), {})


def _axis(methods: list[Method]) -> tuple[str, NDArray[Any], tuple[str, ...]]:
    """The one number that the methods vary, or else their positions and names."""
    columns = varied(methods)
    if len(columns) == 1:
        ((place, values),) = columns.items()
        if all(type(value) in (int, float) for value in values):
            return place[-1], np.array(values), ()
    names = [name for name in ("model", "strategy", "algorithm") if any(place[:1] == (name,) for place in columns)]
    labels = (", ".join(describe(getattr(method, name)) for name in names or ["model"]) for method in methods)
    return "method", np.arange(len(methods)), tuple(labels)


def complexity(
    methods: Sequence[Method],
    P: Joint | Empirical,
    n: int,
    repeats: int = 100,
    seed: int = 0,
    *,
    loss: Loss | str | None = None,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """The risks of several methods that are fitted to the same samples.

    If the methods differ in one number, such as `degree`, `lam` or `n_features`, that number is the grid.

    Args:
        methods: A list of `Method`.
        P: `Joint(design, truth)` or `Empirical(X, y)`.
        n: The size of each sample.
        repeats: The number of replicates.
        seed: The seed of their samples.
        loss: The loss of the risks. The default is the one that all the methods minimise.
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
    if not np.iterable(methods) or not (methods := list(methods)):
        raise TypeError(f"methods must be a list of at least one Method, not {methods!r}")
    n, repeats = as_size("n", n), whole("repeats", repeats, 1)
    rules = OldRules.of(checkpoint, methods)
    methods = list(map(rules.applied, methods))
    job = _Fits([(method, n) for method in methods], P, loss, seed, draws, rules)
    job.settings = settings("complexity", methods=methods, P=P, n=n, seed=job.seed, loss=job.loss, draws=job.draws)
    job.settings |= job.conventions()
    links = {_link(method) for method in methods} | {P.truth.link if isinstance(P, Joint) else None}
    if not links & {Link.MARGIN, Link.SOFTMAX}:
        job.summed = len(job.errors.roots)
    rows, totals = run(job, repeats, progress, checkpoint, executor)
    parts = {}
    if job.summed and repeats > 1:
        with np.errstate(all="ignore"):
            total, centre = rows[..., 5].mean(axis=0), ((totals / repeats) ** 2).sum(axis=1)
            # The mean of the fits still varies a little, which would pass for bias.
            variance = np.clip((total - centre) * repeats / (repeats - 1), 0, total)
            parts = {"variance": variance, "bias2" if isinstance(P, Joint) else "bias2_plus_noise": total - variance}
        if isinstance(P, Joint):
            parts["noise"] = np.full(len(methods), job.errors.noise)
    axis, grid, labels = _axis(methods)
    return job.study(rows, axis, grid, labels, parts | (sweep_of(methods, methods).parts if labels else {}))
