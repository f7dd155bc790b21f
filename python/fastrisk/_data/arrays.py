"""Checks the shapes and types of users' arrays. The pass checks their values."""

import sys
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._errors import BadValueError

_READABLE = frozenset("?bBhHiIlLqQfd")


@dataclass(frozen=True, eq=False)
class Counts:
    """As `sample_weight`, says that row i stands for `counts[i]` equal rows."""

    counts: ArrayLike


def refuse_first(name: str, bad: NDArray[np.bool_], values: Any, rule: str) -> None:
    """Raises for the first entry of a vector or matrix at which `bad` is set."""
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        value = values[place]
        value = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
        raise BadValueError(name, int(place[0]), int(place[1]) if len(place) > 1 else None, value, rule)


def as_array(name: str, values: Any) -> NDArray[Any]:
    """A plain array of one or two dimensions, of any type."""
    if is_sparse(values):
        raise TypeError(f"{name} must be dense, not a sparse matrix")
    # NumPy would turn the nulls of an Arrow dictionary into one of its values.
    for column in values.columns if hasattr(type(values), "column_names") else [values]:
        if hasattr(type(column), "dictionary_encode") and column.null_count:
            raise BadValueError(name, int(np.argmax(column.is_null())), None, None, "values must not be missing")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if not 1 <= array.ndim <= 2:
        found = f"{array.ndim} dimensions" if array.ndim else f"a single {type(values).__name__}"
        hint = ": pass the column itself, not its name" if isinstance(values, str) and name != "X" else ""
        raise ValueError(f"{name} must be an array of 1 or 2 dimensions, not {found}{hint}")
    if array.ndim == 2 and isinstance(values, list | tuple) and any(hasattr(row, "recordmask") for row in values):
        values = np.ma.array(values)
    if hasattr(type(values), "recordmask"):
        refuse_first(name, np.ma.getmaskarray(values), values, "masked entries are missing values")
    return array


def is_number(kind: type) -> bool:
    """Whether objects of this type are real numbers. NumPy gives text, dates and complex numbers a float too."""
    others = str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64
    return hasattr(kind, "__float__") and not issubclass(kind, others)


def is_plain(values: Any, dimensions: int) -> bool:
    """Whether the engine can read this as it is."""
    return type(values) is np.ndarray and values.ndim == dimensions and values.dtype.char in _READABLE


def numeric(name: str, values: Any) -> NDArray[Any]:
    """An array that the engine can read. Arrays of the usual types are not copied."""
    if type(values) is np.ndarray and values.dtype.char in _READABLE and 0 < values.ndim < 3:
        return values
    array = as_array(name, values)
    if array.dtype.kind == "O":
        if others := {kind for kind in set(map(type, array.flat)) if not is_number(kind)}:
            bad = np.fromiter((type(value) in others for value in array.flat), bool).reshape(array.shape)
            refuse_first(name, bad, array, "values must be numbers")
    elif array.dtype.kind not in "biuf":
        found = {"U": "text", "S": "text", "T": "text"}.get(array.dtype.kind, array.dtype)
        hint = ": make it a data frame" if name == "X" and array.dtype.names else ""
        raise TypeError(f"{name} must hold real numbers, not {found}{hint}")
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
