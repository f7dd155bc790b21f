"""Converts X and the offsets to the forms that the engine reads."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import check_rows, is_frame, is_sparse, numeric, offsets, unwrapped
from fastrisk._data.frames import FrameReader
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data, Design
from fastrisk._values import Floats


def _compressed(X: Any) -> Design:
    index_type = np.int32 if X.indices.dtype == np.int32 else np.int64
    if X.indices.dtype.kind not in "iu" or X.indptr.dtype.kind not in "iu":
        raise TypeError("X is a corrupt sparse matrix: its indices are not integers")
    values = numeric("X", X.data)
    return Design.compressed(
        np.require(X.indptr, np.int32 if X.indptr.dtype == np.int32 else np.int64, ["C", "A"]),
        np.require(X.indices, index_type, ["C", "A"]),
        np.require(values, np.float32 if values.dtype.char == "f" else np.float64, ["C", "A"]),
        X.shape,
        X.format == "csr",
    )


def design(X: Any, layouts: tuple[str, ...] | None = None) -> NDArray[Any] | Design:
    """X as the engine reads it. Given `layouts`, a sparse X ends up in one of them, sorted and without duplicates."""
    if isinstance(X, Design):
        return X
    X = unwrapped(X)
    if type(X) is not np.ndarray and is_frame(X):
        return Schema.of(frame := FrameReader(X)).design(frame)
    if type(X) is np.ndarray or not is_sparse(X):
        if hasattr(type(X), "categories") or hasattr(type(X), "dictionary_decode"):
            raise TypeError(f"X is a {type(X).__name__}: make it a column of a data frame, to get its indicators")
        array = numeric("X", X)
        return array if array.ndim == 2 else array[:, None]
    if X.ndim == 1:
        X = X.reshape(-1, 1)
    if X.format not in ("csr", "csc"):
        X = _summable(X.tocoo()).tocsr()
    matrix = _compressed(X)
    if layouts is None or (matrix.canonical and X.format in layouts):
        return matrix
    X = X.tocsr() if matrix.canonical else _summable(X).tocsr(copy=True)
    X.sum_duplicates()
    return _compressed(X)


def _summable(X: Any) -> Any:
    """X in a type in which SciPy can add up duplicates without wrapping or rounding."""
    if X.format == "coo":
        return type(X)((numeric("X", X.data).astype(float, copy=False), (X.row, X.col)), shape=X.shape)
    return type(X)((X.data.astype(float, copy=False), X.indices, X.indptr), shape=X.shape)


def is_zero(offset: Any) -> bool:
    """Whether an offset adds nothing: it is None, or the one number 0."""
    return offset is None or (isinstance(offset, numbers.Real) and offset == 0)


def row_offsets(offset: Any, rows: int, outputs: int, sample_weight: Any) -> NDArray[Any] | None:
    """An offset for each row and score, from an array or from one number. None if it adds nothing."""
    if is_zero(offset):
        return None
    if isinstance(offset, numbers.Real):
        return np.broadcast_to(float(offset), (rows, outputs) if outputs > 1 else rows)
    found = offsets("offset", live_numbers("offset", offset, sample_weight), outputs)
    check_rows("X", rows, offset=found)
    return found


def moments(data: Data) -> Floats:
    """Rows of the weighted means, variances, minima and maxima. The last column is y's."""
    return _fastrisk.moments(data).reshape(-1, 4).T
