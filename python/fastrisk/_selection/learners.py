"""A method bound to data, which can be fitted and scored on views of its rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import Counts, vector, weights
from fastrisk._data.labels import coded, encode
from fastrisk._data.memory import ArrayData
from fastrisk._data.samples import LazySample
from fastrisk._errors import BadValueError, ConvergenceWarning, warn
from fastrisk._fastrisk import Data, Kernel, Pool
from fastrisk._fit import Fit
from fastrisk._fitting.convergence import convergence_warning
from fastrisk._fitting.features import choose_basis
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import read, solve
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Finite
from fastrisk._pairing import kernel_for
from fastrisk._risk import prepare
from fastrisk._selection.absent_classes import INFINITE_RISK, InfiniteLossError, margin, only_class, widened
from fastrisk._selection.dealing import Splits
from fastrisk._selection.folds import split
from fastrisk._selection.rows import Part, Population
from fastrisk._solution import Solution
from fastrisk._specification import Specification
from fastrisk._strategies import SRM, Strategy
from fastrisk._values import Floats
from fastrisk.algorithms import Auto
from fastrisk.losses import Log, Loss, Perceptron, ZeroOne, as_loss


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise TypeError(f"method must be a Method(model, strategy), not {method!r}")
    return method


def with_lam(method: Specification, lam: float) -> Method:
    """The method with this strength of its penalty, or of its prior's."""
    srm = method.strategy if isinstance(method.strategy, SRM) else method.strategy.as_srm(1)
    if srm is not method.strategy and srm.lam == 0:
        raise ValueError(f"{method.strategy!r} has no lam to vary: use SRM(loss, penalty) or MAP(prior)")
    return Method(method.model, SRM(srm.loss, srm.penalty, lam, srm.standardize), method.algorithm)


def read_path(problem: Problem, lams: Floats, solutions: list[Solution]) -> list[Fit]:
    """The fits of a problem whose lam is 1, with one warning for all that fell short."""
    fits, messages = [], []
    for lam, solution in zip(lams.tolist(), solutions, strict=True):
        fits.append(read(replace(problem, method=with_lam(problem.method, lam)), solution))
        if message := convergence_warning(fits[-1], solution, False):
            messages.append(f"at lam={lam:.3g}, {message}")
    if messages:
        more = f" ({len(messages) - 1} more fits on the path fell short too)" if messages[1:] else ""
        warn(messages[0] + more, ConvergenceWarning)
    return fits


def solve_path(problem: Problem, data: Data, lams: Floats, progress: bool | None = False) -> list[Solution]:
    """The engine's answers at these multiples of the problem's lam."""
    arguments = problem.outputs, problem.constraints(data.columns), problem.method.algorithm._recipe()
    with problem.naming_columns():
        return [
            Solution(**fields) for fields in _fastrisk.path(problem.kernel, data, *arguments, lams.tolist(), progress)
        ]


class Learner:
    """`loss` is the validation loss. Finite models and Beta priors see a fold as weights of zero elsewhere."""

    def __init__(self, method: Method, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | str | None):
        rows = self.rows = as_dataset(X, y, sample_weight, offset)
        if rows.is_partitioned:
            raise TypeError("cross-validation needs its rows in memory: load them, or fit and score the parts yourself")
        if isinstance(rows, ArrayData) and not isinstance(X, LazySample):
            y, sample_weight, offset = rows.y, rows.sample_weight, rows.offset
        self.method, self.arguments = method, (X, y, sample_weight, offset)
        own = method.strategy.loss
        self.loss = as_loss(loss) if loss is not None else ZeroOne() if isinstance(own, Perceptron) else own

    @staticmethod
    def of(method: Method, *arguments: Any) -> "Learner":
        exact = isinstance(check_method(method)._scores, Finite) or method._beta
        if exact and isinstance(arguments[0], LazySample):
            raise TypeError("to cross-validate a Finite model or a Beta prior, pass arrays, as in sample.arrays()")
        return (Learner if exact else ViewLearner)(method, *arguments)

    @cached_property
    def whole(self) -> Fit:
        """The fit to all rows."""
        X, y, sample_weight, offset = self.arguments
        return self.method.fit(X, y, sample_weight=sample_weight, offset=offset, progress=False)

    @property
    def classes(self) -> Any:
        return self.whole.classes

    @property
    def link(self) -> Link | None:
        return self.whole.link

    @property
    def parameters(self) -> int:
        """A bound on the degrees of freedom of one score."""
        model = self.method._scores
        return len(model) if isinstance(model, Finite) else 1

    @cached_property
    def population(self) -> Population:
        X, y, sample_weight, _ = self.arguments
        if isinstance(X, LazySample):
            return Population(X.n)
        classes, counts = self.classes, isinstance(sample_weight, Counts)
        weight = None if sample_weight is None else weights(sample_weight)
        if classes is None and self.link != "logit":
            return Population(len(y), weight, counts)
        if classes is None:
            targets = coded("y", y, sample_weight).numbers
        else:
            targets = vector("y", np.asarray(encode(y, classes, len(classes) == 2, sample_weight)))
        if classes is None or (targets.dtype.kind == "f" and ((targets > 0) & (targets < 1)).any()):
            trials = {"classes": np.array([0, 1]), "proportions": targets} if counts else {}
            return Population(len(targets), weight, counts, **trials)
        codes = (targets > 0 if len(classes) == 2 else targets).astype(np.min_scalar_type(len(classes)))
        return Population(len(codes), weight, counts, classes, codes)

    def split(self, folds: Any, seed: int, within: Part | None = None) -> Splits:
        return split(folds, self.population, *self.arguments[:2], seed, within)

    def _masked(self, part: Part) -> tuple[Any, Any]:
        """The targets and the weights that make all the rows stand for this part."""
        y, population = self.arguments[1], self.population
        times = np.bincount(part.rows, part.counts, population.size)
        if part.counts is None:
            return y, times if population.weights is None else times * population.weights
        if part.y is not None:
            y = np.bincount(part.rows, part.counts * part.y, population.size) / np.maximum(times, 1)
        return y, Counts(times)

    def fit(self, part: Part) -> Hypothesis:
        """Fits these rows alone. It is a `Fit`, unless they have one class and so need none."""
        (X, _, _, offset), (y, sample_weight) = self.arguments, self._masked(part)
        members = self.method.model.hypotheses if isinstance(self.method.model, Finite) else ()
        if self.population.codes is None or any(getattr(f, "classes", None) is not None for f in members):
            return self.method.fit(X, y, sample_weight=sample_weight, offset=offset, progress=False)
        # The part may lack a class, and its labels would then get other codes than those of all rows.
        fit = self.method.fit(X, self.population.codes, sample_weight=sample_weight, offset=offset, progress=False)
        return replace(fit, classes=self.classes)

    def score(self, pool: Pool, f: Hypothesis, part: Part) -> tuple[float, float]:
        """Adds the validation losses of the rows to the pool. Returns their mean and weight."""
        (X, _, _, offset), (y, sample_weight) = self.arguments, self._masked(part)
        kernel, (data, params, shift, _) = prepare(self.loss, f, as_dataset(X, y, sample_weight, offset))
        return pool.add((kernel, data, params, shift))

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Makes a bad value that is met in a fold name its row in the user's data."""
        yield


class ViewLearner(Learner):
    """Fits and scores views of the rows, which copy nothing of X."""

    def __init__(self, method: Method, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | str | None):
        super().__init__(method, X, y, sample_weight, offset, loss)
        # Under Auto a sparse X is held by rows, which views need.
        posed = Problem.pose(Method(method.model, method.strategy), self.rows)
        self.problem = posed if method.algorithm == Auto() else replace(posed, method=method)
        if getattr(method.algorithm, "step", None):
            by_rows = as_dataset(X.tocsr(), y, sample_weight, offset) if hasattr(X, "tocsr") else self.rows
            self.problem = Problem.pose(method, by_rows)
        self.strategy, self.strength = method.strategy, 1.0
        self.validation(None)  # refuses a loss that does not suit the model

    @cached_property
    def whole(self) -> Fit:
        return solve(self.problem, None, False)

    @property
    def classes(self) -> Any:
        return self.problem.classes

    @property
    def link(self) -> Link | None:
        return self.problem.link

    @cached_property
    def parameters(self) -> int:
        return self.problem.data.columns + getattr(self.method._scores, "intercept", True)

    @property
    def has_fitted_basis(self) -> bool:
        """Whether the basis follows the range of X. A held-out outlier would then cost a fold's fit its digits."""
        return self.problem.basis is not None and self.problem.basis.to_user is not None

    def validation(self, f: Hypothesis | None) -> Kernel:
        family = f.family if f else self.problem.family
        if family and not family._is_complete:
            return kernel_for("squared" if self.loss == Log() else self.loss, self.problem.link, 1)
        return kernel_for(self.loss, self.problem.link, self.problem.outputs, family)

    def under(self, strategy: Strategy, strength: float) -> "ViewLearner":
        """The same data under a strategy that differs only in lam, with that lam times `strength`."""
        other = copy(self)
        other.strategy, other.strength = strategy, strength
        srm = other.srm(self.problem.inputs)
        other.problem = replace(self.problem, method=replace(self.method, strategy=srm), srm=srm)
        return other

    def srm(self, inputs: Data) -> SRM:
        """The objective of these rows."""
        srm = self.strategy.as_srm(inputs.n, inputs.weight)
        return srm if self.strength == 1 else replace(srm, lam=self.strength * srm.lam)  # type: ignore[operator]

    def view(self, part: Part, present: NDArray[np.bool_] | None = None) -> Data:
        """The inputs of these rows. Given `present`, softmax targets and offsets are those of these classes alone."""
        y, outputs = part.y, None
        if present is not None and self.problem.link == "softmax" and not present.all():
            y = (np.cumsum(present, dtype=np.float64) - 1)[self.population.strata(part)]
            outputs = np.flatnonzero(present).tolist()
        rows, weight = part.rows.view(np.uintp), self.population.weight(part)
        return _fastrisk.subset(self.problem.inputs, rows, part.n, part.counts, y, outputs, weight)

    def on(self, part: Part | None) -> Problem:
        """The problem of these rows alone, or of all: with their classes and basis, and with lam rescaled."""
        if part is None:
            return self.problem
        population = self.population
        present = population.present(part)
        inputs = self.view(part, present)
        problem = replace(self.problem, inputs=inputs, srm=self.srm(inputs))
        if self.has_fitted_basis:
            problem = replace(problem, basis=choose_basis(problem.method, problem.srm, inputs, problem.schema))
        if present is None or population.classes is None or present.all():
            return problem
        classes = population.classes[present]
        return replace(problem, classes=classes, outputs=len(classes) if problem.link == "softmax" else 1)

    def fit(self, part: Part) -> Hypothesis:
        problem = self.on(part)
        return only_class(problem) or solve(problem, None, False)

    def score(self, pool: Pool, f: Hypothesis, part: Part) -> tuple[float, float]:
        return self.score_all([pool], [f], part)[0]

    def score_all(self, pools: list[Pool], fits: Sequence[Hypothesis], part: Part) -> list[tuple[float, float]]:
        """As `score`, for fits to the same rows that share their features and their family."""
        scorers = [cast(Parametric, f._scorer) for f in fits]
        known, classes = scorers[0].classes, self.population.classes
        if known is None or classes is None or len(known) == len(classes):
            return self._add_losses(pools, scorers, part)
        size = margin(self.method.strategy.loss, self.loss)
        results = self._add_losses(pools, [widened(f, classes, size) for f in scorers], part)
        unknown = classes[self.population.present(part)]
        unknown = unknown[~np.isin(unknown, known)]
        if len(unknown) and not all(risk < INFINITE_RISK for risk, _ in results):
            raise InfiniteLossError(unknown.tolist(), self.loss)
        return results

    def _add_losses(self, pools: list[Pool], scorers: list[Parametric], part: Part) -> list[tuple[float, float]]:
        pairs = zip(pools, scorers, strict=True)
        if any(f.needs_frame for f in scorers):
            return [Learner.score(self, pool, f, part) for pool, f in pairs]
        kernel = self.validation(scorers[0])
        data = replace(self.problem, inputs=self.view(part), basis=scorers[0].basis).data
        return [pool.add((kernel, data, *_parameters(f, data))) for pool, f in pairs]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except BadValueError:
            data = self.problem.data
            try:
                _fastrisk.risk(self.validation(None), data, np.zeros((data.columns + 1, self.problem.outputs)))
            except BadValueError as located:
                raise located from None
            solve(self.problem, None, False)
            raise


def _parameters(f: Parametric, data: Data) -> tuple[Floats, Floats | None]:
    # A sparse column that was full in the training rows need not be full in these.
    if f.shift is not None and f.shift[_fastrisk.dense_columns(data) :].any():
        return f._unshifted(), None
    return f.params, f.shift
