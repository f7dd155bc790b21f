"""Sweeps over the settings of a class."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from fastrisk._population.distributions import TooLargeError

T = TypeVar("T")
MOST_POINTS = 1_000_000
"""A longer grid takes seconds to build and gigabytes to run."""


def grid(cls: Callable[..., T], /, **values: Any) -> list[T]:
    """Builds a class with every combination of some settings.

    Args:
        cls: An algorithm, or any other class or function that takes keywords.
        **values: For each keyword, a list, range or array of its values. Anything else, a tuple too, is fixed.

    Returns:
        A list of `cls(...)`, with the last keyword varying fastest.

    Examples:
        >>> fr.grid(fr.algorithms.SGD, step=[0.1, 0.2], batch_size=8)
        [SGD(batch_size=8, step=0.1), SGD(batch_size=8, step=0.2)]
    """
    if not callable(cls):
        raise TypeError(f"the first argument must be a class, such as SGD, not {cls!r}")
    axes = {
        name: value if isinstance(value, list | range) or getattr(value, "shape", None) else [value]
        for name, value in values.items()
    }
    if empty := [name for name, axis in axes.items() if len(axis[:1]) == 0]:
        raise ValueError(f"{empty[0]} has no values")
    if math.prod(len(axis[: MOST_POINTS + 1]) for axis in axes.values()) > MOST_POINTS:
        raise TooLargeError(f"the grid has over {MOST_POINTS:,} points, which is the limit: use fewer values")
    plain = [axis.tolist() if hasattr(axis, "tolist") else axis for axis in axes.values()]
    return [cls(**dict(zip(axes, point, strict=True))) for point in itertools.product(*plain)]
