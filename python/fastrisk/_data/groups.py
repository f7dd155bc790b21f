"""Labels that sort the rows into groups, such as clusters or subgroups, and their codes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import check_indexes, check_rows, is_dask, unwrapped, weights
from fastrisk._data.frame_libraries import native_frame
from fastrisk._data.labels import coded, is_numeric
from fastrisk._data.shuffles import in_memory
from fastrisk._names import listed

TABLE_ENTRIES = 4
"""Whole numbers are coded by a table, with no sort, if it needs at most so many entries for each row."""
ALONE = 2**32 - 1
"""The engine's code for a row that is a group by itself."""


class Groups(NamedTuple):
    """One way to group the rows."""

    labels: NDArray[Any]
    """Sorted. Only rows of positive weight count, so each label has such a row."""
    sizes: NDArray[np.int64]
    """How many such rows each label has."""
    codes: NDArray[np.uint32]
    """Each row's position in `labels`, which means nothing if its weight is zero. Empty for rows in partitions."""


def _ranked(numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sorted values, of which some may be unused, and the position of each number among them."""
    if numbers.dtype.kind == "b":
        return np.array([False, True]), numbers.view(np.uint8)
    low, high = numbers.min(), numbers.max()
    span = high.item() - low.item()
    if span < TABLE_ENTRIES * len(numbers):
        if numbers.dtype.kind in "iu" and abs(int(low)) + abs(int(high)) < 2**62:
            places = np.subtract(numbers, int(low), dtype=np.int64, casting="unsafe")
            return (np.arange(span + 1) + int(low)).astype(numbers.dtype), places
        if numbers.dtype.kind == "f" and max(-low, high) < 2**53 and (numbers == np.rint(numbers)).all():
            values, places = _ranked(numbers.astype(np.int64))
            return values.astype(numbers.dtype), places
    return np.unique(numbers, return_inverse=True)


def group_codes(name: str, values: Any, sample_weight: Any = None) -> Groups:
    """From labels in memory, of any type that sorts. A missing one is refused, unless its row has no weight."""
    weight = None if sample_weight is None else weights(sample_weight)
    numbers, names = coded(name, values, weight)
    check_rows(name, len(numbers), sample_weight=weight)
    labels, places = _ranked(numbers) if names is None else (names, numbers)
    sizes = np.bincount(places if weight is None or weight.all() else places[weight != 0], minlength=len(labels))
    if sizes.all():
        return Groups(labels, sizes, places.astype(np.uint32))
    used = np.flatnonzero(sizes)
    codes = np.zeros(len(labels), np.uint32)
    codes[used] = np.arange(len(used))
    return Groups(labels[used], sizes[used], codes[places])


def groups_of(name: str, values: Any, X: Any, y: Any, sample_weight: Any = None) -> Groups:
    """The groups of rows in memory: from a label for each row, or from the name of a column if X is a frame."""
    if isinstance(values, str) and hasattr(X.__class__, "columns"):
        frame = native_frame(unwrapped(X))
        keys = {str(key): key for key in frame.keys}
        values = frame.frame[keys[require_column(name, values, list(keys))]]
    values = in_memory(values) if is_dask(values) else values
    check_indexes(X=X, y=y, **{name: values})
    if hasattr(values, "__len__") and np.ndim(values[:0] if isinstance(values, list | tuple) else values):
        leader, rows = ("X", X) if y is None else ("y", y)
        found, needed = len(values), rows.shape[0] if hasattr(rows, "shape") else len(rows)
        if found != needed:
            raise ValueError(f"{leader} has {needed} rows, but {name} has {found}: give one label for each row")
    return group_codes(name, values, sample_weight)


def require_column(name: str, column: str, present: Sequence[str]) -> str:
    if column not in present:
        raise ValueError(f"{name} names the column {column!r}, but the data has only {listed(present)}")
    return column


def crossed(first: Groups, second: Groups, sample_weight: Any) -> Groups:
    """The groups of the rows that share both labels."""
    return group_codes("groups", first.codes.astype(np.int64) * len(second.labels) + second.codes, sample_weight)


def without_codes(groups: Groups) -> Groups:
    return groups._replace(codes=np.empty(0, np.uint32))


def united(name: str, parts: Iterable[Groups]) -> Groups:
    """The groups of all partitions, with no codes."""
    found = [part for part in parts if len(part.labels)]
    if not found:
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    if len({is_numeric(part.labels) for part in found}) > 1:
        raise TypeError(f"{name} holds numbers in some partitions and text in others: convert it")
    groups = group_codes(name, np.concatenate([part.labels for part in found]))
    sizes = np.bincount(groups.codes, np.concatenate([part.sizes for part in found])).astype(np.int64)
    return without_codes(groups._replace(sizes=sizes))


def within(name: str, whole: Groups, part: Groups) -> Groups:
    """A partition's rows, coded by the groups of all partitions."""
    places = np.searchsorted(whole.labels, part.labels).clip(max=len(whole.labels) - 1)
    if (whole.labels[places] != part.labels).any():
        raise ValueError(f"{name} changed between two reads: persist the collection, or write it to Parquet")
    return whole._replace(codes=places.astype(np.uint32)[part.codes] if len(places) else part.codes)


def for_gradients(groupings: Sequence[Groups]) -> list[tuple[NDArray[np.uint32], int]]:
    """The codes of each grouping and its number of groups, as the engine sums gradients by them.

    A crossing may have a group for nearly every row, so its single rows are marked as needing no sums.
    """
    given = [(groups.codes, len(groups.labels)) for groups in groupings]
    if len(given) == 3:
        has_several = groupings[2].sizes > 1
        codes = np.where(has_several, has_several.cumsum() - 1, ALONE).astype(np.uint32)
        given[2] = codes[groupings[2].codes], int(has_several.sum())
    return given
