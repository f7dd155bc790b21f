"""Reads y and offsets only where they matter. A row of zero weight may hold anything in them."""

from collections.abc import Callable, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import numeric, weights
from fastrisk._errors import BadValueError

T = TypeVar("T")


def take(values: Any, rows: NDArray[np.intp]) -> Any:
    """These rows of an array, a list, a series or a frame, in the same type."""
    if isinstance(values, list | tuple):
        return list(map(values.__getitem__, rows.tolist()))
    if isinstance(values, np.ndarray) or not hasattr(type(values), "take"):
        return values[rows]
    return values.take(rows)


def read_live(read: Callable[[Any], T], values: Any, sample_weight: Any) -> tuple[T | None, NDArray[np.intp] | None]:
    """What `read` makes of all the values or, if it refuses them, of those in the rows of positive weight.

    The second result holds those rows, or is None for all. The first is None if there are no such rows.
    """
    try:
        return read(values), None
    except (BadValueError, TypeError):
        if sample_weight is None or not isinstance(values, Sized) or isinstance(values, str):
            raise
        weight = weights(sample_weight)
        if len(weight) != len(values) or weight.all():
            raise
    live = np.flatnonzero(weight)
    try:
        return read(take(values, live)) if len(live) else None, live
    except BadValueError as error:
        raise error.moved(int(live[error.row]) - error.row) from None


def live_numbers(name: str, values: Any, sample_weight: Any) -> NDArray[Any]:
    """As `numeric`. What is no number in a row of zero weight becomes 0."""
    found, live = read_live(lambda part: numeric(name, part), values, sample_weight)
    if found is None:
        return np.zeros(np.shape(values))
    if live is None:
        return found
    whole = np.zeros((len(values), *found.shape[1:]), found.dtype)
    whole[live] = found
    return whole
