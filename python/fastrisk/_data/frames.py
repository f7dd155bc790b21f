"""A pandas, Polars or Arrow frame, whose columns are found by name and read when they are needed."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastrisk._data import arrow
from fastrisk._data.arrays import check_rows, unwrapped, weights
from fastrisk._data.columns import Values, as_text, describe
from fastrisk._data.frame_libraries import MANY_COLUMNS, native_frame
from fastrisk._data.refusals import each_column
from fastrisk._errors import BadValueError

T = TypeVar("T")

FEW_ROWS = 4096
"""Up to so many rows, copying a column of numbers is quicker than asking the frame's library for a view of it."""


def _refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}: rename or drop the duplicates")


def contents(size: int | None) -> str:
    return "numbers" if size is None else f"vectors of length {size}"


class FrameReader:
    """A data frame, or a series as its one column. Each column is read at most once."""

    live: NDArray[np.bool_] | None = None
    """The rows of positive weight, unless all are. The others count for nothing, not even for their levels."""
    keys: dict[str, Any]
    """The frame's own key for each name."""

    def __init__(self, X: Any, sample_weight: Any = None, default_name: str = "x") -> None:
        X = unwrapped(X)
        if not hasattr(type(X), "columns"):
            X = X.to_frame(default_name if X.name in (None, "") else X.name)
        self._native = native_frame(X)
        names = list(map(str, self._native.keys))
        _refuse_repeats(names)
        self.rows = self._native.rows
        self.keys = dict(zip(names, self._native.keys, strict=True))
        self._read: dict[str, Values] = {}
        if sample_weight is not None:
            live = weights(sample_weight) != 0
            check_rows("X", self.rows, sample_weight=live)
            self.live = None if live.all() else live

    @property
    def inputs(self) -> list[str]:
        """The columns that a fit takes: all but a stored pandas index."""
        index = self._native.stored_index()
        return [name for name in self.keys if name not in index and not arrow.is_unnamed_index(name)]

    def __getitem__(self, name: str) -> Values:
        if name not in self._read:
            self._read[name] = self._native.read(name, self.keys[name])
        return self._read[name]

    def each(self, names: Collection[str], job: Callable[[str], T]) -> dict[str, T]:
        """The job's result for each column. A refusal lists all bad columns, with those that only a pass would find."""
        if self.rows <= FEW_ROWS:
            self._read_together(names)
        return each_column(names, job, self._check_finite)

    def _read_together(self, names: Collection[str]) -> None:
        wanted = {self.keys[name] for name in names if name not in self._read}
        if len(wanted) >= MANY_COLUMNS:
            for keys, matrix in self._native.matrices(wanted):
                self._read.update(zip(map(str, keys), map(Values, matrix.T), strict=True))

    def _check_finite(self, name: str) -> None:
        values = self[name]
        if (bad := ~np.isfinite(values.array)).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            row = place[0] if values.stored is None else values.stored[place[0]]
            rule = "values must be finite and not missing: fill them in, or drop those rows"
            raise BadValueError("X", int(row), name, float(values.array[place]), rule)

    def numbers(self, name: str, size: int | None) -> Any:
        """A column of numbers, or of vectors of this size, as `Design.frame` takes it."""
        values = self[name]
        if values.labels:
            found = f"text or categories, such as {values.labels[0]!r}"
            raise TypeError(f"{describe(name)} must hold numbers, as it did before, not {found}")
        if self.rows == 0 and size is not None:
            return values.array.reshape(0, size)
        if values.size != size:
            raise ValueError(
                f"{describe(name)} must hold {contents(size)}, as it did before, not {contents(values.size)}"
            )
        return values.array if values.stored is None else (values.stored, values.array)

    def coded(self, name: str) -> tuple[NDArray[Any], list[str]]:
        """A column as codes and their labels. Numbers are labels too."""
        values = self[name]
        if values.labels is not None:
            return values.array, values.labels
        if values.size is not None:
            raise TypeError(f"{describe(name)} must hold categories, as it did before, not vectors")
        self._check_finite(name)
        numbers = values.array
        if values.stored is not None:
            numbers = np.zeros(self.rows, numbers.dtype)
            numbers[values.stored] = values.array
        distinct, codes = np.unique(numbers, return_inverse=True)
        return codes, list(map(as_text, distinct.tolist()))
