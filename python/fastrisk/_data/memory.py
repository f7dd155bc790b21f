"""Data sets in memory: arrays, sparse matrices and data frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from numpy.typing import NDArray

from fastrisk._data.arrays import Counts, check_rows, is_frame, is_plain, offsets, vector, weights
from fastrisk._data.binding import design, is_zero, row_offsets
from fastrisk._data.callables import scores_of
from fastrisk._data.dataset import Classes, ClassFinder, Dataset, Layouts, ScoreFunction
from fastrisk._data.frames import FrameReader
from fastrisk._data.groups import Groups, crossed, groups_of
from fastrisk._data.labels import encode
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data

LARGEST_COUNT = 2**53
"""Above it, a float64 sum of counts is no longer exact."""


@dataclass(eq=False, repr=False, slots=True)
class ArrayData(Dataset):
    """The caller's own objects, which are checked when they are bound. X is None for no columns."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    total_weight: float | None = None
    """That of the whole data set, if these rows are one partition of it."""
    groups: tuple[Groups, ...] = ()

    @property
    def groupings(self) -> tuple[Groups, ...]:
        return self.groups

    @property
    def has_inputs(self) -> bool:
        return self.X is not None

    @property
    def is_weighted(self) -> bool:
        return self.sample_weight is not None

    @property
    def has_offset(self) -> bool:
        return not is_zero(self.offset)

    @property
    def states_offset(self) -> bool:
        return self.offset is not None

    def bind(self, outputs: int = 1, layouts: Layouts = None) -> Data:
        X, y, offset = self.X, self.y, self.offset
        # On a thousand rows, the general checks below would take longer than the pass.
        if offset is None and is_plain(X, 2) and len(X) and (y is None or (is_plain(y, 1) and len(y) == len(X))):
            return self.weighted(len(X), X, y, None)
        x = None if X is None else design(X, layouts)
        if y is not None:
            y = vector("y", live_numbers("y", y, self.sample_weight))
        if offset is None or isinstance(offset, Real):
            rows = _common_rows(x, y, None)
            offset = row_offsets(offset, rows, outputs, None)
        else:
            offset = offsets("offset", live_numbers("offset", offset, self.sample_weight), outputs)
            rows = _common_rows(x, y, offset)
        return self.weighted(rows, x, y, offset)

    def weighted(self, rows: int, x: Any, y: NDArray[Any] | None, offset: NDArray[Any] | None) -> Data:
        """Binds arrays that are checked already, with these weights."""
        if self.sample_weight is None:
            return Data(rows, x, y, offset, None, False, self.total_weight)
        weight = weights(self.sample_weight)
        check_rows("y", rows, sample_weight=weight)
        data = Data(rows, x, y, offset, weight, isinstance(self.sample_weight, Counts), self.total_weight)
        if data.n > LARGEST_COUNT:
            raise ValueError("sample_weight has counts that sum to more than 2**53: pass them as plain weights")
        if data.n == 0 and self.total_weight is None:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return data

    def with_scores(self, function: ScoreFunction) -> "ArrayData":
        """The rows with no columns, and with the function's scores added to their offsets."""
        scores = scores_of(function, self.X, self.offset, self.sample_weight)
        if self.y is not None:
            check_rows("X", len(scores), y=live_numbers("y", self.y, self.sample_weight))
        return replace(self._with_inputs(None), offset=scores)

    def scored_by(self, function: ScoreFunction) -> tuple[Data, int]:
        scored = self.with_scores(function)
        outputs = scored.offset.shape[1] if scored.offset.ndim == 2 else 1
        return scored.bind(outputs), outputs

    def classified(self, find: ClassFinder, binary: bool, levels: bool = False) -> tuple[Self, Classes]:
        codes, classes = find(self.y, self.sample_weight)
        return self._with_targets(codes), classes

    def encoded(self, classes: NDArray[Any], binary: bool) -> Self:
        return self if self.y is None else self._with_targets(encode(self.y, classes, binary, self.sample_weight))

    def grouped(self, name: str, *groups: Any) -> Self:
        found = [groups_of(name, labels, self.X, self.y, self.sample_weight) for labels in groups]
        if len(found) == 2:
            found.append(crossed(found[0], found[1], self.sample_weight))
        return replace(self, groups=tuple(found))

    def inputs_only(self) -> Self:
        return replace(self, y=None, offset=0)

    def in_memory(self) -> Self:
        return self

    def _with_targets(self, y: Any) -> Self:
        return self if y is self.y else replace(self, y=y)

    def _with_inputs(self, X: Any) -> "ArrayData":
        return ArrayData(X, self.y, self.sample_weight, self.offset, self.total_weight, self.groups)


@dataclass(eq=False, repr=False, slots=True)
class FrameData(ArrayData):
    """X is a pandas, Polars or Arrow frame. Matching it to a schema gives an `ArrayData`."""

    frame: FrameReader | None = None
    """The columns of X that an earlier step has read."""
    wanted: Sequence[str] | None = None
    """The columns that it is narrowed to."""

    @property
    def has_names(self) -> bool:
        return True

    @property
    def column_names(self) -> list[str]:
        return list(FrameReader(self.X).keys)

    def narrowed(self, columns: Sequence[str]) -> Self:
        return replace(self, wanted=columns)

    def described(self) -> tuple[Self, Schema]:
        frame = FrameReader(self.X, self.sample_weight)
        return replace(self, frame=frame), Schema.of(frame, self.wanted)

    def matched(self, schema: Schema | None) -> ArrayData:
        if schema is None:
            return self
        return self._with_inputs(schema.design(self.frame or self.X, self.sample_weight))


def memory_data(X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> ArrayData:
    """The adapter that suits X."""
    return (FrameData if is_frame(X) else ArrayData)(X, y, sample_weight, offset)


def _common_rows(x: Any, y: NDArray[Any] | None, offset: NDArray[Any] | None) -> int:
    """The number of rows, on which all that are given must agree."""
    for name, array in [("X", x), ("y", y), ("offset", offset)]:
        if array is not None:
            check_rows(name, array.shape[0], y=y, offset=offset)
            return int(array.shape[0])
    raise TypeError("X is None, and nothing else tells how many rows there are")
