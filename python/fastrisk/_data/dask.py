"""Dask arrays and data frames. Each worker runs the compiled pass on the partitions that it holds."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.alignment import aligned, by_rows, known_lengths
from fastrisk._data.arrays import Counts
from fastrisk._data.groups import require_column
from fastrisk._data.refusals import ROW_ERRORS
from fastrisk._data.shuffles import is_array
from fastrisk._data.stores import Part, Store, attempt
from fastrisk._extras import require

GATHERED = 64
"""How many partitions' sums are fetched at a time. Each may hold a Hessian."""


def _client() -> Any:
    """The current client of `distributed`, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _part(place: int, X: Any, y: Any, weight: Any, offset: Any, *groups: Any) -> Part:
    return Part(X, y, weight, offset, place, groups)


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
    def __init__(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, name: str = "X", groups: dict[str, Any] | None = None
    ) -> None:
        self.name, self._groups = name, groups or {}
        self.dask, self.array = require("dask", "dask"), require("dask.array", "dask")
        self.X, self.counts = by_rows(name, X), isinstance(sample_weight, Counts)
        self._given = y, sample_weight, offset
        self.has_targets, self.weighted = y is not None, sample_weight is not None
        self.has_offset = offset is not None
        self.header = self._header()
        self._narrowed: dict[frozenset[str], Collections] = {}

    def __repr__(self) -> str:
        return f"<{self.X.npartitions} Dask partitions>"

    def _header(self) -> Any:
        meta = self.X._meta
        if not is_array(self.X):
            return meta
        if np.isnan(self.X.shape[1:]).any():
            raise ValueError("X has an unknown number of columns: call X.compute_chunk_sizes()")
        empty = np.empty((0, *self.X.shape[1:]), self.X.dtype)
        return empty if isinstance(meta, np.ndarray) else type(meta)(empty)

    def narrowed(self, columns: Sequence[str] | None) -> "Collections":
        if columns is None or is_array(self.X) or self.X.ndim == 1:
            return self
        wanted = frozenset(columns)
        kept = [key for key in self.X.columns if str(key) in wanted]
        # Missing and repeated columns are reported where X is read, with all the names that it has.
        if len(kept) != len(wanted) or len(kept) == len(self.X.columns):
            return self
        if wanted not in self._narrowed:
            self._narrowed[wanted] = Collections(self.X[kept], *self._given, self.name, self._groups)
        return self._narrowed[wanted]

    def grouped(self, name: str, groups: Sequence[Any]) -> "Collections":
        """Labels may also be given as y is."""
        keys = {str(key): key for key in getattr(self.X, "columns", ())}
        named = {}
        for place, labels in enumerate(groups):
            if isinstance(labels, str) and keys:
                labels = self.X[keys[require_column(name, labels, list(keys))]]
            named[f"{name}[{place}]" if len(groups) > 1 else name] = labels
        return Collections(self.X, *self._given, self.name, named)

    @cached_property
    def parts(self) -> list[Any]:
        """A task for each partition."""
        y, weight, offset = self._given
        given = {self.name: self.X, "y": y, "sample_weight": weight.counts if self.counts else weight, "offset": offset}
        given |= self._groups
        blocks = aligned({name: values for name, values in given.items() if values is not None}, self.has_targets)
        absent = [None] * len(blocks[self.name])
        rows = zip(*(blocks.get(name, absent) for name in given), strict=True)
        return [self.dask.delayed(_part)(place, *row) for place, row in enumerate(rows)]

    @cached_property
    def _held(self) -> Any:
        """The partitions in the workers' memory. The scheduler recomputes any that it loses."""
        return _client().compute(self.parts)

    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        return self._round(_Task(job, targets), range(len(self.parts)))

    def stream(self, columns: Sequence[str] | None, rng: np.random.RandomState | None) -> Iterator[Part]:
        for place in range(len(self.parts)) if rng is None else rng.permutation(len(self.parts)).tolist():
            yield from self._round(_Task(copy, True), [place])

    def _round(self, task: "_Task", places: Iterable[int]) -> Iterator[Any]:
        if client := _client():
            waiting = client.map(task, [self._held[place] for place in places], pure=False)
        else:
            waiting = [self.dask.delayed(task)(self.parts[place]) for place in places]
        while waiting:
            some, waiting = waiting[:GATHERED], waiting[GATHERED:]
            yield from client.gather(some) if client else self.dask.compute(*some)

    def rowwise(self, function: Callable[..., NDArray[Any]], columns: Sequence[str] | None) -> Any:
        parts = self.narrowed(columns).parts
        lengths = known_lengths(self.X) or [np.nan] * len(parts)
        firsts = list(accumulate(lengths, initial=0))

        def applied(place: int, empty: Any) -> Any:
            task = _Task(partial(_apply, function, empty, place, firsts[place]), False)
            return self.dask.delayed(task)(parts[place])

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
