"""Paired comparisons."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import ArrayLike

from fastrisk._data.adapters import as_dataset
from fastrisk._grouped_risk import GroupedRows
from fastrisk._hypotheses import as_hypothesis
from fastrisk._results import Risk
from fastrisk._risk import Weights, pooled_risk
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
    groups: Any = None,
) -> Risk:
    """The risk of f less that of g, so a negative value favours f.

    The standard error is that of the differences row by row, which is far smaller than either risk's own.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, a fitted scikit-learn estimator, or a callable from rows to scores.
        g: Another such hypothesis.
        X: The inputs, as for `empirical_risk`. Neither hypothesis should have been fitted to them.
        y: The targets.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores of both.
        groups: The independent units, as for `empirical_risk`.

    Returns:
        The difference, as a `Risk`.

    Examples:
        >>> f, g = fr.Linear().at([1.0]), fr.Linear().at([2.0])
        >>> fr.compare("absolute", f, g, [1, 2, 3], [1, 2, 3]).value
        -2.0
    """
    pair = [as_hypothesis(f, loss), as_hypothesis(g, loss)]
    difference: Risk = pooled_risk(loss, pair, GroupedRows.of(as_dataset(X, y, sample_weight, offset), groups, None))
    if math.isnan(difference.value):
        raise ValueError("both risks are infinite, so they have no difference")
    return difference
