"""Cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._fastrisk import Pool
from fastrisk._hypotheses import Hypothesis
from fastrisk._method import Method
from fastrisk._results import Risk, Shape
from fastrisk._risk import Weights
from fastrisk._selection import variance
from fastrisk._selection.absent_classes import naming_fold
from fastrisk._selection.learners import Call, Learner, Losses, merged, tally
from fastrisk._selection.leave_one_out import leave_one_out, rows_to_leave_out
from fastrisk._selection.lockstep import together
from fastrisk._selection.out_of_fold import OutOfFold, ScoreSums
from fastrisk._selection.subsets import Dealt, Listed, Splits, Subset
from fastrisk._values import Floats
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
        predictions: Each row's prediction by the fit that did not see it, as from `predict`. A row that was never
            tested has NaN, or None among text. They are not kept for partitions, nor by `select`.
        probabilities, scores: The same, as from `predict_proba` and `decision`.

    Examples:
        >>> risk = fr.cross_validate(fr.Method(fr.Constant(), fr.ERM("squared")), None, [1, 2, 3, 6], folds=4)
        >>> risk.scheme, len(risk.folds), round(risk.value, 2)
        ('4-fold', 4, 6.22)
    """

    scheme: str = ""
    folds: tuple[float, ...] = ()
    _rows: OutOfFold | None = field(default=None, repr=False, compare=False)

    def _out_of_fold(self) -> OutOfFold:
        if self._rows is None:
            raise ValueError("only cross_validate on rows in memory keeps a prediction for each row: load the rows")
        return self._rows

    @property
    def predictions(self) -> NDArray[Any]:
        """Out-of-fold labels, or means on y's scale."""
        return self._out_of_fold().predictions()

    @property
    def probabilities(self) -> Floats:
        """Out-of-fold probabilities: n × K, in the order of the sorted classes."""
        return self._out_of_fold().probabilities()

    @property
    def scores(self) -> Floats:
        """Out-of-fold scores. A row that was tested more than once has their mean."""
        return self._out_of_fold().scores

    def __repr__(self) -> str:
        return f"{Risk.__repr__(self)[:-1]}, {self.scheme})"


@dataclass(frozen=True)
class HeldOut:
    """The losses of a cross-validation, and what their standard error needs."""

    losses: Losses
    training: Losses | None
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
    def groups(self) -> int | None:
        """How many were tested, if the rows have any."""
        return Shape(*tally(self.losses)[2]).clusters

    @property
    def stderr(self) -> float:
        """As if the losses of the rows, or of their groups, were independent."""
        return tally(self.losses)[1] * self._inflation

    @property
    def _inflation(self) -> float:
        """A group counts once, however often its rows were tested."""
        return 1.0 if self.groups and isinstance(self.losses, Pool) else math.sqrt(self.repeats)

    @property
    def optimism(self) -> float:
        return self.losses.result()[0] - self.training.result()[0] if self.training else 0.0

    def variance_factor(self) -> float:
        if self.training is None:
            return 1.0
        held_out, training = self.losses.result()[0], self.training.result()[0]
        # The independent units for each row: its share of a group, or else Kish's efficiency.
        worth = self.efficiency if self.groups is None else self.groups / self.n
        spread, rows = self.stderr * math.sqrt(worth * self.n), worth * self.training_size
        factor = variance.from_optimism(held_out, training, spread, self.parameters, rows)
        # The excess comes from the training rows, so it does not grow when fewer rows are tested.
        return 1 + (factor - 1) * min(self.n / self.training_size, 1)

    def result(self, at_least: float = 1.0) -> CrossValidated:
        """`at_least` is another estimate of the variance factor. The larger is taken."""
        widening = math.sqrt(max(self.variance_factor(), at_least))
        value, stderr, fields = tally(self.losses)
        # A Risk takes inflation to mean fewer rows, and so more skewness. The shared rows add only variance.
        shape = Shape(*fields)
        widened = value, stderr, shape._replace(skewness=shape.skewness / widening)
        inflation = widening * self._inflation
        return CrossValidated._from_tally(widened, self.n, inflation=inflation, scheme=self.scheme, folds=self.risks)


class _Fold(NamedTuple):
    losses: Losses
    training: Losses | None
    training_size: int
    tests: int
    parameters: int


def over_splits(
    rows: Subset,
    splits: Splits,
    train: Callable[[Subset, int], tuple[Learner, Hypothesis]],
    progress: bool | None,
    sums: ScoreSums | None = None,
) -> HeldOut:
    """The losses of whatever `train` makes of each fold's training rows and its number. `sums` gets the scores."""
    efficiency = rows.efficiency

    def run(fold: int) -> _Fold:
        training_rows, test = splits.train(fold), splits.test(fold)
        learner, f = train(training_rows, fold)
        is_measured = variance.needs_training_risk(learner, training_rows, efficiency)
        with naming_fold(fold):
            pools = together([partial(learner.score, f, own) for own in [test] + [training_rows] * is_measured])
        if sums and isinstance(test, Listed):
            sums.add(test.part, learner.decision(f, test))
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


def _with_scores(result: CrossValidated, learner: Learner, sums: ScoreSums | None) -> CrossValidated:
    return replace(result, _rows=OutOfFold(sums.means(), learner.link, learner.classes)) if sums else result


def _over_rows(learner: Learner, progress: bool | None) -> CrossValidated:
    rows, training = rows_to_leave_out(learner, None), None
    fit, sums = learner.whole, ScoreSums(rows.population.size, rows.part.y is None)
    found = leave_one_out(learner, fit, rows, progress, sums)
    if variance.needs_training_risk(learner, rows, rows.efficiency):
        training = learner.score(fit, rows)
    held = HeldOut(found.losses, training, found.scheme, (), fit.n, 1, fit.n - 1, learner.parameters, rows.efficiency)
    return _with_scores(held.result(), learner, sums)


def _over_folds(learner: Learner, folds: Any, seed: int, progress: bool | None) -> CrossValidated:
    splits = learner.split(folds, seed)
    statistics, sums = learner.statistics(splits, 1), None
    if isinstance(learner.all_rows, Listed):
        population = learner.all_rows.population
        sums = ScoreSums(population.size, splits.is_partition and not population.counts)

    def train(rows: Subset, fold: int) -> tuple[Learner, Hypothesis]:
        return learner, learner.fit(rows, statistics.without(fold) if statistics else None)

    held = over_splits(learner.all_rows, splits, train, progress, sums)
    factor = 1.0
    if isinstance(splits, Dealt) and variance.needs_nesting(learner, held.optimism, held.stderr):
        factor = variance.by_nesting(learner, splits.count, held.stderr, seed, progress)
    return _with_scores(held.result(factor), learner, sums)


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
    groups: Any = None,
    progress: bool | None = None,
) -> CrossValidated:
    """Estimates the risk of a method on new rows. Folds are views of X, not copies.

    Args:
        method: What to fit in each fold. A prior, or a lam that depends on n, is rescaled to the fold.
        X: The inputs. On Parquet and Dask the folds share each read, and `folds` is a count or a fraction.
        y: The targets.
        folds: A count, a fraction to hold out, `"loo"`, a list of (train, test) indices, or a splitter, whose
            `split` gets X, y and `groups`. A count or a fraction shuffles the rows, stratified for a classifier.
        loss: The validation loss, or `"auc"`. The default is the method's own.
        seed: The seed of the shuffle.
        sample_weight: Weights, or `Counts`, whose copies are dealt among the folds as repeated rows would be.
        offset: Added to the scores.
        groups: A label for each row, or the name of a column. Each group goes whole to one fold, `"loo"` leaves out
            one group, and the standard error is clustered.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.

    Returns:
        A `Risk` over all held-out rows, with `folds`, `scheme` and `predictions`.

    Examples:
        >>> ols = fr.Method(fr.Linear(), fr.ERM("squared"))
        >>> risk = fr.cross_validate(ols, [0, 1, 2, 3, 4], [1, 3, 2, 5, 4], folds="loo")
        >>> round(risk.value, 3), risk.scheme
        (1.811, 'exact leave-one-out')
    """
    learner = Learner.of(method, Call.of(X, y, sample_weight, offset, loss, groups))
    with learner.locating_errors(), learner.sharing_reads():
        if learner.call.leaves_out_rows(folds):
            return _over_rows(learner, progress)
        return _over_folds(learner, folds, seed, progress)
