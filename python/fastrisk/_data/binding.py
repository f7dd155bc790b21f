"""Joins the arguments of a call into a data set of the engine."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import Counts, check_rows, is_frame, is_sparse, numeric, offsets, unwrapped, vector, weights
from fastrisk._data.frames import Frame
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data, Design
from fastrisk._values import Floats


class Dataset(ABC):
    """Rows that carry their own targets, and so come as `X` alone."""

    @abstractmethod
    def _data(self) -> Data:
        """The engine's view of the rows."""

    def _classes(self, binary: bool) -> NDArray[Any]:
        """The sorted labels that the targets stand for, when a classifier is fitted."""
        return np.array([0, 1])

    def _encoded(self, classes: NDArray[Any], binary: bool) -> "Dataset":
        """The same rows, with labels as their positions in `classes`."""
        return self

    def arrays(self) -> tuple[Any, NDArray[Any]]:
        """X and y, in memory."""
        raise TypeError(f"{self!r} is read in parts, and is not held in memory")

    def _require_targets(self) -> None:  # noqa: B027 (most have them)
        """Raises if it has none."""

    def _scored_by(self, function: Callable[[Any], ArrayLike]) -> tuple[Data, int]:
        """The rows with no columns and with the function's scores as offsets, and how many scores a row has."""
        raise TypeError(f"a callable needs X in memory, not a {type(self).__name__}")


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
        return Schema.of(frame := Frame(X)).design(frame)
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


def table(rows: int, x: Any, y: NDArray[Any] | None, offset: NDArray[Any] | None, sample_weight: Any) -> Data:
    """A data set from arrays that have `rows` rows, and weights that may not."""
    if sample_weight is None:
        return Data(rows, x, y, offset)
    weight = weights(sample_weight)
    check_rows("y", rows, sample_weight=weight)
    data = Data(rows, x, y, offset, weight, isinstance(sample_weight, Counts))
    if data.n > 2**53:
        raise ValueError("sample_weight has counts that sum to more than 2**53: pass them as plain weights")
    if data.n == 0:
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    return data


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


def held_for_offset(X: Any, y: Any, offset: Any) -> tuple[Any, Any]:
    """X and y, with a lazy sample in memory if a number is to be added to its scores. The engine's have no offsets."""
    if isinstance(X, Dataset) and y is None and isinstance(offset, numbers.Real) and offset != 0:
        return X.arrays()
    return X, y


def refuse_beside(X: Dataset, y: Any, sample_weight: Any, offset: Any) -> None:
    if y is not None or sample_weight is not None or not is_zero(offset):
        raise TypeError(f"X, {X!r}, carries all its own data: leave out y, sample_weight and offset")


def bind(X: Any, y: Any, sample_weight: Any, offset: Any, outputs: int, layouts: tuple[str, ...] | None = None) -> Data:
    """The data set of a call. `y` must be numbers by now, or None to leave it out. `X` is None for no columns."""
    if isinstance(X, Dataset):
        refuse_beside(X, y, sample_weight, offset)
        return X._data()
    x = None if X is None else design(X, layouts)
    y = None if y is None else vector("y", live_numbers("y", y, sample_weight))
    number = None
    if isinstance(offset, numbers.Real):
        number, offset = offset, None
    elif offset is not None:
        offset = offsets("offset", live_numbers("offset", offset, sample_weight), outputs)
    given = [(name, array.shape[0]) for name, array in [("X", x), ("y", y), ("offset", offset)] if array is not None]
    if not given:
        raise TypeError("X is None, and nothing else tells how many rows there are")
    check_rows(*given[0], y=y, offset=offset)
    rows = given[0][1]
    return table(rows, x, y, offset if number is None else row_offsets(number, rows, outputs, None), sample_weight)


def require_targets(X: Any, y: Any) -> None:
    if isinstance(X, Dataset):
        X._require_targets()
    elif y is None:
        raise TypeError("y is missing")


def moments(data: Data) -> Floats:
    """Rows of the weighted means, variances, minima and maxima. The last column is y's."""
    return _fastrisk.moments(data).reshape(-1, 4).T
