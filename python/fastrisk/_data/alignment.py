"""Cuts X, y, weights and offsets into Dask tasks that hold the same rows."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastrisk._data.arrays import as_array, check_rows, is_dask, unwrapped
from fastrisk._data.shuffles import is_array, may_be_sorted, require_sorted, separate_runs, shuffles

EXPRESSIONS = "dask.dataframe.dask_expr._expr"


def by_rows(name: str, values: Any) -> Any:
    """With whole rows in each block."""
    if not is_dask(values) or not is_array(values):
        return values
    if not 1 <= values.ndim <= 2:
        raise ValueError(f"{name} must be an array of 1 or 2 dimensions, not {values.ndim} dimensions")
    return values.rechunk({1: -1}) if values.ndim == 2 and values.numblocks[1] > 1 else values


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    """The rows of each block, if they are known without computing."""
    chunks: Any = collection.chunks[0] if is_array(collection) else [np.nan]
    return None if np.isnan(chunks).any() else tuple(chunks)


def cut(values: Any, first: int, last: int) -> Any:
    return getattr(values, "iloc", values)[first:last]


def _length(block: Any) -> int:
    return int(block.shape[0])


def _joined(first: int, last: int, *blocks: Any) -> Any:
    """Some rows of consecutive blocks, with their index if they have one."""
    join = sys.modules["pandas"].concat if hasattr(blocks[0], "iloc") else np.concatenate
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else join
    return cut(join(blocks) if len(blocks) > 1 else blocks[0], first, last)


def _sources(*expressions: Any) -> set[str]:
    """The names of the frames from which these are computed row by row."""
    by_row, names, seen, waiting = import_module(EXPRESSIONS).Elemwise, set(), set(), list(expressions)
    while waiting:
        one = waiting.pop()
        if not isinstance(one, by_row):
            names.add(one._name)
        elif one._name not in seen:
            seen.add(one._name)
            waiting += one.dependencies()
    return names


class _Lazy:
    """A collection, and a task for each of its blocks."""

    def __init__(self, collection: Any) -> None:
        self.collection = collection
        self.shuffles = shuffles(collection)

    @cached_property
    def blocks(self) -> list[Any]:
        # Optimising a graph may merge a frame's partitions, or repeat a shuffle, and differently for X and for y.
        if is_array(self.collection):
            return list(self.collection.to_delayed(optimize_graph=not self.shuffles).ravel())
        return list(self.collection.to_delayed(optimize_graph=False))

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        dask = import_module("dask")
        return known_lengths(self.collection) or dask.compute(*map(dask.delayed(_length), self.blocks))

    def has_source_of(self, other: "_Lazy") -> bool:
        """Whether both are frames that derive from one frame, partition by partition."""
        if is_array(self.collection) or is_array(other.collection):
            return False
        pair = self.collection.expr, other.collection.expr
        # Dask's own test hashes every value of a frame that is held in memory.
        return len(_sources(*pair)) == 1 or bool(import_module(EXPRESSIONS).are_co_aligned(*pair))

    def has_order_of(self, other: "_Lazy") -> bool:
        return self.shuffles == other.shuffles or self.has_source_of(other)

    def require_own_order(self, subject: str) -> None:
        """Makes sure that every run gives its rows in one order."""
        dask = import_module("dask")
        if self.shuffles:
            if not may_be_sorted(self.collection):
                raise separate_runs(subject)
            self.blocks = [dask.delayed(require_sorted)(subject, block) for block in self.blocks]
            self.shuffles = frozenset()


def _projected(lazy: dict[str, _Lazy], is_whole: bool) -> dict[str, _Lazy]:
    """The same collections, with frames that read only the columns in use.

    That rewrites their shuffles, which is safe only if they are the whole data and still share them afterwards.
    """
    frames = {name: one.collection for name, one in lazy.items() if not is_array(one.collection)}
    is_shuffled = any(one.shuffles for one in lazy.values())
    if not frames or (is_shuffled and not (is_whole and len(frames) == len(lazy))):
        return lazy
    collections_to_expr = import_module("dask.base").collections_to_expr
    new_collection = import_module("dask.dataframe.dask_expr").new_collection
    # Simplified together, the frames share one read of all their columns. Unlike optimising, it fuses no partitions.
    together = collections_to_expr(list(frames.values())).simplify()
    expressions = together.operands
    projected = {name: _Lazy(new_collection(one)) for name, one in zip(frames, expressions, strict=True)}
    if len({one.shuffles for one in projected.values()}) > 1:
        return lazy
    return lazy | projected


def aligned(arguments: dict[str, Any], has_targets: bool) -> dict[str, list[Any]]:
    """For each argument, a task for each block of the first. Each partition checks its own lengths and indexes.

    Without targets the call is a prediction, whose rows the user will match with other collections.
    """
    lazy = {name: _Lazy(by_rows(name, values)) for name, values in arguments.items() if is_dask(values)}
    lazy = _projected(lazy, is_whole=has_targets)
    leader, *others = arguments
    X = lazy[leader]
    apart = [name for name in others if name not in lazy or not lazy[name].has_order_of(X)]
    if apart:
        for name, one in lazy.items():
            one.require_own_order(f"{leader} and {name if name in apart else apart[0]}")
    blocks = {leader: X.blocks}
    for name in others:
        if name in lazy:
            blocks[name] = _cut_like(leader, X, name, lazy[name])
        else:
            blocks[name] = _sliced(leader, X.lengths, name, arguments[name])
    return blocks


def _sliced(leader: str, lengths: Sequence[int], name: str, values: Any) -> list[Any]:
    dask = import_module("dask")
    values = unwrapped(values) if hasattr(values, "iloc") else as_array(name, values)
    check_rows(leader, sum(lengths), **{name: values})
    return [dask.delayed(cut(values, *span), traverse=False) for span in pairwise(accumulate(lengths, initial=0))]


def _cut_like(leader: str, X: _Lazy, name: str, other: _Lazy) -> list[Any]:
    dask = import_module("dask")
    if len(other.blocks) == len(X.blocks) and (other.has_source_of(X) or other.lengths == X.lengths):
        return other.blocks
    starts = list(accumulate(other.lengths, initial=0))
    check_rows(leader, sum(X.lengths), **{name: range(starts[-1])})
    blocks = []
    for first, last in pairwise(accumulate(X.lengths, initial=0)):
        low = min(bisect_right(starts, first), len(other.blocks)) - 1
        overlapping = other.blocks[low : max(bisect_left(starts, last), low + 1)]
        blocks.append(dask.delayed(_joined)(first - starts[low], last - starts[low], *overlapping))
    return blocks
