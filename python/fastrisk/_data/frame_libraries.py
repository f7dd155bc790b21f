"""Reaches the columns of a frame through its own library, which is far quicker on a few rows than a common layer."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data import arrow
from fastrisk._data.arrays import is_plain_type
from fastrisk._data.columns import Values, from_arrow, from_pandas, from_polars

MANY_COLUMNS = 8
"""From so many columns of one type, one copy of them all is quicker than a view of each."""

Matrices = Iterator[tuple[list[Any], NDArray[Any]]]


class NativeFrame(ABC):
    """A frame of one library."""

    def __init__(self, frame: Any, keys: list[Any]) -> None:
        self.frame, self.keys, self.rows = frame, keys, len(frame)

    @abstractmethod
    def read(self, name: str, key: Any) -> Values: ...

    def stored_index(self) -> set[str]:
        """The columns that hold a pandas index."""
        return set()

    def matrices(self, wanted: Container[Any]) -> Matrices:
        """Some of the wanted columns of plain numbers, copied together: their keys, and their matrix."""
        return iter(())

    def _groups(self, types: list[Any], wanted: Container[Any]) -> list[list[int]]:
        """The positions of the wanted columns of each type that has many. A type of None is left out."""
        groups: dict[Any, list[int]] = {}
        for place, (key, kind) in enumerate(zip(self.keys, types, strict=True)):
            if kind is not None and key in wanted:
                groups.setdefault(kind, []).append(place)
        return [places for places in groups.values() if len(places) >= MANY_COLUMNS]


class _Pandas(NativeFrame):
    def read(self, name: str, key: Any) -> Values:
        return from_pandas(name, self.frame[key])

    def matrices(self, wanted: Container[Any]) -> Matrices:
        types = [kind if is_plain_type(kind) else None for kind in self.frame.dtypes.tolist()]
        for places in self._groups(types, wanted):
            block = self.frame if len(places) == len(self.keys) else self.frame.take(np.array(places), axis=1)
            yield [self.keys[place] for place in places], block.to_numpy()


class _Polars(NativeFrame):
    def read(self, name: str, key: Any) -> Values:
        return from_polars(name, self.frame.get_column(key))

    def matrices(self, wanted: Container[Any]) -> Matrices:
        import polars as pl

        plain = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Boolean}
        types = [kind if kind in plain else None for kind in map(type, self.frame.dtypes)]
        for places in self._groups(types, wanted):
            keys = [self.keys[place] for place in places]
            block = self.frame if len(places) == len(self.keys) else self.frame[keys]
            if not any(block.null_count().row(0)):  # `read` names the row of a null
                yield keys, block.to_numpy()


class _Arrow(NativeFrame):
    def read(self, name: str, key: Any) -> Values:
        return from_arrow(name, self.frame.column(key))

    def stored_index(self) -> set[str]:
        return arrow.stored_index(self.frame.schema)


class _Narwhals(NativeFrame):
    """Any other frame that narwhals knows, such as Modin's."""

    def read(self, name: str, key: Any) -> Values:
        return from_arrow(name, self.frame.get_column(key).to_arrow())


def native_frame(X: Any) -> NativeFrame:
    if _is_frame_of("pandas", X):
        return _Pandas(X, X.columns.tolist())
    if _is_frame_of("polars", X):
        return _Polars(X, X.columns)
    if arrow.is_arrow_table(X):
        table = sys.modules["pyarrow"].table(X) if type(X).__name__ == "RecordBatch" else X
        return _Arrow(table, table.column_names)
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"X is a {type(X).__name__}, whose rows are not in memory: collect it, or use scan_parquet")
    return _Narwhals(frame, frame.columns)


def _is_frame_of(library: str, X: Any) -> bool:
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)
