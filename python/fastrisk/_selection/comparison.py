"""Paired comparisons."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from fastrisk._data.adapters import as_dataset
from fastrisk._data.dataset import Dataset
from fastrisk._data.partitions import Partitioned
from fastrisk._fastrisk import Pool
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._results import Risk
from fastrisk._risk import Weights, prepare
from fastrisk.losses import Loss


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
    rows, columns = as_dataset(X, y, sample_weight, offset), None
    if isinstance(rows, Partitioned):
        (first, ours), (second, theirs) = (one._knowing(rows) for one in pair)
        pair = [first, second]
        if ours and theirs:
            columns = list(dict.fromkeys(column.name for column in ours.columns + theirs.columns))
            rows = replace(rows, store=rows.store.narrowed(columns))
    pool, n = Pool(), 0
    for part, size in rows.map(partial(_differences, loss, pair), columns):
        pool.merge(part)
        n += size
    difference = Risk._from_tally(pool.tally(), n)
    if math.isnan(difference.value):
        raise ValueError("both risks are infinite, so they have no difference")
    return difference


def _differences(loss: Loss | str, pair: list[Hypothesis], rows: Dataset) -> tuple[Pool, int]:
    """The pooled differences, and the sample size."""
    pool, prepared = Pool(), [prepare(loss, one, rows) for one in pair]
    pool.add_difference(*((kernel, data, params, shift) for kernel, (data, params, shift, _) in prepared))
    return pool, prepared[0][1].data.n
