"""Data sets that come in partitions. Work goes to each partition, and only counts and sums come back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import (
    is_frame,
    is_sparse,
    offsets,
    refuse_first,
    vector,
    weights,
)
from fastrisk._data.binding import Dataset, design
from fastrisk._data.callables import scores_of
from fastrisk._data.frames import Frame
from fastrisk._data.labels import as_labels, coded, distinct, encode, is_numeric
from fastrisk._data.levels import Levels, found_in, merged
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.refusals import each_column
from fastrisk._data.schema import Schema
from fastrisk._data.stores import Part, Store, each
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import Data, Kernel


@dataclass
class Census:
    """What must be known of all rows before the first pass."""

    rows: int
    live: int
    """The rows of positive weight."""
    n: int
    weight: float
    levels: dict[str, Levels | int | None] | None
    """What `found_in` gives for each column whose type does not tell."""
    labels: list[NDArray[Any]] = field(default_factory=list)

    def absorb(self, other: "Census") -> None:
        self.rows, self.n, self.weight = self.rows + other.rows, self.n + other.n, self.weight + other.weight
        self.live += other.live
        self.labels += other.labels
        ours, theirs = self.levels, other.levels
        if ours and theirs:
            self.levels = each_column(ours, lambda name: merged(name, ours[name], theirs[name]))


def _count(counts: bool, columns: list[str] | None, part: Part) -> Census:
    rows, weight = part.X.shape[0], None if part.weight is None else weights(part.weight)
    data = Data(rows, None, None, None, weight, counts)
    totals = rows, rows if weight is None else int(np.count_nonzero(weight)), data.n, data.weight
    levels: dict[str, Levels | int | None] | None = None if columns is None else {}
    if columns:
        frame = Frame(part.X, weight)
        levels = frame.each(columns, partial(found_in, frame))
    if part.y is None:
        return Census(*totals, levels)
    labels = coded("y", part.y, weight)
    found = labels.named(distinct(labels.numbers if weight is None else labels.numbers[weight > 0]))
    if found.dtype.kind == "f" and len(found) > 3 and (fractions := found != found.round()).any():
        # These show whether they are proportions or measurements, and all of them would be as many as the rows.
        found = found[[0, 1, fractions.argmax(), -1]]
    return Census(*totals, levels, [found])


def _find_label(error: BadValueError, part: Part) -> None:
    labels = as_labels("y", part.y, part.weight)
    live = True if part.weight is None else weights(part.weight) != 0
    refuse_first("y", (labels == error.value) & live, labels, error.rule)


def _score_count(function: Callable[[Any], ArrayLike], part: Part) -> int:
    return math.prod(scores_of(function, part.X, None, part.weight).shape[1:])


@dataclass(frozen=True, eq=False)
class Reading:
    """How a partition becomes a data set of the engine. This is what travels to the workers."""

    counts: bool
    schema: Schema | None = None
    classes: NDArray[Any] | None = None
    binary: bool = True
    function: Callable[[Any], ArrayLike] | None = None
    total_weight: float | None = None
    offset: float | None = None
    """One offset for all rows, in place of the store's."""

    @property
    def has_columns(self) -> bool:
        return self.function is None

    def data(self, part: Part, outputs: int) -> Data:
        X, y, weight, offset = part
        rows, weight = X.shape[0], None if weight is None else weights(weight)
        if self.offset is not None:
            offset = np.broadcast_to(self.offset, (rows, outputs) if outputs > 1 else rows)
        if self.function is not None:
            x, offset = None, scores_of(self.function, X, offset, weight)
        else:
            x = design(X, ("csr",)) if self.schema is None else self.schema.design(X, weight)
        if y is not None and self.classes is not None:
            y = encode(y, self.classes, self.binary, weight)
        y = None if y is None else vector("y", live_numbers("y", y, weight))
        if offset is None or outputs == 0:
            offset = None
        else:
            offset = offsets("offset", live_numbers("offset", offset, weight), outputs)
        return Data(rows, x, y, offset, weight, self.counts, self.total_weight)

    def answer(self, steps: list[tuple[Any, ...]], message: bytes, outputs: int, part: Part) -> bytes:
        kernel: Any = Kernel
        for name, *arguments in steps:
            kernel = Kernel(arguments[0], *arguments[1]) if name == "new" else getattr(kernel, name)(*arguments)
        return _fastrisk.answer(kernel, self.data(part, outputs), message)


@dataclass(frozen=True, eq=False, repr=False)
class Partitioned(Dataset):
    """Rows in Parquet files or Dask partitions, with their targets, weights and offsets."""

    store: Store
    reading: Reading
    census: Census | None = None
    inputs_only: bool = False

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(store, Reading(store.counts))

    def __repr__(self) -> str:
        return repr(self.store)

    def read_as(self, **changes: Any) -> Self:
        return replace(self, reading=replace(self.reading, **changes))

    @property
    def columns(self) -> list[str] | None:
        schema = self.reading.schema
        return None if schema is None else [column.name for column in schema.columns]

    @property
    def _in_use(self) -> Store:
        return self.store.narrowed(self.columns)

    def counted(self, levels: bool = False, labels: bool = False) -> Self:
        """With a census, which takes a round. It reads no numeric column of X from a file."""
        levels = levels and is_frame(self.store.header)
        if self.census and (self.census.levels is not None or not levels) and (self.census.labels or not labels):
            return self
        columns = None
        if levels:
            header = Frame(self._in_use.header)
            read = header.each(header.inputs, header.__getitem__)
            columns = [name for name, values in read.items() if values.labels is not None or values.size == 0]
        parts = each(self._in_use, partial(_count, self.store.counts, columns), columns or [], labels)
        census = next(parts)
        for part in parts:
            census.absorb(part)
        if census.n == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return replace(self.read_as(total_weight=census.weight), census=census)

    def classified(self, find: Callable[[Any], Any], binary: bool, levels: bool) -> tuple[Self, NDArray[Any] | None]:
        """The classes that `find` makes of the labels of all partitions, and the rows encoded by them."""
        counted = self.counted(levels, labels=True)
        assert counted.census is not None
        found = [labels for labels in counted.census.labels if len(labels)]
        if len(set(map(is_numeric, found))) > 1:
            raise TypeError("y holds numbers in some partitions and text in others: convert it")
        try:
            classes = find(np.concatenate(found))[1]
        except BadValueError as error:
            list(each(self._in_use, partial(_find_label, error), [], True))
            raise
        return counted.read_as(classes=classes, binary=binary), classes

    def described(self) -> tuple[Self, Schema | None]:
        """With the schema of all levels, if X is a frame."""
        if not is_frame(self.store.header):
            return self, None
        counted = self.counted(levels=True)
        assert counted.census is not None and counted.census.levels is not None
        header = Frame(self._in_use.header)
        columns = {name: header[name].size for name in header.inputs} | counted.census.levels
        schema = Schema.settle(columns, counted.census.live)
        return counted.read_as(schema=schema), schema

    def _require_targets(self) -> None:
        if not self.store.has_targets:
            raise TypeError("y is missing: name its column as scan_parquet(path, target=...)")

    def _ask(self, steps: list[tuple[Any, ...]], message: bytes, outputs: int) -> Iterator[bytes]:
        job = partial(self.reading.answer, steps, message, 0 if self.inputs_only else outputs)
        return each(self._in_use, job, self.columns, not self.inputs_only)

    def _data(self) -> Data:
        header, settled = self.store.header, self.reading.schema is not None or not self.reading.has_columns
        whole = (self if settled else self.described()[0]).counted()
        if not whole.reading.has_columns:
            like = Data(1, None, None)
        elif whole.reading.schema is not None:
            like = Data(0, whole.reading.schema.design(header), None)
        else:
            row = np.ones((1, *header.shape[1:]), header.dtype)
            like = Data(1, design(type(header)(row) if is_sparse(header) else row), None)
        assert whole.census is not None
        rows, n, weight = whole.census.rows, whole.census.n, whole.census.weight
        return Data.partitioned(whole._ask, like, rows, n, weight, self.store.counts)

    def _scored_by(self, function: Callable[[Any], ArrayLike]) -> tuple[Data, int]:
        outputs = next(each(self.store, partial(_score_count, function), None, False))
        return self.read_as(function=function, schema=None)._data(), outputs
