"""Turns users' arrays into the engine's data sets. Shapes and types are checked here, and values by the pass."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._errors import BadValueError
from fastrisk._fastrisk import Data, Design

_READABLE = frozenset("?bBhHiIlLqQfd")


@dataclass(frozen=True, eq=False)
class Counts:
    """As `sample_weight`, says that row i stands for `counts[i]` equal rows."""

    counts: ArrayLike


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

    def _require_targets(self) -> None:  # noqa: B027 (most have them)
        """Raises if it has none."""

    def _scored_by(self, function: Callable[[Any], ArrayLike]) -> tuple[Data, int]:
        """The rows with no columns and with the function's scores as offsets, and how many scores a row has."""
        raise TypeError(f"a callable needs X in memory, not a {type(self).__name__}")


def refuse_first(name: str, bad: NDArray[np.bool_], values: Any, rule: str) -> None:
    """Raises for the first entry of a vector or matrix at which `bad` is set."""
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        value = values[place]
        value = value.item() if isinstance(value, np.generic) else value
        raise BadValueError(name, int(place[0]), int(place[1]) if len(place) > 1 else None, value, rule)


def as_array(name: str, values: Any) -> NDArray[Any]:
    """A plain array of one or two dimensions, of any type."""
    if is_sparse(values):
        raise TypeError(f"{name} must be dense, not a sparse matrix")
    # NumPy would turn the nulls of an Arrow dictionary into one of its values.
    if hasattr(type(values), "dictionary_encode") and values.null_count:
        raise BadValueError(name, int(np.argmax(values.is_null())), None, None, "values must not be missing")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if not 1 <= array.ndim <= 2:
        found = f"{array.ndim} dimensions" if array.ndim else f"a single {type(values).__name__}"
        hint = ": pass the column itself, not its name" if isinstance(values, str) and name != "X" else ""
        raise ValueError(f"{name} must be an array of 1 or 2 dimensions, not {found}{hint}")
    if hasattr(values, "recordmask"):
        refuse_first(name, np.ma.getmaskarray(values), values, "masked entries are missing values")
    return array


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str | bytes | complex)


def is_plain(values: Any, dimensions: int) -> bool:
    """Whether the engine can read this as it is."""
    return type(values) is np.ndarray and values.ndim == dimensions and values.dtype.char in _READABLE


def numeric(name: str, values: Any) -> NDArray[Any]:
    """An array that the engine can read. Arrays of the usual types are not copied."""
    if type(values) is np.ndarray and values.dtype.char in _READABLE and 0 < values.ndim < 3:
        return values
    array = as_array(name, values)
    if array.dtype.kind == "O":
        refuse_first(name, ~np.frompyfunc(_is_number, 1, 1)(array).astype(bool), array, "values must be numbers")
    elif array.dtype.kind not in "biuf":
        found = {"U": "text", "S": "text", "T": "text"}.get(array.dtype.kind, array.dtype)
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return array if array.dtype.char in _READABLE else array.astype(np.float32 if array.dtype.char == "e" else float)


def vector(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 1:
        return array
    if array.shape[1] != 1:
        raise ValueError(f"{name} must have one value a row, but its shape is {array.shape}")
    return array[:, 0]


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "to_delayed")


def is_frame(X: Any) -> bool:
    """Whether X has columns with names. A series counts, unless it is just a vector of numbers."""
    if hasattr(type(X), "to_frame") and hasattr(type(X), "head"):
        return X.name not in (None, "") or X.head(0).to_numpy().dtype.kind not in "biuf" or str(X.dtype) == "category"
    return hasattr(type(X), "columns")


def check_indexes(**arguments: Any) -> None:
    """Rows are matched by position, which pandas inputs with different indexes do not expect."""
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(type(value), "iloc")]
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise ValueError(
                f"the index of {name} differs from that of {indexes[0][0]}, and rows are matched by position: "
                f"align them with reindex, or drop the index with .to_numpy()"
            )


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
    if type(X) is not np.ndarray and is_frame(X):
        from fastrisk._frames import Frame
        from fastrisk._schema import Schema

        return Schema.of(frame := Frame(X)).design(frame)
    if type(X) is np.ndarray or not is_sparse(X):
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


def offsets(name: str, offset: Any, outputs: int) -> NDArray[Any]:
    array = numeric(name, offset)
    if outputs == 1:
        return vector(name, array)
    if array.ndim != 2 or array.shape[1] != outputs:
        raise ValueError(f"{name} must have {outputs} columns, one for each class, but its shape is {array.shape}")
    return array


def weights(sample_weight: Any) -> NDArray[Any]:
    given = sample_weight.counts if isinstance(sample_weight, Counts) else sample_weight
    return vector("sample_weight", numeric("sample_weight", given))


def check_rows(name: str, rows: int, **others: Sized | None) -> None:
    for other, array in others.items():
        if array is not None and len(array) != rows:
            raise ValueError(f"{name} has {rows} rows, but {other} has {len(array)}")
    if rows == 0:
        raise ValueError(f"{name} is empty: it has no rows")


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


def refuse_beside(X: Dataset, y: Any, sample_weight: Any, offset: Any) -> None:
    if y is not None or sample_weight is not None or offset is not None:
        raise TypeError(f"X, {X!r}, carries all its own data: leave out y, sample_weight and offset")


def bind(X: Any, y: Any, sample_weight: Any, offset: Any, outputs: int, layouts: tuple[str, ...] | None = None) -> Data:
    """The data set of a call. `y` must be numbers by now, or None to leave it out. `X` is None for no columns."""
    if isinstance(X, Dataset):
        refuse_beside(X, y, sample_weight, offset)
        return X._data()
    x = None if X is None else design(X, layouts)
    y = None if y is None else vector("y", numeric("y", y))
    offset = None if offset is None else offsets("offset", offset, outputs)
    given = [(name, array.shape[0]) for name, array in [("X", x), ("y", y), ("offset", offset)] if array is not None]
    if not given:
        raise TypeError("X is None, and nothing else tells how many rows there are")
    check_rows(*given[0], y=y, offset=offset)
    return table(given[0][1], x, y, offset, sample_weight)


def require_targets(X: Any, y: Any) -> None:
    if isinstance(X, Dataset):
        X._require_targets()
    elif y is None:
        raise TypeError("y is missing")
