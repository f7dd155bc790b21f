"""Paired comparisons."""

import math
from typing import Any

from numpy.typing import ArrayLike

from fastrisk._fastrisk import Pool
from fastrisk._hypotheses import as_hypothesis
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
    """
    pool, prepared = Pool(), [prepare(loss, as_hypothesis(one), X, y, sample_weight, offset) for one in (f, g)]
    pool.add_difference(*((kernel, data, params, shift) for kernel, (data, params, shift, _) in prepared))
    difference = Risk._from_tally(pool.tally(), prepared[0][1].data.n)
    if math.isnan(difference.value):
        raise ValueError("both risks are infinite, so they have no difference")
    return difference
