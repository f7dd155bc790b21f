"""Cross-validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._fastrisk import Pool
from fastrisk._fit import Fit
from fastrisk._method import Method
from fastrisk._progress import steps
from fastrisk._results import Risk
from fastrisk._risk import Weights
from fastrisk._selection.folds import Indices, Splits, is_leave_one_out, split
from fastrisk._selection.learners import Learner
from fastrisk._selection.leave_one_out import leave_one_out
from fastrisk.losses import Loss, ZeroOne


@dataclass(frozen=True, slots=True, repr=False)
class CrossValidated(Risk):
    """The mean loss of rows under fits that did not see them.

    The standard error treats those losses as independent, which they are not quite, so it is somewhat too small.

    Attributes:
        scheme: How the rows were held out, and for leave-one-out whether it is exact, approximate or refitted.
        folds: The risk of each fold. Empty for leave-one-out.
    """

    scheme: str = ""
    folds: tuple[float, ...] = ()

    def __repr__(self) -> str:
        return f"{Risk.__repr__(self)[:-1]}, {self.scheme})"


def _result(learner: Learner, pool: Pool, n: int, repeats: float, scheme: str, folds: list[float]) -> CrossValidated:
    value, stderr = pool.result()
    population = learner.population
    binomial = isinstance(learner.loss, ZeroOne) and repeats == 1 and (population.weights is None or population.counts)
    # Testing a row again adds no information.
    return CrossValidated(value, n, stderr * math.sqrt(repeats), "sample", binomial, scheme, tuple(folds))


def over_splits(
    learner: Learner, splits: Splits, train: Callable[[Indices], tuple[Learner, Fit]], progress: bool | None
) -> CrossValidated:
    """The pooled risk of whatever `train` makes of each fold's training rows."""
    pool, risks, population = Pool(), [], learner.population
    tested, tests = np.zeros(population.size, bool), 0
    for index in steps(range(splits.count), progress):
        rows, test = splits.fold(index)
        scorer, fit = train(rows)
        risks.append(scorer.score(pool, fit, test)[0])
        tested[test], tests = True, tests + len(test)
    distinct = np.flatnonzero(tested)
    return _result(learner, pool, population.n(distinct), tests / len(distinct), splits.scheme, risks)


def left_out(learner: Learner, fit: Fit, within: Indices | None, progress: bool | None) -> CrossValidated:
    pool, scheme = leave_one_out(learner, fit, within, progress)
    return _result(learner, pool, fit.n, 1, scheme, [])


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
        X: The inputs, in memory.
        y: The targets.
        folds: A count, a fraction to hold out, `"loo"`, a list of (train, test) indices, or a scikit-learn splitter.
            Counts and fractions shuffle the rows, and are stratified for a classifier.
        loss: The validation loss. The default is the method's own.
        seed: The seed of the shuffle.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.
    """
    learner = Learner.of(method, X, y, sample_weight, offset, loss)
    if is_leave_one_out(folds):
        return left_out(learner, learner.whole, None, progress)
    with learner.locating_errors():
        return over_splits(
            learner, split(folds, learner.population, seed), lambda rows: (learner, learner.fit(rows)), progress
        )
