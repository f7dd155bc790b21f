"""Cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._fastrisk import Pool
from fastrisk._hypotheses import Hypothesis
from fastrisk._method import Method
from fastrisk._results import Risk, Shape
from fastrisk._risk import Weights
from fastrisk._selection import variance
from fastrisk._selection.absent_classes import naming_fold
from fastrisk._selection.folds import is_leave_one_out
from fastrisk._selection.learners import Call, Learner, merged
from fastrisk._selection.leave_one_out import leave_one_out, rows_to_leave_out
from fastrisk._selection.lockstep import together
from fastrisk._selection.subsets import Dealt, Splits, Subset
from fastrisk.losses import Loss


@dataclass(frozen=True, slots=True, repr=False)
class CrossValidated(Risk):
    """The mean loss of rows under fits that did not see them.

    `stderr` and `interval()` refer to the method's mean risk over training sets of the folds' size. They allow for
    the rows that the fits share.

    Attributes:
        value, n, stderr, method: As in `Risk`. `n` counts the distinct rows that were tested.
        scheme: How the rows were held out, and for leave-one-out whether it is exact, approximate or refitted.
        folds: The risk of each fold. Empty for leave-one-out.

    Examples:
        >>> risk = fr.cross_validate(fr.Method(fr.Constant(), fr.ERM("squared")), None, [1, 2, 3, 6], folds=4)
        >>> risk.scheme, len(risk.folds), round(risk.value, 2)
        ('4-fold', 4, 6.22)
    """

    scheme: str = ""
    folds: tuple[float, ...] = ()

    def __repr__(self) -> str:
        return f"{Risk.__repr__(self)[:-1]}, {self.scheme})"


@dataclass(frozen=True)
class HeldOut:
    """The losses of a cross-validation, and what their standard error needs."""

    losses: Pool
    training: Pool | None
    """The losses of the fits on their own rows. None if the parameters are too few to matter."""
    scheme: str
    risks: tuple[float, ...]
    n: int
    """The distinct rows that were tested."""
    repeats: float
    """How often each of them was tested, on average. Testing a row again adds no information."""
    training_size: float
    parameters: int
    efficiency: float

    @property
    def stderr(self) -> float:
        """As if the rows' losses were independent."""
        return self.losses.result()[1] * math.sqrt(self.repeats)

    @property
    def optimism(self) -> float:
        return self.losses.result()[0] - self.training.result()[0] if self.training else 0.0

    def variance_factor(self) -> float:
        if self.training is None:
            return 1.0
        held_out, training = self.losses.result()[0], self.training.result()[0]
        spread, rows = self.stderr * math.sqrt(self.efficiency * self.n), self.efficiency * self.training_size
        factor = variance.from_optimism(held_out, training, spread, self.parameters, rows)
        # The excess comes from the training rows, so it does not grow when fewer rows are tested.
        return 1 + (factor - 1) * min(self.n / self.training_size, 1)

    def result(self, at_least: float = 1.0) -> CrossValidated:
        """`at_least` is another estimate of the variance factor. The larger is taken."""
        widening = math.sqrt(max(self.variance_factor(), at_least))
        value, stderr, fields = self.losses.tally()
        # A Risk takes inflation to mean fewer rows, and so more skewness. The shared rows add only variance.
        shape = Shape(*fields)
        tally = value, stderr, shape._replace(skewness=shape.skewness / widening)
        inflation = widening * math.sqrt(self.repeats)
        return CrossValidated._from_tally(tally, self.n, inflation=inflation, scheme=self.scheme, folds=self.risks)


class _Fold(NamedTuple):
    losses: Pool
    training: Pool | None
    training_size: int
    tests: int
    parameters: int


def over_splits(
    rows: Subset, splits: Splits, train: Callable[[Subset, int], tuple[Learner, Hypothesis]], progress: bool | None
) -> HeldOut:
    """The losses of whatever `train` makes of each fold's training rows and its number."""
    efficiency = rows.efficiency

    def run(fold: int) -> _Fold:
        training_rows, test = splits.train(fold), splits.test(fold)
        learner, f = train(training_rows, fold)
        is_measured = variance.needs_training_risk(learner.parameters, training_rows, efficiency)
        with naming_fold(fold):
            pools = together([partial(learner.score, f, own) for own in [test] + [training_rows] * is_measured])
        return _Fold(pools[0], pools[1] if is_measured else None, training_rows.n, test.n, learner.parameters)

    folds, tested = together([partial(run, fold) for fold in range(splits.count)], progress), splits.tested()
    training = [fold.training for fold in folds if fold.training]
    return HeldOut(
        merged([fold.losses for fold in folds]),
        merged(training) if training else None,
        splits.scheme,
        tuple(fold.losses.result()[0] for fold in folds),
        tested,
        sum(fold.tests for fold in folds) / tested,
        float(np.mean([fold.training_size for fold in folds])),
        max(fold.parameters for fold in folds),
        efficiency,
    )


def _over_rows(learner: Learner, progress: bool | None) -> HeldOut:
    rows, training = rows_to_leave_out(learner, None), None
    fit = learner.whole
    found = leave_one_out(learner, fit, rows, progress)
    if variance.needs_training_risk(learner.parameters, rows, rows.efficiency):
        training = learner.score(fit, rows)
    return HeldOut(found.losses, training, found.scheme, (), fit.n, 1, fit.n - 1, learner.parameters, rows.efficiency)


def _over_folds(learner: Learner, folds: Any, seed: int, progress: bool | None) -> CrossValidated:
    splits = learner.split(folds, seed)
    statistics = learner.statistics(splits, 1)

    def train(rows: Subset, fold: int) -> tuple[Learner, Hypothesis]:
        return learner, learner.fit(rows, statistics.without(fold) if statistics else None)

    held = over_splits(learner.all_rows, splits, train, progress)
    if isinstance(splits, Dealt) and variance.needs_nesting(learner, held.optimism, held.stderr):
        return held.result(variance.by_nesting(learner, splits.count, held.stderr, seed, progress))
    return held.result()


def cross_validate(
    method: Method,
    X: Any,
    y: ArrayLike | None = None,
    folds: Any = 5,
    loss: Loss | str | None = None,
    seed: int = 0,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    progress: bool | None = None,
) -> CrossValidated:
    """Estimates the risk of a method on new rows. Folds are views of X, not copies.

    Args:
        method: What to fit in each fold. A prior, or a lam that depends on n, is rescaled to the fold.
        X: The inputs. On Parquet and Dask the folds share each read, and `folds` is a count or a fraction.
        y: The targets.
        folds: A count, a fraction to hold out, `"loo"`, a list of (train, test) indices, or a splitter, whose
            `split` gets X, y and `groups=None`. A count or a fraction shuffles the rows, stratified for a classifier.
        loss: The validation loss. The default is the method's own.
        seed: The seed of the shuffle.
        sample_weight: Weights, or `Counts`, whose copies are dealt among the folds as repeated rows would be.
        offset: Added to the scores.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.

    Returns:
        A `Risk` over all held-out rows, with `folds` and `scheme`.

    Examples:
        >>> ols = fr.Method(fr.Linear(), fr.ERM("squared"))
        >>> risk = fr.cross_validate(ols, [0, 1, 2, 3, 4], [1, 3, 2, 5, 4], folds="loo")
        >>> round(risk.value, 3), risk.scheme
        (1.811, 'exact leave-one-out')
    """
    learner = Learner.of(method, Call.of(X, y, sample_weight, offset, loss))
    with learner.locating_errors(), learner.sharing_reads():
        if is_leave_one_out(folds):
            return _over_rows(learner, progress).result()
        return _over_folds(learner, folds, seed, progress)
