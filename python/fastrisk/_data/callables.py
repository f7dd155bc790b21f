"""Runs a user's callable from rows to scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import check_indexes, check_rows, is_sparse, numeric, offsets, refuse_first
from fastrisk._data.binding import design, row_offsets
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import Data


def scores_of(function: Callable[[Any], ArrayLike], X: Any, offset: Any, sample_weight: Any = None) -> NDArray[Any]:
    """The checked scores of rows in memory, plus their offsets."""
    X, rows = _checked_rows(X, getattr(function, "checks_inputs", False))
    result = function(X)
    check_indexes(X=X, **{"the callable's result": result})
    scores = numeric("the callable's result", result)
    check_rows("X", rows, **{"the callable's result": scores})
    outputs = scores.shape[1] if scores.ndim == 2 else 1
    scores = offsets("the callable's result", scores, outputs)
    # The pass judges a score of minus infinity, which some losses allow.
    refuse_first("the callable's result", ~(scores < np.inf), scores, "scores must be finite")
    offset = row_offsets(offset, rows, outputs, sample_weight)
    return scores if offset is None else np.add(scores, offset, dtype=float)


def _checked_rows(X: Any, may_miss: bool) -> tuple[Any, int]:
    """X as a callable gets it, and its length. Unless it `may_miss` values, a NaN is refused: it might be hidden."""
    if not is_sparse(X) and not hasattr(X, "columns"):
        try:
            X = numeric("X", X)
        except (TypeError, BadValueError):
            if np.ma.is_masked(X):
                raise
            return X, len(X)
        # Arithmetic in a small integer type would wrap.
        X = X.astype(float) if X.dtype.kind in "iu" and X.dtype.itemsize < 8 else X
        X = X[:, None] if X.ndim == 1 else X
    if not (hasattr(X, "columns") or may_miss):
        x = design(X)
        check_rows("X", x.shape[0])
        data = Data(x.shape[0], x, None)
        _fastrisk.scores(data, np.zeros(data.columns + 1), None, np.empty(data.rows))
    return X, X.shape[0]
