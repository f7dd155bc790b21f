"""Reads the columns of pandas, Polars and Arrow frames as numbers or codes, in place where the frame allows."""

import datetime
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import check_rows, is_number, numeric, weights
from fastrisk._errors import BadValueError

DATE_REMEDY = "turn it into numbers, such as days since a start, or into categories, such as the month"
_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64


class Values(NamedTuple):
    """One column."""

    array: NDArray[Any]
    """Numbers, or else positions in `labels`."""
    labels: list[str] | None = None
    categorical: bool = False
    """Whether its type says that it holds categories, as opposed to any text."""
    declared: bool = False
    """Whether the order of `labels` was chosen, and is not an accident of the rows."""
    ascending: bool = False
    """Whether `labels` name numbers, in their order."""

    def used(self, live: NDArray[np.bool_] | None) -> list[str]:
        """The labels that some live row has."""
        assert self.labels is not None
        if not self.declared and live is None:
            return self.labels
        counts = np.bincount((self.array if live is None else self.array[live]).astype(np.intp, copy=False))
        return [self.labels[code] for code in np.flatnonzero(counts)]


def as_text(label: Any) -> str:
    """The name of a level. The numbers 1 and 1.0 are one level."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}: rename or drop the duplicates")


class Frame:
    """A data frame, or a series as its one column. Each column is read at most once."""

    live: NDArray[np.bool_] | None = None
    """The rows of positive weight, unless all are. The others count for nothing, not even for their levels."""

    def __init__(self, X: Any, sample_weight: Any = None, default_name: str = "x") -> None:
        import narwhals as nw

        if not hasattr(type(X), "columns"):
            X = X.to_frame(default_name if X.name in (None, "") else X.name)
        if type(X).__name__ == "RecordBatch":
            X = nw.dependencies.get_pyarrow().table(X)
        if nw.dependencies.is_pandas_like_dataframe(X) or nw.dependencies.is_pyarrow_table(X):
            _refuse_repeats(list(map(str, X.column_names if hasattr(type(X), "column_names") else X.columns)))
        self._frame = nw.from_native(X, pass_through=True)
        if not isinstance(self._frame, nw.DataFrame):
            raise TypeError(f"X is a {type(X).__name__}, whose rows are not in memory: collect it, or use scan_parquet")
        self.rows = len(self._frame)
        self.keys = {str(key): key for key in self._frame.columns}
        self._read: dict[str, Values] = {}
        if sample_weight is not None:
            live = weights(sample_weight) != 0
            check_rows("X", self.rows, sample_weight=live)
            self.live = None if live.all() else live

    def __getitem__(self, name: str) -> Values:
        if name not in self._read:
            self._read[name] = _read(name, self._frame.get_column(self.keys[name]))
        return self._read[name]


def _missing(name: str, flags: NDArray[Any]) -> BadValueError:
    rule = "values must not be missing: fill them in, or drop those rows"
    return BadValueError("X", int(np.argmax(flags)), name, None, rule)


def _read(name: str, series: Any) -> Values:
    import narwhals as nw

    dtype, native = series.dtype, series.to_native()
    if dtype.is_temporal():
        raise TypeError(f"column {name!r} of X holds dates or times: {DATE_REMEDY}")
    textual = dtype in (nw.String, nw.Categorical, nw.Enum, nw.Object)
    if textual and series.implementation.is_pandas() and not hasattr(native.dtype, "pyarrow_dtype"):
        return _pandas_codes(name, native)
    # A NaN among NumPy's floats is left for the pass to find.
    if not isinstance(getattr(native, "dtype", None), np.dtype) and series.null_count():
        raise _missing(name, series.is_null().to_numpy())
    if textual and dtype != nw.Object:
        read = _polars_codes if series.implementation.is_polars() else _arrow_codes
        return read(name, series)
    array = (series.cast(nw.Float64) if dtype in (nw.Decimal, nw.Int128, nw.UInt128) else series).to_numpy()
    if array.dtype.kind in "biuf" and array.ndim == 1:
        return Values(numeric("X", array))
    if not len(array):
        return Values(np.empty(0), [])
    found = getattr(native, "dtype", dtype)
    raise TypeError(f"column {name!r} of X holds {found}: convert it to numbers, text or categories, or drop it")


def _pandas_codes(name: str, series: Any) -> Values:
    categorical = series.dtype.name == "category"
    try:
        codes, index = (series.array.codes, series.array.categories) if categorical else series.factorize()
    except TypeError as error:
        raise TypeError(f"column {name!r} of X must hold numbers, text or categories: {error}") from None
    if codes.min(initial=0) < 0:
        raise _missing(name, codes < 0)
    labels = index.tolist()
    if categorical or all(isinstance(label, str) for label in labels):
        ascending = categorical and index.dtype.kind in "iuf" and index.is_monotonic_increasing
        return Values(codes, list(map(as_text, labels)), categorical, categorical, ascending)
    if all(map(is_number, kinds := set(map(type, labels)))):
        return Values(np.array(labels, float)[codes])
    if any(issubclass(kind, _TIMES) for kind in kinds):
        raise TypeError(f"column {name!r} of X holds dates or times: {DATE_REMEDY}")
    odd = next(code for code, label in enumerate(labels) if not is_number(type(label)))
    rule = f"the column holds {' and '.join(sorted(kind.__name__ for kind in kinds))}: make it all numbers or all text"
    raise BadValueError("X", int(np.argmax(codes == odd)), name, labels[odd], rule)


def _polars_codes(name: str, series: Any) -> Values:
    polars, native = series.implementation.to_native_namespace(), series.to_native()
    categorical, declared = native.dtype != polars.String, native.dtype == polars.Enum
    if not declared:
        native = native.cast(polars.Enum(native.unique().cast(polars.String)))
    return Values(native.to_physical().to_numpy(), native.dtype.categories.to_list(), categorical, declared)


def _arrow_codes(name: str, series: Any) -> Values:
    import pyarrow as pa

    native = series.to_native() if series.implementation.is_pyarrow() else pa.array(series.to_native())
    native = native if isinstance(native, pa.ChunkedArray) else pa.chunked_array([native])
    categorical = pa.types.is_dictionary(native.type)
    coded = (native if categorical else native.dictionary_encode()).combine_chunks()
    if coded.dictionary.null_count and (flags := coded.dictionary_decode().is_null()).true_count:
        raise _missing(name, flags.to_numpy(zero_copy_only=False))
    return Values(coded.indices.to_numpy(), list(map(as_text, coded.dictionary.to_pylist())), categorical, categorical)
