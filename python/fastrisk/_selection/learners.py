"""A method bound to data, which can be fitted and scored on views of its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._data.arrays import Counts, is_dask, numeric, vector, weights
from fastrisk._data.binding import Dataset, require_targets
from fastrisk._data.gather import gather
from fastrisk._data.labels import coded, encode
from fastrisk._data.partitions import Partitioned
from fastrisk._errors import BadValueError, ConvergenceWarning, warn
from fastrisk._fastrisk import Data, Kernel, Pool
from fastrisk._fit import Fit
from fastrisk._fitting.complaints import complaint
from fastrisk._fitting.problem import Problem
from fastrisk._method import Method
from fastrisk._models import Finite
from fastrisk._pairing import kernel_for
from fastrisk._risk import prepare
from fastrisk._selection.folds import Indices, Population
from fastrisk._solution import Solution
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.algorithms import Auto
from fastrisk.losses import Log, Loss, Perceptron, ZeroOne, as_loss


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise TypeError(f"method must be a Method(model, strategy), not {method!r}")
    return method


def with_lam(method: Method, lam: float) -> Method:
    """The method with this strength of its penalty, or of its prior's."""
    srm = method.strategy if isinstance(method.strategy, SRM) else method.strategy.as_srm(1)
    if srm is not method.strategy and srm.lam == 0:
        raise ValueError(f"{method.strategy!r} has no lam to vary: use SRM(loss, penalty) or MAP(prior)")
    return Method(method.model, SRM(srm.loss, srm.penalty, lam, srm.standardize), method.algorithm)


def read_path(problem: Problem, lams: Floats, solutions: list[Solution]) -> list[Fit]:
    """The fits of a problem whose lam is 1, with one warning for all that fell short."""
    fits, messages = [], []
    for lam, solution in zip(lams.tolist(), solutions, strict=True):
        fits.append(replace(problem, method=with_lam(problem.method, lam)).read(solution))
        if message := complaint(fits[-1], solution, False):
            messages.append(f"at lam={lam:.3g}, {message}")
    if messages:
        more = f" ({len(messages) - 1} more fits on the path fell short too)" if messages[1:] else ""
        warn(messages[0] + more, ConvergenceWarning)
    return fits


def solve_path(problem: Problem, data: Data, lams: Floats, progress: bool | None = False) -> list[Solution]:
    """The engine's answers at these multiples of the problem's lam."""
    arguments = problem.outputs, problem.constraints(data.columns), problem.method.algorithm._recipe()
    return [Solution(**fields) for fields in _fastrisk.path(problem.kernel, data, *arguments, lams.tolist(), progress)]


class Learner:
    """`loss` is the validation loss. Finite models and Beta priors see a fold as weights of zero elsewhere."""

    def __init__(self, method: Method, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | str | None):
        require_targets(X, y)
        if isinstance(X, Partitioned) or is_dask(X):
            raise TypeError("cross-validation needs its rows in memory: load them, or fit and score the parts yourself")
        self.method, self.arguments = method, gather(X, y, sample_weight, offset)
        own = method.strategy.loss
        self.loss = as_loss(loss) if loss is not None else ZeroOne() if isinstance(own, Perceptron) else own

    @staticmethod
    def of(method: Method, *arguments: Any) -> "Learner":
        exact = isinstance(check_method(method)._scores, Finite) or method._beta
        if exact and isinstance(arguments[0], Dataset):
            raise TypeError("to cross-validate a Finite model or a Beta prior, pass arrays, as in sample.arrays()")
        return (Learner if exact else ViewLearner)(method, *arguments)

    @cached_property
    def whole(self) -> Fit:
        return self.fit(None)

    @property
    def classes(self) -> Any:
        return self.whole.classes

    @cached_property
    def population(self) -> Population:
        X, y, sample_weight, _ = self.arguments
        classes, weight = self.classes, None if sample_weight is None else weights(sample_weight)
        if isinstance(X, Dataset):
            return Population(X._data().rows)
        counts = isinstance(sample_weight, Counts)
        if classes is None or type(self) is Learner:
            y = vector("y", numeric("y", y)) if classes is None else coded("y", y).numbers
            return Population(len(y), weight, counts, y=y)
        codes = vector("y", np.asarray(encode(y, classes, len(classes) == 2, sample_weight)))
        codes = (codes > 0 if len(classes) == 2 else codes).astype(np.min_scalar_type(len(classes)))
        return Population(len(codes), weight, counts, classes, codes, codes)

    def _masked(self, rows: Indices | None, less_one: int | None = None) -> Any:
        if rows is None:
            return self.arguments[2]
        mask = np.bincount(rows, minlength=self.population.size)
        mask = mask if self.population.weights is None else mask * self.population.weights
        if less_one is not None:
            mask[less_one] -= 1
        return Counts(mask) if self.population.counts else mask

    def fit(self, rows: Indices | None, start: Fit | None = None, less_one: int | None = None) -> Fit:
        """Fits these rows, or all. `less_one` is a row whose count is reduced by one."""
        X, y, _, offset = self.arguments
        return self.method.fit(X, y, sample_weight=self._masked(rows, less_one), offset=offset, progress=False)

    def score(self, pool: Pool, fit: Fit, rows: Indices) -> tuple[float, float]:
        """Adds the validation losses of the rows to the pool. Returns their mean and weight."""
        X, y, _, offset = self.arguments
        kernel, (data, params, shift, _) = prepare(self.loss, fit, X, y, self._masked(rows), offset)
        return pool.add((kernel, data, params, shift))

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Makes a bad value that is met in a fold name its row in the user's data."""
        yield


class ViewLearner(Learner):
    def __init__(self, method: Method, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | str | None):
        super().__init__(method, X, y, sample_weight, offset, loss)
        # Under Auto a sparse X is held by rows, which views need.
        posed = Problem.pose(Method(method.model, method.strategy), *self.arguments)
        self.problem = posed if method.algorithm == Auto() else replace(posed, method=method)
        if getattr(method.algorithm, "step", None):
            self.problem = Problem.pose(method, X.tocsr() if hasattr(X, "tocsr") else X, y, sample_weight, offset)
        self.validation(None)  # refuses a loss that does not suit the model

    @property
    def classes(self) -> Any:
        return self.problem.classes

    def validation(self, fit: Fit | None) -> Kernel:
        family = fit.family if fit else self.problem.family
        if family and not family._is_complete:
            return kernel_for("squared" if self.loss == Log() else self.loss, self.problem.link, 1)
        return kernel_for(self.loss, self.problem.link, self.problem.outputs, family)

    def under(self, method: Method) -> "ViewLearner":
        """The same data under a method that differs only in lam."""
        other = copy(self)
        other.method = method
        other.problem = replace(self.problem, method=method, srm=method.strategy.as_srm(self.problem.inputs.n))
        return other

    def on(self, rows: Indices | None) -> Problem:
        """The problem of these rows alone, with lam rescaled to their number."""
        if rows is None:
            return self.problem
        n = self.population.n(rows)
        inputs = _fastrisk.subset(self.problem.inputs, rows.view(np.uintp), n)
        return replace(self.problem, inputs=inputs, srm=self.method.strategy.as_srm(n))

    def fit(self, rows: Indices | None, start: Fit | None = None, less_one: int | None = None) -> Fit:
        if less_one is not None:
            return super().fit(rows, start, less_one)
        return self.on(rows).solve(start, False)

    def score(self, pool: Pool, fit: Fit, rows: Indices) -> tuple[float, float]:
        return self.score_all([pool], [fit], rows)[0]

    def score_all(self, pools: list[Pool], fits: list[Fit], rows: Indices) -> list[tuple[float, float]]:
        """As `score`, for fits that share their features and their family."""
        f, kernel = fits[0]._parametric(), self.validation(fits[0])
        view = _fastrisk.subset(self.problem.inputs, rows.view(np.uintp), 0)
        data = replace(self.problem, inputs=view, basis=f.basis).data
        return [pool.add((kernel, data, *_parameters(fit, data))) for pool, fit in zip(pools, fits, strict=True)]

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
            self.problem.solve(None, False)
            raise


def _parameters(fit: Fit, data: Data) -> tuple[Floats, Floats | None]:
    f = fit._parametric()
    # A sparse column that was full in the training rows need not be full in these.
    if f.shift is not None and f.shift[_fastrisk.dense_columns(data) :].any():
        return f._unshifted(), None
    return f.params, f.shift
