"""A method bound to data, which can be fitted and scored on subsets of its rows."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from fastrisk import _fastrisk
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._data.adapters import as_dataset
from fastrisk._data.clusters import one_way
from fastrisk._data.dataset import Classes, Dataset
from fastrisk._data.groups import Groups
from fastrisk._data.samples import LazySample
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import CompiledLoss, Data, Pool, Statistics
from fastrisk._fit import Fit
from fastrisk._fitting.features import choose_basis
from fastrisk._fitting.levels import LevelShares
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import solve
from fastrisk._grouped_risk import GroupedRows, clustered_tally
from fastrisk._hypotheses import Hypothesis, Parametric, Scored
from fastrisk._links import INFINITE_RISK, Link
from fastrisk._method import Method
from fastrisk._models import Finite
from fastrisk._pairing import kernel_for
from fastrisk._risk import bound
from fastrisk._selection.absent_classes import InfiniteLossError, margin, only_class, widened
from fastrisk._selection.areas import AUC, Areas
from fastrisk._selection.folds import is_leave_one_out, split
from fastrisk._selection.lockstep import in_chains, together, with_width
from fastrisk._selection.partitioned import Filtered, Shared, shared, width_for
from fastrisk._selection.rows import Population
from fastrisk._selection.solving import check_method, statistics_pay, with_statistics
from fastrisk._selection.subsets import Listed, Splits, Subset
from fastrisk._strategies import SRM, Strategy
from fastrisk._values import Floats
from fastrisk.losses import Log, Loss, Perceptron, ZeroOne, as_loss

Losses = Pool | Areas


@dataclass(frozen=True)
class Call:
    """The data and the validation loss of a public call."""

    rows: Dataset
    X: Any
    y: Any
    """With X, as a splitter gets them."""
    groups: Groups | None
    loss: Loss | None

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | str | None, labels: Any = None) -> "Call":
        rows, groups = as_dataset(X, y, sample_weight, offset), None
        if labels is not None:
            rows = one_way(rows, labels)
            (groups,) = rows.groupings
        validation = None if loss is None else AUC if loss == "auc" else as_loss(loss)
        if validation is AUC and rows.is_partitioned:
            raise TypeError("loss='auc' ranks the rows in memory, and X is read in partitions: load it, or use a loss")
        return cls(shared(rows), X, getattr(rows, "y", y), groups, validation)

    def leaves_out_rows(self, folds: Any) -> bool:
        """Whether the folds are single rows, which have shortcuts of their own."""
        are_rows = is_leave_one_out(folds) and self.groups is None
        if are_rows and self.loss is AUC:
            raise ValueError("a single row has no AUC: give folds as a count, such as folds=10")
        return are_rows


@dataclass(frozen=True)
class FoldStatistics:
    """The sufficient statistics of each test fold of a partition. A training set has those of the other folds."""

    tests: list[Statistics]

    def without(self, fold: int | None) -> Statistics:
        return Statistics.of_union([own for other, own in enumerate(self.tests) if other != fold])


class Learner:
    """`loss` is the validation loss. Finite models and Beta priors see a fold as weights of zero elsewhere."""

    def __init__(self, method: Method, call: Call) -> None:
        self.method, self.call, own = method, call, method.strategy.loss
        self.loss: Loss = call.loss or (ZeroOne() if isinstance(own, Perceptron) else own)

    @staticmethod
    def of(method: Method, call: Call) -> "Learner":
        exact = isinstance(check_method(method)._scores, Finite) or method._beta
        if exact and isinstance(call.X, LazySample):
            raise TypeError("to cross-validate a Finite model or a Beta prior, pass arrays, as in sample.arrays()")
        return (Learner if exact else ViewLearner)(method, call)

    @cached_property
    def whole(self) -> Fit:
        """The fit to all rows."""
        return self.method.fit(self.call.rows, progress=False)

    @property
    def classes(self) -> Classes:
        return self.whole.classes

    @property
    def link(self) -> Link | None:
        return self.whole.link

    @property
    def parameters(self) -> int:
        """A bound on the degrees of freedom of one score."""
        model = self.method._scores
        return len(model) if isinstance(model, Finite) else 1

    @property
    def size(self) -> int:
        """How many numbers a fit solves for."""
        return 1

    def sharing_reads(self) -> AbstractContextManager[None]:
        return with_width(width_for(self.call.rows, self.size))

    @cached_property
    def all_rows(self) -> Subset:
        rows, X = self.call.rows, self.call.X
        if isinstance(rows, Shared):
            return Filtered.all_of(rows, self.classes, self.link, self.call.groups)
        population = (
            Population(X.n) if isinstance(X, LazySample) else Population.of(rows.in_memory(), self.classes, self.link)
        )
        population = replace(population, groups=self.call.groups)
        return Listed(rows, population, population.whole)

    def split(self, folds: Any, seed: int, within: Subset | None = None) -> Splits:
        return split(folds, within or self.all_rows, (self.call.X, self.call.y), seed, within is None)

    def statistics(self, splits: Splits, lams: int) -> FoldStatistics | None:
        """Those of the folds, if they pay for a path of so many fits in each."""
        return None

    def fit(self, rows: Subset, statistics: Statistics | None = None) -> Hypothesis:
        """Fits these rows alone. It is a `Fit`, unless they have one class and so need none."""
        members = self.method.model.hypotheses if isinstance(self.method.model, Finite) else ()
        if self.classes is None or any(getattr(f, "classes", None) is not None for f in members):
            return self.method.fit(rows.masked(), progress=False)
        # The rows may lack a class, and their labels would then get other codes than those of all rows.
        return replace(self.method.fit(rows.masked(as_codes=True), progress=False), classes=self.classes)

    def score(self, f: Hypothesis, rows: Subset) -> Losses:
        """The validation losses of the rows, by any groups."""
        if self.loss is AUC:
            return Areas.of(self.decision(f, cast(Listed, rows)), cast(Listed, rows))
        masked, bind = rows.masked(), partial(bound, self.loss, [f])
        if self.call.groups is None:
            return _pooled(*bind(masked)[0], None)
        if isinstance(masked, Shared):
            masked = masked.read_as(groups=(self.call.groups,))
        return GroupedRows(masked, False).pooled(bind)[0]

    def decision(self, f: Hypothesis, rows: Listed) -> Floats:
        """The scores of the entries."""
        # Scores need no labels, but where there is no X, only y tells the number of rows.
        unlabelled = replace(rows.masked().in_memory(), y=np.zeros(rows.population.size))
        return f._score(unlabelled).values()[rows.part.rows]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Makes a bad value that is met in a fold name its row in the user's data."""
        yield


class ViewLearner(Learner):
    """Fits and scores views of the rows, which copy nothing of X."""

    def __init__(self, method: Method, call: Call) -> None:
        super().__init__(method, call)
        # Views need a sparse X to be held by rows, as it is under the default algorithm. Given steps choose the basis.
        if getattr(method.algorithm, "step", None):
            by_rows = replace(call.rows.in_memory(), X=call.X.tocsr()) if hasattr(call.X, "tocsr") else call.rows
            self.problem = Problem.pose(method, by_rows)
        else:
            self.problem = replace(Problem.pose(Method(method.model, method.strategy), call.rows), method=method)
        self.strategy, self.strength = method.strategy, 1.0
        self.validation(None)  # refuses a loss that does not suit the model

    @cached_property
    def whole(self) -> Fit:
        return solve(self.problem, None, False)

    @property
    def classes(self) -> Classes:
        return self.problem.classes

    @property
    def link(self) -> Link | None:
        return self.problem.link

    @cached_property
    def parameters(self) -> int:
        return self.problem.data.columns + getattr(self.method._scores, "intercept", True)

    @property
    def size(self) -> int:
        return self.parameters * self.problem.outputs

    @property
    def has_fitted_basis(self) -> bool:
        """Whether the basis follows the range of X. A held-out outlier would then cost a fold's fit its digits."""
        basis = self.problem.basis
        return isinstance(basis, AdditiveBasis) or (basis is not None and basis.to_user is not None)

    def validation(self, f: Hypothesis | None) -> CompiledLoss:
        family = f.family if f else self.problem.family
        loss = self.method.strategy.loss if self.loss is AUC else self.loss
        if family and not family._is_complete:
            return kernel_for("squared" if loss == Log() else loss, self.problem.link, 1)
        return kernel_for(loss, self.problem.link, self.problem.outputs, family)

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

    def on(self, rows: Subset | None) -> Problem:
        """The problem of these rows alone, or of all: with their classes and basis, and with lam rescaled."""
        if rows is None:
            return self.problem
        # The rows may know the classes of another candidate, where this one has none.
        present = None if self.all_rows.classes is None else rows.present
        lacks_classes, is_softmax = present is not None and not present.all(), self.link == Link.SOFTMAX
        problem = rows.restrict(self.problem, present if lacks_classes and is_softmax else None)
        problem = replace(problem, srm=self.srm(problem.inputs), level_shares=LevelShares())
        if self.has_fitted_basis:
            inputs = problem.dataset.inputs_of(problem.inputs)
            basis = choose_basis(problem.method, problem.srm, inputs, problem.schema, self.problem.basis)
            problem = replace(problem, basis=basis)
        if not lacks_classes or rows.classes is None:
            return problem
        classes = rows.classes[present]
        return replace(problem, classes=classes, outputs=len(classes) if is_softmax else 1)

    def statistics(self, splits: Splits, lams: int) -> FoldStatistics | None:
        # Folds can add up their statistics only if they share a basis.
        if self.has_fitted_basis or not splits.is_partition or not statistics_pay(self.problem, splits.count, lams):
            return None

        def measure(fold: int) -> Statistics | None:
            return Statistics.measure(splits.test(fold).restrict(self.problem).data)

        found = [own for own in together([partial(measure, fold) for fold in range(splits.count)]) if own]
        return FoldStatistics(found) if len(found) == splits.count else None

    def fit(self, rows: Subset, statistics: Statistics | None = None) -> Hypothesis:
        problem = self.on(rows)
        return only_class(problem) or solve(with_statistics(problem, statistics), None, False)

    def score(self, f: Hypothesis, rows: Subset) -> Losses:
        return self.score_all([f], rows)[0]

    def score_all(self, fits: Sequence[Hypothesis], rows: Subset) -> list[Losses]:
        """As `score`, for fits to the same rows that share their features and their family."""
        if self.loss is AUC:
            return [Learner.score(self, f, rows) for f in fits]
        pools, known, classes = (
            self._losses(list(map(self._widened, fits)), rows),
            fits[0].classes,
            self.all_rows.classes,
        )
        if known is None or classes is None or len(known) == len(classes):
            return pools
        unknown = classes[rows.present]
        unknown = unknown[~np.isin(unknown, known)]
        if len(unknown) and not all(pool.result()[0] < INFINITE_RISK for pool in pools):
            raise InfiniteLossError(unknown.tolist(), self.loss)
        return pools

    def decision(self, f: Hypothesis, rows: Listed) -> Floats:
        if (f := self._widened(f)).needs_frame:
            return super().decision(f, rows)
        data = self._features(f, rows)
        return Scored(data, *_parameters(f, data), f.outputs).values()

    def _widened(self, fit: Hypothesis) -> Parametric:
        """What computes the scores, for all the classes of the call."""
        f, classes = cast(Parametric, fit._scorer), self.all_rows.classes
        if f.classes is None or classes is None or len(f.classes) == len(classes):
            return f
        return widened(f, classes, margin(self.method.strategy.loss, self.loss))

    def _features(self, f: Parametric, rows: Subset) -> Data:
        return replace(rows.restrict(self.problem), basis=f.basis).data

    def _losses(self, scorers: list[Parametric], rows: Subset) -> list[Losses]:
        groups = rows.groups if isinstance(rows, Listed) else None
        # Only a partition itself knows the groups of its rows.
        if any(f.needs_frame for f in scorers) or (self.call.groups and not groups):
            return together([partial(Learner.score, self, f, rows) for f in scorers])
        kernel, data = self.validation(scorers[0]), self._features(scorers[0], rows)
        return together([partial(_pooled, kernel, data, *_parameters(f, data), groups) for f in scorers])

    def mean_losses(self, scorers: list[Parametric], rows: Subset, statistics: Statistics | None) -> list[float]:
        """The means of `score_all`, for hypotheses that know every class and level. `statistics` are of the rows."""
        kernel, data = self.validation(scorers[0]), self._features(scorers[0], rows)
        hypotheses = [_parameters(f, data) for f in scorers]
        if statistics is not None:
            return _fastrisk.mean_losses(kernel, statistics.beside(data), hypotheses)
        return in_chains(partial(_fastrisk.mean_losses, kernel, data), hypotheses)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except BadValueError:
            data = self.problem.data if self.problem.is_linear else self.problem.inputs
            try:
                _fastrisk.risk(self.validation(None), data, np.zeros((data.columns + 1, self.problem.outputs)))
            except BadValueError as located:
                raise located from None
            solve(self.problem, None, False)
            raise


def _pooled(kernel: CompiledLoss, data: Data, params: Floats, shift: Floats | None, groups: Groups | None) -> Pool:
    pool = Pool()
    if groups is None:
        pool.add((kernel, data, params, shift))
    else:
        pool.add_grouped((kernel, data, params, shift), None, None, [(groups.codes, len(groups.labels))])
    return pool


def merged(pools: Sequence[Any]) -> Losses:
    total: Losses = type(pools[0])()
    for pool in pools:
        total.merge(pool)
    return total


def tally(losses: Losses) -> tuple[float, float, tuple[Any, ...]]:
    """All that a `Risk` is built from. The standard error is clustered by any groups."""
    return losses.tally() if isinstance(losses, Areas) else clustered_tally(losses)


def _parameters(f: Parametric, data: Data) -> tuple[Floats, Floats | None]:
    # A sparse column that was full in the training rows need not be full in these.
    if f.shift is not None and f.shift[_fastrisk.dense_columns(data) :].any():
        return f._unshifted(), None
    return f.params, f.shift
