"""Where a call's data first arrives: Dask collections become partitions, and frames get their schema."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrisk._frames import Frame
from fastrisk._inputs import Counts, Dataset, check_indexes, is_dask, is_frame
from fastrisk._partitions import Partitioned
from fastrisk._schema import Schema, listed
from fastrisk._strategies import MAP, SRM
from fastrisk.penalties import as_penalty

if TYPE_CHECKING:
    from fastrisk._method import Method


def computed(values: Any) -> Any:
    """A Dask collection in memory, with its index and its mask, which NumPy would drop."""
    if isinstance(values, Counts):
        return replace(values, counts=computed(values.counts))
    return values.compute() if is_dask(values) else values


def gather(X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, Any, Any, Any]:
    """The arguments, with Dask's joined into one data set. It must come before anything that drops an index."""
    if type(X) is type(y) is np.ndarray and sample_weight is None and offset is None:
        return X, y, None, None
    if is_dask(X):
        from fastrisk._dask import Collections

        return Partitioned.of(Collections(X, y, sample_weight, offset)), None, None, None
    if not isinstance(X, Dataset):
        y, sample_weight, offset = map(computed, (y, sample_weight, offset))
    check_indexes(X=X, y=y, sample_weight=getattr(sample_weight, "counts", sample_weight), offset=offset)
    return X, y, sample_weight, offset


def has_names(X: Any) -> bool:
    return is_frame(X.store.header if isinstance(X, Partitioned) else X)


def matched(X: Any, schema: Schema | None, sample_weight: Any = None) -> Any:
    """X with its columns matched to a schema. An array has no names, and is taken in order."""
    if schema is not None and is_frame(frame := getattr(X, "_drawn_from", None)):
        return X._drawing_from(matched(frame, schema))
    if schema is not None and has_names(X):
        return X.read_as(schema=schema) if isinstance(X, Partitioned) else schema.design(X, sample_weight)
    if schema is not None and not schema.is_numeric:
        names = listed(column.name for column in schema.columns)
        raise TypeError(f"the fit has categorical columns, so X must be a data frame with the columns {names}")
    return X


def settle(X: Any, sample_weight: Any, method: "Method") -> tuple[Any, Schema | None]:
    """X as a fit reads it, and its schema if it is a frame."""
    from fastrisk._models import Constant, Linear, Polynomial

    model, strategy = method._scores, method.strategy
    if is_frame(population := getattr(X, "_drawn_from", None)):
        population, found = settle(population, None, method)
        return X._drawing_from(population), found
    if not has_names(X):
        return X, None
    if isinstance(model, Constant):
        return matched(X, Schema(())), None
    X, schema = X.described() if isinstance(X, Partitioned) else (frame := Frame(X, sample_weight), Schema.of(frame))
    assert schema is not None
    linear, spanned = isinstance(model, Linear), getattr(model, "intercept", True)
    if not isinstance(strategy, SRM | MAP) or getattr(strategy, "lam", None) == 0:
        # Dropping a level would move it nearer to the others, which changes a kernel.
        schema = schema.with_baselines(spanned, lambda *_: isinstance(model, Linear | Polynomial))
    elif linear and isinstance(strategy, SRM):
        schema = schema.with_baselines(spanned, schema.unpenalised(as_penalty(strategy.penalty)))
    schema = replace(schema, numbers_first=linear and not schema.is_numeric)
    return X.read_as(schema=schema) if isinstance(X, Partitioned) else schema.design(X), schema
