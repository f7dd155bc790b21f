"""Where a call's data first arrives: Dask collections become partitions, and frames are matched to a schema."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastrisk._data.arrays import Counts, check_indexes, is_dask, is_frame
from fastrisk._data.binding import Dataset
from fastrisk._data.dask import Collections
from fastrisk._data.partitions import Partitioned
from fastrisk._data.schema import Schema, listed
from fastrisk._data.shuffles import in_memory


def computed(values: Any) -> Any:
    """A Dask collection in memory, with its index and its mask, which NumPy would drop."""
    if isinstance(values, Counts):
        return replace(values, counts=computed(values.counts))
    return in_memory(values) if is_dask(values) else values


def gather(X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, Any, Any, Any]:
    """The arguments, with Dask's joined into one data set. It must come before anything that drops an index."""
    if type(X) is type(y) is np.ndarray and sample_weight is None and offset is None:
        return X, y, None, None
    if isinstance(offset, Real) and (is_dask(X) or isinstance(X, Partitioned)):
        X, y, sample_weight, _ = gather(X, y, sample_weight, None)
        return X.read_as(offset=float(offset)), y, sample_weight, None
    if is_dask(X):
        return Partitioned.of(Collections(X, y, sample_weight, offset)), None, None, None
    if X is None and is_dask(y) and sample_weight is None and offset is None:
        return None, y.compute(), None, None  # alone, its rows may come in any order
    if not isinstance(X, Dataset):
        y, sample_weight, offset = map(computed, (y, sample_weight, offset))
    check_indexes(X=X, y=y, sample_weight=getattr(sample_weight, "counts", sample_weight), offset=offset)
    return X, y, sample_weight, offset


def has_names(X: Any) -> bool:
    return is_frame(X.store.header if isinstance(X, Partitioned) else X)


def drawn_from(X: Any) -> Any:
    """The rows from which a sample of an `Empirical` is drawn. None for any other X."""
    return getattr(X, "_drawn_from", None) if isinstance(X, Dataset) else None


def matched(X: Any, schema: Schema | None, sample_weight: Any = None) -> Any:
    """X with its columns matched to a schema. An array has no names, and is taken in order."""
    if schema is not None and is_frame(frame := drawn_from(X)):
        return X._drawing_from(matched(frame, schema))
    if schema is not None and has_names(X):
        return X.read_as(schema=schema) if isinstance(X, Partitioned) else schema.design(X, sample_weight)
    if schema is not None and not schema.is_numeric:
        names = listed(column.name for column in schema.columns)
        raise TypeError(f"the fit has categorical columns, so X must be a data frame with the columns {names}")
    return X
