"""How much the variance of a cross-validated risk exceeds that of a mean of independent losses.

The folds' fits share their training rows, and each row is both trained on and tested. So the held-out losses are
correlated, and the more so the more the fits follow their own rows.
"""

import math
from functools import partial
from itertools import combinations

import numpy as np

from fastrisk._errors import DivergenceError, without_convergence_warnings
from fastrisk._models import Finite
from fastrisk._selection.areas import AUC
from fastrisk._selection.learners import Learner, Losses, merged, tally
from fastrisk._selection.lockstep import together
from fastrisk._selection.subsets import Dealt, Subset
from fastrisk.losses import ZeroOne

SMALL = 10_000
"""Up to this many rows times parameters, a problem is worth the `MOST_FITS` of nested cross-validation."""
MOST_FITS = 150
"""Ten repetitions of five folds, each with a fit without each fold and each pair of folds."""
CLOSE = 0.5
"""A training risk within this many standard errors of the held-out risk shows fits that barely follow their rows."""
NEGLIGIBLE_LEVERAGE = 0.01
"""Up to this many parameters a row, the standard error grows by at most 1%, and the training risk is not measured."""
WIDE_LEVERAGE = 0.4
"""The bound on the leverage of very wide fits. Their training risk is near zero, and so says nothing. By simulation,
their variance is 1.3 to 2.3 times the independent one."""


def is_small(parameters: int, rows: Subset) -> bool:
    return parameters * rows.entries <= SMALL


def needs_training_risk(learner: Learner, train: Subset, efficiency: float) -> bool:
    """Leverage describes a mean of losses, which AUC is not."""
    has_leverage = learner.parameters > NEGLIGIBLE_LEVERAGE * efficiency * train.units
    return learner.loss is not AUC and (is_small(learner.parameters, train) or has_leverage)


def needs_nesting(learner: Learner, optimism: float, stderr: float) -> bool:
    """Leverage describes losses that vary smoothly with the rows. Error rates and finite choices jump."""
    jumps = isinstance(learner.loss, ZeroOne) or isinstance(learner.method._scores, Finite)
    return jumps and optimism > CLOSE * stderr > 0 and is_small(learner.parameters, learner.all_rows)


def from_optimism(held_out: float, training: float, spread: float, parameters: int, rows: float) -> float:
    """The variance factor of folds that test every row, from the risks on held-out and on training rows.

    For least squares of mean leverage h, the training risk is (1 − h)² times the held-out risk, as in generalised
    cross-validation, and the factor is at most about (1 + h)/(1 − h). The two risks give such an h for any method.
    `spread` is the standard deviation of a held-out loss, and `rows` the effective size of a training fold.
    """
    # For squared normal errors the two scales agree. The first ignores constants, and the second heavy tails.
    scale = min(spread / math.sqrt(2), held_out) if training >= 0 else spread / math.sqrt(2)
    if not (held_out > training and 0 < scale < math.inf):
        return 1.0
    leverage = 1 - math.sqrt(max(1 - (held_out - training) / scale, 0))
    # The variance peaks where there are as many parameters as rows, and falls again beyond.
    bound = parameters / (rows + 1) if parameters <= rows else max(rows / (parameters + 1), WIDE_LEVERAGE)
    leverage = min(leverage, bound)
    return (1 + leverage) / (1 - leverage)


def by_nesting(learner: Learner, folds: int, stderr: float, seed: int, progress: bool | None) -> float:
    """The variance factor by the nested cross-validation of Bates, Hastie and Tibshirani (2024).

    It sees what leverage does not, such as a classifier that noise flips. `stderr` is that of independent losses.
    """
    rows, repetitions = learner.all_rows, MOST_FITS // math.comb(folds + 1, 2)
    if folds < 3 or not repetitions or rows.units < 2 * folds:
        return 1.0
    rng = np.random.default_rng([seed, 1])
    try:
        with without_convergence_warnings():
            squared_errors = together(
                [lambda: _squared_errors(learner, Dealt(rows, folds, rng))] * repetitions, progress
            )
    except (ValueError, DivergenceError):
        return 1.0  # the method fails on the smaller folds, as when they lack a class, so they tell nothing
    factor = (folds - 1) / folds * float(np.mean(squared_errors)) / stderr**2
    return min(factor, folds) if factor > 1 else 1.0


def _squared_errors(learner: Learner, splits: Dealt) -> list[float]:
    """For each fold, an unbiased estimate of the squared error of cross-validation on the other folds."""
    folds = range(splits.count)
    tests = [splits.test(fold) for fold in folds]

    def without(left_out: tuple[int, ...]) -> dict[int, Losses]:
        f = learner.fit(splits.train(*left_out))
        return {fold: learner.score(f, tests[fold]) for fold in left_out}

    keys = [*combinations(folds, 2), *combinations(folds, 1)]
    losses = dict(zip(keys, together([partial(without, key) for key in keys]), strict=True))
    errors = []
    for fold in folds:
        inner = merged([losses[min(fold, other), max(fold, other)][other] for other in folds if other != fold])
        value, stderr, _ = tally(losses[(fold,)][fold])
        difference = inner.result()[0] - value
        errors.append(difference * difference - stderr * stderr)
    return errors
