"""Checks the shapes and types of users' arrays. The pass checks their values."""

from __future__ import annotations

import sys
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk._data import arrow
from fastrisk._data.shuffles import in_memory
from fastrisk._errors import BadValueError

_READABLE = frozenset("?bBhHiIlLqQfd")


@dataclass(frozen=True, eq=False)
class Counts:
    """As `sample_weight`, says that row i stands for `counts[i]` equal rows.

    Attributes:
        counts: A whole number for each row. In `scan_parquet`, the name of their column.

    Examples:
        >>> risk = fr.mean_loss("squared", [0.0, 2.0], [0.0, 0.0], sample_weight=fr.Counts([3, 1]))
        >>> risk.value, risk.n
        (1.0, 4)
    """

    counts: ArrayLike


def refuse_first(name: str, bad: NDArray[np.bool_], values: Any, rule: str) -> None:
    """Raises for the first entry of a vector or matrix at which `bad` is set."""
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        value = values[place]
        value = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
        raise BadValueError(name, int(place[0]), int(place[1]) if len(place) > 1 else None, value, rule)


def unwrapped(values: Any) -> Any:
    """What a transparent proxy stands for. formulaic wraps its matrices in one."""
    return values if values.__class__ is type(values) else getattr(values, "__wrapped__", values)


def plain_polars(what: str, series: Any) -> Any:
    """A Polars series with bytes as text, and 128-bit integers in a type that NumPy has."""
    import polars as pl

    if series.dtype == pl.Binary:
        try:
            return series.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise arrow.not_text(what) from None
    if str(series.dtype) in ("Int128", "UInt128"):
        narrow = series.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == series.null_count() else series.cast(pl.Float64)
    return series


def _plain_arrow(name: str, column: Any) -> Any:
    column = arrow.plain(name, column)
    # NumPy would turn the nulls of a dictionary into one of its values.
    if column.null_count:
        raise BadValueError(name, int(np.argmax(column.is_null())), None, None, "values must not be missing")
    return _as_matrix(name, column) if arrow.holds_lists(column) else column


def _as_matrix(name: str, lists: Any) -> NDArray[Any]:
    """An Arrow column of equally long vectors. A null among its numbers becomes NaN."""
    import pyarrow.compute as pc

    lengths = pc.list_value_length(lists).to_numpy()
    size = lengths[0] if len(lengths) else 0
    if (differs := lengths != size).any():
        raise ValueError(f"{name} is not rectangular: row {differs.argmax()} differs in length from the first")
    return np.asarray(pc.list_flatten(lists)).reshape(len(lengths), size)


def _convertible(name: str, values: Any) -> Any:
    """Arrow and Polars data in types that NumPy converts faithfully."""
    if arrow.is_arrow_column(values):
        return _plain_arrow(name, values)
    if arrow.is_arrow_table(values):
        index = arrow.stored_index(values.schema)
        columns = zip(values.column_names, values.columns, strict=True)
        return np.column_stack([_plain_arrow(name, column) for key, column in columns if key not in index])
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(values, polars.Series):
        return plain_polars(name, values)
    if polars is not None and isinstance(values, polars.DataFrame):
        return polars.DataFrame([plain_polars(name, column) for column in values])
    return values


def as_array(name: str, values: Any) -> NDArray[Any]:
    """A plain array of one or two dimensions, of any type."""
    if is_sparse(values):
        raise TypeError(f"{name} must be dense, not a sparse matrix")
    values = in_memory(values) if is_dask(values) else _convertible(name, unwrapped(values))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if not 1 <= array.ndim <= 2:
        found = f"{array.ndim} dimensions" if array.ndim else f"a single {type(values).__name__}"
        hint = ": pass the column itself, not its name" if isinstance(values, str) else ""
        if name == "X":
            hint = "" if array.ndim else ": pass an array or a data frame, or scan_parquet(path) for Parquet files"
        raise ValueError(f"{name} must be an array of 1 or 2 dimensions, not {found}{hint}")
    if array.ndim == 2 and isinstance(values, list | tuple) and any(hasattr(row, "recordmask") for row in values):
        values = np.ma.array(values)
    if hasattr(type(values), "recordmask"):
        refuse_first(name, np.ma.getmaskarray(values), values, "masked entries are missing values")
    return array.astype(np.float32) if _is_extension(array.dtype) else array


def _is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether it is a small number that NumPy itself lacks, such as the bfloat16 of ml_dtypes."""
    return dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or _is_extension(dtype)


def is_number(kind: type) -> bool:
    """Whether objects of this type are real numbers. NumPy gives text, dates and complex numbers a float too."""
    others = str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64
    return hasattr(kind, "__float__") and not issubclass(kind, others)


def is_plain_type(dtype: Any) -> bool:
    """Whether it is a NumPy type that the engine reads."""
    return isinstance(dtype, np.dtype) and dtype.char in _READABLE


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
    # Like isinstance, this asks for __class__, which sees through a proxy.
    if hasattr(X.__class__, "to_frame") and hasattr(X.__class__, "head"):
        return X.name not in (None, "") or not _holds_numbers(X)
    return hasattr(X.__class__, "columns")


def _holds_numbers(series: Any) -> bool:
    empty = _convertible("X", unwrapped(series).head(0)).to_numpy()
    return is_real(empty.dtype) and str(series.dtype) != "category"


def check_indexes(**arguments: Any) -> None:
    """Rows are matched by position, which pandas inputs with different indexes do not expect."""
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value.__class__, "iloc")]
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
