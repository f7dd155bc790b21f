"""Paired comparisons."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._data.arrays import Counts, weights
from fastrisk._data.binding import refuse_beside
from fastrisk._data.gather import gather
from fastrisk._data.partitions import Partitioned, Reading
from fastrisk._data.stores import Part, each
from fastrisk._fastrisk import Pool
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._results import Risk
from fastrisk._risk import Weights, prepare
from fastrisk.losses import Loss

LEAST_SHARE = 1e-30
"""A partition with less of the total weight is left out. The engine would rescale such weights on their own."""


def compare(
    loss: Loss | str,
    f: Any,
    g: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
) -> Risk:
    """The risk of f less that of g, so a negative value favours f.

    The standard error is that of the differences row by row, which is far smaller than either risk's own.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, or a callable from rows to scores.
        g: Another such hypothesis.
        X: The inputs, as for `empirical_risk`. Neither hypothesis should have been fitted to them.
        y: The targets.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores of both.

    Returns:
        The difference, as a `Risk`.

    Examples:
        >>> f, g = fr.Linear().at([1.0]), fr.Linear().at([2.0])
        >>> fr.compare("absolute", f, g, [1, 2, 3], [1, 2, 3]).value
        -2.0
    """
    pair = [as_hypothesis(f), as_hypothesis(g)]
    X, y, sample_weight, offset = gather(X, y, sample_weight, offset)
    if isinstance(X, Partitioned):
        pool, n = _in_partitions(loss, pair, X.counted(), y, sample_weight, offset)
    else:
        pool, n = _in_memory(loss, pair, X, y, sample_weight, offset)
    difference = Risk._from_tally(pool.tally(), n)
    if math.isnan(difference.value):
        raise ValueError("both risks are infinite, so they have no difference")
    return difference


def _in_memory(
    loss: Loss | str, pair: list[Hypothesis], X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Pool, int]:
    """The pooled differences, and the sample size."""
    pool, prepared = Pool(), [prepare(loss, one, X, y, sample_weight, offset) for one in pair]
    pool.add_difference(*((kernel, data, params, shift) for kernel, (data, params, shift, _) in prepared))
    return pool, prepared[0][1].data.n


def _in_partitions(
    loss: Loss | str, pair: list[Hypothesis], X: Partitioned, y: Any, sample_weight: Any, offset: Any
) -> tuple[Pool, int]:
    """Each partition pools its own differences, since the two hypotheses may read its rows in different ways."""
    refuse_beside(X, y, sample_weight, offset)
    X._require_targets()
    assert X.census is not None
    known = [one._knowing(X) for one in pair]
    first, second = (X.read_as(schema=schema).columns for _, schema in known)
    columns = None if first is None or second is None else list(dict.fromkeys(first + second))
    job = partial(_in_partition, loss, [one for one, _ in known], X.reading)
    total = Pool()
    for pool in each(X.store, job, columns, True):
        total.merge(pool)
    return total, X.census.n


def _in_partition(loss: Loss | str, pair: list[Hypothesis], reading: Reading, part: Part) -> Pool:
    sample_weight: Weights = None
    if part.weight is not None:
        shares = np.divide(weights(part.weight), reading.total_weight or 1, dtype=float)
        if shares.sum() < LEAST_SHARE:
            return Pool()
        sample_weight = Counts(part.weight) if reading.counts else shares
    offset = part.offset if reading.offset is None else reading.offset
    return _in_memory(loss, pair, part.X, part.y, sample_weight, offset)[0]
