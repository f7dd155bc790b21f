"""Where a call's data first arrives, and becomes one `Dataset`."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastrisk._data.arrays import Counts, check_indexes, is_dask
from fastrisk._data.binding import is_zero
from fastrisk._data.dask import Collections
from fastrisk._data.dataset import Dataset
from fastrisk._data.memory import ArrayData, memory_data
from fastrisk._data.partitions import Partitioned
from fastrisk._data.samples import LazySample
from fastrisk._data.shuffles import in_memory


def as_dataset(X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Dataset:
    """The data set of a call that needs targets. It must be made before anything drops a pandas index."""
    if type(X) is type(y) is np.ndarray and sample_weight is None and offset is None:
        return ArrayData(X, y)
    if y is None and not isinstance(X, Dataset | LazySample):
        raise TypeError("y is missing")
    if isinstance(X, Partitioned) and not X.store.has_targets:
        raise TypeError("y is missing: name its column as scan_parquet(path, target=...)")
    return _adapted(X, y, sample_weight, offset)


def as_inputs(X: Any, offset: Any = None) -> Dataset:
    """The data set of a prediction, which needs no targets."""
    if type(X) is np.ndarray and offset is None:
        return ArrayData(X)
    return _adapted(X, None, None, offset)


def computed(values: Any) -> Any:
    """A Dask collection in memory, with its index and its mask, which NumPy would drop."""
    if isinstance(values, Counts):
        return replace(values, counts=computed(values.counts))
    return in_memory(values) if is_dask(values) else values


def _adapted(X: Any, y: Any, sample_weight: Any, offset: Any) -> Dataset:
    if isinstance(X, Dataset | LazySample):
        if y is not None or sample_weight is not None or not isinstance(offset, Real | None):
            hint = ", and name their columns in scan_parquet" if isinstance(X, Partitioned) else ""
            raise TypeError(f"X, {X!r}, carries all its own data: leave out y, sample_weight and offset{hint}")
        return _sampled(X, offset) if isinstance(X, LazySample) else _with_one_offset(X, offset)
    if is_dask(X):
        if isinstance(offset, Real):
            return _with_one_offset(_adapted(X, y, sample_weight, None), offset)
        return Partitioned.of(Collections(X, y, sample_weight, offset))
    if X is None and is_dask(y) and sample_weight is None and offset is None:
        return ArrayData(None, y.compute())  # with nothing to align, its rows may come in any order
    y, sample_weight, offset = computed(y), computed(sample_weight), computed(offset)
    check_indexes(X=X, y=y, sample_weight=getattr(sample_weight, "counts", sample_weight), offset=offset)
    return memory_data(X, y, sample_weight, offset)


def _with_one_offset(data: Dataset, offset: Any) -> Dataset:
    """One number for all rows takes the place of their own offsets."""
    if offset is None:
        return data
    if isinstance(data, Partitioned):
        return data.read_as(offset=float(offset))
    rows: ArrayData = replace(data.in_memory(), offset=offset)
    return rows


def _sampled(sample: LazySample, offset: Any) -> Dataset:
    if is_zero(offset):
        return replace(sample._dataset(), zero_offset=offset is not None)
    # The engine generates rows with no offsets, so these are held in memory.
    return _with_one_offset(sample._dataset(), offset)
