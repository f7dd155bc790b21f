"""Reads one column of a pandas, Polars or Arrow frame as numbers or codes, in place where the frame allows."""

import datetime
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data import arrow
from fastrisk._data.arrays import is_number, is_real, numeric, plain_polars
from fastrisk._errors import BadValueError

DATE_REMEDY = "turn it into numbers, such as days since a start, or into categories, such as the month"
_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
_VECTORS = list, tuple, np.ndarray


class Values(NamedTuple):
    """One column."""

    array: NDArray[Any]
    """Numbers, or else positions in `labels`. Vectors are its rows."""
    labels: list[str] | None = None
    categorical: bool = False
    """Whether its type says that it holds categories, as opposed to any text."""
    declared: bool = False
    """Whether the order of `labels` was chosen, and is not an accident of the rows."""
    ascending: bool = False
    """Whether `labels` name numbers, in their order."""
    stored: NDArray[Any] | None = None
    """Of a sparse column, the rows that `array` holds. The others are zero."""

    @property
    def size(self) -> int | None:
        """The length of its vectors, if it holds vectors. It is 0 if only rows could tell, and there are none."""
        return self.array.shape[1] if self.array.ndim == 2 else None

    def used(self, live: NDArray[np.bool_] | None) -> list[str]:
        """The labels that some live row has."""
        assert self.labels is not None
        if not self.declared and live is None:
            return self.labels
        counts = np.bincount((self.array if live is None else self.array[live]).astype(np.intp, copy=False))
        return [self.labels[code] for code in np.flatnonzero(counts)]


def as_text(label: Any) -> str:
    """The name of a level. The numbers 1 and 1.0 are one level, and so are a text and its UTF-8 bytes."""
    if isinstance(label, bytes):
        return label.decode()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def describe(name: str) -> str:
    return f"column {name!r} of X"


def _dates(name: str) -> TypeError:
    return TypeError(f"{describe(name)} holds dates or times: {DATE_REMEDY}")


def _missing(name: str, flags: Any) -> BadValueError:
    rule = "values must not be missing: fill them in, or drop those rows"
    return BadValueError("X", int(np.argmax(np.asarray(flags))), name, None, rule)


def _unusable(name: str, found: Any, rows: int) -> Values:
    """Refuses a type, unless there are no rows: a Dask frame's header may not know its types."""
    if rows:
        raise TypeError(f"{describe(name)} holds {found}: convert it to numbers, text or categories, or drop it")
    return Values(np.empty(0), [])


def _common_length(name: str, lengths: NDArray[Any]) -> int:
    if not len(lengths):
        return 0
    if (differs := lengths != lengths[0]).any():
        rule = f"its vectors must be equally long, and the first has length {lengths[0]}"
        row = int(differs.argmax())
        raise BadValueError("X", row, name, f"a vector of length {lengths[row]}", rule)
    if lengths[0] == 0:
        raise ValueError(f"{describe(name)} holds only empty vectors: drop it")
    return int(lengths[0])


def _vectors(name: str, reader: Callable[[str, Any], Values], entries: Any, rows: int, size: int) -> Values:
    """A column of vectors, from all their entries in a row."""
    try:
        flat = reader(name, entries)
    except BadValueError as error:
        raise BadValueError("X", error.row // size, name, error.value, error.rule) from None
    if flat.labels is not None or flat.size is not None:
        return _unusable(name, "lists of other things than numbers", rows)
    return Values(flat.array.reshape(rows, size))


def from_arrow(name: str, column: Any) -> Values:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_temporal(column.type):
        raise _dates(name)
    column = arrow.plain(describe(name), column)
    kind, types = column.type, pa.types
    if column.null_count:
        raise _missing(name, column.is_null())
    if types.is_dictionary(kind) or types.is_string(kind) or types.is_large_string(kind):
        return _arrow_codes(name, column)
    if types.is_decimal(kind):
        return Values(column.cast(pa.float64()).to_numpy())
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return Values(numeric("X", column.to_numpy()))
    if types.is_fixed_size_list(kind) and kind.list_size:
        size = kind.list_size
    elif arrow.holds_lists(column):
        size = _common_length(name, pc.list_value_length(column).to_numpy())
    else:
        return _unusable(name, kind, len(column))
    entries = pa.chunked_array([chunk.flatten() for chunk in column.chunks], kind.value_type)
    return _vectors(name, from_arrow, entries, len(column), size)


def _arrow_codes(name: str, column: Any) -> Values:
    import pyarrow as pa

    if not len(column):
        return Values(np.empty(0, np.int32), [])
    categorical = pa.types.is_dictionary(column.type)
    coded = (column if categorical else column.dictionary_encode()).combine_chunks()
    codes, labels = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    is_null = np.asarray(coded.dictionary.is_null(nan_is_null=True))
    if is_null.any() and (flags := is_null[codes]).any():
        raise _missing(name, flags)
    kind = coded.dictionary.type
    are_numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ascending = are_numbers and not is_null.any() and labels == sorted(labels)
    return Values(codes, list(map(as_text, labels)), categorical, categorical, ascending)


def from_polars(name: str, series: Any) -> Values:
    import polars as pl

    if series.dtype.is_temporal():
        raise _dates(name)
    if series.null_count():
        raise _missing(name, series.is_null().to_numpy())
    series = plain_polars(describe(name), series)
    kind = series.dtype
    if kind in (pl.String, pl.Categorical, pl.Enum):
        coded = series if kind == pl.Enum else series.cast(pl.Enum(series.unique().cast(pl.String)))
        labels = coded.dtype.categories.to_list()
        return Values(coded.to_physical().to_numpy(), labels, kind != pl.String, kind == pl.Enum)
    if kind.is_numeric() or kind == pl.Boolean:
        return Values(numeric("X", (series.cast(pl.Float64) if kind.is_decimal() else series).to_numpy()))
    if kind == pl.Array and kind.size:
        size = kind.size
    elif kind == pl.List:
        size = _common_length(name, series.list.len().to_numpy())
    else:
        return _unusable(name, kind, len(series))
    return _vectors(name, from_polars, series.explode(), len(series), size)


def from_pandas(name: str, series: Any) -> Values:
    pd = import_module("pandas")
    kind = series.dtype
    if hasattr(kind, "pyarrow_dtype"):
        return from_arrow(name, import_module("pyarrow").array(series))
    if kind.kind in "mM":
        raise _dates(name)
    if isinstance(kind, pd.SparseDtype):
        sparse = series.array
        if is_real(kind.subtype) and pd.notna(kind.fill_value) and kind.fill_value == 0:
            return Values(numeric("X", sparse.sp_values), stored=sparse.sp_index.to_int_index().indices)
        return from_pandas(name, series.sparse.to_dense())
    if isinstance(kind, np.dtype) and is_real(kind):
        return Values(numeric("X", series.to_numpy()))  # a NaN is left for the pass to find
    if isinstance(kind, pd.CategoricalDtype | pd.StringDtype):
        return _pandas_codes(name, series)
    if isinstance(kind, np.dtype) and kind.kind in "OS":
        has_vectors = len(series) and isinstance(series.iloc[0], _VECTORS) and getattr(series.iloc[0], "ndim", 1)
        return _pandas_vectors(name, series) if has_vectors else _pandas_codes(name, series)
    if kind.kind not in "biuf":
        return _unusable(name, kind, len(series))
    if series.hasnans:
        raise _missing(name, series.isna())
    return Values(numeric("X", series.to_numpy(getattr(kind, "numpy_dtype", float))))


def _pandas_vectors(name: str, series: Any) -> Values:
    pd = import_module("pandas")
    if series.hasnans:
        raise _missing(name, series.isna())
    vectors = series.tolist()
    if not all(issubclass(kind, _VECTORS) for kind in set(map(type, vectors))):
        return _unusable(name, "vectors beside single values", len(series))
    size = _common_length(name, np.fromiter(map(len, vectors), np.intp, len(vectors)))
    try:
        entries = np.concatenate(vectors)
    except ValueError:
        entries = None
    if entries is None or entries.ndim > 1:
        return _unusable(name, "nested lists", len(series))
    return _vectors(name, from_pandas, pd.Series(entries, copy=False), len(series), size)


def _pandas_codes(name: str, series: Any) -> Values:
    categorical = series.dtype.name == "category"
    try:
        codes, index = (series.array.codes, series.array.categories) if categorical else series.array.factorize()
    except TypeError as error:
        raise TypeError(f"{describe(name)} must hold numbers, text or categories: {error}") from None
    if codes.min(initial=0) < 0:
        raise _missing(name, codes < 0)
    labels = index.tolist()
    kinds = set(map(type, labels))
    if categorical or all(issubclass(kind, str | bytes) for kind in kinds):
        ascending = categorical and index.dtype.kind in "iuf" and index.is_monotonic_increasing
        try:
            texts = list(map(str if kinds <= {int, str} else as_text, labels))
            return Values(codes, texts, categorical, categorical, ascending)
        except UnicodeDecodeError:
            raise arrow.not_text(describe(name)) from None
    if all(map(is_number, kinds)):
        return Values(np.array(labels, float)[codes])
    if any(issubclass(kind, _TIMES) for kind in kinds):
        raise _dates(name)
    odd = next(code for code, label in enumerate(labels) if not is_number(type(label)))
    rule = f"the column holds {' and '.join(sorted(kind.__name__ for kind in kinds))}: make it all numbers or all text"
    raise BadValueError("X", int(np.argmax(codes == odd)), name, labels[odd], rule)
