"""Dask arrays and data frames. Each worker runs the compiled pass on the partitions that it holds."""

import math
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import Counts, as_array, check_rows, is_dask
from fastrisk._data.refusals import ROW_ERRORS
from fastrisk._data.stores import SAMPLE_VALUES, Part, Store, attempt
from fastrisk._extras import require

GATHERED = 64
"""How many partitions' sums are fetched at a time. Each may hold a Hessian."""

_UNORDERED = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")
"""Dask's tasks that leave rows in the order in which they happen to arrive."""


def _client() -> Any:
    """The current client of `distributed`, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _is_array(values: Any) -> bool:
    # A frame's columns are attributes too, and one may be named "chunks".
    return hasattr(type(values), "chunks")


def _shuffles(collection: Any) -> set[str]:
    names = {key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__()}
    return {name for name in map(str, names) if _UNORDERED.match(name)}


def _blocks(collection: Any) -> list[Any]:
    # Optimising a graph may merge a frame's partitions, or repeat a shuffle, and differently for X and for y.
    if not _is_array(collection):
        return list(collection.to_delayed(optimize_graph=False))
    return list(collection.to_delayed(optimize_graph=not _shuffles(collection)).ravel())


def _by_rows(name: str, values: Any) -> Any:
    """With whole rows in each block."""
    if not _is_array(values):
        return values
    if not 1 <= values.ndim <= 2:
        raise ValueError(f"{name} must be an array of 1 or 2 dimensions, not {values.ndim} dimensions")
    return values.rechunk({1: -1}) if values.ndim == 2 and values.numblocks[1] > 1 else values


def _lengths(collection: Any) -> tuple[int, ...] | None:
    """The rows of each block, if they are known without computing."""
    chunks: Any = collection.chunks[0] if _is_array(collection) else [np.nan]
    return None if np.isnan(chunks).any() else tuple(chunks)


def _length(block: Any) -> int:
    return int(block.shape[0])


def _cut(values: Any, first: int, last: int) -> Any:
    return getattr(values, "iloc", values)[first:last]


def _joined(first: int, last: int, *blocks: Any) -> Any:
    """Some rows of consecutive blocks, with their index if they have one."""
    join = sys.modules["pandas"].concat if hasattr(blocks[0], "iloc") else np.concatenate
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else join
    return _cut(join(blocks) if len(blocks) > 1 else blocks[0], first, last)


def _part(*blocks: Any) -> Part:
    return Part(*blocks)


def _on_head(job: Callable[[Part], Any], least_rows: int, part: Part) -> list[Any]:
    """The job's result on the first rows, if there are enough."""
    rows = max(least_rows, SAMPLE_VALUES // 4 // (math.prod(part.X.shape[1:]) + 1))
    if part.X.shape[0] < least_rows:
        return []
    return [job(Part(*(None if values is None else _cut(values, 0, rows) for values in part)))]


def _no_rows(result: NDArray[Any] | None) -> NDArray[Any] | None:
    return None if result is None else result[:0].copy()


def _apply(function: Callable[..., NDArray[Any]], empty: Any, place: int, first: float, part: Part) -> Any:
    """The results on a partition, which begins at row `first`. That is NaN where only computing could tell."""
    rows, result = attempt("X", lambda part: function(part.X, offset=part.offset), part)
    if isinstance(result, ROW_ERRORS):
        if not math.isnan(first):
            raise result.moved(int(first))
        result.add_note(f"The row is counted within partition {place}.")
        raise result
    return result if rows else empty


class Collections(Store):
    def __init__(self, X: Any, y: Any, sample_weight: Any, offset: Any, name: str = "X") -> None:
        self.name = name
        self.dask, self.array = require("dask", "dask"), require("dask.array", "dask")
        self.X, self.counts = _by_rows(name, X), isinstance(sample_weight, Counts)
        weight = sample_weight.counts if self.counts else sample_weight
        self.has_targets, self.weighted = y is not None, weight is not None
        self.has_offset = offset is not None
        self.header = self._header()
        self.blocks = blocks = _blocks(self.X)
        others = [
            [None] * len(blocks) if values is None else self._aligned(name, values)
            for name, values in [("y", y), ("sample_weight", weight), ("offset", offset)]
        ]
        self.parts = [self.dask.delayed(_part)(*row) for row in zip(blocks, *others, strict=True)]

    def __repr__(self) -> str:
        return f"<{len(self.parts)} Dask partitions>"

    def _header(self) -> Any:
        meta = self.X._meta
        if not _is_array(self.X):
            return meta
        if np.isnan(self.X.shape[1:]).any():
            raise ValueError("X has an unknown number of columns: call X.compute_chunk_sizes()")
        empty = np.empty((0, *self.X.shape[1:]), self.X.dtype)
        return empty if isinstance(meta, np.ndarray) else type(meta)(empty)

    def _count(self, collection: Any) -> tuple[int, ...]:
        return _lengths(collection) or self.dask.compute(*map(self.dask.delayed(_length), _blocks(collection)))

    @cached_property
    def _rows(self) -> tuple[int, ...]:
        return self._count(self.X)

    def _aligned(self, name: str, values: Any) -> list[Any]:
        """Blocks that match those of X. Each partition checks its own lengths and indexes."""
        if not is_dask(values):
            values = values if hasattr(values, "iloc") else as_array(name, values)
            check_rows(self.name, sum(self._rows), **{name: values})
            spans = pairwise(accumulate(self._rows, initial=0))
            return [self.dask.delayed(_cut(values, *span), traverse=False) for span in spans]
        blocks = _blocks(values := _by_rows(name, values))
        theirs = _shuffles(blocks[0]) if _is_array(values) or _is_array(self.X) else None  # else the indexes tell
        if theirs and (ours := _shuffles(self.blocks[0])) and theirs.isdisjoint(ours):
            raise ValueError(
                f"Dask shuffles {self.name} and {name} separately, so their rows would not match: pass columns of "
                "one frame, without .values or to_dask_array, or persist the frame first"
            )
        if values.npartitions == self.X.npartitions and _lengths(values) in (None, _lengths(self.X)):
            return blocks
        starts = list(accumulate(self._count(values), initial=0))
        check_rows(self.name, sum(self._rows), **{name: range(starts[-1])})
        aligned = []
        for first, last in pairwise(accumulate(self._rows, initial=0)):
            low = min(bisect_right(starts, first), len(blocks)) - 1
            overlapping = blocks[low : max(bisect_left(starts, last), low + 1)]
            aligned.append(self.dask.delayed(_joined)(first - starts[low], last - starts[low], *overlapping))
        return aligned

    @cached_property
    def _held(self) -> Any:
        """The partitions in the workers' memory. The scheduler recomputes any that it loses."""
        return _client().compute(self.parts)

    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        return self._round(_Task(job, targets), range(len(self.parts)))

    def samples(self, job: Callable[[Part], Any], columns: Sequence[str] | None, least_rows: int) -> list[Any]:
        spread = {round(place) for place in np.linspace(0, len(self.parts) - 1, 4)}
        found = self._round(_Task(partial(_on_head, job, least_rows), True), sorted(spread))
        return [result for results in found for result in results]

    def _round(self, task: "_Task", places: Iterable[int]) -> Iterator[Any]:
        if client := _client():
            waiting = client.map(task, [self._held[place] for place in places], pure=False)
        else:
            waiting = [self.dask.delayed(task)(self.parts[place]) for place in places]
        while waiting:
            some, waiting = waiting[:GATHERED], waiting[GATHERED:]
            yield from client.gather(some) if client else self.dask.compute(*some)

    def rowwise(self, function: Callable[..., NDArray[Any]], columns: Sequence[str] | None) -> Any:
        lengths = _lengths(self.X) or [np.nan] * len(self.parts)
        firsts = list(accumulate(lengths, initial=0))

        def applied(place: int, empty: Any) -> Any:
            task = _Task(partial(_apply, function, empty, place, firsts[place]), False)
            return self.dask.delayed(task)(self.parts[place])

        # A lazy array needs its type and width now, and only rows can tell what a callable gives.
        probes = (self.dask.delayed(_no_rows)(applied(place, None)).compute() for place in range(len(lengths)))
        empty = next((probe for probe in probes if probe is not None), None)
        if empty is None:
            raise ValueError("X is empty: it has no rows")
        blocks = [
            self.array.from_delayed(applied(place, empty), (rows, *empty.shape[1:]), meta=empty)
            for place, rows in enumerate(lengths)
        ]
        return self.array.concatenate(blocks)


class _Task:
    """A job in a form that Dask does not look into, as it would into tuples and partial functions."""

    __name__ = "fastrisk"

    def __init__(self, job: Callable[[Part], Any], targets: bool) -> None:
        self.job, self.targets = job, targets

    def __call__(self, part: Part) -> Any:
        return self.job(part if self.targets else part._replace(y=None))
