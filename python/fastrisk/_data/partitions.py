"""Data sets that come in partitions. Work goes to each partition, and only counts and sums come back."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import Counts, check_rows, is_frame, is_sparse, refuse_first, weights
from fastrisk._data.binding import design
from fastrisk._data.callables import scores_of
from fastrisk._data.dataset import Classes, ClassFinder, Dataset, Layouts, ScoreFunction
from fastrisk._data.frames import FrameReader
from fastrisk._data.groups import Groups, crossed, for_gradients, group_codes, united, within, without_codes
from fastrisk._data.labels import as_labels, coded, distinct, is_numeric
from fastrisk._data.levels import Levels, found_in, merged
from fastrisk._data.memory import ArrayData, memory_data
from fastrisk._data.refusals import each_column
from fastrisk._data.schema import Schema
from fastrisk._data.stores import Part, Store, each
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import CompiledLoss, Data

T = TypeVar("T")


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
        frame = FrameReader(part.X, weight)
        levels = frame.each(columns, partial(found_in, frame))
    if part.y is None:
        return Census(*totals, levels)
    labels = coded("y", part.y, weight)
    found = labels.named(distinct(labels.numbers if weight is None else labels.numbers[weight > 0]))
    if found.dtype.kind == "f" and len(found) > 3 and (fractions := found != found.round()).any():
        # Fractional labels may be as many as the rows. These four tell proportions from measurements.
        found = found[[0, 1, fractions.argmax(), -1]]
    return Census(*totals, levels, [found])


def _find_label(error: BadValueError, part: Part) -> None:
    labels = as_labels("y", part.y, part.weight)
    live = True if part.weight is None else weights(part.weight) != 0
    refuse_first("y", (labels == error.value) & live, labels, error.rule)


def _own_groups(name: str, part: Part) -> list[Groups]:
    """Coded by the partition's own labels."""
    found = [group_codes(name, labels, part.weight) for labels in part.groups]
    for groups in found:
        check_rows("a partition of X", part.X.shape[0], **{name: groups.codes})
    return found


def _group_labels(name: str, part: Part) -> list[Groups]:
    return list(map(without_codes, _own_groups(name, part)))


def _crossed_labels(reading: "Reading", part: Part) -> Groups:
    first, second = reading.groups_in(part)
    return without_codes(crossed(first, second, part.weight))


def _score_count(function: ScoreFunction, rows: ArrayData) -> int:
    return math.prod(scores_of(function, rows.X, None, rows.sample_weight).shape[1:])


def compiled_loss(steps: list[tuple[Any, ...]]) -> CompiledLoss:
    """Builds a loss again from the calls that built it in another process."""
    kernel: Any = CompiledLoss
    for name, *arguments in steps:
        kernel = CompiledLoss(arguments[0], *arguments[1]) if name == "new" else getattr(kernel, name)(*arguments)
    return cast(CompiledLoss, kernel)


@dataclass(frozen=True, eq=False)
class Reading:
    """How a partition becomes a data set in memory, and then one of the engine. This is what travels to the workers."""

    counts: bool
    total_weight: float | None = None
    offset: float | None = None
    """One offset for all rows, in place of the store's."""
    steps: tuple[Callable[[ArrayData], ArrayData], ...] = ()
    """Applied to each partition, in order."""
    schema: Schema | None = None
    """Matched after the steps."""
    has_columns: bool = True
    """Whether the steps leave an X."""
    groups: tuple[Groups, ...] = ()
    """Those of all partitions, as in `Dataset.groupings`."""

    def groups_in(self, part: Part) -> tuple[Groups, ...]:
        """With the codes of a partition's rows."""
        pairs = zip(self.groups, _own_groups("groups", part) if self.groups else [], strict=False)
        found = [within("groups", whole, own) for whole, own in pairs]
        if len(self.groups) == 3:
            found.append(within("groups", self.groups[2], crossed(found[0], found[1], part.weight)))
        return tuple(found)

    def rows(self, part: Part) -> ArrayData:
        weight = Counts(part.weight) if self.counts else part.weight
        rows = memory_data(part.X, part.y, weight, part.offset if self.offset is None else self.offset)
        rows.total_weight, rows.groups = self.total_weight, self.groups_in(part)
        for step in self.steps:
            rows = step(rows)
        return rows

    def data(self, part: Part, outputs: int) -> Data:
        return self._bound(self.rows(part), outputs)

    def _bound(self, rows: ArrayData, outputs: int) -> Data:
        return rows.matched(self.schema).bind(outputs, ("csr",))

    def run(self, job: Callable[[ArrayData], T], part: Part) -> T:
        return job(self.rows(part))

    def predict(self, job: Callable[[ArrayData], T], X: Any, offset: Any) -> T:
        return job(memory_data(X, offset=offset if self.offset is None else self.offset))

    def answer(self, steps: list[tuple[Any, ...]], message: bytes, outputs: int, part: Part) -> bytes:
        rows = self.rows(part)
        return _fastrisk.answer(compiled_loss(steps), self._bound(rows, outputs), message, for_gradients(rows.groups))


@dataclass(frozen=True, eq=False, repr=False)
class Partitioned(Dataset):
    """Rows in Parquet files or Dask partitions, with their targets, weights and offsets."""

    store: Store
    reading: Reading
    census: Census | None = None
    reads_targets: bool = True
    wanted: Sequence[str] | None = None
    """The columns that it is narrowed to."""

    is_partitioned = True
    lends_rows = True
    """Whether a fit may copy some rows into memory, to save reads."""

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(store, Reading(store.counts))

    def __repr__(self) -> str:
        return repr(self.store)

    @property
    def groupings(self) -> tuple[Groups, ...]:
        return self.reading.groups

    @property
    def has_names(self) -> bool:
        return is_frame(self.store.header)

    @property
    def column_names(self) -> list[str]:
        return list(FrameReader(self.store.header).keys) if self.has_names else []

    @property
    def is_weighted(self) -> bool:
        return self.store.weighted

    @property
    def has_offset(self) -> bool:
        return self.store.has_offset if self.reading.offset is None else self.reading.offset != 0

    @property
    def states_offset(self) -> bool:
        return self.store.has_offset or self.reading.offset is not None

    def read_as(self, **changes: Any) -> Self:
        return replace(self, reading=replace(self.reading, **changes))

    @property
    def columns(self) -> list[str] | None:
        schema = self.reading.schema
        return None if schema is None else [column.name for column in schema.columns]

    @property
    def _in_use(self) -> Store:
        return self.store.narrowed(self.columns)

    def narrowed(self, columns: Sequence[str]) -> Self:
        return replace(self, store=self.store.narrowed(columns), wanted=columns)

    def grouped(self, name: str, *groups: Any) -> Self:
        """Finding the labels takes a round, and their crossing another. Neither reads X from a file."""
        store = self.store.grouped(name, groups)
        parts = each(store, partial(_group_labels, name), [], False)
        found = tuple(united(name, column) for column in zip(*parts, strict=True))
        if len(found) == 2:
            job = partial(_crossed_labels, replace(self.reading, groups=found))
            found += (united(name, each(store, job, [], False)),)
        return replace(self.read_as(groups=found), store=store)

    def counted(self, levels: bool = False, labels: bool = False) -> Self:
        """With a census, which takes a round. It reads no numeric column of X from a file."""
        levels = levels and self.has_names
        if self.census and (self.census.levels is not None or not levels) and (self.census.labels or not labels):
            return self
        columns = None
        if levels:
            header = FrameReader(self._in_use.header)
            read = header.each(self.wanted or header.inputs, header.__getitem__)
            columns = [name for name, values in read.items() if values.labels is not None or values.size == 0]
        parts = each(self._in_use, partial(_count, self.store.counts, columns), columns or [], labels)
        census = next(parts)
        for part in parts:
            census.absorb(part)
        if census.n == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return replace(self.read_as(total_weight=census.weight), census=census)

    def classified(self, find: ClassFinder, binary: bool, levels: bool = False) -> tuple[Self, Classes]:
        """The classes that `find` makes of the labels of all partitions, and the rows encoded by them."""
        counted = self.counted(levels, labels=True)
        assert counted.census is not None
        found = [labels for labels in counted.census.labels if len(labels)]
        if len(set(map(is_numeric, found))) > 1:
            raise TypeError("y holds numbers in some partitions and text in others: convert it")
        try:
            classes = find(np.concatenate(found), None)[1]
        except BadValueError as error:
            list(each(self._in_use, partial(_find_label, error), [], True))
            raise
        return (counted if classes is None else counted.encoded(classes, binary)), classes

    def encoded(self, classes: NDArray[Any], binary: bool) -> Self:
        return self.transformed(methodcaller("encoded", classes, binary))

    def transformed(self, step: Callable[[ArrayData], ArrayData]) -> Self:
        return self.read_as(steps=(*self.reading.steps, step))

    def inputs_only(self) -> Self:
        return replace(self.read_as(offset=0.0), reads_targets=False)

    def inputs_of(self, bound: Data) -> Data:
        return self.inputs_only().bind()

    def in_memory(self) -> NoReturn:
        raise TypeError(f"{self!r} is read in parts, and is not held in memory")

    def matched(self, schema: Schema | None) -> Dataset:
        if schema is not None and self.has_names:
            return self.read_as(schema=schema)
        return super().matched(schema)

    def described(self) -> tuple[Self, Schema | None]:
        """With the schema of all levels, if X is a frame."""
        if not self.has_names:
            return self, None
        counted = self.counted(levels=True)
        assert counted.census is not None and counted.census.levels is not None
        header = FrameReader(self._in_use.header)
        columns = {name: header[name].size for name in self.wanted or header.inputs} | counted.census.levels
        schema = Schema.settle(columns, counted.census.live)
        return counted.read_as(schema=schema), schema

    def map(self, job: Callable[[ArrayData], T], columns: Sequence[str] | None = None) -> Iterator[T]:
        # A partition scales its weights by their total.
        reading = (self.counted() if self.is_weighted else self).reading
        return each(self.store, partial(reading.run, job), columns, self.reads_targets)

    def rowwise(self, job: Callable[[ArrayData], NDArray[Any]], schema: Schema | None) -> Any:
        """Joins the job's results, which have an entry for each row. It reads only the columns of the schema."""
        return self.store.rowwise(partial(self.reading.predict, job), self.read_as(schema=schema).columns)

    def stream(self, outputs: int, seed: int | None) -> Iterator[Data]:
        """For the engine's mini-batches: each partition in this process, in a random order if there is a seed."""
        parts = self._in_use.stream(self.columns, None if seed is None else np.random.RandomState(divmod(seed, 2**32)))
        return (self.reading.data(part, outputs) for part in parts if part.X.shape[0])

    def ask(self, steps: list[tuple[Any, ...]], message: bytes, outputs: int) -> Iterator[bytes]:
        """For the engine's passes: each partition's answer to a query, under the loss that these steps build."""
        job = partial(self.reading.answer, steps, message, outputs)
        return each(self._in_use, job, self.columns, self.reads_targets)

    def bind(self, outputs: int = 1, layouts: Layouts = None) -> Data:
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
        return Data.partitioned(whole, like, rows, n, weight, self.store.counts, self.lends_rows)

    def scored_by(self, function: ScoreFunction) -> tuple[Data, int]:
        counted = self.counted()
        outputs = next(counted.inputs_only().map(partial(_score_count, function)))
        scored = counted.transformed(methodcaller("with_scores", function))
        return scored.read_as(schema=None, has_columns=False).bind(), outputs
